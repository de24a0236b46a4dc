"""How the fuzzer draws convolutions and pools."""

from typing import Any

from onnx_conform.operators.declare import Draft
from onnx_conform.operators.drawing import Draw, for_ranks


def _geometry(d: Draw, must_fit: bool = True) -> tuple[list[int], dict[str, Any]]:
    """A kernel, and the attributes that go with it."""
    image = d.shape[2:]
    d.require(all(image) and d.shape[1])
    kernel = [min(d.pick(1, 2, 2, 3, 3), size + 1 if must_fit else 3) for size in image]
    dilations = [d.pick(1, 2) if 2 * k <= size + 1 or not must_fit else 1 for k, size in zip(kernel, image)]
    pads = [d.between(0, min(k - 1, 2)) for k in kernel * 2]
    auto_pad = d.pick("SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET") if d.chance(0.2) else None
    has_pads = auto_pad in (None, "NOTSET") and d.chance(0.6)
    if must_fit and not has_pads and auto_pad not in ("SAME_UPPER", "SAME_LOWER"):
        kernel = list(map(min, kernel, image))
    return kernel, {
        "auto_pad": auto_pad,
        "pads": (pads[: len(image)] * 2 if d.chance(0.4) else pads) if has_pads else None,
        "strides": [d.pick(1, 2, 2, 3) for _ in image] if d.chance(0.45) else None,
        "dilations": d.maybe("dilations", dilations) if d.chance(0.4) else None,
    }


@for_ranks(3, 5)
def convolution(d: Draw) -> Draft:
    is_transposed, channels = d.target.op == "ConvTranspose", d.shape[1]
    kernel, attributes = _geometry(d, must_fit=not is_transposed)
    group = d.pick(1, 1, 1, channels, *(count for count in (2, 3) if channels % count == 0))
    each = d.pick(1, 1, 2) if group > 1 else d.pick(1, 2, 3, 4, channels, 8 if channels > 4 else 2)
    if is_transposed and attributes["strides"] and d.chance(0.4):
        attributes["output_padding"] = [d.between(0, stride - 1) for stride in attributes["strides"]]
    filters = (channels, each) if is_transposed else (each * group, channels // group)
    bias = d.weights(each * group) if d.chance(0.6) else None
    attributes |= {"group": group if group > 1 else None, "kernel_shape": d.maybe("kernel_shape", kernel)}
    return Draft("", d.x, d.weights(*filters, *kernel), bias, **attributes)


@for_ranks(3, 5)
def pool(d: Draw) -> Draft:
    kernel, attributes = _geometry(d)
    attributes |= {name: d.maybe(name, 0, 1) for name in ("ceil_mode", "count_include_pad")}
    has_indices = d.target.has("storage_order") and d.chance(0.15)
    return Draft("", d.x, kernel_shape=kernel, p=d.maybe("p", 1, 2, 3), outputs=1 + has_indices, **attributes)


@for_ranks(3, 5)
def global_pool(d: Draw) -> Draft:
    return Draft("", d.x, p=d.maybe("p", 1, 2, 3))
