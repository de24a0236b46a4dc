"""Other routes to the results that have one right value: rounding, remainders, signs, shifts and packed codes."""

import math

import numpy as np

from faults.call import Call
from faults.declare import sound
from faults.families.sound_steps import constant, float_info, is_float, numpy_type
from onnx_conform.values.tensors import Array


def nearest_integer(x: Array) -> Array:
    """Adding the power of two at which the type's step is 1 drops the fraction."""
    size, shift = np.abs(x), constant(2.0 ** float_info(x.dtype).nmant, x)
    return np.copysign(np.where(size < shift, size + shift - shift, size), x)


def whole_number(c: Call) -> Array:
    y = nearest_integer(c.x)
    if c.op == "Floor":
        y = y - constant(y > c.x, y)
    elif c.op == "Ceil":
        y = y + constant(y < c.x, y)
    return np.copysign(y, c.x)


def remainder(c: Call) -> Array:
    """C's remainder, moved by one divisor where it has the wrong sign."""
    rest = np.fmod(c.x, c.y)
    if c["fmod"]:
        return rest
    rest = np.where((rest != 0) & ((rest < 0) != (c.y < 0)), rest + c.y, rest)
    return np.copysign(rest, c.y) if is_float(rest) else rest


def sign_changed(c: Call) -> Array:
    """By the sign bit, or in two's complement."""
    if is_float(c.x):
        bits = c.x.view(f"u{c.x.itemsize}")
        sign_bit = constant(1 << (8 * c.x.itemsize - 1), bits)
        return np.asarray(bits ^ sign_bit if c.op == "Neg" else bits & ~sign_bit).view(c.x.dtype)
    return np.where((c.x < 0) | (c.op == "Neg"), ~c.x + constant(1, c.x), c.x)


def shift_by_arithmetic(c: Call) -> Array:
    width = 8 * c.x.itemsize
    factors = 2 ** np.where((c.y < 0) | (c.y >= width), width, c.y).astype(object)
    shifted = c.x.astype(object) * factors if c["direction"] == "LEFT" else c.x.astype(object) // factors
    return np.asarray(shifted % 2**width, f"u{c.x.itemsize}").view(c.x.dtype)


def code_groups(c: Call) -> tuple[int, Array, int]:
    """The radix, the place value of each code in a group, and the bits that a group takes."""
    radix, size = (2 ** c["bits"], 1) if c["bits"] else (c["radix"], c["group_size"])
    return radix, radix ** np.arange(size), (radix**size - 1).bit_length()


def in_runs(rows: Array, length: int) -> Array:
    """Cuts the last axis into runs, and fills the last of them with zeros."""
    count = math.ceil(rows.shape[-1] / length)
    padding = np.zeros((*rows.shape[:-1], count * length - rows.shape[-1]), rows.dtype)
    return np.concatenate([rows, padding], -1).reshape(*rows.shape[:-1], count, length)


def joined(runs: Array) -> Array:
    return runs.reshape(*runs.shape[:-2], math.prod(runs.shape[-2:]))


def regrouped(numbers: Array, old_width: int, new_width: int) -> Array:
    """The same stream of bits, as numbers of another width."""
    bits = joined(numbers[..., None] >> np.arange(old_width) & 1)
    return in_runs(bits, new_width) @ 2 ** np.arange(new_width)


def pack(c: Call) -> Array:
    _, places, width = code_groups(c)
    word = numpy_type(c["output_type"])
    groups = in_runs(np.moveaxis(c.x, c["axis"], -1), len(places)) @ places
    return np.moveaxis(regrouped(groups, width, 8 * word.itemsize), -1, c["axis"]).astype(word)


def unpack(c: Call) -> Array:
    radix, places, width = code_groups(c)
    groups = regrouped(np.moveaxis(c.x, c["axis"], -1), 8 * c.x.itemsize, width)
    codes = joined(groups[..., None] // places % radix)[..., : c.y.item()]
    return np.moveaxis(codes, -1, c["axis"]).astype(np.uint8)


sound("rounding-by-addition", "Round Floor Ceil", whole_number, lambda c: is_float(c.x))
sound("mod-from-truncated-remainder", "Mod", remainder)
sound("sign-change-by-bits", "Neg Abs", sign_changed)
sound("shift-by-arithmetic", "BitShift", shift_by_arithmetic)
sound("pack-bit-by-bit", "Pack", pack)
sound("unpack-bit-by-bit", "Unpack", unpack)
