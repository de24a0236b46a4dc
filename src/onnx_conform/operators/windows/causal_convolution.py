"""CausalConvWithState."""

from collections.abc import Iterator

import numpy as np

from onnx_conform.bounds.rules import CARRIED
from onnx_conform.bounds.val import Val, concatenate
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.elementwise.activations import swish
from onnx_conform.operators.factors import one_of, ranks
from onnx_conform.operators.inputs import Input, signed, small
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import pairwise
from onnx_conform.operators.windows.convolutions import conv


def causal_conv(node: Node, x: Val, w: Val, bias: Val | None = None, past: Val | None = None) -> tuple[Val, Val]:
    (batch, channels, length), kernel, dilation = x.shape, w.shape[2], node.dilation or 1
    past = past or Val.of(x.dtype, np.zeros((batch, channels, (kernel - 1) * dilation)))
    samples = concatenate([past, x], 2)
    node.silent_on_shape("what an empty input gives", node.version < 29 and not length)
    if not channels:  # it has no group to convolve
        return x, samples[:, :, length:]
    z = conv(Node("Conv", 22, {"group": channels, "dilations": [dilation]}), samples, w, bias)
    if node.activation != "none":
        z = swish(z, 1)
    return z, samples[:, :, length:]


def causal_cases(t: Target) -> Iterator[Draft]:
    def operands(batch: int, channels: int, length: int, kernel: int, dilation: int = 1) -> list[Input]:
        state = small(batch, channels, (kernel - 1) * dilation)
        return [small(batch, channels, length), small(channels, 1, kernel), small(channels), state]

    yield Draft("ordinary", *operands(2, 3, 5, 4), outputs=2)
    for s in pairwise(
        length=(1, 2, 19) if t.is_lead else (1, 19),
        kernel=(1, 2, 4) if t.is_lead else (4,),
        dilation=(None, 3) if t.has("dilation") else (None,),
        activation=(None, "silu", "swish") if t.is_lead else (None, "silu"),
        bias=(False, True),
        state=(False, True),
        fed=(False, True),
    ):
        x, w, bias, state = operands(2, 3, s.length, s.kernel, s.dilation or 1)
        given = x, w.constant(not s.fed), bias.constant(not s.fed) if s.bias else None, state if s.state else None
        count = 4 if s.state else 2 + s.bias
        yield Draft(s.name, *given[:count], outputs=2, dilation=s.dilation, activation=s.activation)
    yield Draft("channels_19", *operands(1, 19, 35, 3), outputs=2, activation="none")
    yield Draft("empty_batch", *operands(0, 2, 3, 3), outputs=2)
    if t.version >= 29:
        yield Draft("empty_input", *operands(2, 3, 0, 3), outputs=2)
    yield Draft("reshaped", *operands(1, 3, 7, 3), outputs=2).then(*operands(1, 3, 1, 3)).then(*operands(2, 5, 4, 2))
    for activation in ("none", "silu"):
        reals = (signed(0.25, 2, *shape) for shape in ((2, 3, 7), (3, 1, 3), (3,), (2, 3, 2)))
        yield Draft(f"rounding_{activation}", *reals, outputs=2, activation=activation, core=True)


DECLARATIONS = [
    Operator(
        "CausalConvWithState",
        causal_conv,
        CARRIED,
        causal_cases,
        factors=[ranks(3, 3), one_of("activation", "none", "silu", "swish")],
        shared_axes="batch channels? length?, channels? _ _, channels?, batch channels? _",
    )
]
