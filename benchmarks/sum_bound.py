"""Try to break the probable bound of a long sum: sound orders of summation, on terms that are chosen to hurt."""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnx
from onnx import helper

from onnx_conform.bounds import long_sums
from onnx_conform.oracle.expect import expect
from onnx_conform.values.tensors import Array, Tensor

Draw = Callable[[np.random.Generator, tuple[int, int]], Array]
TERMS: dict[str, Draw] = {
    "both signs": lambda random, shape: random.standard_normal(shape),
    "one sign": lambda random, shape: random.uniform(0, 1, shape),
    "nearly equal": lambda random, shape: random.uniform(1, 1.001, shape),
    "all equal": lambda random, shape: np.broadcast_to(random.uniform(0.05, 1, (shape[0], 1)), shape),
    "two values that cancel": lambda random, shape: np.where(np.arange(shape[1]) % 2, 0.1, -0.1) * np.ones(shape),
    "a few values": lambda random, shape: random.integers(-3, 4, shape) * 0.0137,
    "half zeros": lambda random, shape: np.maximum(random.standard_normal(shape), 0),
    "heavy tails": lambda random, shape: random.lognormal(0, 2, shape) * random.choice([-0.01, 0.01], shape),
    "one large term": lambda random, shape: random.uniform(0, 1e-7, shape) + (np.arange(shape[1]) == 0),
    "a ramp": lambda random, shape: np.linspace(-1, 1, shape[1]) * random.uniform(0.5, 1, (shape[0], 1)),
}


def sequential(terms: Array) -> Array:
    return np.add.accumulate(terms, -1)[..., -1]


def _in_rows_of(width: int, terms: Array) -> Array:
    return np.pad(terms, [(0, 0), (0, -terms.shape[1] % width)]).reshape(len(terms), -1, width)


def blocked(width: int, terms: Array) -> Array:
    return sequential(sequential(_in_rows_of(width, terms)))


def in_lanes(width: int, terms: Array) -> Array:
    return sequential(sequential(_in_rows_of(width, terms).swapaxes(1, 2)))


def pairwise(terms: Array) -> Array:
    while terms.shape[1] > 1:
        terms = sequential(_in_rows_of(2, terms))
    return terms[:, 0]


ORDERS: dict[str, Callable[[Array], Array]] = {
    "sequential": sequential,
    "backwards": lambda terms: sequential(terms[:, ::-1]),
    "blocks of 256": partial(blocked, 256),
    "2 lanes": partial(in_lanes, 2),
    "16 lanes": partial(in_lanes, 16),
    "pairwise": pairwise,
    "one sign first": lambda terms: sequential(np.sort(terms)),
}


def interval(op: str, operands: list[Array], is_probable: bool = True) -> tuple[Array, Array]:
    """Of each row's sum, or of its product with a vector."""
    infos = [
        helper.make_tensor_value_info(f"x{at}", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for at, x in enumerate(operands)
    ]
    attributes = {"axes": [1], "keepdims": 0} if op == "ReduceSum" else {}
    node = helper.make_node(op, [info.name for info in infos], ["y"])
    node.attribute.extend(helper.make_attribute(*each) for each in attributes.items())
    graph = helper.make_graph([node], op, infos, [onnx.ValueInfoProto(name="y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)])
    if is_probable:
        long_sums.ask_for(model)
    bounds = expect(model, [Tensor.from_numpy(x) for x in operands]).outputs[0].interval
    assert bounds
    return bounds.low.numbers().astype(np.float64), bounds.high.numbers().astype(np.float64)


def shares_used(dtype: type, length: int, rows: int) -> Iterator[tuple[float, str]]:
    """Of the bound, by each order on each kind of terms. Above 1 it is broken."""
    random = np.random.default_rng(length)
    for kind, draw in TERMS.items():
        x: Array = draw(random, (rows, length)).astype(dtype)
        weights: Array = draw(random, (1, length))[0].astype(dtype)
        for op, operands, terms in (("ReduceSum", [x], x), ("MatMul", [x, weights], x * weights)):
            low, high = interval(op, operands)
            for order, add_up in ORDERS.items():
                used = np.abs(add_up(terms) - (low + high) / 2) / ((high - low) / 2)
                yield float(np.nan_to_num(used).max()), f"{op}, {kind}, {order}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--elements", type=int, default=1 << 20, help="of each matrix")
    elements, worst = parser.parse_args().elements, 0.0
    for dtype, lengths in ((np.float32, (32, 384, 4608, 65_536, 1 << 20)), (np.float16, (32, 384, 4608))):
        for length in lengths:
            with np.errstate(all="ignore"):
                used, where = max(shares_used(dtype, length, max(elements // length, 1)))
            worst = max(worst, used)
            print(f"{dtype.__name__} {length:8} terms: at most {used:.2f} of the bound ({where})", flush=True)
    return int(worst > 1)


if __name__ == "__main__":
    sys.exit(main())
