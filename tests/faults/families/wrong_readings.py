"""Plausible misreadings of the operators that move data, combine elements, or hold sequences and subgraphs."""

from functools import reduce
from typing import Any

import numpy as np

from faults.call import Call
from faults.common import typed
from faults.declare import fault, sound


def has_a_chunk(c: Call) -> bool:
    return c.input(1) is not None and c.y.ndim == 0 and c.x.shape[c["axis"]] > 0


def equal_parts(c: Call, count: int) -> Any:
    """As Split cuts: all but the last have the length rounded up."""
    length = c.x.shape[c["axis"]]
    return c.right(c.x, np.array(-(-length // count)))


def remainder_last(c: Call) -> Any:
    count, length = c["num_outputs"], c.x.shape[c["axis"]]
    sizes = [length // count] * (count - 1)
    return c.right(c.x, np.array([*sizes, length - sum(sizes)]), num_outputs=None)


def later_inputs_repeated(c: Call) -> Any:
    """From the third on, an input is read flat and wrapped around, which suits only leading axes."""
    shape = np.broadcast_shapes(*(x.shape for x in c.inputs))
    return c.right(*c.inputs[:2], *(np.resize(x, shape) for x in c.inputs[2:]))


def later_scalars_dropped(c: Call) -> Any:
    return c.right(*c.inputs[:2], *(x for x in c.inputs[2:] if x.ndim))


def with_axes_sorted(position: int) -> Any:
    return lambda c: c.with_input(position, np.sort(c.inputs[position] % c.x.ndim)).right()


def merged_leading_axes(c: Call) -> Any:
    """A kernel for four axes that folds the first two of five, although only one of them broadcasts."""
    shape = np.broadcast_shapes(c.x.shape, c.y.shape)
    full = [x.reshape((1,) * (5 - x.ndim) + x.shape) for x in c.inputs]
    folded = [np.resize(x, (shape[0] * shape[1], *x.shape[2:])) for x in full]
    return c.right(*folded).reshape(shape)


def unsorted(c: Call) -> bool:
    return c["sorted"] == 0


def in_order_of_index(c: Call, moves_values: bool = True) -> Any:
    found, places = c.right()
    order = np.argsort(places, c["axis"])
    moved = [np.take_along_axis(y, order, c["axis"]) for y in (found, places)]
    return moved[0] if moves_values else found, moved[1]


def one_rank_too_low(c: Call) -> Any:
    """A partial selection that is cut one place late: the last result is the next best."""
    count = c.y.item()
    kept = [*range(count - 1), count]
    return tuple(np.take(y, kept, c["axis"]) for y in c.right(c.x, c.y + 1))


def first_direction_for_all(c: Call) -> Any:
    return c.right(scan_input_directions=c["scan_input_directions"][:1] * c["num_scan_inputs"])


fault(
    "SplitToSequence-evens-out-its-chunks",
    "SplitToSequence",
    lambda c: equal_parts(c, -(-c.x.shape[c["axis"]] // c.y.item())),
    has_a_chunk,
)
fault(
    "SplitToSequence-chunk-is-a-count",
    "SplitToSequence",
    lambda c: equal_parts(c, c.y.item()),
    lambda c: has_a_chunk(c) and 1 < c.y.item() < c.x.shape[c["axis"]],
)
fault(
    "SplitToSequence-one-length-is-a-count",
    "SplitToSequence",
    lambda c: equal_parts(c, c.y.item()),
    lambda c: c.input(1) is not None and c.y.shape == (1,),
)
fault("Split-remainder-in-the-last", "Split", remainder_last, lambda c: c["num_outputs"])
fault(
    "Split-evens-out-a-negative-axis",
    "Split",
    lambda c: tuple(np.array_split(c.x, c["num_outputs"], c["axis"])),
    lambda c: (c["num_outputs"] or 0) > 1 and c["axis"] < 0,
)
for op in ("Max", "Min", "Sum", "Mean"):
    fault(f"{op}-third-input-repeats", op, later_inputs_repeated, lambda c: len(c.inputs) > 2 and c.x.ndim > 1)
fault(
    "Max-f16-third-input-repeats",
    "Max",
    later_inputs_repeated,
    lambda c: len(c.inputs) > 2 and c.x.ndim > 1 and typed("f16")(c),
)
fault("Min-drops-a-later-scalar", "Min", later_scalars_dropped, lambda c: len(c.inputs) > 2)
fault(
    "Mean-of-means",
    "Mean",
    lambda c: reduce(c.right, c.inputs),
    lambda c: len({x.shape for x in c.inputs}) > 1,
)
fault(
    "Where-repeats-its-last-input",
    "Where",
    later_inputs_repeated,
    lambda c: c.x.shape == c.y.shape,
)
fault("binary-folds-five-axes-to-four", "Add Less And", merged_leading_axes, lambda c: max(c.x.ndim, c.y.ndim) == 5)
fault("Slice-sorts-its-axes", "Slice", with_axes_sorted(3), lambda c: c.input(3) is not None)
fault("Pad-sorts-its-axes", "Pad", with_axes_sorted(3), lambda c: c.input(3) is not None)
fault(
    "Transpose-by-the-inverse-at-rank-5",
    "Transpose",
    lambda c: c.right(perm=np.argsort(c["perm"]).tolist()),
    lambda c: c["perm"] and c.x.ndim == 5,
)
fault(
    "ScatterElements-reduces-only-along-axis-0",
    "ScatterElements",
    lambda c: c.right(reduction="none"),
    lambda c: c["axis"] and c["reduction"] in ("add", "max"),
)
fault(
    "ScatterND-reduces-only-slices",
    "ScatterND",
    lambda c: c.right(reduction="none"),
    lambda c: c.y.shape[-1] == c.x.ndim and c["reduction"] in ("mul", "min"),
)
fault("Unique-along-an-axis-always-sorts", "Unique", lambda c: c.right(sorted=1), lambda c: (c["axis"] or 0) < 0)
fault("Scan-one-direction-for-all", "Scan", first_direction_for_all, lambda c: c["scan_input_directions"])
fault(
    "Selu-swaps-alpha-and-gamma-at-rank-4",
    "Selu",
    lambda c: c.right(alpha=c["gamma"], gamma=c["alpha"]),
    lambda c: c.x.ndim == 4,
)
fault(
    "HardSigmoid-beta-only-with-alpha",
    "HardSigmoid",
    lambda c: c.right(beta=0.5),
    lambda c: abs(c["alpha"] - 0.2) < 1e-6,
)
fault(
    "IsInf-needs-one-sign",
    "IsInf",
    lambda c: np.isinf(c.x),
    lambda c: not (c["detect_negative"] or c["detect_positive"]),
)
fault(
    "SequenceInsert-negative-counts-the-new-item",
    "SequenceInsert",
    lambda c: c.with_input(2, c.inputs[2] + len(c.x) + 1).right(),
    lambda c: c.input(2) is not None and c.inputs[2] < 0,
)
fault("TopK-unsorted-values-stay-behind", "TopK", lambda c: in_order_of_index(c, moves_values=False), unsorted)
fault(
    "TopK-unsorted-one-rank-too-low",
    "TopK",
    one_rank_too_low,
    lambda c: unsorted(c) and 1 < c.y.item() < c.x.shape[c["axis"]],
)
fault("TopK-unsorted-is-always-largest", "TopK", lambda c: c.right(largest=1), unsorted)
sound("TopK-unsorted-in-order-of-index", "TopK", in_order_of_index, unsorted)
sound("TopK-unsorted-backwards", "TopK", lambda c: tuple(np.flip(y, c["axis"]) for y in c.right()), unsorted)
