"""Operators that only move elements."""

from collections.abc import Iterator

from onnx_conform.large.declare import BYTES, FLOATS, AtSize
from onnx_conform.large.sizes import PAST_16_BITS, named
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.inputs import anything, ints


def transpose(t: Target) -> Iterator[Draft]:
    matrices = [(256, 256), (255, 257), (63, 1025), (4097, 17), (3, PAST_16_BITS), (PAST_16_BITS, 2)]
    yield from (Draft(named(shape), anything(*shape)) for shape in matrices)
    permutations = {
        "split_heads": ((2, 67, 12, 64), (0, 2, 1, 3)),
        "keys": ((1, 131, 6, 65), (0, 2, 3, 1)),
        "channels_last": ((2, 67, 23, 29), (0, 2, 3, 1)),
        "channels_first": ((1, 131, 129, 3), (0, 3, 1, 2)),
        "batched": ((17, 65, 67), (0, 2, 1)),
        "reversed": ((33, 35, 37), (2, 1, 0)),
        "windows": ((1, 4, 7, 5, 7, 67), (0, 1, 3, 2, 4, 5)),
    }
    yield from (Draft(name, anything(*shape), perm=perm) for name, (shape, perm) in permutations.items())


def concat(t: Target) -> Iterator[Draft]:
    yield Draft("cache", anything(1, 2, 1025, 64), anything(1, 2, 1, 64), axis=2)
    yield Draft("channels", *(anything(2, channels, 13, 15) for channels in (64, 35, 131)), axis=1)
    yield Draft("columns", anything(4097, 7), anything(4097, 1), anything(4097, 9), axis=1)
    yield Draft("past_65535", anything(PAST_16_BITS), anything(4097), axis=0)
    yield Draft("many_inputs", *(anything(17, 1 + at % 5) for at in range(131)), axis=1)


def split(t: Target) -> Iterator[Draft]:
    yield Draft("qkv", anything(1, 67, 1152), outputs=3, axis=2, num_outputs=3)
    yield Draft("channels", anything(2, 230, 13, 15), ints([64, 35, 131]), outputs=3, axis=1)
    yield Draft("past_65535", anything(PAST_16_BITS + 4097), ints([PAST_16_BITS, 4097]), outputs=2)
    yield Draft("many_outputs", anything(17, 131 * 3), outputs=131, axis=1, num_outputs=131)


def slices(t: Target) -> Iterator[Draft]:
    cuts = {
        "crop": ((1, 19, 67, 65), [1, 2], [66, 63], [2, 3], [1, 1]),
        "every_second": ((1, 3, 131, 257), [1, 0], [131, 257], [2, 3], [2, 2]),
        "half_of_a_head": ((4, 257, 128), [64], [128], [2], [1]),
        "reversed": ((17, 4097), [-1], [-5000], [1], [-1]),
        "past_65535": ((2, PAST_16_BITS + 4097), [1025], [PAST_16_BITS + 4000], [1], [1]),
    }
    yield from (Draft(name, anything(*shape), *map(ints, bounds)) for name, (shape, *bounds) in cuts.items())


def pad(t: Target) -> Iterator[Draft]:
    for mode in ("constant", "reflect", "edge"):
        yield Draft(f"{mode}_image", anything(1, 3, 131, 129), ints([0, 0, 3, 2, 0, 0, 1, 4]), mode=mode)
    yield Draft("channels", anything(1, 131, 17, 19), ints([0, 0, 0, 0, 0, 13, 0, 0]))
    yield Draft("past_65535", anything(1, PAST_16_BITS), ints([0, 257, 0, 1025]), mode="reflect")


def repeat(t: Target) -> Iterator[Draft]:
    shapes = {
        "rows": ((1, 1025), (67, 1)),
        "columns": ((1025, 1), (1, 67)),
        "key_heads": ((2, 1, 131, 64), (1, 4, 1, 1)),
        "past_65535": ((1,), (PAST_16_BITS,)),
    }
    yield from (Draft(name, anything(*shape), ints(times)) for name, (shape, times) in shapes.items())
    if t.op == "Tile":
        yield Draft("blocks", anything(33, 35), ints([7, 9]))


def depth_to_space(t: Target) -> Iterator[Draft]:
    for mode in ("DCR", "CRD"):
        yield Draft(f"{mode}_pixels", anything(1, 12, 65, 67), blocksize=2, mode=mode)
        yield Draft(f"{mode}_channels", anything(2, 9 * 67, 5, 7), blocksize=3, mode=mode)


def space_to_depth(t: Target) -> Iterator[Draft]:
    yield Draft("pixels", anything(1, 3, 130, 134), blocksize=2)
    yield Draft("channels", anything(2, 67, 15, 21), blocksize=3)


def triangle(t: Target) -> Iterator[Draft]:
    yield Draft("causal_mask", anything(257, 257), upper=0)
    yield Draft("shifted", anything(3, 37, 1025), ints(521))


_CASES = {
    "Transpose": transpose,
    "Concat": concat,
    "Split": split,
    "Slice": slices,
    "Pad": pad,
    "Tile": repeat,
    "Expand": repeat,
    "DepthToSpace": depth_to_space,
    "SpaceToDepth": space_to_depth,
    "Trilu": triangle,
}
LARGE = [AtSize(op, cases, FLOATS + BYTES) for op, cases in _CASES.items()]
