"""What RNN, GRU and LSTM compute."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from onnx_conform.bounds import sums
from onnx_conform.bounds.choices import are_close, either, maximum, minimum
from onnx_conform.bounds.functions import GATED, Ulps, apply, sigmoid, tanh
from onnx_conform.bounds.val import Val, concatenate, stack, where
from onnx_conform.operators.elementwise.activations import elu, hard_sigmoid, leaky, softplus
from onnx_conform.operators.elementwise.unary import literally_finite
from onnx_conform.operators.node import Node

Activation = Callable[[Val], Val]
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# The defaults of the operators of the same name, as float32. Affine and ScaledTanh are no operators.
_DEFAULTS: dict[str, dict[str, float | None]] = {
    "activation_alpha": {
        "Affine": None,
        "ScaledTanh": None,
        "LeakyRelu": float(np.float32(0.01)),
        "ThresholdedRelu": 1,
        "HardSigmoid": float(np.float32(0.2)),
        "Elu": 1,
    },
    "activation_beta": {"Affine": None, "ScaledTanh": None, "HardSigmoid": 0.5},
}


def _parameters(node: Node, names: list[str], attribute: str) -> list[float]:
    """Each activation that has such a parameter consumes the next value."""
    given, defaults = node.attributes.get(attribute) or [], _DEFAULTS[attribute]
    remaining, found = iter(given), []
    if len(given) > len(names):
        node.may_be_refused(f"its {attribute} has more values than it has activations")
    for position, name in enumerate(names):
        value = next(remaining, defaults[name]) if name in defaults else 0
        node.silent(f"what {attribute} defaults to for {name}", value is None)
        by_position = given[position] if position < len(given) else defaults.get(name)
        node.silent(f"whether every activation consumes an {attribute}", name in defaults and value != by_position)
        found.append(value or 0)
    return found


def _activations(node: Node, directions: int) -> list[list[Activation]]:
    each = len(DEFAULT_ACTIVATIONS[node.op])
    if node.activations and len(node.activations) not in (each * directions, 2 * (node.op == "RNN")):
        raise ValueError(f"it needs {each * directions} activations")
    names = (node.activations or DEFAULT_ACTIVATIONS[node.op] * 2)[: each * directions]

    def guarded_softplus(x: Val) -> Val:
        node.beyond_policy_at(
            "exp(x) overflows inside Softplus", not np.all(literally_finite(x.high, x.dtype) | x.unknown)
        )
        return apply(softplus, x, GATED)

    def named(name: str, alpha: float, beta: float) -> Activation:
        known: dict[str, Activation] = {
            "Relu": lambda x: maximum(x, 0),
            "Tanh": tanh,
            "Sigmoid": sigmoid,
            "Affine": lambda x: x * alpha + beta,
            "LeakyRelu": lambda x: leaky(x, alpha),
            "ThresholdedRelu": lambda x: either(x.data >= alpha, are_close(x, x.like(alpha)), x, 0),
            "ScaledTanh": lambda x: tanh(x * beta) * alpha,
            "HardSigmoid": lambda x: hard_sigmoid(x, alpha, beta),
            "Elu": lambda x: elu(x, alpha),
            "Softsign": lambda x: apply(lambda m, x: x / (1 + abs(x)), x, Ulps(4, 4)),
            "Softplus": guarded_softplus,
        }
        return known[name]

    functions = list(map(named, names, *(_parameters(node, names, attribute) for attribute in _DEFAULTS)))
    return [functions[at : at + each] for at in range(0, len(functions), each)]


@dataclass
class _Cell:
    """One direction's weights, each with the gate as its first axis."""

    node: Node
    w: Val
    r: Val
    biases: Val | None  # W's, then R's
    peepholes: Val | None
    activations: list[Activation]

    def linear(self, gate: int, x: Val | None, h: Val | None, extra: Val | None = None) -> Val:
        """One sum of all the terms, so that the bound holds for any order."""
        left, right = [], []
        for side, (operand, weights) in enumerate(((x, self.w), (h, self.r))):
            if operand is not None:
                left.append(operand)
                right.append(weights[gate].transpose())
                if self.biases is not None:
                    left.append(Val.of(operand.dtype, np.ones((operand.shape[0], 1))))
                    right.append(self.biases[side, gate, None])
        return sums.matmul(concatenate(left, 1), concatenate(right), extra)

    def activate(self, which: int, x: Val) -> Val:
        limit = self.node.clip
        return self.activations[which](x if limit is None else minimum(maximum(x, x.like(-limit)), x.like(limit)))

    def rnn(self, x: Val, h: Val) -> list[Val]:
        return [self.activate(0, self.linear(0, x, h))]

    def gru(self, x: Val, h: Val) -> list[Val]:
        update, reset = (self.activate(0, self.linear(gate, x, h)) for gate in (0, 1))
        if self.node.linear_before_reset:
            candidate = self.linear(2, x, None, reset * self.linear(2, None, h))
        else:
            candidate = self.linear(2, x, reset * h)
        return [(1 - update) * self.activate(1, candidate) + update * h]

    def lstm(self, x: Val, h: Val, c: Val) -> list[Val]:
        def gate(at: int, cell: Val) -> Val:
            return self.activate(
                0, self.linear(at, x, h, None if self.peepholes is None else self.peepholes[at] * cell)
            )

        admit = gate(0, c)
        forget = 1 - admit if self.node.input_forget else gate(2, c)
        c = forget * c + admit * self.activate(1, self.linear(3, x, h))
        if self.node.clip is not None:
            self.node.silent("whether clip bounds the cell state", np.abs(c.floats) + c.spread > self.node.clip)
        return [gate(1, c) * self.activate(2, c), c]


def recurrence(
    node: Node,
    x: Val,
    w: Val,
    r: Val,
    b: Val | None = None,
    sequence_lens: Val | None = None,
    initial_h: Val | None = None,
    initial_c: Val | None = None,
    p: Val | None = None,
) -> tuple[Val, ...]:
    def in_layout(value: Val) -> Val:
        return value.transpose(1, 0, 2) if node.layout else value

    x = in_layout(x)
    (steps, batch, width), (directions, _, hidden), gates = x.shape, r.shape, GATES[node.op]
    lengths = np.array([steps] * batch if sequence_lens is None else sequence_lens.integers(), np.int64)
    node.undefined("a length outside the sequence", (lengths < 0) | (lengths > steps))
    for last_state in (1, 2):
        is_empty = (lengths == 0).reshape((-1, 1, 1) if node.layout else (-1, 1))
        node.silent_at("what the last state of an empty sequence is", is_empty, last_state)
    node.silent("how input_forget couples the gates", node.get("input_forget"))
    zeros = Val.of(x.dtype, np.zeros((directions, batch, hidden)))
    given = (initial_h, initial_c) if node.op == "LSTM" else (initial_h,)
    initial = [zeros if state is None else in_layout(state) for state in given]
    # Backends write zeros past a sequence's end, but the spec does not ask for them.
    padding = Val(x.dtype, np.zeros((batch, hidden)), np.full((batch, hidden), np.inf))
    histories, finals = [], []
    for d, activations in enumerate(_activations(node, directions)):
        weights = w[d].reshape(gates, hidden, width), r[d].reshape(gates, hidden, hidden)
        biases = None if b is None else b[d].reshape(2, gates, hidden)
        cell = _Cell(node, *weights, biases, None if p is None else p[d].reshape(3, hidden), activations)
        states, history = [state[d] for state in initial], [padding] * steps
        for step in range(steps)[:: -1 if d or node.direction == "reverse" else 1]:
            is_active = (step < lengths)[:, None]
            following = getattr(cell, node.op.lower())(x[step], *states)
            states = [where(is_active, new, old) for new, old in zip(following, states)]
            history[step] = where(is_active, states[0], padding)
        histories.append(stack(history) if steps else zeros[:0])
        finals.append(states)
    y = stack(histories, 1)
    return y.transpose(2, 0, 1, 3) if node.layout else y, *(in_layout(stack(states)) for states in zip(*finals))
