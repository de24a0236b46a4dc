"""Judge a backend's outputs: count, kind, length, type and shape first, then every element."""

import reprlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from onnx_conform.support.text import plural
from onnx_conform.values.checks import KINDS, Allowance, Doubt, Kind, axis_of_free_length
from onnx_conform.values.elements import missed_elements
from onnx_conform.values.expected import Expected
from onnx_conform.values.tensors import Array, Map, Tensor, Value, converted, describe_value, format_element, leaves

_COPIED_BYTES = 1 << 16  # up to here, two copies cost less than a call of numpy
_BRIEF = reprlib.Repr()
_BRIEF.maxlist = 12


@dataclass(frozen=True)
class Mismatch:
    kind: Kind
    message: str
    name: str = ""
    expected: Value = None
    actual: Value = None
    rule: str | None = None
    bad: Array | None = None  # flat; None where it is the structure that is wrong
    worst_at: int = 0
    is_slight: bool = False  # inside upstream's default tolerance
    is_in_bound: bool = False  # outside a given tolerance, but inside our own bound
    is_advisory: bool = False  # in an element or output that does not bind
    doubt: Doubt | None = None  # why it does not, if the case does not say
    has_right_values: bool | None = None  # where only the type is amiss

    @property
    def worst_index(self) -> tuple[int, ...]:
        if self.bad is None or not isinstance(self.expected, Tensor):
            return ()
        return tuple(map(int, np.unravel_index(self.worst_at, self.expected.shape)))


@dataclass
class Comparison:
    mismatch: Mismatch | None = None
    worst: float | None = None  # the largest finite error, as a fraction of its bound

    wrong_elements: int = 0  # in all outputs
    unusual: Mismatch | None = None  # under `strict`: the first that is against the usual answer

    def add(self, mismatch: Mismatch) -> None:
        """Keep the gravest: structure, then values, then slight errors, then what does not bind."""
        if self.mismatch is None or _gravity(mismatch) > _gravity(self.mismatch):
            self.mismatch = mismatch

    def merge(self, other: "Comparison") -> None:
        self.worst = max(filter(None, (self.worst, other.worst)), default=None)
        self.wrong_elements += other.wrong_elements
        self.unusual = self.unusual or other.unusual
        if other.mismatch:
            self.add(other.mismatch)


def _gravity(mismatch: Mismatch) -> tuple[bool, bool, int]:
    return not mismatch.is_advisory, not (mismatch.is_slight or mismatch.is_in_bound), -KINDS.index(mismatch.kind)


def compare(
    names: list[str], expected: list[Expected], actual: list[Value], allowance: Allowance | None = None
) -> Comparison:
    comparison = Comparison()
    if len(actual) != len(expected):
        comparison.add(Mismatch("count", f"expected {plural(len(expected), 'output')}, got {len(actual)}"))
        return comparison
    # Where the indices of a free order are wrong, the values beside them only seem so. So those come first.
    keys = {want.check.any_order.by for want in expected if want.check.any_order}
    outputs = enumerate(zip(names, expected, in_expected_order(expected, actual)))
    for _, (name, want, got) in sorted(outputs, key=lambda output: output[0] not in keys) if keys else outputs:
        for pair in _pairs(name, want.value, _in_the_first_shape(got, want)):
            if isinstance(pair, Mismatch):
                pair = _with_its_values(pair, want, allowance) if pair.kind == "dtype" else pair
                comparison.add(replace(pair, is_advisory=want.check.basis == "disputed"))
            else:
                _compare_elements(*pair, want, allowance, comparison)
    return comparison


def overwritten(names: list[str], given: list[Value], now: Mapping[int, Value]) -> Mismatch | None:
    """A run must leave its inputs as they were. `now` has what the backend was handed, by position."""
    for at, value in now.items():
        if not _has_the_same_bits(given[at], value):
            return Mismatch("input", f"{names[at]}: the run overwrote it")
    return None


def _has_the_same_bits(one: Value, other: Value) -> bool:
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        if one.dtype.kind == "string" or one.shape != other.shape:
            return np.array_equal(one.data, other.data)
        if one.data.nbytes <= _COPIED_BYTES:
            return one.data.tobytes() == other.data.tobytes()
        bits, other_bits = (np.ascontiguousarray(x.data).reshape(-1).view(np.uint8) for x in (one, other))
        return np.array_equal(bits, other_bits)
    parts, other_parts = leaves(one), leaves(other)
    return len(parts) == len(other_parts) and all(map(_has_the_same_bits, parts, other_parts))


def _in_the_first_shape(got: Value, want: Expected) -> Value:
    other = want.check.or_shape
    if other is None or not (isinstance(got, Tensor) and isinstance(want.value, Tensor)):
        return got
    axis = axis_of_free_length(want.value.shape, other)
    if axis is None:
        return Tensor(got.dtype, got.data.reshape(want.value.shape)) if got.shape == other else got
    if got.shape != other and axis_of_free_length(got.shape, other) != axis:
        return got
    return Tensor(got.dtype, got.data.take(range(want.value.shape[axis]), axis, mode="clip"))


def mismatches_of_structure(name: str, want: Value, got: Value) -> Iterator[Mismatch]:
    return (pair for pair in _pairs(name, want, got) if isinstance(pair, Mismatch))


def _pairs(name: str, want: Value, got: Value) -> Iterator[Mismatch | tuple[str, Tensor, Tensor]]:
    def mismatch(kind: Kind, message: str) -> Mismatch:
        return Mismatch(kind, f"{name}: {message}", name, want, got)

    if type(want) is not type(got):
        yield mismatch("kind", f"expected {describe_value(want)}, got {describe_value(got)}")
    elif isinstance(want, list) and isinstance(got, list):
        if len(want) != len(got):
            yield mismatch("length", f"expected {describe_value(want)}, got {describe_value(got)}")
        else:
            for position, items in enumerate(zip(want, got)):
                yield from _pairs(f"{name}[{position}]", *items)
    elif isinstance(want, Map) and isinstance(got, Map):
        wanted, given = want.in_key_order(), got.in_key_order()
        if difference := difference_of_keys(wanted, given):
            yield mismatch("length", difference)
        elif keys := wanted.keys.data.tolist():  # an empty dict has no type
            yield from _pairs(f"{name}, by key {_keys(keys)}", wanted.values, given.values)
    elif isinstance(want, Tensor) and isinstance(got, Tensor):
        if want.dtype is not got.dtype:
            yield mismatch("dtype", f"expected type {want.dtype.name}, got {got.dtype.name}")
        elif want.shape != got.shape:
            yield mismatch("shape", f"expected {_shape(want)}, got {_shape(got)}")
        else:
            yield name, want, got


def difference_of_keys(want: Map, got: Map) -> str | None:
    """Long lists are cut short and may then look alike, so it names a key that differs."""
    wanted, given = (Counter(each.keys.data.tolist()) for each in (want, got))
    if wanted == given:
        return None
    lists = [_keys(list(each.elements())) for each in (wanted, given)]
    text, missing = f"expected the keys {lists[0]}, got {lists[1]}", wanted - given
    if "..." not in text:
        return text
    return f"{text}: {next(iter(missing or given - wanted))!r:.200} is {'missing' if missing else 'extra'}"


def _keys(keys: list[Any]) -> str:
    return _BRIEF.repr(keys)


def _with_its_values(mismatch: Mismatch, expected: Expected, allowance: Allowance | None) -> Mismatch:
    """Whether a tensor of the wrong type would have passed in the right one."""
    want, got = mismatch.expected, mismatch.actual
    assert isinstance(want, Tensor) and isinstance(got, Tensor)
    if want.shape != got.shape:
        return replace(mismatch, message=f"{mismatch.message}; also expected {_shape(want)}, got {_shape(got)}")
    found, cause = Comparison(), f"{want.dtype.name} cannot hold them"
    if (retyped := converted(got, want.dtype)) is not None:
        _compare_elements("", want, retyped, expected, allowance, found)
        if found.mismatch is None or found.mismatch.is_advisory:
            return replace(mismatch, message=f"{mismatch.message}; its values are right", has_right_values=True)
        cause = found.mismatch.message.partition(": ")[2]
    return replace(mismatch, message=f"{mismatch.message}; its values are wrong too: {cause}", has_right_values=False)


def _shape(tensor: Tensor) -> str:
    return f"shape {list(tensor.shape)}" if tensor.shape else "a 0-D tensor"


def _compare_elements(
    name: str, want: Tensor, got: Tensor, expected: Expected, allowance: Allowance | None, into: Comparison
) -> None:
    if expected.check.rule == "sorted" and got.shape:
        order = np.argsort(got.numbers(), axis=-1, kind="stable")
        name, got = f"{name}, sorted", Tensor(got.dtype, np.take_along_axis(got.data, order, -1))
    if expected.check.any_order:
        name += ", in the expected order"
    whole = expected if want is expected.value else replace(expected, value=want)
    misses, worst = missed_elements(whole, got, allowance)
    if worst is not None:
        into.worst = max(into.worst or 0.0, worst)
    if misses is None:
        return
    at, bad = misses.worst_at, misses.mask
    into.wrong_elements += int(np.count_nonzero(bad)) if misses.bind and not expected.check.basis else 0
    index = [int(coordinate) for coordinate in np.unravel_index(at, want.shape)]
    place = f"{np.count_nonzero(bad)} of {bad.size} elements differ; worst at {index}: " if want.shape else ""
    message = f"{name}: {place}expected {_element(want, at)}, got {_element(got, at)} ({_bound(want, at, expected)})"
    if want.dtype.kind == "string" and _element(want, at) == _element(got, at):  # both are cut short
        message += f"; they first differ at character {_first_difference(_number(want, at), _number(got, at))}"
    if misses.are_in_bound:
        is_given = expected.check.rule == "tolerance" and expected.check.leeway is None
        message += ", though inside our own error bound" if is_given else ", though inside its wider bound"
    into.add(
        Mismatch(
            misses.kind,
            message,
            name,
            want,
            got,
            rule=expected.check.description,
            bad=bad,
            worst_at=at,
            is_slight=misses.are_slight,
            is_in_bound=misses.are_in_bound,
            is_advisory=expected.check.basis is not None or not misses.bind,
        )
    )


def _first_difference(one: str, other: str) -> int:
    return next((at for at, pair in enumerate(zip(one, other)) if pair[0] != pair[1]), min(len(one), len(other)))


def _number(tensor: Tensor, at: int) -> Any:
    return Tensor(tensor.dtype, tensor.data.flat[at : at + 1]).numbers()[0]


def _element(tensor: Tensor, at: int) -> str:
    return format_element(tensor.dtype, _number(tensor, at))


def _bound(want: Tensor, at: int, expected: Expected) -> str:
    check, interval = expected.check, expected.interval
    if interval:
        low, high = _element(interval.low, at), _element(interval.high, at)
        return "bound: exact" if low == high else f"bound: {low} to {high}"
    if check.rule == "tolerance" and want.dtype.kind in ("float", "complex") and np.isfinite(_number(want, at)):
        return f"bound: +/-{(check.atol or 0.0) + (check.rtol or 0.0) * abs(_number(want, at)):.3g}"
    return "bound: exact"


def ranks(key: Tensor, axis: int) -> Array:
    """Where each element comes, once they are sorted along the axis."""
    return np.argsort(np.argsort(key.numbers(), axis, kind="stable"), axis)


def in_expected_order(expected: list[Expected], actual: list[Value]) -> list[Value]:
    """Where the spec leaves the order free. An output of the wrong shape stays as it is, and fails for that."""
    return [_reordered(got, want, expected, actual) for want, got in zip(expected, actual, strict=True)]


def _reordered(got: Value, want: Expected, expected: list[Expected], actual: list[Value]) -> Value:
    free = want.check.any_order
    if free is None or free.by >= len(expected):
        return got
    wanted_key, key = expected[free.by].value, actual[free.by]
    if not (isinstance(got, Tensor) and isinstance(key, Tensor) and isinstance(wanted_key, Tensor)):
        return got
    if not got.shape == key.shape == wanted_key.shape:
        return got
    rising = np.argsort(key.numbers(), free.axis, kind="stable")
    order = np.take_along_axis(rising, ranks(wanted_key, free.axis), free.axis)
    return Tensor(got.dtype, np.take_along_axis(got.data, order, free.axis))


def in_fixed_order(expected: Expected) -> Expected:
    """Drop `any_order`, to judge one output apart from the others once all are in order."""
    return replace(expected, check=msgspec.structs.replace(expected.check, any_order=None))
