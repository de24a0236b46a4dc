"""Attributes for a setting of a window's factors. No list reads the same backwards, and no two lists are alike."""

from collections.abc import Callable
from typing import Any

from onnx_conform.operators.node import Node
from onnx_conform.operators.windows.sliding_windows import SAME, Windows, trial_node

# By spatial rank.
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
    """Those that the operator has and the setting does not leave at their defaults."""
    rank, levels = s.rank - 2, vars(s)
    attributes: dict[str, Any] = {} if s.pads == "none" else {"pads": _PADS[s.pads][rank]}
    for name, mixed in _MIXED_STEPS.items():
        if levels.get(name, "default") != "default":
            attributes[name] = (2,) * rank if levels[name] == "uniform" else mixed[rank]
    if levels.get("auto_pad", "NOTSET") != "NOTSET":
        attributes["auto_pad"] = s.auto_pad
    return attributes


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
