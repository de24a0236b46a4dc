"""Quantisers that are merged, dropped or moved, and products that become one integer kernel."""

import numpy as np

from onnx_conform.operators import inputs
from onnx_conform.patterns.operands import Operand, between, data, drawn, flags, ints, number, numbers, weights, whole
from onnx_conform.patterns.pattern import Setting, listed, pattern
from onnx_conform.values.dtypes import I4, I8, U4, U8, U16, DType

_WIDE = between(-20, 20, "A B 4")


def _pair(source: str, result: str, grid: str, attributes: str = "") -> str:
    settings = f"scale{grid}, zero{grid}"
    return (
        f"q_{result} = QuantizeLinear{attributes}({source}, {settings});"
        f"{result} = DequantizeLinear{attributes}(q_{result}, {settings})"
    )


def _grid(name: str, scale: float, zero: int, dtype: DType = U8) -> dict[str, Operand]:
    return {f"scale{name}": number(scale), f"zero{name}": number(zero).of(dtype)}


def bytes_in_any_block(*shape: int) -> inputs.Input:
    """A kernel that rounds activations to bytes, block by block, loses nothing of these."""
    is_top = np.indices(shape)[-1] % 8 == 0 if shape else True
    return inputs.integers(-127, 127, *shape).changed(lambda steps: np.where(is_top, 127, steps) / 64)


def _weights_in_blocks_of(size: int) -> str:
    return f"wf = DequantizeLinear<axis=0, block_size={size}>(w, scale, zero)"


def _two_blocks_of(size: int) -> dict[str, Operand]:
    return {"x": drawn(f"M {2 * size}", bytes_in_any_block), "w": whole(0, 15, f"{2 * size} N", U4).constant()}


_WORDS: dict[str, Setting] = {**_grid("", 0.01, 3001, U16), "opset": 21}
_INTEGER_PRODUCT = (
    "p = MatMulInteger(q, w, zero, w_zero); f = Cast<to=$T>(p); k = Mul(scale, w_scale); m = Mul(f, k); y = Add(m, b)"
)
_WEIGHTS = {
    "w": whole(-63, 63, "K N", I8).constant(),
    "w_zero": number(0).of(I8),
    "w_scale": number(0.03),
    "b": weights("N"),
}

PATTERNS = [
    pattern(
        "two_pairs",
        f"{_pair('x', 'd', '')}; {_pair('d', 'y', '2')}",
        x=_WIDE,
        **_grid("", 0.1, 101),
        **_grid("2", 0.1, 101),
    )
    .near("finer", **_grid("2", 0.03, 101))
    .near("coarser", **_grid("2", 0.7, 101))
    .near("coarser_first", **_grid("", 0.7, 101))
    .near("coarser_and_shifted", **_grid("2", 0.7, 50))
    .near("shifted", **_grid("2", 0.1, 20))
    .near("signed", **_grid("2", 0.1, -7, I8))
    .near("16_bits", **_grid("", 0.01, 1001, U16), **_grid("2", 0.07, 1001, U16), opset=21),
    pattern(
        "dequantise_then_quantise",
        "d = DequantizeLinear(x, scale, zero); q = QuantizeLinear(d, scale2, zero2); y = Transpose(q)",
        x=whole(0, 255, "A B", U8),
        **_grid("", 0.1, 101),
        **_grid("2", 0.1, 101),
    )
    .near("signed", **_grid("2", 0.1, 101, I8))
    .near("gives_the_output", "y = QuantizeLinear(d, scale2, zero2)")
    .near(
        "along_two_axes",
        "d = DequantizeLinear<axis=0>(x, scale, zero); q = QuantizeLinear<axis=1>(d, scale, zero)",
        scale=numbers("A", 0.1, 0.23, 0.37),
        zero=numbers("A", 101, 7, 60).of(U8),
    ),
    pattern("relu_then_quantise", f"r = Relu(x); {_pair('r', 'y', '')}", x=_WIDE, **_grid("", 0.1, 0))
    .near("range_is_wider", **_grid("", 0.1, 101))
    .near("signed", **_grid("", 0.1, -128, I8))
    .near("signed_and_wider", **_grid("", 0.1, 0, I8))
    .near("negative_scale", **_grid("", -0.1, 0))
    .near("by_axis", _pair("r", "y", "", "<axis=2>"), scale=number(0.1, "4"), zero=numbers("4", 0, 101).of(U8)),
    pattern(
        "clip_then_quantise",
        f"r = Clip(x, low, high); {_pair('r', 'y', '')}",
        x=_WIDE,
        low=number(0),
        high=number(6),
        **_grid("", 0.0235, 0),
    )
    .near("range_is_wider", **_grid("", 0.1, 101))
    .near("wider_by_two_steps", high=number(5.95))
    .near("negative_scale", **_grid("", -0.0235, 0))
    .near("by_axis", _pair("r", "y", "", "<axis=2>"), scale=numbers("4", 0.0235, 0.1), zero=number(0, "4").of(U8)),
    pattern(
        "pair_carried_forward",
        f"{_pair('x', 'd', '')}; t = Transpose<perm=[1, 2, 0]>(d); r = Reshape(t, shape); y = Neg(r)",
        x=_WIDE,
        shape=ints(4, -1),
        **_grid("", 0.1, 101),
    )
    .near(
        "by_axis",
        _pair("x", "d", "", "<axis=1>"),
        scale=numbers("B", 0.1, 0.2, 0.3),
        zero=numbers("B", 101, 7, 60).of(U8),
    )
    .near("two_readers", "y2 = Sigmoid(d)"),
    pattern(
        "transposed_pair",
        f"t = Transpose<perm=[1, 2, 0]>(x); {_pair('t', 'd', '', '<axis=1>')}; y = Transpose<perm=[2, 0, 1]>(d)",
        x=between(-20, 20, "A B C"),
        scale=numbers("C", 0.1, 0.2, 0.3),
        zero=numbers("C", 101, 7, 60).of(U8),
    )
    .near("default_axis", _pair("t", "d", ""))
    .near(
        "in_blocks",
        _pair("t", "d", "", "<axis=1, block_size=2>"),
        scale=numbers("B 2 A", 0.1, 0.2, 0.3, 0.5),
        zero=number(101, "B 2 A").of(U8),
        opset=21,
    ),
    pattern(
        "where_on_a_float_constant",
        f"{_pair('x', 'd', '')}; w = Where(c, d, fill); {_pair('w', 'y', '2')}",
        x=_WIDE,
        c=flags("A B 4"),
        fill=number(-7),
        **_grid("", 0.1, 101),
        **_grid("2", 0.1, 101),
    ).near("fill_is_out_of_range", fill=number(-1e4)),
    pattern(
        "quantised_conv_chain",
        f"""{_pair("x", "d", "")}; wf = DequantizeLinear(w, w_scale, w_zero); c = Conv(d, wf); r = Relu(c)
        {_pair("r", "e", "2")}; p = MaxPool<kernel_shape=[2, 2]>(e); {_pair("p", "y", "2")}""",
        x=data("N C 4 4"),
        w=whole(-63, 63, "M C 2 2", I8).constant(),
        w_scale=number(0.03),
        w_zero=number(0).of(I8),
        **_grid("", 0.017, 121),
        **_grid("2", 0.043, 0),
        N=1,
    )
    .near("average", "p = AveragePool<kernel_shape=[2, 2], pads=[1, 0, 0, 1]>(e)")
    .near("resized", 'p = Resize(e, "", "", sizes)', sizes=ints(1, "M", 6, 6))
    .near("relu_matters", **_grid("2", 0.043, 101)),
    pattern(
        "four_bit_matmul",
        "wf = DequantizeLinear<axis=0, block_size=16>(w, scale, zero); p = MatMul(x, wf); y = Add(p, b)",
        x=drawn("M 32", bytes_in_any_block),
        w=whole(0, 15, "32 N", U4).constant(),
        scale=between(0.1, 0.3, "2 N").constant(),
        zero=whole(5, 10, "2 N", U4).constant(),
        b=weights("N"),
        opset=21,
    )
    .near("signed", "wf = DequantizeLinear<axis=0, block_size=16>(w, scale)", w=whole(-8, 7, "32 N", I4).constant())
    .near(
        "blocks_along_the_columns",
        "wf = DequantizeLinear<axis=1, block_size=16>(w, scale)",
        w=whole(-8, 7, "32 32", I4).constant(),
        scale=between(0.1, 0.3, "32 2").constant(),
        b=weights("32"),
    )
    .near("batch_is_symbolic", x=drawn("B M 32", bytes_in_any_block), symbolic="B")
    .near("last_block_is_short", x=drawn("M 24", bytes_in_any_block), w=whole(0, 15, "24 N", U4).constant())
    .near("plain_activations", x=data("M 32"))
    .near("block_64", _weights_in_blocks_of(64), **_two_blocks_of(64))
    .near("block_256", _weights_in_blocks_of(256), **_two_blocks_of(256))
    .near("block_512", _weights_in_blocks_of(512), **_two_blocks_of(512)),
    pattern(
        "integer_matmul_to_float",
        _INTEGER_PRODUCT,
        q=whole(0, 255, "M K", U8),
        zero=number(101).of(U8),
        scale=number(0.02),
        **_WEIGHTS,
    )
    .near("scales_are_fed", scale=number(0.02).fed())
    .near("scale_by_column", scale=number(0.02).fed(), w_scale=between(0.01, 0.05, "N").constant())
    .near("scale_by_row", scale=number(0.02).fed(), w_scale=between(0.01, 0.05, "M 1").constant())
    .near("bias_by_row", scale=number(0.02).fed(), b=weights("M 1")),
    pattern(
        "dynamic_matmul", f"q, scale, zero = DynamicQuantizeLinear(x); {_INTEGER_PRODUCT}", x=data("M K"), **_WEIGHTS
    )
    .near("scale_by_column", w_scale=between(0.01, 0.05, "N").constant())
    .near("scale_by_row", w_scale=between(0.01, 0.05, "M 1").constant())
    .near("bias_by_row", b=weights("M 1")),
    listed(
        "step_after_a_pair",
        f"{_pair('x', 'd', '')}; y = Mul(d, k)",
        x=between(-20, 20, "1 C H W"),
        k=weights("C 1 1"),
        **_grid("", 0.1, 101),
    )
    .near("by_position", k=weights("W"))
    .near("16_bits", **_WORDS)
    .near("16_bits_reshaped", "y = Reshape(d, shape)", shape=ints("C", -1), **_WORDS)
    .near("16_bits_joined", f"{_pair('other', 'e', '')}; y = Concat<axis=1>(d, e)", other=data("1 C H W"), **_WORDS)
    .near("adds_rank", k=number(-1.5, "1 1 1 1 1"))
    .near("and_before_it", f"a = Add(x, k); m = Mul(a, k); {_pair('m', 'd', '')}"),
    listed(
        "transposed_pair_then_reduce",
        f"t = Transpose<perm=[0, 3, 1, 2]>(x); {_pair('t', 'd', '')}; y = ReduceMean<keepdims=0>(d, axes)",
        x=between(-20, 20, "1 H W C"),
        axes=ints(2, 3),
        **_grid("", 0.1, 101),
    )
    .near("then_transposed_back", "y = Transpose<perm=[0, 2, 3, 1]>(d)")
    .near("16_bits", **_WORDS)
    .near("16_bits_transposed_back", "y = Transpose<perm=[0, 2, 3, 1]>(d)", **_WORDS),
    listed(
        "moved_quantised_weights",
        f"""{_pair("x", "d", "")}; wf = DequantizeLinear<axis=0>(w, w_scale, w_zero)
        t = Transpose<perm=[1, 0, 2, 3]>(wf); y = Conv(d, t)""",
        x=data("1 4 3 3"),
        w=whole(-63, 63, "4 4 2 2", I8).constant(),
        w_scale=numbers("4", 0.03, 0.02, 0.01),
        w_zero=numbers("4", 1, -2, 3).of(I8),
        **_grid("", 0.017, 121),
    )
    .near("reshaped", "t = Reshape(wf, shape)", w=whole(-63, 63, "4 16", I8).constant(), shape=ints(4, 4, 2, 2))
    .near("regrouped", "t = Reshape(wf, shape)", w=whole(-63, 63, "4 16", I8).constant(), shape=ints(16, 4, 1, 1))
    .near("not_moved", "y = Conv(d, wf)"),
]
