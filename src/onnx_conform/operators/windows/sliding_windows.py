"""The geometry that convolutions and pools share, and the settings of it that their cases use."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_conform.operators.drawing import Draw
from onnx_conform.operators.factors import Factor, Part, classes, forbid, one_of, ranks
from onnx_conform.operators.node import Node
from onnx_conform.operators.sample import Sample
from onnx_conform.support.caching import cached_property
from onnx_conform.support.unchanging import unchanging
from onnx_conform.values.tensors import Array, ceil_div

SAME = ("SAME_UPPER", "SAME_LOWER")
EXPLICIT_PADDINGS = (None, "even", "uneven")
PADDINGS = (*EXPLICIT_PADDINGS, *SAME, "VALID")
# By spatial rank. The axes differ, strides leave a remainder, and SAME needs an odd amount of padding.
IMAGES = {1: (12,), 2: (8, 7), 3: (5, 4, 6)}
KERNELS = {1: (4,), 2: (3, 2), 3: (2, 2, 3)}
_STRIDES = {1: (3,), 2: (2, 3), 3: (2, 1, 2)}
_DILATIONS = {1: (3,), 2: (2, 3), 3: (3, 1, 2)}
_UNEVEN_PADS = {1: (1, 2), 2: (2, 0, 1, 1), 3: (0, 1, 2, 1, 0, 1)}


def geometry(rank: int, padding: str | None, strided: bool, dilated: bool = False) -> dict[str, Any]:
    """The attributes that go with `IMAGES[rank]` and `KERNELS[rank]`."""
    return {
        "pads": {"even": (1,) * 2 * rank, "uneven": _UNEVEN_PADS[rank]}.get(padding or ""),
        "auto_pad": None if padding in EXPLICIT_PADDINGS else padding,
        "strides": _STRIDES[rank] if strided else None,
        "dilations": _DILATIONS[rank] if dilated else None,
    }


def trial_node(op: str, version: int, attributes: dict[str, Any]) -> Node:
    """A node for working out a case's shapes, and whether the spec settles them."""
    return Node(op, version, attributes)


@unchanging
class Axis:
    length: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    windows: int = 0

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def travel(self) -> int:
        """How far a window can move within the padded input."""
        return self.before + self.length + self.after - self.extent

    @property
    def same_padding(self) -> int:
        return (ceil_div(self.length, self.stride) - 1) * self.stride + self.extent - self.length

    @property
    def unpooled_length(self) -> int:
        """The size of the shortest image that has `length` windows."""
        return (self.length - 1) * self.stride + self.kernel - self.before - self.after

    def padded(self, before: int, after: int) -> "Axis":
        return Axis(self.length, self.kernel, self.stride, self.dilation, before, after)

    def with_windows(self, count: int) -> "Axis":
        return Axis(self.length, self.kernel, self.stride, self.dilation, self.before, self.after, count)

    def positions(self) -> Array:
        """Where each tap of each window falls."""
        return np.add.outer(np.arange(self.kernel) * self.dilation, np.arange(self.windows) * self.stride) - self.before


@dataclass(frozen=True)
class Windows:
    axes: Sequence[Axis]

    @property
    def image(self) -> tuple[int, ...]:
        return tuple(axis.length for axis in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.windows for axis in self.axes)

    @property
    def taps(self) -> int:
        return math.prod(axis.kernel for axis in self.axes)

    @cached_property
    def coordinates(self) -> list[Array]:
        """For each axis, an array of [tap, *shape]."""
        rank, full = len(self.axes), (*(axis.kernel for axis in self.axes), *self.shape)
        spread = (
            axis.positions().reshape([size if other % rank == at else 1 for other, size in enumerate(full)])
            for at, axis in enumerate(self.axes)
        )
        return [np.broadcast_to(positions, full).reshape(self.taps, *self.shape) for positions in spread]

    @cached_property
    def sources(self) -> Array:
        return flat_positions(self.coordinates, self.image)

    def gather(self, array: Array, padding: Any = 0) -> Array:
        """Read each window, from [batch, channel, *image] to [batch, channel, tap, *shape]."""
        return planes_with(array, padding)[:, :, self.sources]

    def scatter(self, columns: Array) -> Array:
        """The transpose of `gather`: what falls on one position is added up."""
        planes = np.zeros((*columns.shape[:2], math.prod(self.image) + 1), columns.dtype)
        for tap, targets in enumerate(self.sources):
            planes[:, :, targets] += columns[:, :, tap]
        return planes[:, :, :-1].reshape(*columns.shape[:2], *self.image)


def flat_positions(coordinates: Sequence[Array], image: Sequence[int]) -> Array:
    """Row-major positions in the image; -1 outside it."""
    flat: Any = 0
    for along, length in zip(coordinates, image):
        flat = np.where((flat >= 0) & (along >= 0) & (along < length), flat * length + along, -1)
    return np.asarray(flat)


def planes_with(array: Array, padding: Any) -> Array:
    """Each channel flattened, with the padding's value at position -1."""
    planes = array.reshape(*array.shape[:2], math.prod(array.shape[2:]))
    return np.concatenate([planes, np.full((*array.shape[:2], 1), padding, array.dtype)], 2)


def declared_axes(node: Node, image: Sequence[int], kernel: Sequence[int]) -> list[Axis]:
    rank = len(image)
    pads = node.pads or [0] * 2 * rank
    if any(pads) and node.get("auto_pad") not in (None, "NOTSET"):
        raise ValueError("pads cannot be used together with auto_pad")
    columns = image, kernel, node.strides or [1] * rank, node.get("dilations") or [1] * rank, pads[:rank], pads[rank:]
    return [Axis(*row) for row in zip(*columns, strict=True)]


def window_attributes(node: Node, *ranks: int) -> dict[str, Any]:
    """The geometry of a node that onnx's checker does not know, checked against the ranks of its image and filters."""
    if len(set(ranks)) > 1 or ranks[0] < 3:
        raise ValueError(f"it needs inputs of one rank, and of at least 3, but has {list(ranks)}")
    if node.auto_pad not in ("NOTSET", "VALID", *SAME):
        raise ValueError(f"its auto_pad is {node.auto_pad!r}")
    lists = {name: node.get(name) for name in ("kernel_shape", "strides", "dilations", "pads") if node.get(name)}
    for name in lists:
        if min(node.one_each(name, (ranks[0] - 2) * (1 + (name == "pads")))) < (name != "pads"):
            raise ValueError(f"its {name} has a value that is too low")
    return lists | {"auto_pad": node.auto_pad}


def split_padding(node: Node, total: int) -> tuple[int, int]:
    before = total // 2 if node.auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before


def dispute_early_same(node: Node, axis: Axis) -> None:
    if node.op in ("Conv", "ConvTranspose", "LpPool") and node.version < 11:
        node.disputed("SAME keeps the input's size in the text, but not in shape inference", axis.stride > 1)


def sliding(node: Node, image: Sequence[int], kernel: Sequence[int]) -> Windows:
    """Every window that fits in the padded image."""
    axes = []
    for axis in declared_axes(node, image, kernel):
        if node.get("auto_pad") in SAME:
            dispute_early_same(node, axis)
            axis = axis.padded(*split_padding(node, max(axis.same_padding, 0)))
        node.silent_on_shape("what a kernel larger than the padded input gives", axis.travel < 0)
        axes.append(axis.with_windows(max(axis.travel // axis.stride + 1, 0)))
    return Windows(axes)


# For the settings of factors, by spatial rank. No list reads the same backwards, and no two lists are alike.
_MIXED_KERNELS = {1: (3,), 2: (3, 2), 3: (3, 2, 2)}
_MIXED_STEPS = {"strides": {2: (3, 2), 3: (3, 1, 2)}, "dilations": {2: (2, 3), 3: (1, 3, 2)}}
_PADS = {
    "even": {1: (2, 2), 2: (2, 1, 2, 1), 3: (2, 0, 1, 2, 0, 1)},
    "uneven": {1: (2, 1), 2: (0, 1, 2, 0), 3: (2, 1, 0, 0, 0, 1)},
}
_SHORTEST = {1: (11,), 2: (9, 6), 3: (7, 5, 6)}


def kernel_of(s: Any) -> tuple[int, ...]:
    return (3,) * (s.rank - 2) if s.kernel_shape == "uniform" else _MIXED_KERNELS[s.rank - 2]


def geometry_of(s: Any) -> dict[str, Any]:
    """The attributes that the operator has and the setting does not leave at their defaults."""
    rank, levels = s.rank - 2, vars(s)
    attributes: dict[str, Any] = {} if s.pads == "none" else {"pads": _PADS[s.pads][rank]}
    for name, mixed in _MIXED_STEPS.items():
        if levels.get(name, "default") != "default":
            attributes[name] = (2,) * rank if levels[name] == "uniform" else mixed[rank]
    if levels.get("auto_pad", "NOTSET") != "NOTSET":
        attributes["auto_pad"] = s.auto_pad
    return attributes


def is_same_and_dilated(auto_pad: str, dilations: str) -> bool:
    """Some backends decline such a setting."""
    return auto_pad in SAME and dilations != "default"


def telling_image(
    op: str, version: int, attributes: dict[str, Any], rank: int, windows_of: Callable[[Node, list[int]], Windows]
) -> list[int]:
    """Lengths at which the spec settles the shape, a stride leaves a remainder, and SAME pads by an odd amount."""
    image = list(_SHORTEST[rank])

    def merit(at: int, length: int) -> tuple[int, bool, bool]:
        node = trial_node(op, version, attributes)
        axis = windows_of(node, [*image[:at], length, *image[at + 1 :]]).axes[at]
        is_telling = axis.before != axis.after if node.get("auto_pad") in SAME else axis.travel % axis.stride > 0
        return -sum(gap.elements is None for gap in node.gaps), is_telling, length not in image[:at]

    for at, shortest in enumerate(_SHORTEST[rank]):
        image[at] = max(range(shortest, shortest + 4), key=lambda length: merit(at, length))
    return image


def drawn_geometry(d: Draw, must_fit: bool = True) -> tuple[list[int], dict[str, Any]]:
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


def _spacing(steps: list[int] | None) -> str:
    return "default" if set(steps or ()) <= {1} else "uniform" if len(set(steps or ())) == 1 else "mixed"


def _padding(pads: list[int] | None) -> str:
    if not pads or not any(pads):
        return "none"
    return "even" if pads[: len(pads) // 2] == pads[len(pads) // 2 :] else "uneven"


def spacing_factors(name: str) -> list[Part]:
    return [
        classes(name, ("default", "uniform", "mixed"), _spacing),
        forbid("it takes two spatial axes to differ", lambda rank, steps: rank == 3 and steps == "mixed", "rank", name),
    ]


def _grouping(sample: Sample) -> str:
    group = sample.value("group")
    return "one" if group == 1 else "depthwise" if (group,) == sample.shape()[1:2] else "several"


PADS_FACTOR = classes("pads", ("none", "even", "uneven"), _padding)
STEP_FACTORS = [spacing_factors("strides"), spacing_factors("dilations")]
UNDILATED_FACTORS: list[Part] = [
    ranks(3),
    one_of("auto_pad", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"),
    PADS_FACTOR,
    spacing_factors("strides"),
    forbid(
        "pads cannot be used together with auto_pad", lambda auto_pad, pads: auto_pad != "NOTSET" and pads != "none"
    ),
]
SLIDING_FACTORS: list[Part] = [UNDILATED_FACTORS, spacing_factors("dilations")]
GROUP_FACTOR = Factor("group", ("one", "several", "depthwise"), _grouping)
CONVOLUTION_FACTORS: list[Part] = [SLIDING_FACTORS, GROUP_FACTOR]
KERNEL_FACTORS: list[Part] = [
    classes("kernel_shape", ("uniform", "mixed"), lambda sizes: "uniform" if len(set(sizes)) == 1 else "mixed"),
    forbid("it takes two spatial axes to differ", lambda rank, kernel_shape: rank == 3 and kernel_shape == "mixed"),
]
