"""Pack and Unpack."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from onnx_conform.bounds.rules import EXACT
from onnx_conform.bounds.val import Val
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.factors import Part, axis_place, classes, forbid, presence, ranks, together, type_among
from onnx_conform.operators.inputs import Input, integers, ints, values
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import axis_at, covering, pairwise, shape_at
from onnx_conform.operators.shared_axes import counted_axes
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array


def _digits(number: int, base: int, count: int) -> list[int]:
    return [number // base**at % base for at in range(count)]


def _number(digits: list[int], base: int) -> int:
    return sum(digit * base**at for at, digit in enumerate(digits))


def _width(radix: int, group: int) -> int:
    return int(radix**group - 1).bit_length()


def _word_count(codes: int, radix: int, group: int, word_bits: int) -> int:
    return math.ceil(math.ceil(codes / group) * _width(radix, group) / word_bits)


def _by_row(change: Callable[[list[int]], list[int]], array: Array, axis: int, length: int) -> Array:
    rows = np.moveaxis(array, axis, -1)
    changed = [change([int(item) for item in rows[at]]) for at in np.ndindex(*rows.shape[:-1])]
    return np.moveaxis(np.array(changed, object).reshape(*rows.shape[:-1], length), -1, axis)


def _packed(codes: Array, radix: int, group: int, axis: int, word_bits: int) -> Array:
    words = _word_count(codes.shape[axis], radix, group, word_bits)

    def pack_row(row: list[int]) -> list[int]:
        indices = [_number(row[at : at + group], radix) for at in range(0, len(row), group)]
        return _digits(_number(indices, 2 ** _width(radix, group)), 2**word_bits, words)

    return _by_row(pack_row, codes, axis, words)


def _grouping(bits: int | None, radix: int, group: int) -> tuple[int, int]:
    return (2**bits, 1) if bits else (radix, group)


def pack(node: Node, x: Val) -> Val:
    (radix, group), to = _grouping(node.bits, node.radix, node.group_size), dtypes.by_code(node.output_type)
    node.undefined("a code beyond the radix", x.data >= radix)
    return Val(to, _packed(node.exact(x).data, radix, group, node.axis, to.bits))


def unpack(node: Node, x: Val, count: Val) -> Val:
    (radix, group), length = _grouping(node.bits, node.radix, node.group_size), count.item()
    node.undefined("a wrong number of words", x.shape[node.axis] != _word_count(length, radix, group, x.dtype.bits))

    def unpack_row(row: list[int]) -> list[int]:
        indices = _digits(_number(row, 2**x.dtype.bits), 2 ** _width(radix, group), math.ceil(length / group))
        node.undefined("a group index beyond the radix's power", max(indices, default=0) >= radix**group)
        return [code for index in indices for code in _digits(index, radix, group)][:length]

    return Val(dtypes.U8, _by_row(unpack_row, node.exact(x).data, node.axis, length))


def cases(t: Target) -> Iterator[Draft]:
    """Each layout is packed by Pack's cases and unpacked by Unpack's."""

    def operands(shape: tuple[int, ...], codes: Input | None = None, **options: Any) -> list[Input]:
        radix, group = _grouping(options.get("bits"), options.get("radix", 0), options.get("group_size", 0))
        codes, axis = codes or integers(0, radix - 1, *shape), options.get("axis", -1)
        if t.op == "Pack":
            return [codes]
        words = codes.changed(partial(_packed, radix=radix, group=group, axis=axis, word_bits=t.dtype.bits))
        return [words, ints(shape[axis])]

    def for_each_word(name: str, shape: tuple[int, ...], codes: Input | None = None, **options: Any) -> Iterator[Draft]:
        yield Draft(name, *operands(shape, codes, **options), **options)
        if t.op == "Pack":
            yield Draft(f"{name}_u32", *operands(shape, codes, **options), **options, output_type=dtypes.U32.code)

    for bits in (3, 1, 2, 4, 5, 6, 7, 8):
        yield from for_each_word(f"bits_{bits}", (2, 35), bits=bits)
    for radix, group in ((3, 5), (5, 3), (3, 1), (4, 3), (6, 13), (3, 39), (2, 62), (256, 7), (255, 4)):
        shape = (2, 3 * group + 2)
        yield from for_each_word(f"radix_{radix}_group_{group}", shape, radix=radix, group_size=group)
    yield from for_each_word("largest_index", (78,), values([2] * 78), radix=3, group_size=39)
    yield from for_each_word("whole_words", (32,), bits=5)
    yield from for_each_word("short_group", (2,), radix=3, group_size=5)
    for s in pairwise(axis=(0, 1, -3), grouped=(False, True)):
        grouping: dict[str, Any] = {"radix": 5, "group_size": 2} if s.grouped else {"bits": 5}
        yield from for_each_word(s.name, (7, 7, 2), axis=s.axis, **grouping)
    for s in covering(t):
        axis, lengths = axis_at(s.axis, s.axis_negative, s.rank), list(shape_at(s.rank))
        lengths[axis or 0] += 9  # several words
        grouping = {"radix": 5, "group_size": 2} if s.radix else {"bits": 2 if s.bits == "within_a_byte" else 5}
        grouping |= {"output_type": dtypes.by_name(s.output_type).code} if t.op == "Pack" else {}
        yield Draft(s.name, *operands(tuple(lengths), axis=axis, **grouping), axis=axis, **grouping)
    yield from for_each_word("empty_axis", (2, 0), bits=3)
    yield from for_each_word("empty_rows", (0, 11), bits=3)
    first, second = ([given.fed() for given in operands(shape, bits=3)] for shape in ((2, 5), (3, 23)))
    yield Draft("reshaped", *first, bits=3).then(*second)
    if t.op == "Unpack":
        yield Draft("padding_bits_set", values([[2**t.dtype.bits - 1], [2**t.dtype.bits - 22]]), ints(2), bits=3)
        yield Draft("padding_digits_set", values([[242], [200]]), ints(2), radix=3, group_size=5)


_PACKING_FACTORS: list[Part] = [
    ranks(1),
    axis_place(),
    classes(
        "bits",
        ("absent", "within_a_byte", "across_bytes"),
        lambda bits: "absent" if not bits else "across_bytes" if 8 % bits else "within_a_byte",
    ),
    presence("radix"),
    together("radix requires group_size", "radix", "group_size"),
    forbid("just one of bits and radix is given", lambda bits, radix: (bits != "absent") == radix),
]


DECLARATIONS = [
    Operator("Pack", pack, EXACT, cases, factors=[_PACKING_FACTORS, type_among("output_type", "u8", "u32")]),
    Operator("Unpack", unpack, EXACT, cases, factors=_PACKING_FACTORS, shared_axes=counted_axes),
]
