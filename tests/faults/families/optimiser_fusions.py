"""An optimiser fuses spelled-out norms and activations into one kernel, which works in the tensor's own type."""

import math

import numpy as np
from onnx import helper

from faults.families.sound_elementwise import native
from faults.families.sound_norms import layer_norm, rms_norm_in_stages, stashed, two_pass
from faults.families.sound_reductions import softmax
from faults.families.sound_steps import unchanged
from faults.optimiser.graph import Step
from faults.optimiser.match import Match, Nodes
from faults.optimiser.operands import clamp_range, reduced_axes
from faults.optimiser.rules import rule
from onnx_conform.values.tensors import Array


def _is_filled_float(m: Match, x: str) -> bool:
    return m.is_float(x) and 0 not in m.shape(x)


def _need_value(m: Match, constant: Array, beside: str, value: float) -> None:
    """The constant is the value, rounded to its type."""
    number = m.number(constant, beside)
    is_close = m.has_flaw("constant-only-close") and math.isclose(number, value, rel_tol=0.02)
    m.need(is_close or number == float(np.asarray(value, constant.dtype)))


def _operand(m: Match, step: Step, value: float) -> str:
    """The operand beside a constant of this value."""
    x, constant = m.with_constant(step)
    _need_value(m, constant, x, value)
    return x


def _mean(m: Match, name: str) -> tuple[str, list[int]]:
    mean = m.absorb(name, "ReduceMean")
    m.need(mean["keepdims"], "keepdims")
    return mean.x, reduced_axes(m, mean)


def _root_mean_square(m: Match, division: Step) -> tuple[str, list[int], float]:
    """Of x / Sqrt(ReduceMean(x ** 2) + epsilon): x, the axes and epsilon."""
    x, root = division.inputs
    if m.has_flaw("division-reversed") and m.is_made_by(x, "Sqrt"):
        x, root = root, x
    mean, constant = m.with_constant(m.absorb(m.absorb(root, "Sqrt").x, "Add"))
    squares, axes = _mean(m, mean)
    square = m.absorb(squares, "Pow Mul")
    if square.op == "Pow":
        m.need(m.number(m.constant(square.inputs[1]), x) == 2, "any-power")
    m.need(square.op == "Pow" or square.x == square.inputs[1])
    m.need(square.x == x or _are_twin_differences(m, square.x, x), "another-tensor")
    epsilon = m.number(constant, x)
    m.need(_is_filled_float(m, x) and float(np.float32(epsilon)) == epsilon)  # the attribute is a float32
    return x, axes, epsilon


def _are_twin_differences(m: Match, squared: str, x: str) -> bool:
    """Some exporters subtract the mean twice."""
    return all(m.is_made_by(y, "Sub") for y in (squared, x)) and (
        m.absorb(squared, "Sub").inputs == m.producer(x, "Sub").inputs
    )


def _norm(m: Match, op: str, x: str, axes: list[int], epsilon: float) -> Nodes:
    m.need(axes == list(range(axes[0], m.rank(x))), "axes-not-last")
    own_type = helper.np_dtype_to_tensor_dtype(m.dtype(x))
    return [m.node(op, [x, m.new_constant(1, m.dtype(x))], axis=axes[0], epsilon=epsilon, stash_type=own_type)]


@rule(
    "Div",
    "ReduceMean Sub Pow|Mul Add Sqrt",
    flaws="any-power subtraction-reversed keepdims vector-as-scalar axes-differ axes-not-last inner-is-output",
    LayerNormalization=lambda c: layer_norm(c, stashed(c), two_pass, unchanged),
)
def layer_norm_fused(m: Match, division: Step) -> Nodes:
    centred, axes, epsilon = _root_mean_square(m, division)
    x, mean = m.absorb(centred, "Sub").inputs
    if m.has_flaw("subtraction-reversed") and m.is_made_by(x, "ReduceMean"):
        x, mean = mean, x
    averaged, mean_axes = _mean(m, mean)
    m.need(averaged == x)
    m.need(mean_axes == axes, "axes-differ")
    return _norm(m, "LayerNormalization", x, axes, epsilon)


@rule(
    "Div",
    "ReduceMean Pow|Mul Add Sqrt",
    flaws="division-reversed another-tensor keepdims constant-adds-rank",
    RMSNormalization=rms_norm_in_stages,
)
def rms_norm_fused(m: Match, division: Step) -> Nodes:
    return _norm(m, "RMSNormalization", *_root_mean_square(m, division))


@rule("Div", "Exp ReduceSum", flaws="keepdims several-axes inner-read-twice", Softmax=softmax(None))
def softmax_fused(m: Match, division: Step) -> Nodes:
    powers, total = m.absorb(division.x, "Exp"), m.absorb(division.inputs[1], "ReduceSum")
    m.need(total.x == powers.y and _is_filled_float(m, powers.x))
    m.need(total["keepdims"], "keepdims")
    axes = reduced_axes(m, total)
    m.need(len(axes) == 1, "several-axes")
    return [m.node("Softmax", [powers.x], axis=axes[-1])]


def _three_factors(m: Match, product: Step, gate_op: str) -> tuple[Step, str, Array]:
    """Of gate * x * constant, however it is grouped."""
    inner, last = m.absorb_operand(product, "Mul")
    factors = [*inner.inputs, last]
    gate = m.known(next((x for x in factors[::-1] if m.is_made_by(x, gate_op)), None))
    factors.remove(gate)
    x, constant = factors if factors[1] in m.graph.constants else factors[::-1]
    return m.absorb(gate, gate_op), x, m.constant(constant)


@rule("Mul", "Erf Add", flaws="constant-only-close another-tensor constant-adds-rank", Gelu=native)
def gelu_fused(m: Match, product: Step) -> Nodes:
    gate, x, half = _three_factors(m, product, "Add")
    _need_value(m, half, x, 0.5)
    scaling = m.absorb(m.absorb(_operand(m, gate, 1), "Erf").x, "Div Mul")
    m.need(_operand(m, scaling, math.sqrt(2 if scaling.op == "Div" else 0.5)) == x, "another-tensor")
    m.need(m.is_float(x))
    return [m.node("Gelu", [x])]


@rule("Div Mul", "Clip Add Mul", flaws="other-bounds integers", HardSwish=native)
def hard_swish_fused(m: Match, last: Step) -> Nodes:
    if last.op == "Mul" and m.is_made_by(last.x, "Div") != m.is_made_by(last.inputs[1], "Div"):
        division, x = m.absorb_operand(last, "Div")
        clip = m.absorb(_operand(m, division, 6), "Clip")
    elif last.op == "Div":
        clip, x = m.absorb_operand(m.absorb(_operand(m, last, 6), "Mul"), "Clip")
    else:
        clip, x, sixth = _three_factors(m, last, "Clip")
        _need_value(m, sixth, x, 1 / 6)
    m.need(_operand(m, m.absorb(clip.x, "Add"), 3) == x)
    m.need(clamp_range(m, clip) == (0, 6), "other-bounds")
    m.need(m.is_float(x), "integers")
    return [m.node("HardSwish", [x])]


@rule(
    "Log", "Exp Add", flaws="any-addend inner-read-in-subgraph", Softplus=lambda c: np.logaddexp(c.x, c.x.dtype.type(0))
)
def softplus_fused(m: Match, log: Step) -> Nodes:
    powers, one = m.with_constant(m.absorb(log.x, "Add"))
    m.need(m.number(one, powers) == 1, "any-addend")
    return [m.node("Softplus", [m.absorb(powers, "Exp").x])]


@rule("Mul", "Sigmoid", flaws="vector-as-scalar constant-adds-rank", Swish=native)
def swish_fused(m: Match, product: Step) -> Nodes:
    gate, x = m.absorb_operand(product, "Sigmoid")
    alpha = 1.0
    if gate.x != x:
        scaled, constant = m.with_constant(m.absorb(gate.x, "Mul"))
        alpha = m.number(constant, x)
        m.need(scaled == x and float(np.float32(alpha)) == alpha)
    return [m.node("Swish", [x], alpha=alpha)]
