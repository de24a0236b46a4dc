"""Attention, in steps that the other attention operators share."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from onnx_conform.bounds import arithmetic, formats, long_sums, sums, weighted_means
from onnx_conform.bounds.choices import unknown_where
from onnx_conform.bounds.functions import tanh
from onnx_conform.bounds.rules import CARRIED, INF
from onnx_conform.bounds.softmax import softmax
from onnx_conform.bounds.val import Val, computed, concatenate, where
from onnx_conform.operators.declare import LargeCases, Operator
from onnx_conform.operators.factors import Factor, Part, classes, flags, forbid, one_of, ranks, type_among, whether
from onnx_conform.operators.input_roles import Attributes, Implied, Role, Sizes, head_size, size_at
from onnx_conform.operators.node import Node
from onnx_conform.operators.probes import FAR_BELOW, Numbers, Probe, Probing
from onnx_conform.operators.sample import Sample
from onnx_conform.operators.temporal.attention_cases import attention_cases, large_attention
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array

_Numbers = TypeVar("_Numbers", Val, Array)
_FLOAT_BY_CODE = {dtype.code: dtype for dtype in dtypes.FLOATS}
_LARGE_ERROR = 2.0**-4  # of a score


def split_heads(x: Val, heads: int) -> Val:
    """Reshape (batch, sequence, heads * size) to (batch, heads, sequence, size)."""
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def join_heads(x: _Numbers) -> _Numbers:
    """Reshape (batch, heads, sequence, size) to (batch, sequence, heads * size)."""
    batch, heads, length, size = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, length, heads * size)


def repeat_heads(x: Val, heads: int) -> Val:
    return x.moved(lambda array: np.repeat(array, heads // x.shape[1], 1))


def scale_factor(dtype: DType, factor: float) -> Val:
    """The function bodies work it out in float32, whatever the type."""
    if math.frexp(factor)[0] in (0, 0.5):
        return computed(dtype, np.asarray(factor), 0, exact_if_possible=True)
    return computed(dtype, np.asarray(factor), 3 * formats.step(dtypes.F32, factor))


def _visible(node: Node, queries: int, keys: int, past: int, nonpad: Val | None) -> Array:
    """Which keys causality, the window and padding leave to each query."""
    valid = keys if nonpad is None else nonpad.integer_array().reshape(-1, 1, 1, 1)
    node.undefined("a nonpad_kv_seqlen outside the cache", (valid < 0) | (valid > keys))
    key = np.arange(keys)
    ahead = key - np.arange(queries)[:, None] - (past if nonpad is None else valid - queries)
    visible = (key < valid) & ((ahead <= 0) | (not node.is_causal))
    for size, distance in ((node.left_window_size, -ahead), (node.right_window_size, ahead)):
        if size is not None and size >= 0:
            visible = visible & (distance <= size)
    return np.asarray(visible)


def _bias(node: Node, mask: Val, dtype: DType, keys: int) -> Val:
    if mask.dtype is dtypes.BOOL:
        bias = Val.of(dtype, np.where(node.exact(mask).data, 0, -np.inf))
    else:
        node.silent("what a mask of another type than Q's means", mask.dtype is not dtype)
        bias = mask.to(dtype)
    if node.version >= 24 and bias.ndim and bias.shape[-1] < keys:
        node.disputed("a mask of one column is both broadcast and padded", bias.shape[-1] == 1)
        bias = concatenate([bias, Val.of(dtype, np.full((*bias.shape[:-1], keys - bias.shape[-1]), -np.inf))], -1)
    return bias


def scaled_product(q: Val, k: Val, scale: float) -> Val:
    """Q times K transposed, each scaled by the root first. That rounds more often than any other order."""
    root = scale_factor(q.dtype, math.sqrt(abs(scale)))
    return sums.matmul((-q if scale < 0 else q) * root, (k * root).transpose(0, 1, 3, 2))


def soft_capped(node: Node, scores: Val) -> Val:
    node.silent("what a negative softcap means", (node.softcap or 0) < 0)
    return tanh(scores / node.softcap) * node.softcap if node.softcap else scores


@dataclass(frozen=True)
class MaskedScores:
    values: Val  # -inf where the key is hidden
    visible: Array
    is_open: Array

    @property
    def shown(self) -> Val:
        """The scores, with zeros for the hidden keys."""
        return where(self.visible, self.values, 0)


def _is_outweighed(scores: Val, visible: Array) -> Array:
    """Exporters hide a key by adding the lowest number. That may overflow, but beside a usual score it weighs 0."""
    lowest = -formats.largest(scores.dtype)
    has_usual_score = (visible & (scores.low > lowest / 4)).any(-1, keepdims=True)
    return np.asarray(has_usual_score & (scores.high < lowest / 2))


def masked(scores: Val, visible: Array, bias: Val | None) -> MaskedScores:
    if bias is not None:
        hides = bias.high == -np.inf
        visible, scores = visible & ~hides, scores + where(hides, scores.like(0), bias)
        visible = visible & ~_is_outweighed(scores, visible)
    # A backend may add -inf, as the function body does, which hides no NaN.
    is_open = scores.unknown | np.asarray((scores.high == np.inf) & ~visible)
    return MaskedScores(unknown_where(is_open, where(visible, scores, -np.inf)), visible, is_open)


def weighted_values(scores: MaskedScores, v: Val, softmax_type: DType | None = None) -> tuple[Val, Val]:
    """The softmax of the scores, and its product with V. A query that sees no key gives zeros."""
    dtype, keys = scores.values.dtype, v.shape[2]
    sees_a_key, is_open = scores.visible.any(-1, keepdims=True), scores.is_open.any(-1, keepdims=True)
    logits = where(sees_a_key, scores.values, 0).to(softmax_type or dtype)
    weights = unknown_where(is_open, where(scores.visible, softmax(logits, -1).to(dtype), 0))
    working = min(dtype, v.dtype, key=lambda candidate: candidate.precision)
    v = v.to(working)
    y = sums.matmul(weights.to(working), v)
    if working.bits == 16 and keys and arithmetic.is_plain() and not long_sums.applies_to(keys):
        y = weighted_means.narrowed(y, logits, v, np.asarray(sees_a_key & ~is_open))
    elif working is dtypes.F32 and keys and arithmetic.is_plain():
        # Of a very large score, the error alone may be more than 1, and would leave its row without a bound.
        rows = np.asarray(sees_a_key & ~is_open & (logits.spread > _LARGE_ERROR).any(-1, keepdims=True))
        y = weighted_means.narrowed(y, logits, v, rows) if rows.any() else y
    return weights, y.to(dtype)


def attention(
    node: Node,
    q: Val,
    k: Val,
    v: Val,
    mask: Val | None = None,
    past_key: Val | None = None,
    past_value: Val | None = None,
    nonpad: Val | None = None,
) -> tuple[Val, ...]:
    dtype, is_packed, past = q.dtype, q.ndim == 3, 0
    if is_packed:
        q, k, v = split_heads(q, node.q_num_heads), split_heads(k, node.kv_num_heads), split_heads(v, node.kv_num_heads)
    elif node.q_num_heads not in (None, q.shape[1]) or node.kv_num_heads not in (None, k.shape[1]):
        raise ValueError("the attributes give other numbers of heads than the inputs have")
    for present in (1, 2):
        node.silent_at("what the present holds without a past", past_key is None and node.outputs in (2, 3), present)
    if past_key is not None and past_value is not None:
        node.undefined("nonpad_kv_seqlen together with a past", nonpad is not None)
        past, k, v = past_key.shape[2], concatenate([past_key, k], 2), concatenate([past_value, v], 2)
    (_, heads, queries, size), keys = q.shape, k.shape[2]
    node.disputed("the function body cannot multiply by a V of another type", v.dtype is not dtype)
    scale = 1 / math.sqrt(size) if node.scale is None else node.scale
    node.disputed("a negative scale has no square root", scale < 0)
    product = scaled_product(q, repeat_heads(k, heads), scale)
    capped, visible = soft_capped(node, product), _visible(node, queries, keys, past, nonpad)
    scores = masked(capped, visible, None if mask is None else _bias(node, mask, dtype, keys))
    weights, y = weighted_values(scores, repeat_heads(v, heads), _FLOAT_BY_CODE.get(node.softmax_precision))
    stages = product, capped, scores.values, weights
    return join_heads(y) if is_packed else y, k, v, stages[node.qk_matmul_output_mode]


def attention_terms(sample: Sample, past_at: int) -> int:
    """Each key adds two terms: a share of its score, and its value."""
    new = sample.shape(1) or sample.shape(0)
    return 2 * (new[2 if len(new) == 4 else 1] + sum(sample.shape(past_at)[2:3]))


@dataclass(frozen=True)
class _ProbeHeads:
    """A probe of attention. Each part is (batch, heads, sequence, size).

    A score is one product. A few keys share all the weight, unequally, so that a wrong scale moves it. The values are
    positive and far apart, so that each weight shows in some column.
    """

    probing: Probing
    size: int
    key_heads: int
    is_spread: bool  # each head has its own place for that product. Otherwise it is the last, which rotates least

    def _places(self, heads: int) -> Array:
        key_head = np.arange(heads) // (heads // self.key_heads)
        places = key_head * self.size // self.key_heads if self.is_spread else np.full(heads, self.size - 1)
        return np.asarray(np.arange(self.size) == places[:, None, None], np.float32)

    def queries(self, batch: int, heads: int, length: int) -> Array:
        scale = self.probing.sample.get("scale") or self.size**-0.5
        return np.ones((batch, 1, length, 1)) * self._places(heads) * 2.0 ** -round(math.log2(abs(scale)))

    def keys(self, batch: int, length: int, is_past: bool = False) -> Array:
        """The first has weight, since a causal query may see no other."""
        shape = (batch, self.key_heads, length, 1)
        marks = self.probing.marks(shape, [2], 2) if length else np.zeros(shape)
        scores = np.where(marks, self.probing.any_of([-1, -2], shape), FAR_BELOW / 4)
        scores[:, :, :1] = -1.5 * is_past
        return np.asarray(scores * self._places(self.key_heads))

    def values(self, batch: int, length: int, size: int) -> Array:
        return self.probing.any_of([1 / 16, 1 / 16, 1, 4], (batch, self.key_heads, length, size))

    def with_a_past(self, numbers: Numbers, keys_at: int) -> Numbers:
        """The past values follow the past keys among the inputs."""
        keys, values = (self.probing.sample.tensor(at) for at in (keys_at, keys_at + 1))
        if not (keys and values and keys.dtype.is_float and keys.dtype.bits >= 16):
            return numbers
        batch, _, length, size = values.shape
        return numbers | {keys_at: self.keys(batch, length, True), keys_at + 1: self.values(batch, length, size)}


def attention_probe(heads: str, key_heads: str, past_at: int) -> Probe:
    """`heads` and `key_heads` name attributes. Q, K and V are the first inputs, or are packed in the very first."""

    def probe(p: Probing) -> Iterator[Numbers]:
        q, k, v = map(p.sample.shape, range(3))
        if len(q) > 4 or len(k) > 4:
            return
        count, key_count = (x[1] if len(x) == 4 else p.sample.value(name) for x, name in ((q, heads), (k, key_heads)))
        batch, length, size = q[0], q[-2], q[-1] // (1 if len(q) == 4 else count if k else count + 2 * key_count)
        new = k[-2] if k else length
        width = size if not v else v[-1] // (1 if len(v) == 4 else key_count)
        for is_spread in (False, True):
            scene = _ProbeHeads(p, size, key_count, is_spread)
            parts = scene.queries(batch, count, length), scene.keys(batch, new), scene.values(batch, new, width)
            laid_out = [x if len(shape) == 4 else join_heads(x) for x, shape in zip(parts, (q, k, v))]
            yield scene.with_a_past(dict(enumerate(laid_out)) if k else {0: np.concatenate(laid_out, -1)}, past_at)

    return probe


def _heads(sample: Sample) -> str:
    is_packed = sample.rank() == 3
    queries, keys = (
        (sample.value("q_num_heads"), sample.value("kv_num_heads"))
        if is_packed
        else (sample.shape(0)[1], sample.shape(1)[1])
    )
    return "equal" if queries == keys else "one_shared" if keys == 1 else "grouped"


def _mask(sample: Sample) -> str:
    mask = sample.tensor("attn_mask")
    return "absent" if mask is None else "bool" if mask.dtype is dtypes.BOOL else "added"


def _window(name: str) -> Factor:
    return classes(
        name, ("unbounded", "zero", "positive"), lambda size: ("unbounded", "zero", "positive")[min(size, 1) + 1]
    )


HEADS_FACTOR = Factor("heads", ("equal", "grouped", "one_shared"), _heads, ("q_num_heads", "kv_num_heads"))


_ATTENTION_FACTORS: list[Part] = [
    ranks(3, 4),
    HEADS_FACTOR,
    Factor("attn_mask", ("absent", "bool", "added"), _mask),
    flags("is_causal"),
    _window("left_window_size"),
    _window("right_window_size"),
    one_of("qk_matmul_output_mode", 0, 1, 2, 3).only_acts_if(lambda qk_matmul_output: qk_matmul_output),
    type_among("softmax_precision", "absent", "f32", "f64", "f16", "bf16"),
    whether("past", lambda sample: sample.has("past_key"), "past_key", "past_value"),
    whether("present", lambda sample: 1 in sample.outputs, "present_key", "present_value"),
    forbid(
        "nonpad_kv_seqlen should not be used with a past or a present",
        lambda nonpad_kv_seqlen, past, present: nonpad_kv_seqlen and (past or present),
    ),
    forbid("the past and the present should be used together", lambda past, present: past and not present),
]

_KEYS_AXES = "batch _ keys! {0} | batch keys! {0}"

_ATTENTION_SHARED_AXES = (
    f"batch _ queries head! | batch queries head!, {_KEYS_AXES.format('head!')}, {_KEYS_AXES.format('values?')},"
    "keys! | queries keys! | _ queries keys! | batch _ queries keys!,"
    "batch _ past head!, batch _ past values?, batch"
)


_MASK = 3  # its position among the inputs


def _sizes_of_the_past(attributes: Attributes, sizes: Sizes) -> Implied:
    for new, past in ((1, 4), (2, 5)):
        is_packed, last = len(sizes.get(new, ())) == 3, size_at(sizes, new, -1)
        heads = attributes.get("kv_num_heads") if is_packed else size_at(sizes, new, 1)
        yield from ((past, 1, heads), (past, 3, head_size(last, heads) if is_packed else last))


DECLARATIONS = [
    Operator(
        "Attention",
        attention,
        CARRIED.settling(INF, only_in=_MASK),
        attention_cases,
        factors=_ATTENTION_FACTORS,
        input_shapes=("B _ _ E | B _ _", "B H L E | B L _", "B H L _ | B L _", "", "B H P _", "B H P _", "B"),
        shared_axes=_ATTENTION_SHARED_AXES,
        terms=partial(attention_terms, past_at=4),
        probe=attention_probe("q_num_heads", "kv_num_heads", past_at=4),
        large=LargeCases(large_attention),
        implied_sizes=_sizes_of_the_past,
        roles={3: Role.BIAS, 4: Role.PAST, 5: Role.PAST, 6: Role.TOTAL_LENGTH},
    )
]
