"""Wrong readings of windows, images, products and reductions that ordinary data would not show."""

from typing import Any

import numpy as np

from faults.call import Call
from faults.common import REDUCE, given_axes
from faults.declare import fault
from onnx_conform.operators.products.einsum import Equation


def reversed_list(name: str) -> Any:
    return lambda c: c.right(**{name: c[name][::-1]})


def output_padding_in_front(c: Call) -> Any:
    return np.roll(c.right(), c["output_padding"], range(2, c.x.ndim))


def bias_by_place_in_group(c: Call) -> Any:
    bias = c.inputs[2]
    return c.with_input(2, np.tile(bias[: len(bias) // c["group"]], c["group"])).right()


def last_two_axes_column_major(c: Call) -> Any:
    y, indices = c.right(storage_order=0)
    height, width = c.x.shape[-2:]
    within = indices % (height * width)
    return y, indices - within + within % width * height + within // width


def middle_taps_adjacent(c: Call) -> Any:
    offset = c.inputs[2]
    by_tap = offset.reshape(len(offset), -1, *c.y.shape[2:], 3, *offset.shape[2:]).copy()
    for tap in range(c.y.shape[3]):
        by_tap[:, :, :, tap, :, 1] -= tap * (c["dilations"][1] - 1)
    return c.with_input(2, by_tap.reshape(offset.shape)).right()


def kept_letters_in_input_order(c: Call) -> Any:
    equation = Equation(c["equation"])
    kept = "".join(sorted(equation.output, key=equation.letters.index))
    return c.right(equation=f"{equation.terms[0]}->{kept}").reshape(c.right().shape)


def sums_and_transposes_one_operand(c: Call) -> bool:
    equation = Equation(c["equation"])
    is_plain = len(c.inputs) == 1 and "." not in equation.output and not equation.has_diagonal
    return is_plain and equation.sums_within_an_operand and equation.transposes


def first_of_each_ellipsis(c: Call) -> Any:
    """The last operand's broadcast dimensions are read as if they had length 1."""
    before, _, after = Equation(c["equation"]).terms[-1].partition("...")
    x = c.inputs[-1]
    index = [slice(1) if len(before) <= axis < x.ndim - len(after) else slice(None) for axis in range(x.ndim)]
    return c.with_input(len(c.inputs) - 1, np.broadcast_to(x[tuple(index)], x.shape)).right()


def batch_tiled(c: Call) -> Any:
    """A batch that broadcasts is indexed modulo its size, which is right only if it is stretched from the left."""
    batch = np.broadcast_shapes(c.x.shape[:-2], c.y.shape[:-2])
    return c.right(c.x, np.resize(c.y, (*batch, *c.y.shape[-2:])))


def axes_sorted(c: Call) -> Any:
    return c.right(axes=sorted(axis % c.x.ndim for axis in c["axes"]))


def swapped_sides(c: Call) -> Any:
    boxes = c.x.copy()
    boxes[..., 2:] = boxes[..., :1:-1]
    return c.with_input(0, boxes).right()


def divided_by_count(c: Call) -> Any:
    count = np.sum(c.y != c["ignore_index"])
    total = c.right(reduction="sum")
    first = total[0] if isinstance(total, tuple) else total
    mean = np.asarray(first / count, first.dtype)
    return (mean, *total[1:]) if isinstance(total, tuple) else mean


def state_of_last_steps_only(c: Call) -> Any:
    """The state is read as if its samples were adjacent."""
    state, kernel = c.inputs[3], c.y.shape[2]
    return c.with_input(3, np.repeat(state[:, :, 1 - kernel :], c["dilation"], 2)).right()


def limit_for_all_classes(c: Call) -> Any:
    selected = c.right()
    return np.concatenate([selected[selected[:, 0] == batch][: int(c.inputs[2].item())] for batch in range(len(c.x))])


def rows_for_columns(c: Call) -> Any:
    return c.with_input(1, c.y[:, [1, 0, 3, 2]]).right()


def bias_by_selection(c: Call) -> Any:
    """The bias of each token's first group goes to all its selections."""
    return c.right(*c.inputs[:3]) + c.inputs[3][c.inputs[2][:, :1]]


def unpooled_in_natural_shape(c: Call) -> Any:
    """The indices are taken to count in the shape that the attributes give, and the rest is padded."""
    y = c.right()
    natural = c.right(c.x, np.zeros_like(c.y)).shape
    kept = np.resize(y, natural)
    return np.pad(kept, [(0, size - has) for size, has in zip(y.shape, natural)])


fault(
    "geometry-ConvTranspose-output-padding-only-with-stride",
    "ConvTranspose",
    lambda c: c.right(
        output_padding=[min(extra, step - 1) for extra, step in zip(c["output_padding"], c["strides"] or [1] * 3)]
    ),
    lambda c: c["output_padding"] and not c["output_shape"],
)
fault(
    "geometry-ConvTranspose-output-padding-is-stride-less-1",
    "ConvTranspose",
    lambda c: c.right(output_padding=[step - 1 for step in c["strides"]]),
    lambda c: c["output_padding"] and c["strides"] and not c["output_shape"],
)
fault(
    "geometry-ConvTranspose-output-padding-in-front",
    "ConvTranspose",
    output_padding_in_front,
    lambda c: c["output_padding"],
)
fault("geometry-Conv-bias-by-place-in-group", "Conv", bias_by_place_in_group, lambda c: c.input(2) is not None)
fault(
    "geometry-Conv-even-pads-are-the-first",
    "Conv",
    lambda c: c.right(pads=c["pads"][:1] * len(c["pads"])),
    lambda c: c["pads"] and c["pads"][: c.x.ndim - 2] == c["pads"][c.x.ndim - 2 :],
)
fault(
    "geometry-MaxPool-even-pads-are-the-first",
    "MaxPool",
    lambda c: c.right(pads=c["pads"][:1] * len(c["pads"])),
    lambda c: c["pads"] and c["pads"][: c.x.ndim - 2] == c["pads"][c.x.ndim - 2 :],
)
fault(
    "geometry-Conv-3d-strides-reversed",
    "Conv",
    reversed_list("strides"),
    lambda c: c.x.ndim == 5 and c["strides"],
)
fault(
    "geometry-pool-3d-strides-reversed",
    "MaxPool AveragePool LpPool",
    reversed_list("strides"),
    lambda c: c.x.ndim == 5 and c["strides"],
)
fault(
    "geometry-MaxPool-column-major-in-last-two-axes",
    "MaxPool",
    last_two_axes_column_major,
    lambda c: c["storage_order"] and c.output_count > 1 and c.x.ndim == 5,
)
fault(
    "geometry-AveragePool-same-counts-padding",
    "AveragePool",
    lambda c: c.right(count_include_pad=1),
    lambda c: c["auto_pad"].startswith("SAME") and c["dilations"],
)
fault("geometry-LpPool-ceil-mode-ignored-in-3d", "LpPool", lambda c: c.right(ceil_mode=0), lambda c: c.x.ndim == 5)
fault(
    "geometry-DeformConv-3d-middle-dilation-ignored",
    "DeformConv",
    middle_taps_adjacent,
    lambda c: c.x.ndim == 5 and c["dilations"],
)
fault("geometry-Einsum-sum-forgets-transpose", "Einsum", kept_letters_in_input_order, sums_and_transposes_one_operand)
fault(
    "geometry-Einsum-third-operand-not-batched",
    "Einsum",
    first_of_each_ellipsis,
    lambda c: len(c.inputs) > 2 and "..." in Equation(c["equation"]).terms[-1],
)
fault("geometry-MatMul-batch-tiled", "MatMul", batch_tiled, lambda c: min(c.x.ndim, c.y.ndim) > 2)
fault(
    "geometry-Gemm-alpha-only-for-matrices",
    "Gemm",
    lambda c: c.right(alpha=1.0),
    lambda c: c.x.ndim != 2,
)
fault(
    "geometry-Resize-sorts-axes-when-nearest",
    "Resize",
    axes_sorted,
    lambda c: (
        c["axes"]
        and c["mode"] == "nearest"
        and c["keep_aspect_ratio_policy"] == "stretch"
        and c["nearest_mode"] != "round_prefer_floor"
    ),
)
fault(
    "geometry-Resize-antialias-lost-with-aspect-policy",
    "Resize",
    lambda c: c.right(antialias=0),
    lambda c: c["antialias"] and c["keep_aspect_ratio_policy"] != "stretch",
)
fault(
    "geometry-Resize-coefficient-lost-with-antialias",
    "Resize",
    lambda c: c.right(cubic_coeff_a=-0.75),
    lambda c: c["antialias"] and c["mode"] == "cubic",
)
fault(
    "geometry-GridSample-1d-pads-with-zeros",
    "GridSample",
    lambda c: c.right(padding_mode="zeros"),
    lambda c: c.x.ndim == 3,
)
fault(
    "geometry-RoiAlign-max-ignores-sampling-ratio",
    "RoiAlign",
    lambda c: c.right(sampling_ratio=0),
    lambda c: c["mode"] == "max",
)
fault(
    "geometry-NonMaxSuppression-width-for-height", "NonMaxSuppression", swapped_sides, lambda c: c["center_point_box"]
)
fault(
    "geometry-reduce-noop-keeps-dims",
    REDUCE,
    lambda c: c.right(keepdims=1),
    lambda c: c["noop_with_empty_axes"] and given_axes(c),
)
fault(
    "geometry-arg-last-index-lost-without-keepdims",
    "ArgMax ArgMin",
    lambda c: c.right(select_last_index=0),
    lambda c: not c["keepdims"],
)
fault(
    "geometry-arg-last-index-lost-on-inner-axis",
    "ArgMax ArgMin",
    lambda c: c.right(select_last_index=0),
    lambda c: 0 < c["axis"] % c.x.ndim < c.x.ndim - 1,
)
fault(
    "geometry-loss-weighted-mean-divides-by-count",
    "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss",
    divided_by_count,
    lambda c: c["reduction"] == "mean" and c.input(2) is not None and c["ignore_index"] is not None,
)
fault(
    "geometry-CausalConv-state-not-dilated",
    "CausalConvWithState",
    state_of_last_steps_only,
    lambda c: c.input(3) is not None and (c["dilation"] or 1) > 1 and c.y.shape[2] > 1,
)
fault(
    "geometry-NonMaxSuppression-limit-for-all-classes",
    "NonMaxSuppression",
    limit_for_all_classes,
    lambda c: c.input(2) is not None and c.x.size,
)
fault(
    "geometry-RoiAlign-max-swaps-x-and-y",
    "RoiAlign",
    rows_for_columns,
    lambda c: c["mode"] == "max" and c["spatial_scale"] != 1,
)
fault(
    "geometry-GroupedMatMul-bias-of-first-choice",
    "GroupedMatMul",
    bias_by_selection,
    lambda c: c.input(3) is not None and c["transB"],
)
fault(
    "geometry-MaxUnpool-indices-in-natural-shape",
    "MaxUnpool",
    unpooled_in_natural_shape,
    lambda c: c.input(2) is not None and c.x.ndim == 5 and c.x.size,
)
fault(
    "geometry-AffineGrid-depth-is-not-aligned",
    "AffineGrid",
    lambda c: c.right(align_corners=0),
    lambda c: c.y.size == 5 and c.y[2] == 2,
)
fault(
    "geometry-GridSample-volume-reflects-as-if-aligned",
    "GridSample",
    lambda c: c.right(align_corners=1),
    lambda c: c.x.ndim == 5 and c["padding_mode"] == "reflection",
)
fault(
    "geometry-Resize-volume-ignores-nearest-mode",
    "Resize",
    lambda c: c.right(nearest_mode="round_prefer_floor"),
    lambda c: c.x.ndim == 5 and c["nearest_mode"] == "round_prefer_ceil",
)
fault(
    "geometry-Resize-antialias-only-from-halving",
    "Resize",
    lambda c: c.right(antialias=0),
    lambda c: c["antialias"] and all(2 * new > old for old, new in zip(c.x.shape, c.right().shape)),
)
fault(
    "geometry-AveragePool-ceil-mode-counts-padding",
    "AveragePool",
    lambda c: c.right(count_include_pad=1),
    lambda c: c["ceil_mode"] and c["pads"] and c.x.ndim == 5,
)
fault(
    "geometry-LpPool-p-1-drops-negatives",
    "LpPool GlobalLpPool",
    lambda c: c.with_input(0, np.maximum(c.x, 0)).right(),
    lambda c: c["p"] == 1 and c.x.ndim == 3,
)
fault(
    "geometry-ConvTranspose-dilated-same-lower-as-upper",
    "ConvTranspose",
    lambda c: c.right(auto_pad="SAME_UPPER"),
    lambda c: c["auto_pad"] == "SAME_LOWER" and c["dilations"] and c.x.ndim == 4,
)
fault(
    "geometry-cumulative-reverse-lost-on-inner-axis",
    "CumSum CumProd",
    lambda c: c.right(reverse=0),
    lambda c: c["exclusive"] and 0 < c.y.item() % c.x.ndim < c.x.ndim - 1,
)
fault(
    "geometry-loss-unweighted-sum-ignores-no-class",
    "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss",
    lambda c: c.right(ignore_index=None),
    lambda c: c["reduction"] == "sum" and c["ignore_index"] in range(c.x.shape[1]) and c.input(2) is None,
)
