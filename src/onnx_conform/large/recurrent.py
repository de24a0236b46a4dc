"""RNN, GRU and LSTM."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from onnx_conform.large.data import held, scaled, spiky
from onnx_conform.large.declare import AtSize
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.inputs import Input, small
from onnx_conform.values.dtypes import BF16

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
# Biases that let the new state through. Half-open gates would shrink it to the size of bfloat16's bounds.
_OPENING = {"RNN": [0], "GRU": [-2, 2, 0], "LSTM": [2, 2, -2, 0]}
# Steps, batch, inputs, hidden units and directions.
_SIZES = {
    "speech": (2, 4, 80, 256, 2),
    "one_step": (1, 1, 512, 256, 1),
    "hidden_67": (2, 3, 19, 67, 1),
    "hidden_131": (2, 5, 65, 131, 2),
    "hidden_257": (2, 2, 17, 257, 1),
    "inputs_1025": (2, 3, 1025, 33, 1),
    "batch_37": (2, 37, 33, 35, 1),
    "batch_257": (2, 257, 9, 17, 2),
    "steps_67": (67, 2, 17, 19, 2),
    "steps_257": (257, 1, 9, 8, 1),
}


def _weights(t: Target, shape: tuple[int, ...], total: float) -> Input:
    """Each row's magnitudes add up to `total` at most."""
    count = 2 if t.dtype.bits == 16 else 16
    return scaled(spiky(small(*shape, limit=1), 0, [2], count), total / count)


def recurrent(t: Target) -> Iterator[Draft]:
    for number, (name, (steps, batch, width, hidden, directions)) in enumerate(_SIZES.items()):
        if steps > 2**t.dtype.precision:  # the bounds grow too wide
            continue
        rows, is_constant = _GATES[t.op] * hidden, number % 3 != 1
        how, w = held(_weights(t, (directions, rows, width), 1 if t.dtype.bits == 16 else 4), is_constant)
        # Over many steps an error must shrink, or no bound would hold.
        r = _weights(t, (directions, rows, hidden), 0.25 if steps > 2 else 1 if t.dtype.bits == 16 else 4)
        bias, state = scaled(small(directions, 2 * rows), 1 / 16), small(directions, batch, hidden, limit=1)
        if t.dtype is BF16:
            bias = bias.changed(partial(np.add, np.repeat([*_OPENING[t.op], *[0] * _GATES[t.op]], hidden)))
        inputs = (
            small(steps, batch, width, limit=1),
            w,
            r.constant(is_constant),
            bias.constant(is_constant),
            None,
            state,
        )
        direction = "bidirectional" if directions == 2 else None
        reset = number % 2 if t.op == "GRU" else None
        yield Draft(
            f"{name}_{how}", *inputs, outputs=2, hidden_size=hidden, direction=direction, linear_before_reset=reset
        )


LARGE = [AtSize(op, recurrent) for op in _GATES]
