"""Weights that are quantised in blocks, at every size for which a fused kernel may have code of its own."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from onnx_conform.operators.pairwise import pairwise
from onnx_conform.patterns.library.quantised_steps import bytes_in_any_block
from onnx_conform.patterns.operands import Operand, between, data, drawn, ints, number, weights, whole
from onnx_conform.patterns.pattern import Mutant, Pattern, Setting, edited, listed
from onnx_conform.patterns.sketch import Sketch
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import ceil_div

# Kernels take the powers of two from 16 to 256. A fusion must leave the others alone.
_SIZES = (8, 16, 32, 48, 64, 128, 256, 512, 1024)
_RANGES = {"u4": (0, 15), "i4": (-8, 7), "u8": (0, 255), "i8": (-127, 127), "u2": (0, 3), "i2": (-2, 1)}
_FIRST_OPSET, _FIRST_OPSET_WITH_TWO_BITS = 21, 25


def _in_blocks(reader: str, kind: str, axis: int, size: int, length: int, **settings: Setting) -> Sketch:
    """`reader` takes the matrix `wf`, which is `length` long on the blocked axis. Unsigned types have zero points."""
    (low, high), dtype = _RANGES[kind], dtypes.by_name(kind)
    stored, blocks = (" ".join((str(count), "N")[:: -1 if axis else 1]) for count in (length, ceil_div(length, size)))
    operands = {"w": whole(low, high, stored, dtype), "scale": between(1 / (high - low), 3 / (high - low), blocks)}
    if not low:
        operands["zero"] = whole(high // 3, high - high // 3, blocks, dtype)
    return edited(
        Sketch(opset=_FIRST_OPSET_WITH_TWO_BITS if dtype.bits == 2 else _FIRST_OPSET),
        f"wf = DequantizeLinear<axis={axis}, block_size={size}>({', '.join(operands)}); {reader}",
        **{name: x.constant() for name, x in operands.items()},
        **settings,
    )


def _activations(dims: str) -> Operand:
    """Most are small beside the largest of their block, so they show if they are rounded to its step."""
    return data(dims, 0.01, 4)


def _products() -> Iterator[Mutant]:
    # A kernel that rounds the activations passes these, so that fault hides no other.
    for size, kind in product(_SIZES, list(_RANGES)[:4]):
        x = drawn(f"M {2 * size}", bytes_in_any_block)
        yield f"{kind}_block_{size}_of_byte_activations", _in_blocks("y = MatMul(x, wf)", kind, 0, size, 2 * size, x=x)
    # With a count of columns that fills whole bytes, as the others' 3 do not.
    for kind in ("i2", "u2"):
        x = drawn("M 64", bytes_in_any_block)
        yield f"{kind}_block_32_of_8_columns", _in_blocks("y = MatMul(x, wf)", kind, 0, 32, 64, x=x, N=8)
    for s in pairwise(
        lambda s: not s.half or s.block <= 128,  # a longer sum of float16 has too wide a bound
        type=tuple(_RANGES),
        block=_SIZES,
        blocks=(1, 1.5, 2),
        rows=(1, 3),
        by=("MatMul", "Gemm"),
        half=(False, True),
    ):
        length, dtype = int(s.blocks * s.block), dtypes.F16 if s.half else dtypes.F32
        x = _activations(f"{s.rows} {length}")
        yield s.name, _in_blocks(f"y = {s.by}(x, wf)", s.type, 0, s.block, length, x=x, dtype=dtype)


def _lookups() -> Iterator[Mutant]:
    for s in pairwise(type=("u4", "i4", "u8"), block=(16, 48, 128, 512), blocks=(1.5, 2), negative_ids=(False, True)):
        at = whole(-3, -1, "2 2") if s.negative_ids else whole(0, 2, "2 2")
        yield s.name, _in_blocks("y = Gather(wf, at)", s.type, 1, s.block, int(s.blocks * s.block), at=at)


def _moved_blocks() -> Iterator[Mutant]:
    """DepthToSpace, spelt out, for other sizes than 2."""
    for size, (mode, order) in product((1, 3, 4), {"dcr": [0, 3, 4, 1, 5, 2], "crd": [0, 1, 4, 2, 5, 3]}.items()):
        yield (
            f"{mode}_block_{size}",
            edited(
                Sketch(),
                f"r = Reshape(x, apart); t = Transpose<perm={order}>(r); y = Reshape(t, together)",
                x=data(f"1 {2 * size * size} 2 3"),
                apart=ints(1, size, size, 2, 2, 3) if mode == "dcr" else ints(1, 2, size, size, 2, 3),
                together=ints(1, 2, 2 * size, 3 * size),
            ),
        )


_BYTES, _NIBBLES = dtypes.by_name("u8"), dtypes.by_name("u4")

PATTERNS = [
    Pattern(
        "blocked_weights_matmul",
        lambda: _in_blocks("y = MatMul(x, wf)", "i4", 0, 32, 64, x=_activations("M 64"), N=8),
        generated=_products,
        is_mutated=False,
    )
    .near("by_column", "wf = DequantizeLinear<axis=1>(w, scale)", scale=between(0.1, 0.3, "N").constant())
    .near("by_row", "wf = DequantizeLinear<axis=0>(w, scale)", scale=between(0.1, 0.3, "64").constant())
    .near("by_tensor", "wf = DequantizeLinear(w, scale)", scale=number(0.2))
    .near("negative_axis", "wf = DequantizeLinear<axis=-2, block_size=32>(w, scale)")
    .near(
        "one_zero_point_for_all",
        "wf = DequantizeLinear<axis=0, block_size=32>(w, scale, zero)",
        w=whole(0, 15, "64 N", _NIBBLES).constant(),
        zero=number(8, "2 N").of(_NIBBLES),
    )
    .near("by_gemm", "y = Gemm(x, wf, b)", b=weights("N"))
    .near("by_a_scaled_gemm", "y = Gemm<alpha=2.0, beta=0.5>(x, wf, b)", b=weights("N"))
    .near("by_a_square_gemm", "y = Gemm<transB=1>(x, wf)", N=64)
    .near("weights_on_the_left", "y = MatMul(wf, x)", x=_activations("N M")),
    Pattern(
        "blocked_embedding",
        lambda: _in_blocks("y = Gather(wf, at)", "u4", 1, 32, 64, at=whole(0, 2, "2 2")),
        generated=_lookups,
        is_mutated=False,
    )
    .near("along_the_blocks", "y = Gather<axis=1>(wf, at)", at=whole(0, 63, "4"))
    .near(
        "by_row",
        "wf = DequantizeLinear<axis=0>(w, scale)",
        w=whole(0, 255, "N 8", _BYTES).constant(),
        scale=between(0.1, 0.3, "N").constant(),
    )
    .near("of_halves", "wf = Cast<to=$T>(w)", w=weights("N 8").of(dtypes.F16)),
    replace(
        listed(
            "space_to_depth_by_hand",
            "r = Reshape(x, apart); t = Transpose<perm=[0, 3, 5, 1, 2, 4]>(r); y = Reshape(t, together)",
            x=data("1 2 6 6"),
            apart=ints(1, 2, 2, 3, 2, 3),
            together=ints(1, 18, 2, 2),
        ),
        generated=_moved_blocks,
    ),
]
