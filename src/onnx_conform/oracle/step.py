"""Run one node, so that whatever the spec or a backend's rounding leaves open is open in its results."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import reduce

import numpy as np

from onnx_conform.bounds import arithmetic, formats, rules, storing
from onnx_conform.bounds.arrays import every, filled, some
from onnx_conform.bounds.choices import unknown_where
from onnx_conform.bounds.val import Item, Undecided, Val, where
from onnx_conform.operators.declare import Operator
from onnx_conform.operators.node import Gap, Node, threshold_doubt, within_limit
from onnx_conform.operators.slabs import Slabs
from onnx_conform.oracle import in_slabs
from onnx_conform.values.checks import ADVISORY_GRAVEST_FIRST, Doubt
from onnx_conform.values.tensors import Array


class Kind(IntEnum):
    SPEC = 0  # it gives no answer: a backend may give any, or raise
    WIDTH = 1  # the bound grew until it said nothing
    ROUNDING = 2  # a sound backend may be on either side of a threshold, or may flush
    UNSPECIFIED = 3  # the spec says that any value is right


@dataclass(frozen=True)
class Cause:
    kind: Kind
    doubt: Doubt


class OpenShape(Exception):
    """Not even the shapes of a node's outputs are settled."""

    def __init__(self, cause: Cause) -> None:
        self.cause = cause


def gravest(causes: Iterable[Cause | None]) -> Cause | None:
    """The first of the gravest causes."""
    found = list(filter(None, causes))
    return min(found, key=lambda x: (x.kind, ADVISORY_GRAVEST_FIRST.index(x.doubt.basis))) if found else None


_OPENS_THE_SHAPE = ("disputed", "undefined")


@dataclass
class Step:
    """
    is_reading: give one reading of the spec, as if there were no doubt. Otherwise give what binds.
    causes: why the inputs are not settled. Those that the step meets are added.
    """

    operator: Operator
    node: Node
    is_reading: bool
    causes: list[Cause]
    name: str = ""
    rests_on_policy: bool = False
    has_stand_ins: bool = False  # its true values are no longer those of the inputs
    open_outputs: dict[int, Cause] = field(default_factory=dict)  # those with no settled shape, where others have one
    _nan_masks: list[Array] = field(default_factory=list)
    _inputs: list[Item] = field(default_factory=list)

    def run(self, inputs: list[Item]) -> list[tuple[Item, Cause | None]]:
        if slabs := in_slabs.slabs_of(self.operator, self.node, inputs):
            return [self._in_slabs(slabs, inputs)]
        if arithmetic.is_plain():
            return self._run_whole(inputs)
        floats = [x for x in inputs if isinstance(x, Val) and x.dtype.is_float]
        is_only_moved = self.operator.rule is rules.BITS and len(floats) == 1
        return self._run_whole(inputs if is_only_moved else _held(inputs, inputs))

    def _in_slabs(self, slabs: Slabs, inputs: list[Item]) -> tuple[Item, Cause | None]:
        causes: list[Cause | None] = []

        def parts() -> Iterator[Val]:
            for node, operands in in_slabs.each_slab(slabs, self.node, inputs):
                step = Step(self.operator, node, self.is_reading, self.causes, self.name)
                ((y, cause),) = step._run_whole(_held(operands, inputs))
                assert isinstance(y, Val)
                causes.append(cause)
                self.node.take_remarks(node)
                self.rests_on_policy |= step.rests_on_policy
                self.has_stand_ins |= step.has_stand_ins
                yield y

        return in_slabs.joined(slabs, parts()), gravest(causes)

    def _run_whole(self, inputs: list[Item]) -> list[tuple[Item, Cause | None]]:
        self._require_within_limit(inputs)
        if self.is_reading:
            return [(self._read(result), None) for result in self._reading(inputs)]
        self._inputs = inputs
        guarded = [self._guarded(x, at) if isinstance(x, Val) else x for at, x in enumerate(inputs)]
        try:
            results = self._results(guarded)
        except Undecided:
            raise OpenShape(self._undecided()) from None
        if self.node.gaps:
            self._open_shapes(len(results))
        return [self._bound(result, position) for position, result in enumerate(results)]

    def _open_shapes(self, outputs: int) -> None:
        about_shape = [gap for gap in self.node.gaps if gap.elements is None and gap.doubt.basis in _OPENS_THE_SHAPE]
        if cause := gravest(Cause(Kind.SPEC, gap.doubt) for gap in about_shape if gap.output is None):
            raise OpenShape(cause)
        self.open_outputs = {
            at: Cause(Kind.SPEC, gap.doubt) for at in range(outputs) for gap in about_shape if gap.output == at
        }

    def _require_within_limit(self, inputs: list[Item]) -> None:
        """A table, or what is only moved, need not be converted."""
        for at, x in enumerate(inputs) if self.operator.rule is not rules.BITS else ():
            if isinstance(x, Val) and x.is_stored and all(at != each.table for each in self.operator.lookups):
                within_limit(x.size)

    def _results(self, inputs: list[Item]) -> tuple[Item, ...]:
        results = self.operator.oracle(self.node, *inputs)
        results = (results if isinstance(results, tuple) else (results,))[: self.node.outputs]
        for y in results:
            if isinstance(y, Val) and not (self._is_only_moved(y) and y.size <= _largest_stored(inputs)):
                within_limit(y.size)
        return results

    def _reading(self, inputs: list[Item]) -> tuple[Item, ...]:
        def plain(x: Item, floats_too: bool) -> Item:
            if not isinstance(x, Val):
                return x
            return x.nominal() if floats_too or not x.dtype.is_float else x

        try:
            return self._results([plain(x, floats_too=False) for x in inputs])
        except Undecided:
            return self._results([plain(x, floats_too=True) for x in inputs])

    def _read(self, y: Item) -> Item:
        if self._is_only_moved(y):
            return y
        if isinstance(y, Val) and y.dtype.is_integer and some(_outside_range(y, y.data, y.data)):
            return Val(y.dtype, formats.wrap(y.dtype, y.data))
        return self._with_zero_signs(y) if isinstance(y, Val) and y.dtype.is_float else y

    def _is_only_moved(self, y: Item) -> bool:
        """Such a result stays as it is stored, whatever its size."""
        if not (self.operator.rule is rules.BITS and isinstance(y, Val) and y.is_stored):
            return False
        return not self.node.gaps and arithmetic.is_plain() and (y.is_verbatim or in_slabs.is_large(y))

    def _undecided(self) -> Cause:
        earlier = gravest(self.causes)
        if earlier and earlier.kind is not Kind.ROUNDING:
            return Cause(earlier.kind, Doubt("disputed", earlier.doubt.reason))
        return Cause(Kind.ROUNDING, Doubt("disputed", f"rounding decides the shape or the branch at {self.node.op}"))

    def _silence(self, about: str, kind: Kind = Kind.SPEC) -> Cause:
        return Cause(kind, Doubt("silent", f"{self.node.op}-{self.node.version} does not say {about}"))

    def _guarded(self, x: Val, position: int) -> Val:
        """The input, with the special values that the operator does not settle made unknown."""
        rule = self.operator.rule
        if not x.dtype.is_float or rule is rules.BITS:
            return x
        rule = _without_specials(rule) if arithmetic.is_fast(x.dtype) else rule
        if x.may_be_nan is not None:
            mask, x = x.may_be_nan, replace(x, may_be_nan=None)
            if rule.passes_nan:
                self._nan_masks.append(mask)
            else:
                x = unknown_where(mask, x)
        if x.error is None and formats.is_flushable(x.dtype) and x.has_subnormals:
            if not rule.settles(rules.SUBNORMAL, position):
                self.causes.append(self._silence(f"what {rules.SUBNORMAL} inputs give", Kind.ROUNDING))
                self.node.takes_usual("a subnormal is kept, or counts as zero")
                x = Val(x.dtype, x.data, np.zeros(x.shape), either_zero=x.zero_sign_is_open)  # `spread` lets it flush
            self.rests_on_policy |= rule.by_policy
        if x.is_in_range or (every(np.isfinite(x.low)) and every(np.isfinite(x.high))):
            return x
        unsettled = x.unknown
        for special, found in {rules.NAN: np.isnan(x.floats), rules.INF: np.isinf(x.low) | np.isinf(x.high)}.items():
            if some(found := found & ~x.unknown):
                self.rests_on_policy |= rule.by_policy
                is_sure = ~np.isfinite(x.floats) & (x.spread == 0)  # and not one that may have overflowed
                if not rule.settles(special, position) and self._takes_usual(special, x, found & is_sure):
                    found = found & ~is_sure
                if not rule.settles(special, position) and some(found):
                    self.causes.append(self._silence(f"what {special} inputs give"))
                    unsettled = unsettled | found
        # A number stands in, because arithmetic on NaN would lose track of which results are unknown.
        replaced = unsettled & ~np.isfinite(x.floats)
        self.has_stand_ins |= some(replaced)
        return unknown_where(unsettled, where(~replaced, x, 1) if some(replaced) else x)

    def _takes_usual(self, special: str, x: Val, elements: Array) -> bool:
        is_usual = special in self.operator.rule.usual and not (x.dtype.is_float and arithmetic.is_fast(x.dtype))
        return is_usual and self.node.takes_usual(rules.USUALLY[special], elements)

    def _with_zero_signs(self, y: Val) -> Val:
        """Only data movement keeps the sign of a zero, unless the operator's text says so."""
        if self.operator.rule is rules.BITS:
            return y
        signed = False if self.node.signed_zeros is None or arithmetic.is_fast(y.dtype) else self.node.signed_zeros
        either_zero = filled(y.shape, True) if signed is False else ~np.broadcast_to(signed, y.shape)
        return Val(y.dtype, y.data, y.error, y.ends, y.may_be_nan, either_zero, y.is_sample)

    def _bound(self, y: Item, position: int) -> tuple[Item, Cause | None]:
        if self._is_only_moved(y):
            return y, None
        gaps = [gap for gap in self.node.gaps if gap.output in (None, position)]
        causes = [*self.causes, *map(self._cause_of, gaps)]
        if not isinstance(y, Val):
            if gaps:
                raise OpenShape(Cause(Kind.SPEC, Doubt("disputed", gaps[0].doubt.reason)))
            return y, gravest(causes)
        if y.dtype.is_integer and y.size:
            y = self._open_where_it_overflows(y, causes)
        elif y.dtype.is_float:
            y = self._open_where_special(self._with_zero_signs(y), causes)
        elif self._nan_masks:
            y = unknown_where(reduce(np.logical_or, self._nan_masks), y)
        for gap in gaps:
            y = unknown_where(True if gap.elements is None else gap.elements, y)
        if y.is_exact and (y.size or not gaps):
            return y, None
        return y, gravest(causes) or self._own_cause(y)

    def _cause_of(self, gap: Gap) -> Cause:
        if gap.is_rounding:
            return self._threshold()
        return Cause(Kind.UNSPECIFIED if gap.is_unspecified else Kind.SPEC, gap.doubt)

    def _open_where_it_overflows(self, y: Val, causes: list[Cause]) -> Val:
        """Leave open the integers that may overflow, and add the reason to `causes`."""
        overflows = _outside_range(y, y.data, y.data)
        if y.is_exact and self._takes_usual(rules.OVERFLOW, y, overflows):
            return Val(y.dtype, formats.wrap(y.dtype, y.data))
        if some(overflows):
            causes.append(self._silence("what an integer overflow gives"))
        if not (some(overflows) or y.ends):
            return y
        is_open = _outside_range(y, y.low, y.high) | overflows
        return unknown_where(is_open, replace(y, data=formats.wrap(y.dtype, y.data)))

    def _open_where_special(self, y: Val, causes: list[Cause]) -> Val:
        """Leave open the NaNs and infinities that are not settled, and add the reason to `causes`."""
        is_settled = y.is_in_range or rules.NAN in self.operator.rule.specified
        if not is_settled and some(is_nan := self._unsettled_nans(y)):
            causes.append(self._silence("when the result is NaN"))
            y = unknown_where(is_nan, y)
        if arithmetic.is_fast(y.dtype) and self.operator.rule is not rules.BITS:
            if some(is_special := ~np.isfinite(y.floats) & ~y.unknown):
                causes.append(Cause(Kind.SPEC, Doubt("silent", "it may assume that no result is NaN or infinite")))
            y = unknown_where(is_special | np.isinf(y.spread), y)
        if self._nan_masks:
            masks = [*self._nan_masks, *([] if y.may_be_nan is None else [y.may_be_nan])]
            y = replace(y, may_be_nan=np.broadcast_to(reduce(np.logical_or, masks), y.shape))
        return y

    def _unsettled_nans(self, y: Val) -> Array:
        is_nan: Array = np.isnan(y.floats) & ~y.unknown
        if not self.node.wants_usual:
            return is_nan
        given = [np.isnan(x.floats) for x in self._inputs if isinstance(x, Val) and x.dtype.is_float]
        if rules.INVALID in self.operator.rule.usual:
            special = rules.NAN if any(some(each) for each in given) else rules.INVALID
            return np.zeros(y.shape, bool) if self._takes_usual(special, y, is_nan) else is_nan
        if rules.NAN in self.operator.rule.usual:
            return is_nan & ~reduce(np.logical_or, given)
        return is_nan

    def _own_cause(self, y: Val) -> Cause | None:
        if y.is_sample:
            return Cause(Kind.SPEC, self.node.random_doubt)
        if not y.dtype.is_float or y.may_be_nan is not None:
            return self._threshold()
        if y.error is not None and not y.is_in_range and some(np.isinf(y.error)):
            return self._width()
        return None

    def _threshold(self) -> Cause:
        """A bound that has grown wide enough reaches any threshold, and is then the real cause."""
        if any(isinstance(x, Val) and _has_grown_wide(x) for x in self._inputs):
            return self._width()
        return Cause(Kind.ROUNDING, threshold_doubt(self.node.op))

    def _width(self) -> Cause:
        return Cause(Kind.WIDTH, Doubt("silent", f"no bound holds from the {self.node.op} node {self.name!r} on"))


def _held(parts: list[Item], inputs: list[Item]) -> list[Item]:
    """These parts of the inputs, under the declared arithmetic. See `storing.is_put_off`."""
    if arithmetic.is_plain():
        return parts
    are_due = [isinstance(x, Val) and storing.is_put_off(x) for x in inputs]
    return [storing.held_now(x) if is_due and isinstance(x, Val) else x for x, is_due in zip(parts, are_due)]


def _largest_stored(inputs: list[Item]) -> int:
    return max((x.size for x in inputs if isinstance(x, Val) and x.is_stored), default=0)


def _without_specials(rule: rules.Rule) -> rules.Rule:
    """WGSL lets an implementation assume that there is no NaN or infinity."""
    return replace(rule, specified=frozenset(), passes_nan=False)


def _has_grown_wide(x: Val) -> bool:
    """Whether the bound is wide beside the values, and too wide for one step's error near zero."""
    if not x.dtype.is_float or x.is_exact:
        return False
    spread, size = (np.max(part, initial=0, where=np.isfinite(part)) for part in (x.spread, np.abs(x.floats)))
    return bool(spread > max(size / 16, formats.unit_roundoff(x.dtype) ** 0.5))


def _outside_range(y: Val, low: Array, high: Array) -> Array:
    least, most = formats.integer_range(y.dtype)
    return np.asarray((low < least) | (high > most), bool)
