"""How the weights and constants of a place differ from the original's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.diagnose.conversion.grids import Grid, grid_at, in_short, parameters_of, scale_and_zero
from onnx_conform.diagnose.conversion.loss import loss, masked, relative_error, typical
from onnx_conform.diagnose.conversion.places import Trial
from onnx_conform.diagnose.conversion.side import CannotRerun, Side
from onnx_conform.graph.nodes import attributes_of
from onnx_conform.support.text import one_line
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array, Shape, Tensor

_MOST_ELEMENTS = 1 << 20  # of a larger tensor, evenly spaced rows are compared
_PROBED_ROWS = 64
_MOST_COMPARED = 16  # constants in a place


class Reason(NamedTuple):
    kind: str
    words: str
    explains: float  # the loss that it causes where it arises
    is_rounding: bool = False  # the cost of the type, as opposed to a mistake


def rounding_to(dtype: DType, lost: float) -> Reason:
    return Reason(f"rounding to {dtype.name}", f"it keeps {dtype.precision} significant bits", lost, is_rounding=True)


@dataclass(frozen=True)
class _Weights:
    """Some rows of a constant of the converted model, as the numbers that they stand for."""

    name: str
    shape: Shape
    rows: slice
    numbers: Array
    dtype: DType
    bits: int = 0  # if they are quantised
    steps: Array | None = None  # each one's scale; for packed weights, any


def weight_reasons(trial: Trial) -> Iterator[Reason]:
    converted, original = trial.pair.converted, trial.pair.original
    theirs = [name for _, name in _constants(original, trial.theirs.nodes)][:_MOST_COMPARED]
    ours = _constants(converted, trial.ours.nodes)[:_MOST_COMPARED]
    found = [_packed(trial, at, name) or _plain(trial, at, name) for at, name in ours]
    found = [weights for weights in found if weights.numbers.size]
    # As when a BatchNormalization has been folded into a Conv, whose weights are then meant to differ.
    if sum(original.region.values.elements(name) > 1 for name in theirs) > sum(x.numbers.size > 1 for x in found):
        yield from (_expected_rounding(weights, weights.steps) for weights in found if weights.steps is not None)
        return
    is_turned = _transposes(converted, trial.ours.nodes) != _transposes(original, trial.theirs.nodes)
    pairs = [(x, name, wanted) for x in found for name in theirs for wanted in _layouts(original, name, x, is_turned)]
    paired: set[tuple[str, Side]] = set()
    for weights, name, wanted in sorted(pairs, key=lambda pair: relative_error(pair[2], pair[0].numbers)):
        if paired.isdisjoint(both := [(weights.name, converted), (name, original)]):
            paired.update(both)
            yield _difference(weights, wanted)


def _transposes(side: Side, positions: list[int]) -> bool:
    """A Gemm may have become a MatMul, and the shape of square weights does not tell."""
    return any(each.name == "transB" and each.i for at in positions for each in side.region.nodes[at].attribute)


def _expected_rounding(weights: _Weights, steps: Array) -> Reason:
    lost = float(np.sqrt(np.mean(steps**2) / 12 / np.mean(weights.numbers**2)))
    words = f"{one_line(weights.name)} has the scale {in_short(steps)} for weights of {in_short(weights.numbers)}"
    return Reason(f"weights are rounded to {weights.bits} bits", words, lost if lost < np.inf else 0, is_rounding=True)


def _constants(side: Side, positions: list[int]) -> list[tuple[int, str]]:
    """The constants that these nodes read, each with a reader. Scales and zero points belong to their tensors."""
    found: dict[str, int] = {}
    for at in positions:
        roles = parameters_of(side.region.nodes[at])
        of_grids = {name for role, name in roles.items() if role.endswith(("_scale", "_zero_point", "zero_points"))}
        names = (name for name in side.region.operands[at] if side.has_numbers(name) and not side.varies(name))
        found |= {name: at for name in names if name not in of_grids}
    return [(at, name) for name, at in found.items()]


def _rows(shape: Shape) -> slice:
    return slice(None, None, 1 + int(np.prod(shape)) // _MOST_ELEMENTS)


def _numbers(tensor: Tensor, grid: Grid | None, rows: slice, is_transposed: bool = False) -> Array:
    def some(array: Array) -> Array:
        whole = np.broadcast_to(array, tensor.shape)
        return np.atleast_1d(whole.T if is_transposed else whole)[rows]

    stored = np.asarray(Tensor(tensor.dtype, some(tensor.data)).numbers(), np.float64)
    return Grid(grid.dtype, some(grid.scale), some(grid.zero)).numbers(stored) if grid else stored


def _plain(trial: Trial, at: int, name: str) -> _Weights:
    side = trial.pair.converted
    tensor, holds_codes = side.tensor(name), side.may_hold_codes(name)
    grid = (side.grid_in(at, name) or _grid_elsewhere(trial, at, name)) if holds_codes else side.grid(name)
    if tensor.dtype is dtypes.I32 and (grid := _grid_of_a_bias(side, at, name)):
        holds_codes = True
    rows = _rows(tensor.shape)
    numbers = _numbers(tensor, grid if holds_codes else None, rows)
    if not grid:
        return _Weights(name, tensor.shape, rows, numbers, _stored_type(side, name))
    steps = np.atleast_1d(np.broadcast_to(np.abs(grid.scale), tensor.shape))[rows]
    return _Weights(name, tensor.shape, rows, numbers, tensor.dtype, grid.dtype.bits, steps)


def _stored_type(side: Side, name: str) -> DType:
    """Weights may be stored in a shorter float type, and cast when they are used."""
    at, dtype = side.region.makers.get(name), side.dtype(name)
    source = side.region.values.dtype(side.region.operands[at][0]) if at is not None and side.is_wrapper(at) else None
    return source if source and source.is_float and source.bits < dtype.bits else dtype


def _grid_elsewhere(trial: Trial, at: int, name: str) -> Grid | None:
    """An integer product is scaled by a later Mul, and the rows of a table are dequantised after the lookup."""
    side, node = trial.pair.converted, trial.pair.converted.region.nodes[at]
    if not any(role.endswith("_zero_point") for role in parameters_of(node)):
        return grid if (grid := side.grid(trial.tensor)) and not grid.scale.shape else None
    scales = (x for _, x in _constants(side, trial.ours.nodes) if side.dtype(x).is_float)
    scale, zero = next(scales, None), scale_and_zero(node, name)[1]
    return grid_at(node, side.dtype(name), side.shape(name), scale, zero, side.as_stored) if scale else None


def _grid_of_a_bias(side: Side, at: int, name: str) -> Grid | None:
    """It is added to the integer sums, so its scale is the product of the two factors' scales."""
    factors = [grid for x in side.region.operands[at] if side.may_hold_codes(x) and (grid := side.grid_in(at, x))]
    if len(factors) != 2 or factors[0].scale.size != 1 or factors[1].scale.size not in (1, *side.shape(name)[-1:]):
        return None
    return Grid(dtypes.I32, np.squeeze(factors[0].scale * factors[1].scale), np.zeros(()))


def _packed(trial: Trial, at: int, name: str) -> _Weights | None:
    """Weights that are packed in blocks are read by running their node, which spares knowing the layout."""
    side, region = trial.pair.converted, trial.pair.converted.region
    node, roles = region.nodes[at], parameters_of(region.nodes[at])
    if "scales" not in roles or name not in node.input[:2] or not side.may_hold_codes(name):
        return None
    bits, steps = attributes_of(node).get("bits", 4), np.abs(side.as_stored(roles["scales"]))
    operands = {x: trial.values[x] if x in trial.values else region.values[x] for x in region.operands[at]}
    try:
        if name == node.input[0]:  # a table, whose rows are looked up
            count, fed = side.shape(name)[0], node.input[1]
            rows = slice(None, None, 1 + count // _PROBED_ROWS)
            probe = np.arange(count)[rows]
        else:  # a matrix, whose rows a one-hot input picks. The last input is zero, and gives the bias
            count, fed = side.shape(node.input[0])[-1], node.input[0]
            rows = slice(None, None, 1 + count // _PROBED_ROWS)
            probe = np.append(np.arange(count)[rows], -1)[:, None] == np.arange(count)
        outputs = side.outputs_of(at, operands | {fed: side.holding(fed, probe.astype(np.float64), on_its_grid=False)})
    except CannotRerun:
        return None
    numbers = side.as_stored(node.output[0], outputs[node.output[0]])
    numbers = numbers if name == node.input[0] else numbers[:-1] - numbers[-1]
    return _Weights(name, (count, *numbers.shape[1:]), rows, numbers, side.dtype(name), bits, steps.ravel())


def _layouts(original: Side, name: str, weights: _Weights, is_turned: bool) -> Iterator[Array]:
    """The same rows of a constant of the original, if it has the shape."""
    shape, grid = original.shape(name), original.grid(name) if original.may_hold_codes(name) else None
    is_real = bool(grid or original.dtype(name).is_float)
    if is_real != bool(weights.bits or weights.dtype.is_float):
        return
    if shape == weights.shape and not (is_turned and len(shape) == 2):
        yield _numbers(original.tensor(name), grid, weights.rows)
    elif len(shape) == 2 and shape[::-1] == weights.shape:
        yield _numbers(original.tensor(name), grid, weights.rows, is_transposed=True)
    elif weights.rows.step == 1 and [x for x in shape if x != 1] == [x for x in weights.shape if x != 1]:
        yield _numbers(original.tensor(name), grid, weights.rows).reshape(weights.numbers.shape)


def _difference(weights: _Weights, wanted: Array) -> Reason:
    got, name, dtype = weights.numbers, one_line(weights.name), weights.dtype
    lost, errors = loss(wanted, got).size, np.abs(got - wanted)
    if dtype.is_float and not weights.bits:
        if lost <= 2 * formats.unit_roundoff(dtype):
            return rounding_to(dtype, lost)
        words = f"{name} is {in_short(wanted)} in the original, and {in_short(got)} in {dtype.name}"
        if np.abs(wanted[~masked(wanted)]).max(initial=0) > formats.largest(dtype):
            return Reason("an overflow", words, lost)
        if wanted.any() and max(typical(wanted), errors.max()) < formats.smallest_normal(dtype):
            return Reason("an underflow", words, lost)
    if got.size == 1:
        return Reason(
            "a constant differs", f"{name} is {got.item():.6g}, and {wanted.item():.6g} in the original", lost
        )
    about, steps = f"{name} is off by {relative_error(wanted, got):.2g} of its size", weights.steps
    if steps is not None and _is_rounding(errors, steps):
        words = f"{about}. The scale is {in_short(steps)} for weights of {in_short(wanted)}, "
        words += f"half of them smaller than {typical(wanted):.2g}"
        if weights.bits <= 16 and np.ptp(wanted) < 2**weights.bits * np.median(steps) / 4:
            return Reason("the weights' scale is too coarse", words, lost)
        return Reason(f"weights are rounded to {weights.bits} bits", words, lost, is_rounding=True)
    return Reason("weights differ", f"{about}: {_how(wanted, got)}", lost)


def _is_rounding(errors: Array, steps: Array) -> bool:
    if errors.shape == steps.shape:
        return bool(np.all(errors <= 1.01 * steps))
    return bool(np.mean(errors**2) <= np.mean(steps**2) / 6)  # rounding gives a twelfth


def _how(wanted: Array, got: Array) -> str:
    def explains(changed: Array) -> bool:
        return relative_error(changed, got) < relative_error(wanted, got) / 3

    if not got.any():
        return "all are 0"
    if explains((factor := np.sum(wanted * got) / np.sum(wanted**2)) * wanted):
        return f"they are {factor:.3g} times the original's, as from a wrong scale"
    if explains(wanted + (offset := np.mean(got - wanted))):
        return f"they are shifted by {offset:.3g}, as from a wrong zero point"
    if explains(np.clip(wanted, got.min(), got.max())):
        return f"they are clipped to {in_short(got)}, and the original's are {in_short(wanted)}"
    if wanted.shape == got.shape[::-1] and explains(wanted.T):
        return "they are transposed"
    return f"they are {in_short(got)}, and the original's are {in_short(wanted)}"
