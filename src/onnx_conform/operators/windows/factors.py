"""What can vary in a convolution or a pool."""

from onnx_conform.operators.factors import (
    Described,
    Factor,
    Part,
    classes,
    flag,
    flags,
    forbid,
    one_of,
    presence,
    ranks,
    result_ranks,
    whether,
)
from onnx_conform.operators.sample import Sighting


def _spacing(steps: list[int] | None) -> str:
    return "default" if set(steps or ()) <= {1} else "uniform" if len(set(steps or ())) == 1 else "mixed"


def _padding(pads: list[int] | None) -> str:
    if not pads or not any(pads):
        return "none"
    return "even" if pads[: len(pads) // 2] == pads[len(pads) // 2 :] else "uneven"


def _for_each_axis(name: str) -> list[Part]:
    return [
        classes(name, ("default", "uniform", "mixed"), _spacing),
        forbid("it takes two spatial axes to differ", lambda rank, steps: rank == 3 and steps == "mixed", "rank", name),
    ]


def _grouping(seen: Sighting) -> str:
    group = seen.value("group")
    return "one" if group == 1 else "depthwise" if (group,) == seen.shape()[1:2] else "several"


_PADS = classes("pads", ("none", "even", "uneven"), _padding)
_STEPS = [_for_each_axis("strides"), _for_each_axis("dilations")]
_SLIDING: list[Part] = [
    ranks(3),
    one_of("auto_pad", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"),
    _PADS,
    _STEPS,
    forbid(
        "pads cannot be used together with auto_pad", lambda auto_pad, pads: auto_pad != "NOTSET" and pads != "none"
    ),
]
_GROUP = Factor("group", ("one", "several", "depthwise"), _grouping)
CONVOLUTION: list[Part] = [_SLIDING, _GROUP]
_KERNEL: list[Part] = [
    classes("kernel_shape", ("uniform", "mixed"), lambda sizes: "uniform" if len(set(sizes)) == 1 else "mixed"),
    forbid("it takes two spatial axes to differ", lambda rank, kernel_shape: rank == 3 and kernel_shape == "mixed"),
]
_POOL: list[Part] = [_SLIDING, _KERNEL, flags("ceil_mode")]
_P = classes("p", (2, 1, 3), lambda p: min(p, 3))

FACTORS: Described = {
    "AveragePool": [_POOL, flags("count_include_pad")],
    "CausalConvWithState": [ranks(3, 3), one_of("activation", "none", "silu", "swish")],
    "Col2Im": [result_ranks(4), _PADS, _STEPS],
    "Conv": CONVOLUTION,
    "ConvTranspose": [
        CONVOLUTION,
        whether("output_padding", lambda seen: any(seen.numbers("output_padding"))),
        forbid(
            "output_padding is less than the stride or the dilation",
            lambda output_padding, strides, dilations: output_padding and strides == dilations == "default",
        ),
    ],
    "DeformConv": [ranks(3), _PADS, _STEPS, _GROUP],
    "GlobalAveragePool": [ranks(3)],
    "GlobalLpPool": [ranks(3), _P],
    "GlobalMaxPool": [ranks(3)],
    "LpPool": [_POOL, _P],
    "MaxPool": [_POOL, flag("storage_order").only_acts_if(lambda Indices: Indices)],
    "MaxUnpool": [ranks(3), _KERNEL, _PADS, _for_each_axis("strides"), presence("output_shape")],
}
