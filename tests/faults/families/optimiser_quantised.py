"""An optimiser drops quantise pairs, and runs what lies between them on integers."""

from dataclasses import dataclass

import numpy as np

from faults.families.sound_quantised_products import conv_requantised, matmul_requantised
from faults.optimiser.graph import Step
from faults.optimiser.match import Match, Nodes
from faults.optimiser.operands import clamp_range
from faults.optimiser.rules import rule
from onnx_conform.values.tensors import Array

_QUANTISE, _DEQUANTISE = "QuantizeLinear", "DequantizeLinear"
_MOVERS = "Reshape Transpose Flatten Squeeze Unsqueeze Slice Gather Expand Tile DepthToSpace SpaceToDepth MaxPool"


@dataclass(frozen=True)
class Grid:
    codes: str
    scale: Array
    zero: Array
    axis: int | None  # None if one scale serves the whole tensor


def _grid(m: Match, step: Step, types: str = "int8 uint8") -> Grid:
    """Of a node between integers and float32, whose scales are far from overflow and underflow."""
    codes, reals = (step.y, step.x) if step.op == _QUANTISE else (step.x, step.y)
    scale, dtype = m.constant(step.inputs[1]), m.dtype(codes)
    m.need(dtype.name in types.split() and scale.dtype == m.dtype(reals) == np.float32)
    m.need(not step["block_size"] and not step["precision"] and scale.size)
    m.need(np.all((np.abs(scale) > 2.0**-40) & (np.abs(scale) < 2.0**40)))
    zero = m.constant(step.input(2)) if step.input(2) else np.zeros(scale.shape, dtype)
    m.need(zero.size == scale.size)
    if scale.size == 1:
        return Grid(codes, scale.reshape(()), zero.reshape(()), None)
    return Grid(codes, scale, zero, *m.axes([step["axis"] or 0], m.rank(codes)))


def _need_same(m: Match, before: Grid, after: Grid) -> None:
    m.need(before.scale.shape == after.scale.shape)
    m.need(before.axis == after.axis, "axes-differ")
    m.need(before.zero.dtype == after.zero.dtype, "types-differ")
    m.need(np.array_equal(before.scale, after.scale), "scales-differ")
    m.need(np.array_equal(before.zero, after.zero), "zero-points-differ")


@rule(_QUANTISE, _DEQUANTISE, flaws="scales-differ zero-points-differ types-differ axes-differ")
def requantisation_dropped(m: Match, quantise: Step) -> Nodes:
    dequantise = m.producer(quantise.x, _DEQUANTISE)
    _need_same(m, *(_grid(m, step, "int8 uint8 int16 uint16") for step in (dequantise, quantise)))
    return m.bypass(dequantise.x)


@rule(_QUANTISE, "Relu|Clip", flaws="range-wider-below range-wider-above")
def clamp_before_quantise_dropped(m: Match, quantise: Step) -> Nodes:
    clamp = m.absorb(quantise.x, "Relu Clip")
    grid, (low, high) = _grid(m, quantise, "int8 uint8 int16 uint16"), clamp_range(m, clamp)
    limits = np.iinfo(grid.zero.dtype)
    ends = [(code - grid.zero.astype(float)) * grid.scale for code in (limits.min, limits.max)]
    m.need(low <= np.min(ends), "range-wider-below")
    m.need(high >= np.max(ends), "range-wider-above")
    return [m.like(quantise, [clamp.x, *quantise.inputs[1:]])]


@rule(
    _QUANTISE,
    f"{_DEQUANTISE} {_MOVERS.replace(' ', '|')}",
    flaws="scales-differ per-axis negative-scale inner-is-output",
)
def codes_moved_as_integers(m: Match, quantise: Step) -> Nodes:
    mover = m.absorb(quantise.x, _MOVERS)
    before, after = _grid(m, m.producer(mover.x, _DEQUANTISE)), _grid(m, quantise)
    _need_same(m, before, after)
    m.need(before.axis is None, "per-axis")
    m.need(len(mover.outputs) == 1)
    m.need(mover.op != "MaxPool" or np.all(before.scale > 0), "negative-scale")
    return [m.like(mover, [before.codes, *mover.inputs[1:]])]


def _integer_operands(m: Match, product: Step, quantise: Step, weight_axis: int) -> tuple[list[str], Array]:
    """The first eight inputs of the integer kernel, and the scale of its sums."""
    x, w = (_grid(m, m.producer(name, _DEQUANTISE)) for name in product.inputs[:2])
    y = _grid(m, quantise)
    m.need(x.axis is None and y.axis is None)
    m.need(w.axis in (None, weight_axis), "scales-along-another-axis")
    if m.has_flaw("weight-zero-point-lost"):
        w = Grid(w.codes, w.scale, np.zeros_like(w.zero), w.axis)
    of_x, of_w, of_y = ([m.new_constant(each, each.dtype) for each in (g.scale, g.zero)] for g in (x, w, y))
    return [x.codes, *of_x, w.codes, *of_w, *of_y], x.scale * w.scale


@rule(
    _QUANTISE,
    f"{_DEQUANTISE} Conv",
    flaws="bias-scale scales-along-another-axis weight-zero-point-lost",
    QLinearConv=conv_requantised,
)
def conv_on_integers(m: Match, quantise: Step) -> Nodes:
    conv = m.absorb(quantise.x, "Conv")
    inputs, sum_scale = _integer_operands(m, conv, quantise, weight_axis=0)
    if conv.input(2):
        bias = _grid(m, m.producer(conv.input(2), _DEQUANTISE), "int32")
        m.need(not bias.zero.any() and np.all(np.abs(m.constant(bias.codes).astype(float)) < 2**30))
        m.need(set(bias.scale.shape) <= {sum_scale.size} or not sum_scale.ndim)
        m.need(np.all(bias.scale == sum_scale), "bias-scale")
        inputs.append(bias.codes)
    fused = m.node("QLinearConv", inputs)
    fused.attribute.extend(conv.proto.attribute)
    return [fused]


@rule(
    _QUANTISE,
    f"{_DEQUANTISE} MatMul",
    flaws="scales-along-another-axis inner-read-twice",
    QLinearMatMul=matmul_requantised,
)
def matmul_on_integers(m: Match, quantise: Step) -> Nodes:
    product = m.absorb(quantise.x, "MatMul")
    m.need(all(m.rank(x) >= 2 for x in product.inputs))
    return [m.node("QLinearMatMul", _integer_operands(m, product, quantise, m.rank(product.inputs[1]) - 1)[0])]
