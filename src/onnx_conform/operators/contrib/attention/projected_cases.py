"""The cases of Attention and QAttention."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.operators.contrib.attention.padded_scene import (
    CONTINUED,
    MASK_FORMS,
    PROMPT,
    PaddedScene,
    biased_cases,
    drawn_options,
    large_score_cases,
    masked_cases,
    paired_options,
)
from onnx_conform.operators.contrib.attention.scenes import Step, int32, shuffled, step
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.inputs import Input, values
from onnx_conform.operators.large import chosen
from onnx_conform.operators.pairwise import covering
from onnx_conform.operators.temporal.attention import join_heads
from onnx_conform.support.caching import cached_property
from onnx_conform.values.dtypes import I8, U8, DType
from onnx_conform.values.tensors import Array


@dataclass
class CopyingScene(PaddedScene):
    """Attention whose weights only shuffle the columns of its input, so that Q, K and V can be chosen freely."""

    width: int | None = None  # of the input
    states_sizes: bool = True  # as optimisers do, and some backends need
    has_bias: bool = True
    are_weights_fed: bool = False

    @property
    def widths(self) -> list[int]:
        return [self.heads * size for size in (self.size, self.size, self.value_size or self.size)]

    @cached_property
    def weights(self) -> Array:
        return self.random.permutation(np.eye(sum(self.widths)))

    @cached_property
    def bias(self) -> Array:
        return np.zeros(sum(self.widths))

    def rows(self, step: Step, visible: Array) -> Array:
        new = slice(step.held.max(), step.total.max())
        parts = self.queries(visible), self.k[:, :, new], self.v[:, :, new]
        return np.concatenate(list(map(join_heads, parts)), 2) @ self.weights.T

    def options(self) -> dict[str, Any]:
        return super().options() | {
            "outputs": 1 if self.cache == "absent" else 2,
            "past_present_share_buffer": 1 if self.cache == "shared" else None,
            "qkv_hidden_sizes": self.widths if self.value_size or self.states_sizes else None,
        }

    def inputs(self, step: Step) -> dict[str, Input | None]:
        mask, visible = self.masking(step)
        past = None if self.cache == "absent" else np.stack([self.past(x, step) for x in (self.k, self.v)])
        return {
            "input": values(self.rows(step, visible)),
            "weights": values(self.weights).constant(not self.are_weights_fed),
            "bias": values(self.bias).constant(not self.are_weights_fed) if self.has_bias else None,
            "mask_index": mask,
            "past": None if past is None else self.as_past(values(past), past.shape),
            "attention_bias": self.bias_for(step.length, visible.shape[2]),
            "past_sequence_length": int32(step.held[0]) if self.cache == "shared" else None,
        }


@dataclass
class ProjectingScene(CopyingScene):
    """Attention with weights of ordinary size. In 16 bits each column has two, and the bias keeps V positive."""

    @cached_property
    def x(self) -> Array:
        return self._drawn_x()

    def _drawn_x(self) -> Array:
        return self.ordinary(self.batch, self.tokens, self.width or 11)

    @cached_property
    def weights(self) -> Array:
        return self._drawn_weights()

    def _drawn_weights(self) -> Array:
        shape = (self.x.shape[2], sum(self.widths))
        if self.is_coarse:
            return self.ordinary(*shape) * chosen(self.random, shape, [0], 2) * (1 if self.is_long else 0.5)
        return self.ordinary(*shape) / np.sqrt(shape[0])

    @cached_property
    def bias(self) -> Array:
        bias = self.ordinary(sum(self.widths)) * self.has_bias
        if self.is_coarse:
            bias[2 * self.widths[0] :] = (2.25 if self.is_long else 1.25) * self.has_bias
            return bias
        return bias / 2

    def _part(self, start: int, end: int | None) -> Array:
        part = self.x @ self.weights[:, start:end] + self.bias[start:end]
        return part.reshape(self.batch, self.tokens, self.heads, -1).swapaxes(1, 2)

    @cached_property
    def k(self) -> Array:
        return self._part(self.widths[0], 2 * self.widths[0])

    @cached_property
    def v(self) -> Array:
        return self._part(2 * self.widths[0], None)

    def rows(self, step: Step, visible: Array) -> Array:
        return self.x[:, step.held.max() : step.total.max()]


@dataclass
class QuantisedScene(ProjectingScene):
    """QAttention. Its input and weight are multiples of their scales.

    Weights keep to 7 bits unless `is_extreme`, so that a kernel whose sums of pairs saturate fails only there.
    gain: multiplies the input's scale, and so the scores by its square.
    """

    states_sizes: bool = False
    types: tuple[DType, DType] = (U8, I8)
    has_input_zero: bool = True
    weight_zero: str = "one"
    is_scale_by_column: bool = False
    is_extreme: bool = False
    gain: float = 1

    def _zero(self, dtype: DType, is_given: bool, *shape: int) -> Array:
        low, high = formats.integer_range(dtype)
        if self.is_extreme:
            return self.random.choice([low, high], shape) * is_given
        return (self.random.randint(1, 9, shape) + 60 * (dtype is U8)) * is_given

    def _levels(self, numbers: Array, dtype: DType, zero: Array, unit: int) -> Array:
        """Where a zero point leaves no room for a negative number, its magnitude stands in."""
        low, high = formats.integer_range(dtype)
        if self.is_extreme:
            return self.random.choice([low, high, high - 1, (low + high) // 2], numbers.shape)
        levels = np.rint(numbers * unit)
        return np.asarray(zero + np.where(zero + levels < low, -levels, levels))

    @cached_property
    def _input(self) -> tuple[Array, Array, Array]:
        """The stored numbers, their zero point and their scale."""
        zero, unit = self._zero(self.types[0], self.has_input_zero), 16 if self.is_coarse else 37
        levels = self._levels(self._drawn_x(), self.types[0], zero, unit)
        return levels, zero, np.asarray(self.gain / (150 if self.is_extreme else unit))

    @cached_property
    def _weight(self) -> tuple[Array, Array, Array]:
        columns, rows = sum(self.widths), self.width or 11
        zero = self._zero(self.types[1], self.weight_zero != "absent", *[columns] * (self.weight_zero == "by_column"))
        scale = 1 / 8 if self.is_coarse else 1 / (150 if self.is_extreme else 37) / np.sqrt(rows)
        levels = self._levels(self._drawn_weights() / scale, self.types[1], zero, 1)
        if self.is_scale_by_column:
            return levels, zero, scale * self.random.choice([0.5, 1], columns)
        return levels, zero, np.asarray(scale)

    @cached_property
    def x(self) -> Array:
        levels, zero, scale = self._input
        return np.asarray((levels - zero) * scale)

    @cached_property
    def weights(self) -> Array:
        levels, zero, scale = self._weight
        return np.asarray((levels - zero) * scale)

    def inputs(self, step: Step) -> dict[str, Input | None]:
        (x, x_zero, x_scale), (weight, weight_zero, weight_scale) = self._input, self._weight
        parameters = {
            "weight": values(weight).of(self.types[1]),
            "weight_scale": values(weight_scale),
            "weight_zero_point": None if self.weight_zero == "absent" else values(weight_zero).of(self.types[1]),
        }
        return super().inputs(step) | {
            **{name: given and given.constant(not self.are_weights_fed) for name, given in parameters.items()},
            "input": values(x[:, step.held.max() : step.total.max()]).of(self.types[0]),
            "input_scale": values(x_scale),
            "input_zero_point": values(x_zero).of(self.types[0]) if self.has_input_zero else None,
        }


def _scene(kind: type[CopyingScene], t: Target, name: str, *steps: Step, **options: Any) -> CopyingScene:
    return kind(t, name, steps, **options)


_RARELY_RUN = (
    lambda bias: not bias,
    lambda cache: cache == "shared",
    lambda cache, attention_bias: cache != "absent" and attention_bias != "absent",
)


def cases(t: Target) -> Iterator[Draft]:
    make = partial(_scene, ProjectingScene, t)
    yield shuffled(make("default", PROMPT).draft(), 1)
    yield make("fed_weights", PROMPT, are_weights_fed=True).draft()
    yield make("unstated_sizes", PROMPT, width=48, states_sizes=False).draft()
    yield from masked_cases(t, make, MASK_FORMS)
    yield from biased_cases(t, make)
    yield from large_score_cases(t, partial(_scene, CopyingScene, t, heads=1), MASK_FORMS)
    if t.is_lead:
        yield make("without_bias", PROMPT, has_bias=False).draft()
        yield make("wider_values_fed_weights", PROMPT, value_size=24, are_weights_fed=True).draft()
        yield make("present_without_past", PROMPT, is_causal=True).draft(outputs=2)
        yield make("reshaped", PROMPT, step(2), step(7), mask="lengths").draft()
    for s in covering(t, *_RARELY_RUN):
        taken, options = paired_options(t, s, s.cache)
        options |= {"attention_bias": s.attention_bias, "has_bias": s.bias, "value_size": 8 if s.value_size else None}
        yield make(s.name, taken, states_sizes=False, **options).draft()


def large_cases(t: Target) -> Iterator[Draft]:
    make = partial(_scene, ProjectingScene, t, is_long=True)
    yield make("encoder_67", step(67, batch=1), heads=2, size=64, width=131).draft()
    yield make("token_after_300", step(1, 300, batch=1), heads=2, size=64, width=128, cache="growing").draft()
    if t.is_lead:
        yield make("minilm_19", step(19), heads=12, size=32, width=384, mask="lengths").draft()
        yield make("prompt_131", step(131, batch=1), heads=2, size=80, width=65, is_causal=True).draft()
        yield make("fed_weights_65", step(65), heads=3, size=32, width=257, are_weights_fed=True, mask="by_key").draft()


@for_ranks(3, 3)
def drawing(d: Draw) -> Draft:
    taken, options = drawn_options(d, MASK_FORMS)
    if options["cache"] == "absent":
        options["value_size"] = d.pick(None, None, d.size())
    else:
        options["attention_bias"] = "absent"  # few backends take it with a past
    options |= {"heads": d.between(1, 3), "size": d.pick(1, 3, 4, 16), "are_weights_fed": d.chance(0.2)}
    return _scene(ProjectingScene, d.target, str(d.between(0, 2**32)), taken, width=d.shape[2], **options).drawn_on(d)


def _has_signed_input(signed_input: bool) -> bool:
    return signed_input


def quantised_cases(t: Target) -> Iterator[Draft]:
    make = partial(_scene, QuantisedScene, t)
    yield shuffled(make("default", PROMPT).draft(), 1)
    yield make("by_column", PROMPT, is_scale_by_column=True, weight_zero="by_column").draft()
    yield make("fed_weights", CONTINUED, are_weights_fed=True, cache="growing").draft()
    yield make("signed_input", PROMPT, types=(I8, I8), weight_zero="absent").draft()
    yield from masked_cases(t, make, MASK_FORMS[:2])
    if t.is_lead:
        for weight_type in (U8, I8):
            options = {"types": (U8, weight_type), "is_extreme": True, "weight_zero": "by_column"}
            yield make(f"extreme_bytes_{weight_type.name}", PROMPT, **options).draft()
        yield make("large_future_scores", PROMPT, is_causal=True, gain=128, size=2, width=2).draft()
    for s in covering(t, _has_signed_input):
        taken, options = paired_options(t, s, "growing" if s.past else "absent")
        options |= {"types": (I8 if s.signed_input else U8, I8 if s.signed_weight else U8)}
        options |= {"has_input_zero": s.input_zero_point, "weight_zero": s.weight_zero_point}
        yield make(s.name, taken, is_scale_by_column=s.scale_by_column, **options).draft()


def large_quantised_cases(t: Target) -> Iterator[Draft]:
    make = partial(_scene, QuantisedScene, t, is_long=True)
    yield make("encoder_37", step(37), heads=4, size=32, width=257, mask="lengths", is_scale_by_column=True).draft()
    options = {"cache": "growing", "types": (U8, U8), "are_weights_fed": True}
    yield make("token_after_130", step(1, 130, batch=1), heads=2, size=64, width=128, **options).draft()
