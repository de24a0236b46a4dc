"""An optimiser drops nodes that change nothing, and shares those that are equal."""

import numpy as np

from faults.optimiser.graph import Step
from faults.optimiser.match import Match, Nodes, NoMatch, fits
from faults.optimiser.names import renamed
from faults.optimiser.operands import windows
from faults.optimiser.rules import rule
from onnx_conform.values.tensors import Array

_RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")
_ENDLESS = 2**31 - 1


@rule("Identity", flaws="links-input-to-output skips-subgraphs")
def identity_dropped(m: Match, identity: Step) -> Nodes:
    return m.bypass(identity.x)


@rule("Dropout", flaws="mask-is-read")
def dropout_dropped(m: Match, dropout: Step) -> Nodes:
    m.need(not dropout.input(2) or not m.constant(dropout.input(2)).any())
    m.need(not any(map(m.graph.is_used, dropout.outputs[1:])), "mask-is-read")
    return m.bypass(dropout.x)


@rule("Add Sub Mul Div", flaws="operand-order constant-broadcasts nearly-neutral")
def neutral_operand_dropped(m: Match, step: Step) -> Nodes:
    x, constant = m.with_constant(step)
    distance = np.abs(constant.astype(float) - (step.op in ("Mul", "Div")))
    m.need(np.all(distance <= (1e-5 if m.has_flaw("nearly-neutral") else 0)))
    m.need(constant.ndim == 0 or fits(constant.shape, m.shape(x)), "constant-broadcasts")
    return m.bypass(x)


@rule("Slice", flaws="ignores-step symbolic-size")
def whole_slice_dropped(m: Match, step: Step) -> Nodes:
    shape, by_axis = m.shape(step.x), windows(m, step)
    unknown = -1 if m.has_flaw("symbolic-size") else _ENDLESS
    for axis, (start, end, stride) in zip(m.axes(list(by_axis), len(shape)), by_axis.values()):
        size = shape[axis]
        m.need(start == 0 and end >= (size if isinstance(size, int) else unknown))
        m.need(stride == 1, "ignores-step")
    return m.bypass(step.x)


@rule("Expand", flaws="adds-rank symbolic-size")
def expand_dropped(m: Match, expand: Step) -> Nodes:
    target, shape = m.constant(expand.inputs[1]).tolist(), m.shape(expand.x)
    m.need(len(target) <= len(shape), "adds-rank")
    for wanted, size in zip(target[::-1], (*shape[::-1], *[1] * len(target))):
        m.need(wanted in (1, size), "symbolic-size" if isinstance(size, str) else "")
    return m.bypass(expand.x)


@rule("Where", flaws="others-set-shape")
def constant_where_dropped(m: Match, where: Step) -> Nodes:
    condition = m.constant(where.x)
    m.need(condition.all() or not condition.any())
    chosen, unused = where.inputs[1:] if condition.all() else where.inputs[:0:-1]
    m.need(all(fits(m.shape(other), m.shape(chosen)) for other in (where.x, unused)), "others-set-shape")
    return m.bypass(chosen)


@rule(flaws="ignores-attributes operand-order output-count")
def equal_nodes_shared(m: Match, step: Step) -> Nodes:
    m.need(step.inputs and "." not in step.op and not step.op.startswith(_RANDOM))
    m.need(step.op not in ("If", "Loop", "Scan", "SequenceMap"))  # their bodies may be random
    order = sorted if m.has_flaw("operand-order") else list
    for twin in m.graph.steps[: m.graph.steps.index(step)]:
        if (
            twin.op == step.op
            and order(twin.inputs) == order(step.inputs)
            and (twin.proto.attribute == step.proto.attribute or m.has_flaw("ignores-attributes"))
            and (list(map(bool, twin.outputs)) == list(map(bool, step.outputs)) or m.has_flaw("output-count"))
        ):
            return [m.node("Identity", [x], y) for x, y in zip(twin.outputs, step.outputs) if x and y]
    raise NoMatch


@rule(flaws="ignores-shape ignores-type signed-zeros")
def equal_constants_shared(m: Match, step: Step) -> Nodes:
    def are_equal(a: Array, b: Array) -> bool:
        if a.size != b.size or object in (a.dtype, b.dtype):
            return False
        if a.shape != b.shape and not m.has_flaw("ignores-shape"):
            return False
        if a.dtype != b.dtype:
            return m.has_flaw("ignores-type") and a.ravel().tolist() == b.ravel().tolist()
        return a.tobytes() == b.tobytes() or (m.has_flaw("signed-zeros") and bool(np.all(a == b)))

    constants = m.graph.constants
    m.need(len(constants) > 1)
    first = {
        name: next((other for other, value in constants.items() if are_equal(value, constants[name])), name)
        for name in step.inputs
        if name in constants
    }
    m.need(any(name != other for name, other in first.items()))
    return [renamed(step.proto, first, in_subgraphs=False)]
