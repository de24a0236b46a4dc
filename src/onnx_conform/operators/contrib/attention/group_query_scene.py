"""The inputs and attributes of GroupQueryAttention's cases."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_conform.bounds.val import Val
from onnx_conform.operators.contrib.attention.cache_layout import first_resident
from onnx_conform.operators.contrib.attention.quantised_cache import NIBBLE_ZERO
from onnx_conform.operators.contrib.attention.scenes import Scene, Step, at_positions, int32
from onnx_conform.operators.inputs import Input, values
from onnx_conform.operators.temporal.attention import join_heads
from onnx_conform.operators.temporal.rotary_embedding import rotated
from onnx_conform.support.caching import cached_property
from onnx_conform.values.dtypes import F32, I8, I64, U8
from onnx_conform.values.tensors import Array

_FURTHEST_SHIFT = 5  # of position_ids


@dataclass
class GroupQueryScene(Scene):
    """`k` and the queries are as attention meets them, so the inputs are those turned back.

    has_new_keys: otherwise all are in the past, as where layers share a cache.
    is_counted: it has query_seqlens.
    is_off_grid: the new tokens lie between the numbers of a quantised cache, and some beyond them.
    shrink: multiplies Q and K, which a norm undoes unless they come near its epsilon.
    """

    heads: int = 4
    key_heads: int = 2
    is_causal: bool = True
    is_packed: bool = False
    has_new_keys: bool = True
    is_counted: bool = False
    rotary: str = "absent"
    rotary_size: int | None = None
    has_position_ids: bool = False
    window: int | None = None
    slack: int = 2  # of a windowed cache
    softcap: float | None = None
    sink: str = "absent"
    sink_size: float = 2
    norm: str = "absent"
    shrink: float = 1
    bits: int = 0
    is_per_channel: bool = False
    is_off_grid: bool = False
    qk_output: int = 0
    has_present: bool = True
    are_parameters_fed: bool = False

    @property
    def capacity(self) -> int:
        return (self.window or 0) + self.slack if self.cache == "windowed" else super().capacity

    def options(self) -> dict[str, Any]:
        mode = ("PER_CHANNEL" if self.is_per_channel else "PER_TENSOR") if self.bits else None
        epsilons = {"plain": {"qk_norm_epsilon": 0.5}, "two_epsilons": {"q_norm_epsilon": 2, "k_norm_epsilon": 0.25}}
        is_uneven = any(np.ptp(each.total) or np.any(each.new < each.length) for each in self.steps)
        return epsilons.get(self.norm, {}) | {
            "outputs": (True, self.has_present, self.has_present, self.qk_output > 0),
            "special": is_uneven or self.cache in ("shared", "windowed") or self.qk_output > 0,  # much is unspecified
            "kv_num_heads": self.key_heads,
            "causal": None if self.is_causal else 0,
            "do_rotary": None if self.rotary == "absent" else 1,
            "rotary_interleaved": 1 if self.rotary == "interleaved" else None,
            "local_window_size": self.window,
            "sliding_window_cache": 1 if self.cache == "windowed" else None,
            "softcap": self.softcap,
            "smooth_softmax": 1 if self.sink == "smooth" else None,
            "qk_output": self.qk_output or None,
            "k_quant_type": mode,
            "v_quant_type": mode,
            "kv_cache_bit_width": self.bits or None,
        }

    def inputs(self, step: Step) -> dict[str, Input | None]:
        total_length, angles_at = self._total_length(step), self._positions_of_angles(step)
        q = self.queries(self._visible(step))
        k, v = (self._new_rows(x, name, step) for name, x in (("k", self.k), ("v", self.v)))
        q, k = (join_heads(self._turned_back(x, angles_at) * self.shrink) for x in (q, k))
        parts = {"query": q, "key": k, "value": join_heads(v)}
        if not self.has_new_keys:
            parts |= {name: parts[name][:, :0] for name in ("key", "value")}
        if self.is_packed:
            parts = {"query": np.concatenate(list(parts.values()), 2)}
        return {
            **{name: values(x) for name, x in parts.items()},
            **self._parameters,
            "past_key": self._past(self.k, "k", step),
            "past_value": self._past(self.v, "v", step),
            "seqlens_k": int32(step.total[:, 0] - 1),
            "total_sequence_length": int32(total_length),
            "position_ids": values(angles_at).of(I64) if self.has_position_ids else None,
            "attention_bias": self.bias_for(step.length, total_length),
            "query_seqlens": int32(step.new[:, 0]) if self.is_counted else None,
        }

    def _total_length(self, step: Step) -> int:
        if self.is_counted and self.cache == "shared":
            return self.capacity
        return int(step.held.max() + step.length if self.is_counted else max(step.total.max(), step.length))

    def _visible(self, step: Step) -> Array:
        keys = np.arange(self.tokens)
        behind = step.positions[:, :, None] - keys
        is_near = (behind >= 0) & (behind < (self.window or self.tokens))
        return np.asarray((keys < step.total)[:, None] & (is_near | (not self.is_causal)))

    @cached_property
    def _tables(self) -> tuple[Array, Array]:
        """The cosines and sines. In 16 bits they have only quarter turns, which round nothing."""
        pairs, rows = (self.rotary_size or self.size) // 2, super().capacity + _FURTHEST_SHIFT
        if self.is_coarse:
            angles = self.random.randint(0, 4, (rows, pairs)) * np.pi / 2
            return np.rint(np.cos(angles)), np.rint(np.sin(angles))
        angles = np.arange(rows)[:, None] * (10000 if self.is_long else 20) ** -(np.arange(pairs) / pairs)
        return np.cos(angles), np.sin(angles)

    def _positions_of_angles(self, step: Step) -> Array:
        positions = step.held + np.arange(step.length)
        if not self.has_position_ids:
            return np.asarray(positions)
        if not (step.held.any() or self.is_counted):  # a first prompt is said to use only the first
            return np.asarray(positions + _FURTHEST_SHIFT)
        return np.asarray(positions + self.random.randint(1, _FURTHEST_SHIFT + 1, positions.shape))

    def _turned_back(self, x: Array, positions: Array) -> Array:
        if self.rotary == "absent":
            return x
        cos, sin = (Val.of(F32, table[positions]) for table in self._tables)
        return rotated(Val.of(F32, x), cos, -sin, self.rotary == "interleaved").floats

    @cached_property
    def _scales(self) -> dict[str, Array]:
        """They make the largest key and value about fill the range."""
        shape = (1, self.key_heads, 1, self.size) if self.is_per_channel else (1,)
        if self.is_coarse:
            least = {"k": 1 / 4, "v": 1 / 2} if self.bits == 4 else {"k": 1 / 64, "v": 1 / 32}
            return {name: scale * self.random.randint(1, 3, shape) for name, scale in least.items()}
        return {name: self.random.uniform(1.5, 2.5, shape) / (2 ** (self.bits - 1) - 1) for name in "kv"}

    def _levels(self, x: Array, name: str) -> Array:
        return np.clip(np.rint(x / self._scales[name]), -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1)

    def _new_rows(self, x: Array, name: str, step: Step) -> Array:
        rows = at_positions(x, step.positions)
        if not self.bits:
            return np.where((np.arange(step.length) < step.new)[:, None, :, None], rows, -2 * rows)
        levels = self._levels(rows, name)
        if self.is_off_grid:
            levels = levels + self.random.choice([-0.375, -0.25, 0.25, 0.375], levels.shape)
            levels[:, 0, -1, :2] = 1.25 * 2 ** (self.bits - 1), -1.25 * 2 ** (self.bits - 1)
        return np.asarray(levels * self._scales[name])

    def _past(self, x: Array, name: str, step: Step) -> Input | None:
        if self.cache == "absent":
            return None
        first = first_resident(step.held, self.capacity, self.window or 0) if self.cache == "windowed" else 0
        rows = self.past(x, step if self.has_new_keys else Step(0, step.total, 0 * step.new), first)
        if not self.bits:
            return self.as_past(values(rows), rows.shape)
        levels = self._levels(rows, name)
        if self.bits == 4:
            levels = levels[..., 0::2] + NIBBLE_ZERO + 16 * (levels[..., 1::2] + NIBBLE_ZERO)
        return self.as_past(values(levels).of(I8 if self.bits == 8 else U8), levels.shape)

    @cached_property
    def _parameters(self) -> dict[str, Input]:
        given = {}
        if self.rotary != "absent":
            given["cos_cache"], given["sin_cache"] = map(values, self._tables)
        if self.sink == "by_head":
            given["head_sink"] = values(self.random.permutation(np.linspace(-1, 2, self.heads)) * self.sink_size)
        if self.bits:
            given |= {f"{name}_scale": values(scale).of(F32) for name, scale in self._scales.items()}
        if self.norm != "absent":
            given |= {f"{name}_norm_weight": values(self.random.uniform(0.5, 1.5, self.size)) for name in "qk"}
        return {name: x.constant(not self.are_parameters_fed) for name, x in given.items()}
