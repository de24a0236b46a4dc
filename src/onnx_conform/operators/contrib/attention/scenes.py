"""The data of the attention cases.

A scene draws the keys and values of whole sequences once, and a case is one or more steps through them. So the past of
each step is what the steps before it must have left.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from onnx_conform.operators.building import hash_of
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.drawing import Draw
from onnx_conform.operators.inputs import Input, Random, signed, small, trimmed, values
from onnx_conform.operators.large import dealt
from onnx_conform.support.caching import cached_property
from onnx_conform.values.dtypes import BF16, I32, DType
from onnx_conform.values.tensors import Array

_SPARE_ROWS = 3  # of a shared buffer
_JUNK_KEY, _JUNK_VALUE = 4, 64  # large enough to show if they are read, and small enough for any mask to hide


@dataclass(frozen=True)
class Step:
    """One run. The arrays are columns, with a row for each batch entry."""

    length: int  # of the queries, with their padding
    held: Array  # tokens before it
    new: Array

    @property
    def total(self) -> Array:
        return self.held + self.new

    @property
    def positions(self) -> Array:
        """Padding repeats the last token's."""
        return np.minimum(self.held + np.arange(self.length), self.total - 1)


def step(length: int, held: int | Sequence[int] = 0, new: Sequence[int] | None = None, batch: int = 2) -> Step:
    """Without a number for each entry, `batch` entries are alike."""
    columns = np.broadcast_arrays(held, length if new is None else new)
    return Step(length, *(np.resize(column, (column.size if column.ndim else batch, 1)) for column in columns))


def decoding(first: Step, *lengths: int) -> list[Step]:
    """The first step, and then as many more tokens for each entry."""
    steps = [first]
    for length in lengths:
        steps.append(Step(length, steps[-1].total, np.full_like(first.new, length)))
    return steps


def at_positions(x: Array, positions: Array) -> Array:
    return np.take_along_axis(x, np.clip(positions, 0, x.shape[2] - 1)[:, None, :, None], 2)


def int32(numbers: Any) -> Input:
    return values(numbers).of(I32)


@dataclass
class Scene:
    """
    is_long: only a few keys of each query weigh much, so that each shows among thousands.
    is_sparse: each key has a channel to itself, so that a score's one term shows even in bfloat16.
    lure: the product of a query with each key that is hidden from it. It needs as many spare channels as keys.
    offset: is added to the product of each query with each key.
    """

    t: Target
    name: str
    steps: Sequence[Step]
    heads: int = 3
    key_heads: int = 3
    size: int = 16
    value_size: int | None = None
    cache: str = "absent"
    is_causal: bool = False
    scale: float | None = None
    attention_bias: str = "absent"  # one of BIAS_FORMS
    bias_hides: float | None = None  # its value for some keys
    is_long: bool = False
    is_sparse: bool = False
    lure: float = 0
    offset: float = 0

    def inputs(self, step: Step) -> Mapping[str, Input | None]:
        """The inputs of one step, by their names in the schema."""
        raise NotImplementedError

    def options(self) -> dict[str, Any]:
        """The draft's keywords."""
        raise NotImplementedError

    def draft(self, **changes: Any) -> Draft:
        named = [self.inputs(each) for each in self.steps]
        first, *later = (trimmed(each.get(formal.name) for formal in self.t.schema.inputs) for each in named)
        is_sharp = self.is_long and self.is_coarse  # or the bound of the other keys' sum would hide the few
        usual: dict[str, Any] = {"num_heads": self.heads, "scale": 1 if is_sharp else self.scale}
        draft = Draft(self.name, *first, **usual | self.options() | changes)
        for given in later:
            draft.then(*given)
        return draft

    def drawn_on(self, d: Draw) -> Draft:
        """The fuzzer's node, which reads the graph's value if it has one to read."""
        draft = self.draft()
        if d.given:
            draft.data_sets = [(d.x, *draft.data_sets[0][1:])]
        return draft

    @property
    def is_coarse(self) -> bool:
        """In 16 bits the scores must be exact, and the values must not cancel, for a bound to say anything."""
        return self.t.dtype.bits == 16

    @property
    def batch(self) -> int:
        return len(self.steps[0].held)

    @cached_property
    def tokens(self) -> int:
        return max(int(each.total.max()) for each in self.steps)

    @property
    def capacity(self) -> int:
        return max(int(each.held.max()) + each.length for each in self.steps) + _SPARE_ROWS

    @cached_property
    def random(self) -> Random:
        return Random(hash_of(self.t.op, self.t.dtype.name, self.name))

    def drawn(self, recipe: Input) -> Array:
        return np.asarray(recipe.draw(self.random, self.t.dtype), np.float64)

    def ordinary(self, *shape: int) -> Array:
        """Numbers near 1, of either sign."""
        return self.drawn(small(*shape, limit=1) if self.is_coarse else signed(0.5, 1.5, *shape))

    @cached_property
    def k(self) -> Array:
        k = self.ordinary(self.batch, self.key_heads, self.tokens, self.size)
        if self.is_sparse:
            k = k * np.eye(self.tokens, self.size) * 4
        if self.lure:
            k[..., -self.tokens :] = np.eye(self.tokens) * np.sqrt(self.lure)
        if self.offset:
            k[..., 0] = 16
        return k

    @cached_property
    def v(self) -> Array:
        shape = (self.batch, self.key_heads, self.tokens, self.value_size or self.size)
        return self.random.choice([0.125, 0.25, 2, 3, 3.5], shape) if self.is_coarse else self.ordinary(*shape)

    def queries(self, visible: Array) -> Array:
        """Each is the sum of two keys that it sees: the first or the last, and one where a tile may end.

        `visible` is (batch, queries, keys).
        """
        batch, length, keys = visible.shape
        seen_first, count = np.argsort(~visible, 2, kind="stable")[:, None], visible.sum(2)[:, None, :, None]
        ranks = dealt(self.random, batch * self.heads * length, keys, 2).reshape(batch, self.heads, length, 2)
        ranks[..., 1] = (np.arange(self.heads)[:, None] + np.arange(length)) % 3 // 2 - 1
        chosen = np.take_along_axis(seen_first, ranks % np.maximum(count, 1), 3)
        key_head = np.arange(self.heads) // (self.heads // self.key_heads)
        q = self.k[np.arange(batch)[:, None, None, None], key_head[:, None, None], chosen].sum(3)
        if not self.is_coarse:
            q = q * self.random.uniform(0.25, 1.25, q.shape) * (1 if self.is_long else 0.5)
        if self.lure:
            is_hidden = np.pad(~visible, [(0, 0), (0, 0), (0, self.tokens - keys)])
            q[..., -self.tokens :] = is_hidden[:, None] * np.sqrt(self.lure)
        if self.offset:
            q[..., 0] = self.offset / 16
        return np.asarray(q)

    def past(self, x: Array, step: Step, first: Any = 0) -> Array:
        """Rows of `k` or `v` from the position `first` on, and junk in those that are unused."""
        positions = first + np.arange(step.held.max() if self.cache == "growing" else self.capacity) + 0 * step.held
        rows = at_positions(x, positions)
        junk = self.drawn(small(*rows.shape, limit=1)) * (_JUNK_KEY if x is self.k else _JUNK_VALUE)
        return np.where((positions < step.held)[:, None, :, None], rows, junk)

    def as_past(self, given: Input, shape: Sequence[int]) -> Input:
        """A backend may take a past of fixed size for a shared buffer, so one that grows does not state its length."""
        return replace(given, dims=(*shape[:-2], "past_length", shape[-1])) if self.cache == "growing" else given

    def bias_for(self, queries: int, keys: int) -> Input | None:
        if self.attention_bias == "absent":
            return None
        entries = self.batch if self.attention_bias in ("whole", "for_all_heads") else 1
        shape = (entries, self.heads if self.attention_bias in ("whole", "for_all_entries") else 1, queries, keys)
        bias = self.random.randint(-4, 5, shape) / 2 if self.is_coarse else self.random.uniform(-2, 2, shape)
        if self.bias_hides:
            is_hidden = (self.random.randint(0, 3, shape) == 0) & (np.arange(keys) != keys // 2)
            bias = np.where(is_hidden & (np.arange(keys) > 0), self.bias_hides, bias)
        return values(bias)


def shuffled(draft: Draft, count: int) -> Draft:
    """Give the draft's first inputs another order in each draw, so that a second run has other values."""

    def drawn(given: Input, random: Random, dtype: DType) -> Array:
        numbers = given.draw(random, dtype)
        return np.asarray(random.permutation(numbers.ravel()).reshape(numbers.shape))

    (inputs,) = draft.data_sets
    draft.data_sets = [(*(x and replace(x, draw=partial(drawn, x)) for x in inputs[:count]), *inputs[count:])]
    return draft


def unusual_scale(t: Target) -> float:
    """A scale other than the default. In 16 bits it has an exact root."""
    return 1 if t.dtype.bits == 16 else 0.37


def strongest_lure(t: Target) -> float:
    """At the default scale, it is past what adding -10000 to a score would hide, and far from what -1e9 would."""
    return 240**2 if t.dtype.bits == 16 else 2**22


def offsets(t: Target) -> dict[str, float]:
    """At the default scale, exp overflows or vanishes unless the maximum is taken off first."""
    size = 128 if t.dtype is BF16 else 512
    return {"high_scores": size, "low_scores": -size} | ({"scores_below_10000": -(2**16)} if t.is_lead else {})
