"""Recipes for inputs. Each is drawn only when its case is generated, from a seed that is the case's id."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.bounds.arrays import where_some
from onnx_conform.bounds.val import Val
from onnx_conform.support.unchanging import unchanging
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array, Tensor

_WORDS = ("", "a", "B", "two words", "é", "日本", "0", " x ", "tab\t", "😀", "longer than a small-string buffer")
# Vectors of 4 to 64 elements all leave a tail of this length, in which a kernel takes other code than in its body.
WITH_A_TAIL = 71
_SIGNS = np.array([1, -1], np.int64)


class _NoSeed(np.random.bit_generator.ISeedSequence):
    def generate_state(self, n_words: int, dtype: Any = None) -> Any:
        return [0] * n_words


class Random(np.random.RandomState):
    """A RandomState, whose streams, unlike Generator's, are the same in every numpy release."""

    def __init__(self, seed: int) -> None:
        # Given a number, numpy first fills the state from the system's entropy, which takes longer than most draws.
        self._words = np.random.MT19937(_NoSeed())  # type: ignore[arg-type]
        super().__init__(self._words)
        self.seed(seed)

    def signs(self, shape: tuple[int, ...]) -> Array:
        """`1 - 2 * randint(0, 2, shape)`, in a third of the time."""
        return np.asarray(_SIGNS.take(self._words.random_raw(shape).view(np.int64) & 1))


@unchanging
class Input:
    draw: Callable[[Random, DType], Any]  # gives numbers to round to the type, or a finished tensor
    dtype: DType | None = None  # None: the case's type
    is_constant: bool = False  # an initializer, not a graph input
    items: "tuple[Input, ...] | None" = None  # of a sequence
    is_optional: bool = False
    keys: Tensor | None = None  # of a map, whose values are drawn
    draw_specials: Callable[[Random, DType], Any] | None = None  # -0, NaN, infinities and subnormals
    dims: tuple[int | str, ...] | None = None  # as the model declares them, where the values would not tell
    name: str = ""  # of a value that a drawn graph has already, and that stands in this place

    def of(self, dtype: DType) -> "Input":
        return self if dtype is self.dtype else replace(self, dtype=dtype)

    def constant(self, is_constant: bool = True) -> "Input":
        return self if is_constant is self.is_constant else replace(self, is_constant=is_constant)

    def fed(self) -> "Input":
        return self.constant(False)

    def changed(self, change: Callable[[Array], Any]) -> "Input":
        return replace(self, draw=lambda random, dtype: change(np.asarray(self.draw(random, dtype))))

    def tensor(self, random: Random, default: DType) -> Tensor | None:
        dtype = self.dtype or default
        drawn = self.draw(random, dtype)
        if drawn is None or isinstance(drawn, Tensor):
            return drawn
        if dtype.is_float:
            return formats.nearest(dtype, np.asarray(drawn, np.float64))
        return Val.of(dtype, drawn).to_tensor()


def values(numbers: Any) -> Input:
    return Input(lambda random, dtype: numbers)


def lazily(numbers: Callable[[], Any]) -> Input:
    return Input(lambda random, dtype: numbers())


def ints(numbers: Any) -> Input:
    """A constant int64 tensor, as shapes and axes usually are."""
    return values(numbers).of(dtypes.I64).constant()


def integers(low: int, high: int, *shape: int) -> Input:
    """Random, from `low` to `high` inclusive."""
    return Input(lambda random, dtype: random.randint(low, high + 1, shape, np.int64))


def choice(options: Any, *shape: int) -> Input:
    return Input(lambda random, dtype: np.asarray(options, object)[random.randint(0, len(options), shape, np.int64)])


def small(*shape: int, limit: int = 3) -> Input:
    """Integers other than 0, so that sums are exact in any order and every term shows."""

    def draw(random: Random, dtype: DType) -> Any:
        if dtype.kind in ("bool", "string"):
            return distinct(*shape).draw(random, dtype)
        return random.randint(1, limit + 1, shape, np.int64) * _signs(random, dtype, shape)

    return Input(draw)


def distinct(*shape: int) -> Input:
    """Integers around 0 in random order, all different as far as the type allows."""

    def draw(random: Random, dtype: DType) -> Any:
        count = math.prod(shape)
        order = random.permutation(count).reshape(shape)
        if dtype is dtypes.STRING:
            words = [f"{_WORDS[at % len(_WORDS)]}{at // len(_WORDS) or ''}" for at in order.flat]
            return np.array(words, object).reshape(shape)
        if dtype is dtypes.BOOL:
            return order % 2 == 0
        if dtype.is_float and dtype.bits <= 8:
            table = formats.all_values(dtype)
            return random.permutation(table[np.isfinite(table)])[order % np.isfinite(table).sum()]
        reach = 256 if dtype.bits == 16 else 9999  # of a float, which holds every integer up to there
        low, high = formats.integer_range(dtype) if dtype.is_integer else (-reach, reach)
        first_unsigned = 1 if count <= high else 0  # 0 only where every value is needed
        first = max(low, -(count // 2)) if low else first_unsigned
        numbers = first + order % min(high - low + 1, 2**20)
        return numbers - 1j * (numbers + 1) if dtype.kind == "complex" else numbers

    return Input(draw)


def anything(*shape: int) -> Input:
    """Random bits and the type's limits, for operators that must keep every bit."""

    def draw(random: Random, dtype: DType, with_specials: bool = False) -> Any:
        if dtype.kind in ("bool", "string", "complex"):
            return distinct(*shape).draw(random, dtype)
        count = math.prod(shape)
        data = Tensor.from_bytes(dtype, (count,), random.bytes(dtype.byte_size(count))).numbers().copy()
        if dtype.is_float:
            data[~np.isfinite(data) | (np.abs(data) < formats.smallest_normal(dtype))] = 1
        if with_specials and dtype in dtypes.FLOATS:
            data[:] = random.permutation(np.resize([-0.0, np.nan, -np.inf, np.inf, *subnormals(dtype)[:3], 1], count))
        elif count > 5 and dtype is not dtypes.E8M0:
            data[random.permutation(count)[:2]] = formats.extremes(dtype)
        return formats.encode(dtype, data.reshape(shape))

    return Input(draw, draw_specials=partial(draw, with_specials=True))


def uniform(low: float, high: float, *shape: int) -> Input:
    """Numbers with all the type's digits in use, and clear of the subnormal range."""

    def draw(random: Random, dtype: DType) -> Any:
        numbers = random.uniform(max(low, 0) if dtype.kind == "uint" else low, high, shape)
        return where_some(np.abs(numbers) < 2.0**-12, 2.0**-12, numbers) if dtype.is_float else np.rint(numbers)

    return Input(draw)


def signed(low: float, high: float, *shape: int) -> Input:
    """Magnitudes from `low` to `high`, with either sign."""
    magnitudes = uniform(low, high, *shape).draw
    return Input(lambda random, dtype: magnitudes(random, dtype) * _signs(random, dtype, shape))


def wide(bits: int, *shape: int) -> Input:
    """Odd integers of exactly this many bits, which no float of that width holds."""

    def draw(random: Random, dtype: DType) -> Any:
        raw = np.frombuffer(random.bytes(8 * math.prod(shape)), "<u8").astype(object).reshape(shape)
        return (raw % 2 ** (bits - 1) + 2 ** (bits - 1) | 1) * _signs(random, dtype, shape).astype(object)

    return Input(draw)


def one_in_each_row(special: float, length: int) -> Array:
    """A square of small numbers, whose rows have that value at each place in turn."""
    return np.where(np.eye(length, dtype=bool), special, np.arange(float(length)) % 3 + 1)


def sequence(*items: Input) -> Input:
    return Input(lambda random, dtype: None, items=items)


def mapping(keys: list[int] | list[str], content: Input, key_type: DType | None = None) -> Input:
    key_type = key_type or (dtypes.STRING if isinstance(keys[0], str) else dtypes.I64)
    return replace(content, keys=Tensor(key_type, np.array(keys, key_type.storage)))


def optional(content: Input | None) -> Input:
    return replace(content or Input(lambda random, dtype: None), is_optional=True)


def trimmed(given: Iterable[Input | None]) -> list[Input | None]:
    """The inputs without those that are left out at the end, which a node need not name."""
    kept = list(given)
    while kept and kept[-1] is None:
        kept.pop()
    return kept


def _signs(random: Random, dtype: DType, shape: tuple[int, ...]) -> Array:
    return np.ones(shape, np.int64) if dtype.kind == "uint" else random.signs(shape)


def integer_landmarks(dtype: DType) -> list[int]:
    """Small integers, the type's limits, and those beside each power of two where another type gives out."""
    low, high = formats.integer_range(dtype)
    edges = [2**bits + offset for bits in (7, 8, 11, 15, 16, 24, 31, 32, 53, 63) for offset in (-1, 0, 1)]
    numbers = {0, 1, 2, 3, 7, 100, 3_000_000_000, 2**62 + 12345, *edges, high - 1, high, -low, -low - 1}
    return sorted(number for size in numbers for number in {size, -size} if low <= number <= high)


def float_landmarks(dtype: DType) -> Array:
    """Normal numbers of both signs and every magnitude, with all their digits in use, and both zeros."""
    tiny, top = formats.smallest_normal(dtype), formats.largest(dtype)
    exponents = np.linspace(math.log2(tiny) + 1, math.floor(math.log2(top)) - 2, 9).round().astype(int)
    sizes = [*np.ldexp(4 / 3, exponents), tiny, top, 0, 0.1, 1, 1 + 2 * formats.unit_roundoff(dtype), 2.5, 3, 100.7]
    sizes_in_type = np.unique(formats.round_to(dtype, np.array(sizes)))
    return np.concatenate([-sizes_in_type[::-1], sizes_in_type])


def landmarks(dtype: DType) -> Any:
    if dtype.kind in ("bool", "string"):
        return [False, True] if dtype is dtypes.BOOL else list(_WORDS)
    return float_landmarks(dtype) if dtype.is_float else integer_landmarks(dtype)


def close_rivals(dtype: DType) -> list[list[Any]]:
    """Rows of three in which neighbouring landmarks compete for the maximum and the minimum."""
    numbers = list(landmarks(dtype))
    rows = [[a, b, a] for pair in pairwise(numbers) for a, b in (pair, pair[::-1])]
    return [*rows, [numbers[0]] * 3, [numbers[-1]] * 3]


def subnormals(dtype: DType) -> Array:
    tiny = formats.smallest_normal(dtype)
    least = float(formats.step(dtype, 0))
    return np.array([sign * size for size in (least, 3 * least, tiny / 2, tiny - least) for sign in (1, -1)])


def with_neighbours(dtype: DType, numbers: Any) -> Array:
    centre = formats.round_to(dtype, np.asarray(numbers, np.float64))
    gap = formats.step(dtype, centre)
    inner_gap = formats.step(dtype, np.abs(centre) - gap / 2)
    return np.concatenate([centre - np.copysign(inner_gap, centre), centre, centre + np.copysign(gap, centre)])
