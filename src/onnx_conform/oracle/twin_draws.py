"""Two random nodes without a seed draw apart from each other, however alike they are, so they must not be merged.

Where they have one continuous distribution, either is as likely to draw the smaller number.
"""

from dataclasses import dataclass

import numpy as np

from onnx_conform.bounds.val import Item, Val
from onnx_conform.operators.declare import Operator, Trait
from onnx_conform.operators.general.randomness import coin
from onnx_conform.operators.node import Node
from onnx_conform.values import dtypes

_RARE_TIES = 0.001  # of the draws, at most


@dataclass(frozen=True, eq=False)
class RandomRun:
    """One run of a random node."""

    node: Node
    sample: Val


def draw_of(operator: Operator, node: Node, y: Item) -> RandomRun | None:
    if Trait.DRAWS_CONTINUOUSLY not in operator.traits or node.seed is not None:
        return None
    if not isinstance(y, Val) or not (y.ndim and y.size):
        return None
    row = y.rounded().floats.reshape(-1, y.shape[-1])[0]
    return RandomRun(node, y) if np.count_nonzero(row[1:] == row[:-1]) <= _RARE_TIES * row.size else None


def compared(operator: Operator, node: Node, draws: list[RandomRun | None]) -> Val | None:
    """The result of a node that asks which of two twins drew the smaller number; None for any other node."""
    if Trait.ORDERS_STRICTLY not in operator.traits:
        return None
    a, b = draws
    if not (a and b) or a is b or a.sample.shape != b.sample.shape:
        return None
    if (a.node.domain, a.node.op, a.node.attributes) != (b.node.domain, b.node.op, b.node.attributes):
        return None
    return coin(node, dtypes.BOOL, np.full(a.sample.shape, 0.5), a.sample.dtype)
