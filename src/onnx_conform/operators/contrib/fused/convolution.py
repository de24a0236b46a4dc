"""FusedConv."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from onnx_conform.bounds.rules import CARRIED, INVALID, NAN
from onnx_conform.bounds.val import Val
from onnx_conform.operators import probes
from onnx_conform.operators.contrib.adapting import adapted
from onnx_conform.operators.contrib.declaring import contrib
from onnx_conform.operators.contrib.fused.activations import OF_CONV, activated, parameters_of
from onnx_conform.operators.declare import Draft, LargeCases, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import Factor
from onnx_conform.operators.inputs import Input, Random, signed, small, trimmed, values
from onnx_conform.operators.large import dense, held, scaled, summable
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import covering, label
from onnx_conform.operators.shape_rules import require_shape
from onnx_conform.operators.windows.convolutions import (
    GROUPINGS,
    LAYERS,
    LargeLayer,
    convolution_drawing,
    filter_terms,
    grouping_of,
    large_layers,
)
from onnx_conform.operators.windows.sliding_windows import (
    CONVOLUTION_FACTORS,
    geometry_of,
    is_same_and_dilated,
    kernel_of,
    sliding,
    telling_image,
    trial_node,
    window_attributes,
)
from onnx_conform.values.dtypes import F16, F32

_CONV = 22  # the version whose geometry it has


def fused_conv(node: Node, x: Val, w: Val, bias: Val | None = None, z: Val | None = None) -> Val:
    names, given = parameters_of(node, OF_CONV), node.activation_params or []
    if names and len(given) != len(names):
        raise ValueError(f"{node.activation} needs {len(names)} activation_params, but has {len(given)}")
    if node.activation == "HardSwish":
        node.may_be_refused("it names no activation, and only recent releases have HardSwish")
    y = node.standard("Conv", x, w, bias, version=_CONV, group=node.group, **window_attributes(node, x.ndim, w.ndim))
    if z is not None:
        require_shape("Z", z, y.shape)
        node.by_convention("Z is added to the convolution")
        y = node.standard("Add", y, z)
    return activated(node, y, dict(zip(names, given)))


def _activation(name: str | None, *parameters: float) -> dict[str, Any]:
    usual = list(OF_CONV[name].values()) if name else []
    return {"activation": name, "activation_params": list(parameters) or usual or None}


def _result_image(image: Sequence[int], kernel: Sequence[int], attributes: dict[str, Any]) -> tuple[int, ...]:
    return sliding(trial_node("Conv", _CONV, attributes), image, kernel).shape


def _operands(
    batch: int, grouping: Sequence[int], image: Sequence[int], kernel: Sequence[int], attributes: dict[str, Any]
) -> list[Input]:
    """X, W, B and Z. Their sums are exact, and mostly lie where the activations bend."""
    channels, filters, group = grouping
    terms = channels // group * math.prod(kernel)
    w = scaled(small(filters, channels // group, *kernel, limit=1), 1 / 4 if terms < 24 else 1 / 16)
    z = scaled(small(batch, filters, *_result_image(image, kernel, attributes)), 1 / 4)
    return [small(batch, channels, *image, limit=2), w.constant(), scaled(small(filters), 1 / 4).constant(), z]


def _paired_case(s: Any) -> Draft:
    attributes, kernel, grouping = geometry_of(s), kernel_of(s), grouping_of(s)
    image = telling_image("Conv", _CONV, attributes, len(kernel), partial(sliding, kernel=kernel))
    x, w, bias, z = _operands(1 + (s.rank < 5), grouping, image, kernel, attributes)
    attributes |= _activation(None if s.activation == "absent" else s.activation)
    given = trimmed([x, w, bias if s.B else None, z if s.Z else None])
    return Draft(s.name, *given, group=grouping[2], kernel_shape=kernel if s.kernel_shape else None, **attributes)


def fused_conv_cases(t: Target) -> Iterator[Draft]:
    window: dict[str, Any] = {"pads": (1, 0, 2, 1), "strides": (2, 1)}
    x, w, bias, z = _operands(2, GROUPINGS["dense"], (5, 6), (3, 2), window)
    for name in (*OF_CONV, None):
        yield Draft(label(name or "plain"), x, w, bias, **window, **_activation(name))
        if t.dtype.bits < 64:
            yield Draft(f"{label(name or 'plain')}_z", x, w, bias, z, **window, **_activation(name))
    rounding = (signed(0.25, 2, *shape) for shape in ((2, 1, 4, 5), (3, 1, 2, 2), (3,), (2, 3, 3, 4)))
    yield Draft("rounding", *rounding, **_activation("LeakyRelu"))
    if t.dtype.bits == 64:
        return
    far = scaled(x, 128)
    for name in ("Sigmoid", "Tanh", "HardSwish"):
        yield Draft(f"{label(name)}_far_from_zero", far, w, bias, **window, **_activation(name))
    top = float(np.finfo(np.float32).max)  # what the optimiser writes for a bound that Clip lacks
    for name, *parameters in (("Clip", 0, 6), ("Clip", -top, 0.5), ("Clip", 1, top), ("LeakyRelu", 2.5)):
        spelt = label([name, *(number if abs(number) < top else "open" for number in parameters)])
        yield Draft(spelt, scaled(x, 4), w, bias, **window, **_activation(name, *parameters))
    relu = window | _activation("Relu")
    yield Draft("z_without_bias", x, w, None, z, **relu)
    yield Draft("z_constant", x, w, bias, z.constant(), **relu)
    yield Draft("weights_fed", x, w.fed(), bias.fed(), z, **relu)
    other = _operands(1, GROUPINGS["dense"], (7, 3), (3, 2), window)
    yield Draft("reshaped", x, w, bias, z, **relu).then(*other).then(x, w, bias, z)
    names = cycle(OF_CONV)
    for layer, (grouping, image, kernel, attributes) in list(LAYERS.items())[: None if t.is_lead else 6]:
        for batch, count, suffix in ((1, 3, ""), (2, 4, "_z")):
            given, name = _operands(batch, grouping, image, kernel, attributes)[:count], next(names)
            yield Draft(f"{layer}_{label(name)}{suffix}", *given, group=grouping[2], **attributes, **_activation(name))
    yield from map(_paired_case, covering(t, is_same_and_dilated))
    if t.is_lead:
        specials = values([[[1, np.inf, 2, -3, np.nan, 4]]])
        yield Draft("special_values", specials, values([[[1]]]), special=True, **_activation("Relu"))


@for_ranks(3, 5)
def fused_conv_drawing(d: Draw) -> Draft:
    draft = convolution_drawing.draft(d)
    filters = draft.data_sets[0][1]
    assert filters
    w = np.shape(filters.draw(Random(0), d.dtype))
    image = _result_image(d.shape[2:], w[2:], draft.attributes)
    z = d.operand(d.shape[0], w[0], *image) if d.chance(0.4) else None
    return adapted(draft, lambda *given: (*given, z), **_activation(d.pick(None, *OF_CONV)))


def _large_layers(t: Target) -> dict[str, LargeLayer]:
    known = large_layers()
    names = ("resnet_stage_3", "resnet_expand", "depthwise_strided", "resnext_groups", "squeeze", "vocoder")
    awkward = {
        "ragged": LargeLayer(67, 35, (31, 33), 3, 2),
        "ragged_batch": LargeLayer(17, 19, (5, 7), batch=67),
        "ragged_pointwise": LargeLayer(1025, 40, (5, 7), 1),
        "one_channel": LargeLayer(1, 1, (131, 257)),
    }
    return dict(list(({name: known[name] for name in names} | awkward).items())[:: 1 if t.is_lead else 3])


def large_fused_conv(t: Target) -> Iterator[Draft]:
    """No activation here levels off, so each shows a lost term. One that is applied to a partial sum shows too."""
    for number, (name, layer) in enumerate(_large_layers(t).items()):
        how, w = held(summable(t.dtype, layer.w, range(1, len(layer.w)), 300), number % 4 < 3)
        bias, image = dense(t.dtype, layer.filters), _result_image(layer.image, layer.w[2:], layer.attributes)
        z = [dense(t.dtype, layer.batch, layer.filters, *image)] * (number % 3 < 2)
        given = dense(t.dtype, *layer.x), w, bias.constant(w.is_constant), *z
        activation = _activation("Relu" if number % 2 else "LeakyRelu")
        yield Draft(f"{name}{'_z' * len(z)}_{how}", *given, **layer.attributes, **activation)


_ACTIVATION = Factor(
    "activation", ("absent", *OF_CONV), lambda sample: sample.value("activation") or "absent", ("activation_params",)
)

DECLARATIONS = [
    contrib(
        "FusedConv",
        fused_conv,
        CARRIED.usually(NAN, INVALID),
        fused_conv_cases,
        drawing=fused_conv_drawing,
        factors=[CONVOLUTION_FACTORS, _ACTIVATION],
        shared_axes="batch channels? *_, filters? channels? *_, filters?, batch filters? *_",
        terms=filter_terms,
        probe=probes.of_convolutions,
        large=LargeCases(large_fused_conv, (F32, F16)),
    )
]
