"""A model that grows a node at a time, with onnx's inference for each new value's type."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_conform.values.tensors import Array, Shape

OPSET = 21
# The constants that optimisers look for, and some that they do not.
_CONSTANTS = (0, 1, 2, -1, 0.5, 3, 6, 0.1, -2.5, 1e-3, 10, 255)
T = TypeVar("T")


@dataclass(frozen=True)
class Edge:
    name: str
    code: int
    shape: Shape | None  # None where it depends on the data

    @property
    def sizes(self) -> Shape:
        assert self.shape is not None
        return self.shape


class Builder:
    def __init__(self, seed: int, float_type: str) -> None:
        self.random, self.float_type = np.random.RandomState(seed), np.dtype(float_type)
        self.code = helper.np_dtype_to_tensor_dtype(self.float_type)
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: dict[str, Array] = {}
        self.constants: dict[str, onnx.TensorProto] = {}
        self.edges: list[Edge] = []  # the inputs and the nodes' outputs

    def pick(self, options: Sequence[T]) -> T:
        return options[self.random.randint(len(options))]

    def numbers(self, shape: Shape) -> Array:
        random = self.random
        draws: list[Callable[[], Any]] = [
            lambda: random.normal(0, 1, shape),
            lambda: random.normal(0, 1, shape),
            lambda: random.uniform(0.1, 2, shape),
            lambda: random.uniform(-12, 12, shape),
            lambda: random.randint(-3, 4, shape),
            lambda: random.normal(0, 1, shape) * 10.0 ** random.uniform(-3, 2, shape),
        ]
        return np.asarray(self.pick(draws)(), self.float_type)

    def input(self, shape: Shape) -> Edge:
        edge = Edge(f"x{len(self.inputs)}", self.code, shape)
        self.inputs[edge.name] = self.numbers(shape)
        self.edges.append(edge)
        return edge

    def constant(self, numbers: Any, dtype: Any = None) -> Edge:
        name = f"c{len(self.constants)}"
        self.constants[name] = proto = numpy_helper.from_array(np.asarray(numbers, dtype or self.float_type), name)
        return Edge(name, proto.data_type, tuple(proto.dims))

    def integers(self, numbers: Any) -> Edge:
        return self.constant(numbers, np.int64)

    def weights(self, *shape: int) -> Edge:
        return self.constant(self.numbers(shape))

    def scalar(self) -> Edge:
        return self.constant(self.pick(_CONSTANTS))

    def partner(self, x: Edge) -> Edge:
        """Something that broadcasts to `x`: a constant, a new input, or a value that the graph already has."""
        twins = [edge for edge in self.edges if (edge.code, edge.shape) == (x.code, x.shape)]
        tail = x.sizes[self.random.randint(len(x.sizes) + 1) :]
        makers: list[Callable[[], Edge]] = [
            self.scalar,
            lambda: self.weights(*tail),
            lambda: self.input(tail),
            lambda: self.pick(twins),
        ]
        return self.pick(makers)()

    def node(self, op: str, *inputs: Edge | None, outputs: int = 1, **attributes: Any) -> Edge:
        """Gives its first output."""
        names = [f"v{len(self.nodes)}{'_' * at}" for at in range(outputs)]
        node = helper.make_node(op, [x.name if x else "" for x in inputs], names, **attributes)
        types = {x.name: helper.make_tensor_type_proto(x.code, x.shape) for x in inputs if x}
        inferred = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(op, OPSET),
            node,
            types,
            {name: self.constants[name] for name in types if name in self.constants},
            opset_imports=[helper.make_opsetid("", OPSET)],
        )
        self.nodes.append(node)
        for name in names:
            found = inferred[name].tensor_type
            is_static = all(dim.HasField("dim_value") for dim in found.shape.dim)
            self.edges.append(
                Edge(name, found.elem_type, tuple(dim.dim_value for dim in found.shape.dim) if is_static else None)
            )
        return self.edges[-outputs]

    def model(self) -> onnx.ModelProto:
        """Every value that nothing reads is an output."""
        read = {name for node in self.nodes for name in node.input}
        infos = [
            helper.make_tensor_value_info(edge.name, edge.code, (None, None) if edge.shape is None else edge.shape)
            for edge in self.edges
        ]
        inputs = [info for info in infos if info.name in self.inputs]
        outputs = [info for info in infos if info.name not in self.inputs and info.name not in read]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, list(self.constants.values()))
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)
