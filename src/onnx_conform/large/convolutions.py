"""Convolutions."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from onnx_conform.large.data import dense, held, most_terms, summable, ways_to_hold
from onnx_conform.large.declare import AtSize
from onnx_conform.large.sizes import PAST_16_BITS, named, up_to
from onnx_conform.operators.declare import Draft, Graph, Target
from onnx_conform.operators.inputs import Input, ints, signed
from onnx_conform.values.dtypes import DType

_WINOGRADS_GRAIN = 4  # its transformed filters are multiples of a quarter


@dataclass(frozen=True)
class Layer:
    """With a square kernel, padded to keep the image's size."""

    channels: int
    filters: int
    image: tuple[int, ...]
    kernel: int = 3
    stride: int = 1
    group: int = 1
    dilation: int = 1
    batch: int = 1

    @property
    def x(self) -> tuple[int, ...]:
        return self.batch, self.channels, *self.image

    @property
    def w(self) -> tuple[int, ...]:
        return self.filters, self.channels // self.group, *[self.kernel] * len(self.image)

    @property
    def elements(self) -> int:
        return math.prod(self.x) + math.prod(self.w) + self.batch * self.filters * math.prod(self.image)

    @property
    def attributes(self) -> dict[str, Any]:
        rank, pad = len(self.image), 0 if self.stride == self.kernel else (self.kernel - 1) // 2 * self.dilation
        steps = {"strides": [self.stride] * rank, "dilations": [self.dilation] * rank}
        return {"pads": [pad] * 2 * rank, "kernel_shape": self.w[2:], "group": self.group, **steps}


NETWORKS = {
    "resnet_stem": Layer(3, 64, (112, 112), 7, 2),
    "resnet_stage_1": Layer(64, 64, (56, 56)),
    "resnet_stage_2": Layer(128, 128, (28, 28)),
    "resnet_stage_3": Layer(256, 256, (14, 14)),
    "resnet_stage_4": Layer(512, 128, (7, 7)),
    "resnet_strided": Layer(64, 128, (56, 56), 3, 2),
    "resnet_reduce": Layer(1024, 256, (14, 14), 1),
    "resnet_expand": Layer(128, 512, (14, 14), 1),
    "resnet_shortcut": Layer(256, 128, (28, 28), 1, 2),
    "resnext_groups": Layer(128, 128, (14, 14), group=32),
    "depthwise": Layer(32, 32, (56, 56), group=32),
    "depthwise_strided": Layer(144, 144, (28, 28), 3, 2, 144),
    "depthwise_5x5": Layer(672, 672, (7, 7), 5, group=672),
    "depthwise_7x7": Layer(96, 96, (14, 14), 7, group=96),
    "patches": Layer(3, 96, (112, 112), 16, 16),
    "atrous": Layer(64, 48, (33, 33), dilation=6),
    "squeeze": Layer(2048, 128, (1, 1), 1),
    "speech": Layer(80, 96, (1500,)),
    "vocoder": Layer(32, 32, (2053,), 7, dilation=3),
    "video": Layer(16, 24, (9, 17, 19)),
}


def _awkward() -> Iterator[Layer]:
    for channels in up_to(1025):
        yield Layer(channels, 24, (7, 9))
        yield Layer(24, channels, (7, 9))
        yield Layer(channels, channels, (7, 9), group=channels)
    for size in (33, 65, 131, 257):
        yield from (Layer(16, 16, image) for image in ((size, 10), (10, size)))
    yield from (Layer(*channels, (5, 7), 1) for size in (255, 1025, 4097) for channels in ((size, 40), (40, size)))
    yield from (Layer(size, size + 2, (side, side + 2)) for size, side in ((31, 33), (33, 63), (65, 31), (131, 17)))
    yield from (Layer(size, size + 2, (side, side + 2), 1) for size, side in ((33, 65), (129, 33), (257, 17)))
    yield from (Layer(67, 35, (31, 33), 3, 2), Layer(35, 37, (19, 21), 5), Layer(102, 114, (13, 15), group=3))
    yield from (Layer(67, 67, (33, 35), 3, 2, 67), Layer(40, 80, (19, 21), group=40), Layer(3, 2, (257, 131)))
    yield from (Layer(17, 19, (5, 7), batch=67), Layer(2, 1, (PAST_16_BITS,)), Layer(1, 1, (2, PAST_16_BITS)))
    yield Layer(1, 1, (2,), batch=PAST_16_BITS)


def layers() -> dict[str, Layer]:
    return NETWORKS | {named(each.x, each.w) + "_strided" * (each.stride > 1): each for each in _awkward()}


def _filters(dtype: DType, layer: Layer) -> Input:
    count = most_terms(dtype) // (_WINOGRADS_GRAIN if layer.kernel > 1 else 1)
    return summable(dtype, layer.w, range(1, len(layer.w)), count)


def conv(t: Target) -> Iterator[Draft]:
    for number, (name, layer) in enumerate(layers().items()):
        for is_constant in ways_to_hold(number + 1, has_both=t.is_lead and layer.elements < 2**16):
            how, w = held(_filters(t.dtype, layer), is_constant)
            bias = [dense(t.dtype, layer.filters).constant(is_constant)] * (number % 4 > 0)
            yield Draft(f"{name}_{how}", dense(t.dtype, *layer.x), w, *bias, **layer.attributes)
    for name in ("resnet_stage_3", "resnet_reduce", "depthwise_strided") * t.is_lead:
        x, w = (signed(0.25, 2, *shape) for shape in (NETWORKS[name].x, NETWORKS[name].w))
        yield Draft(f"rounding_{name}", x, w.constant(), **NETWORKS[name].attributes)


def conv_transpose(t: Target) -> Iterator[Draft]:
    upsamplings = {
        "unet": Layer(128, 64, (14, 14), 2, 2),
        "generator": Layer(256, 32, (8, 8), 4, 2),
        "vocoder": Layer(64, 32, (263,), 16, 8),
        "ragged": Layer(131, 35, (9, 11), 3, 2),
        "many_channels": Layer(1025, 17, (3, 5), 3, 1),
        "many_filters": Layer(17, 257, (5, 7), 3, 2),
        "large_image": Layer(5, 3, (67, 131), 3, 2),
        "depthwise": Layer(67, 67, (13, 15), 4, 2, 67),
        "past_65535": Layer(2, 1, (PAST_16_BITS,), 3, 2),
    }
    for number, (name, layer) in enumerate(upsamplings.items()):
        shape = (layer.channels, layer.filters // layer.group, *layer.w[2:])
        summed = [0] * (layer.group == 1) + [*range(2, len(shape))]
        for is_constant in ways_to_hold(number, has_both=t.is_lead):
            how, w = held(summable(t.dtype, shape, summed), is_constant)
            bias = dense(t.dtype, layer.filters).constant(w.is_constant)
            yield Draft(f"{name}_{how}", dense(t.dtype, *layer.x), w, bias, **layer.attributes)


def conv_block(t: Target) -> Iterator[Draft]:
    """A blocked layout is kept from one node to the next, with its padding."""
    conv = "c = Conv<pads = [1, 1, 1, 1]>(x, w, b)\n"
    for channels, side in ((64, 28), (67, 19), (136, 9)):
        layer, size = Layer(channels, channels, (side, side + 2)), f"{channels}x{side}x{side + 2}"
        w = summable(t.dtype, layer.w, (1, 2, 3), 24 if t.dtype.bits == 16 else 300)
        given = {"x": dense(t.dtype, *layer.x), "w": w.constant(), "b": dense(t.dtype, channels).constant()}
        yield Graph(f"residual_{size}", f"{conv}s = Add(c, x)\ny = Relu(s)", **given)
        yield Graph(f"pooled_{size}", f"{conv}y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)", **given)
        yield Graph(f"joined_{size}", f"{conv}r = Relu(c)\ny = Concat<axis = 1>(r, x)", **given)
        second = summable(t.dtype, (channels + 8, channels, 1, 1), (1,), 2 if t.dtype.bits == 16 else channels)
        yield Graph(f"then_pointwise_{size}", f"{conv}r = Relu(c)\ny = Conv(r, v)", **given, v=second.constant())


def col2im(t: Target) -> Iterator[Draft]:
    from_windows = {"overlapping": (5, (67, 131), 3), "many_channels": (131, (9, 11), 3), "wide": (2, (4, 4099), 2)}
    for name, (channels, image, kernel) in from_windows.items():
        columns = dense(t.dtype, 1, channels * kernel**2, math.prod(size - kernel + 1 for size in image))
        yield Draft(name, columns, ints(image), ints([kernel] * 2))


LARGE = [
    AtSize("Conv", conv),
    AtSize("conv_block", conv_block),
    AtSize("ConvTranspose", conv_transpose),
    AtSize("Col2Im", col2im),
]
