"""An optimiser merges neighbouring nodes that move or reduce data, and pushes Transposes past others."""

import numpy as np

from faults.common import REDUCE
from faults.optimiser.graph import Step
from faults.optimiser.match import Match, Nodes
from faults.optimiser.operands import Window, permutation, reduced_axes, windows
from faults.optimiser.rules import rule

_ANY_REDUCTION = REDUCE.replace(" ", "|")


@rule("Reshape", flaws="zero-copies-middle allowzero-lost inner-is-output")
def reshapes_merged(m: Match, outer: Step) -> Nodes:
    inner = m.absorb(outer.x, "Reshape Flatten Squeeze Unsqueeze")
    m.need(outer["allowzero"] or m.constant(outer.inputs[1]).all(), "zero-copies-middle")
    allowzero = None if m.has_flaw("allowzero-lost") else outer["allowzero"]
    return [m.like(outer, [inner.x, outer.inputs[1]], allowzero=allowzero)]


@rule("Unsqueeze", flaws="negative-axes")
def unsqueezes_merged(m: Match, outer: Step) -> Nodes:
    inner = m.absorb(outer.x, "Unsqueeze")
    first, second = (m.known(m.integers(step, "axes", 1)) for step in (inner, outer))
    rank = m.rank(inner.x) + len(first) + len(second)
    second = m.axes(second, rank)
    places = [axis for axis in range(rank) if axis not in second]
    moved = [axis if axis < 0 and m.has_flaw("negative-axes") else places[axis] for axis in first]
    return [m.node("Unsqueeze", [inner.x, m.new_constant(moved + second)])]


def _composed(m: Match, size: int | str, inner: Window, outer: Window) -> Window:
    m.need(isinstance(size, int) and inner[2] > 0 and outer[2] > 0)
    first = range(int(size))[slice(*inner)]
    if m.has_flaw("inner-end-lost"):
        first = range(first.start, int(size), first.step)
    if m.has_flaw("inner-step-lost"):
        first = range(first.start, first.stop)
    both = first[slice(*outer)]
    return both.start, both.stop, min(both.step, int(size) + 1)


@rule("Slice", flaws="negative-axis inner-end-lost inner-step-lost")
def slices_merged(m: Match, outer: Step) -> Nodes:
    inner = m.absorb(outer.x, "Slice")
    shape, first, second = m.shape(inner.x), windows(m, inner), windows(m, outer)
    merged = dict(zip(m.axes(list(first), len(shape)), first.values()))
    for axis, (spelt, window) in zip(m.axes(list(second), len(shape)), second.items()):
        is_shared = spelt in first if m.has_flaw("negative-axis") else axis in merged
        merged[axis] = _composed(m, shape[axis], merged[axis], window) if is_shared else window
    m.need(merged)
    starts, ends, steps = zip(*merged.values())
    return [m.node("Slice", [inner.x, *map(m.new_constant, (starts, ends, list(merged), steps))])]


@rule("Gather", "Range", flaws="negative-indices")
def range_gather_to_slice(m: Match, gather: Step) -> Nodes:
    start, limit, delta = (m.constant(x).item() for x in m.absorb(gather.inputs[1], "Range").inputs)
    m.need(min(start, limit) >= 0, "negative-indices")
    m.need(delta and range(start, limit, delta))
    return [m.node("Slice", [gather.x, *(m.new_constant([x]) for x in (start, limit, gather["axis"], delta))])]


@rule("Concat", flaws="axes-differ inner-read-twice")
def concats_flattened(m: Match, outer: Step) -> Nodes:
    nested = m.known(next((x for x in outer.inputs if m.is_made_by(x, "Concat")), None))
    inner = m.absorb(nested, "Concat")
    m.need(len(set(m.axes([inner["axis"], outer["axis"]], m.rank(nested)))) == 1, "axes-differ")
    return [m.like(outer, [x for name in outer.inputs for x in (inner.inputs if name == nested else [name])])]


@rule("Transpose", flaws="composed-backwards default-perm inner-read-in-subgraph")
def transposes_merged(m: Match, outer: Step) -> Nodes:
    inner = m.absorb(outer.x, "Transpose")
    first, second = permutation(m, inner), permutation(m, outer)
    if m.has_flaw("composed-backwards"):
        first, second = second, first
    perm = [first[axis] for axis in second]
    return m.bypass(inner.x) if perm == sorted(perm) else [m.node("Transpose", [inner.x], perm=perm)]


@rule("Transpose", flaws="equal-sizes-swap")
def transpose_to_reshape(m: Match, transpose: Step) -> Nodes:
    shape, perm = m.shape(transpose.x), permutation(m, transpose)
    m.need(1 in shape and all(isinstance(size, int) for size in shape))
    long = [axis for axis in perm if shape[axis] != 1]
    m.need([shape[axis] for axis in long] == [size for size in shape if size != 1])
    m.need(long == sorted(long), "equal-sizes-swap")
    return [m.node("Reshape", [transpose.x, m.new_constant([shape[axis] for axis in perm])], allowzero=1)]


@rule("Softmax LogSoftmax", "Transpose", flaws="before-opset-13 inverse-perm")
def transpose_past_softmax(m: Match, softmax: Step) -> Nodes:
    transpose = m.absorb(softmax.x, "Transpose")
    m.need(softmax.version >= 13, "before-opset-13")
    perm, middle = permutation(m, transpose), m.fresh()
    [axis] = m.axes([softmax["axis"]], len(perm))
    axis = perm.index(axis) if m.has_flaw("inverse-perm") else perm[axis]
    return [m.like(softmax, [transpose.x], middle, axis=axis), m.like(transpose, [middle])]


@rule(REDUCE, "Transpose", flaws="dropped-axes noop-with-empty-axes")
def transpose_past_reduction(m: Match, reduction: Step) -> Nodes:
    transpose = m.absorb(reduction.x, "Transpose")
    perm, middle, keepdims = permutation(m, transpose), m.fresh(), reduction["keepdims"]
    axes = [perm[axis] for axis in reduced_axes(m, reduction, len(perm))]
    if not keepdims:
        kept = [axis for axis in perm if axis not in axes]
        perm = list(range(len(kept))) if m.has_flaw("dropped-axes") else np.argsort(np.argsort(kept)).tolist()
    return [
        m.node(reduction.op, [transpose.x, m.new_constant(axes)], middle, keepdims=keepdims),
        m.node("Transpose", [middle], perm=perm or None),
    ]


@rule("Add Mul Sub Div", "Transpose", flaws="lower-rank-operand")
def transpose_past_arithmetic(m: Match, step: Step) -> Nodes:
    x, constant = m.with_constant(step)
    transpose = m.absorb(x, "Transpose")
    perm, middle = permutation(m, transpose), m.fresh()
    m.need(constant.ndim <= len(perm))
    if constant.ndim == len(perm) or not m.has_flaw("lower-rank-operand"):
        constant = constant[(None,) * (len(perm) - constant.ndim) + (...,)].transpose(np.argsort(perm))
    return [m.like(step, [transpose.x, m.new_constant(constant, constant.dtype)], middle), m.like(transpose, [middle])]


@rule(REDUCE, flaws="negative-axes axes-not-shifted any-operator")
def reductions_merged(m: Match, outer: Step) -> Nodes:
    inner = m.absorb(outer.x, outer.op)
    m.need(inner["keepdims"] == outer["keepdims"])
    is_mean_of_floats = outer.op == "ReduceMean" and m.is_float(inner.x)
    m.need(is_mean_of_floats or outer.op in ("ReduceSum", "ReduceMax", "ReduceMin", "ReduceL1"), "any-operator")
    rank, first = m.rank(inner.x), reduced_axes(m, inner)
    places = [axis for axis in range(rank) if inner["keepdims"] or axis not in first]
    second = [axis if m.has_flaw("axes-not-shifted") else places[axis] for axis in reduced_axes(m, outer, len(places))]
    if m.has_flaw("negative-axes") and min(spelt := m.integers(outer, "axes", 1) or [0]) < 0:
        second = [axis + rank if axis < 0 else places[axis] for axis in spelt]
    return [m.node(outer.op, [inner.x, m.new_constant(sorted({*first, *second}))], keepdims=outer["keepdims"])]


@rule("Unsqueeze", _ANY_REDUCTION, flaws="another-axis")
def unsqueeze_to_keepdims(m: Match, unsqueeze: Step) -> Nodes:
    reduction = m.absorb(unsqueeze.x, REDUCE)
    removed, restored = reduced_axes(m, reduction), m.known(m.integers(unsqueeze, "axes", 1))
    m.need(not reduction["keepdims"] and len(removed) == len(restored))
    m.need(sorted(m.axes(restored, m.rank(reduction.x))) == removed, "another-axis")
    return [m.like(reduction, reduction.inputs, keepdims=1)]
