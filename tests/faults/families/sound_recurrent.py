"""Sound ways to run RNN, GRU and LSTM."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from faults.call import Call
from faults.declare import sound
from faults.families.sound_steps import (
    Binary,
    Conversion,
    at_least_float32,
    constant,
    padded_inputs,
    running_matmul,
    sigmoid,
    sigmoid_by_tanh,
    unchanged,
)
from onnx_conform.values.tensors import Array

# From the input's share of the gates, h and the cell state to the next h and cell state.
Step = Callable[[Array, Array, Array], tuple[Array, Array]]
DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# The default alpha, then beta, of the activations that take any.
PARAMETERS = {
    "Affine": (1, 0),
    "LeakyRelu": (0.01,),
    "ThresholdedRelu": (1,),
    "ScaledTanh": (1, 1),
    "HardSigmoid": (0.2, 0.5),
    "Elu": (1,),
}
ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "Relu": lambda x: np.maximum(x, constant(0, x)),
    "Affine": lambda x, alpha, beta: alpha * x + beta,
    "LeakyRelu": lambda x, alpha: np.where(x >= 0, x, alpha * x),
    "ThresholdedRelu": lambda x, alpha: np.where(x >= alpha, x, constant(0, x)),
    "ScaledTanh": lambda x, alpha, beta: alpha * np.tanh(beta * x),
    "HardSigmoid": lambda x, alpha, beta: np.minimum(np.maximum(alpha * x + beta, constant(0, x)), constant(1, x)),
    "Elu": lambda x, alpha: np.where(x >= 0, x, alpha * (np.exp(x) - constant(1, x))),
    "Softsign": lambda x: x / (constant(1, x) + np.abs(x)),
    "Softplus": lambda x: np.maximum(x, constant(0, x)) + np.log1p(np.exp(-np.abs(x))),
}


def tanh_by_sigmoid(x: Array) -> Array:
    return 2 * sigmoid(2 * x) - 1


@dataclass(frozen=True)
class Method:
    working: Conversion
    multiply: Binary
    squashes: dict[str, Conversion]


@dataclass(frozen=True)
class Cell:
    """One direction's weights, with a step for each operator."""

    recur: Callable[[Array, slice], Array]  # h R^T + Rb, for some of the gates' columns
    activations: list[Conversion]
    peepholes: Array
    call: Call

    def rnn(self, fed: Array, h: Array, state: Array) -> tuple[Array, Array]:
        return self.activations[0](fed + self.recur(h, slice(None))), state

    def gru(self, fed: Array, h: Array, state: Array) -> tuple[Array, Array]:
        f, g = self.activations
        gates, hidden = slice(2 * h.shape[1]), slice(2 * h.shape[1], None)
        update, reset = np.split(f(fed[:, gates] + self.recur(h, gates)), 2, 1)
        carried = reset * self.recur(h, hidden) if self.call["linear_before_reset"] else self.recur(reset * h, hidden)
        candidate = g(fed[:, hidden] + carried)
        return candidate + update * (h - candidate), state

    def lstm(self, fed: Array, h: Array, state: Array) -> tuple[Array, Array]:
        f, g, squash = self.activations
        to_input, to_output, to_forget, to_cell = np.split(fed + self.recur(h, slice(None)), 4, 1)
        input_peephole, output_peephole, forget_peephole = self.peepholes
        admitted = f(to_input + input_peephole * state)
        kept = constant(1, h) - admitted if self.call["input_forget"] else f(to_forget + forget_peephole * state)
        state = kept * state + admitted * g(to_cell)
        return f(to_output + output_peephole * state) * squash(state), state


def activations(c: Call, method: Method, directions: int) -> list[Conversion]:
    given = iter(c["activation_alpha"] or []), iter(c["activation_beta"] or [])

    def bound(name: str) -> Conversion:
        function = (ACTIVATIONS | method.squashes)[name]
        numbers = [next(values, default) for values, default in zip(given, PARAMETERS.get(name, ()))]

        def activate(x: Array) -> Array:
            if c["clip"] is not None:
                x = np.minimum(np.maximum(x, constant(-c["clip"], x)), constant(c["clip"], x))
            return function(x, *(constant(number, x) for number in numbers))

        return activate

    return [bound(name) for name in c["activations"] or DEFAULT_ACTIVATIONS[c.op] * directions]


def unrolled(step: Step, fed: Array, h: Array, state: Array, lengths: Array, backwards: bool) -> tuple[Array, ...]:
    """A sequence that has ended, or has not begun, keeps its state and gives zeros."""
    history = np.zeros((len(fed), *h.shape), h.dtype)
    for time in range(len(fed))[:: -1 if backwards else 1]:
        is_live = (time < lengths)[:, None]
        new_h, new_state = step(fed[time], h, state)
        h, state = np.where(is_live, new_h, h), np.where(is_live, new_state, state)
        np.copyto(history[time], h, where=is_live)
    return history, h, state


def recurrence(c: Call, method: Method) -> tuple[Array, ...]:
    x, w, r, bias, lengths, first_h, first_state, peepholes = padded_inputs(c, 8, method.working)
    if c["layout"]:
        x, first_h, first_state = (each if each is None else each.swapaxes(0, 1) for each in (x, first_h, first_state))
    (steps, batch, _), (directions, width, hidden) = x.shape, r.shape

    def or_zeros(given: Array | None, *shape: int) -> Array:
        return np.zeros((directions, *shape), x.dtype) if given is None else given.reshape(directions, *shape)

    bias, peepholes = or_zeros(bias, 2, width), or_zeros(peepholes, 3, hidden)
    first_h, first_state = or_zeros(first_h, batch, hidden), or_zeros(first_state, batch, hidden)
    lengths = np.full(batch, steps) if lengths is None else lengths
    functions, count = activations(c, method, directions), len(DEFAULT_ACTIVATIONS[c.op])

    def recur(direction: int, h: Array, columns: slice) -> Array:
        return method.multiply(h, r[direction, columns].T) + bias[direction, 1, columns]

    def run(direction: int) -> tuple[Array, ...]:
        cell = Cell(partial(recur, direction), functions[direction * count :][:count], peepholes[direction], c)
        step = {"RNN": cell.rnn, "GRU": cell.gru, "LSTM": cell.lstm}[c.op]
        fed = method.multiply(x, w[direction].T) + bias[direction, 0]
        backwards = direction == 1 or c["direction"] == "reverse"
        return unrolled(step, fed, first_h[direction], first_state[direction], lengths, backwards)

    # Each has the direction on its third axis from the end, and the batch on the next.
    outputs = (np.stack(each, -3).astype(c.x.dtype) for each in zip(*map(run, range(directions))))
    return tuple(np.moveaxis(each, -2, 0) if c["layout"] else each for each in outputs)


NATIVE = Method(unchanged, running_matmul, {"Sigmoid": sigmoid_by_tanh, "Tanh": np.tanh})
IN_FLOAT32 = Method(at_least_float32, np.matmul, {"Sigmoid": sigmoid, "Tanh": tanh_by_sigmoid})
sound("recurrence-native-sigmoid-by-tanh", "RNN GRU LSTM", partial(recurrence, method=NATIVE))
sound("recurrence-in-float32-tanh-by-sigmoid", "RNN GRU LSTM", partial(recurrence, method=IN_FLOAT32))
