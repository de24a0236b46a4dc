"""Unoptimised onnxruntime behind an optimiser with 30 faulty fusions, each of one pair of neighbours.

A fusion fires only on float32, where the value between the two has no other reader and is no output.
As a backend it is `faults.neighbours`; `[options.prepare] only = [...]` chooses faults by name.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import onnx
import onnxruntime as ort
from onnx import NodeProto

from onnx_conform import Unsupported
from onnx_conform.values import models

Edit = Callable[[NodeProto, NodeProto], None]  # of the producer and the consumer, in place
FIRST, SECOND = 0, 1


def dropped(which: int) -> Edit:
    def edit(*pair: NodeProto) -> None:
        pair[which].CopyFrom(onnx.helper.make_node("Identity", pair[which].input[:1], pair[which].output[:1]))

    return edit


def without(which: int, *names: str) -> Edit:
    def edit(*pair: NodeProto) -> None:
        for attribute in [each for each in pair[which].attribute if each.name in names]:
            pair[which].attribute.remove(attribute)

    return edit


def run_as(which: int, op: str) -> Edit:
    return lambda *pair: setattr(pair[which], "op_type", op)


def swapped(which: int) -> Edit:
    return lambda *pair: pair[which].input.reverse()


def with_inputs(which: int, count: int) -> Edit:
    return lambda *pair: pair[which].input.__delitem__(slice(count, None))


def reordered(first: NodeProto, second: NodeProto) -> None:
    first.op_type, second.op_type = second.op_type, first.op_type


@dataclass(frozen=True)
class Fusion:
    producer: str
    consumer: str
    edit: Edit

    @property
    def name(self) -> str:
        return f"{self.producer}-{self.consumer}"


FUSIONS = [
    Fusion("Neg", "Relu", reordered),
    Fusion("Abs", "Sub", swapped(SECOND)),
    Fusion("Exp", "Div", swapped(SECOND)),
    Fusion("Floor", "Mul", dropped(FIRST)),
    Fusion("Sin", "Tanh", dropped(SECOND)),
    Fusion("Sqrt", "Log", dropped(FIRST)),
    Fusion("Add", "Softplus", run_as(SECOND, "Relu")),
    Fusion("Max", "Erf", run_as(FIRST, "Min")),
    Fusion("Mul", "Elu", without(SECOND, "alpha")),
    Fusion("LeakyRelu", "Concat", without(FIRST, "alpha")),
    Fusion("Conv", "Softsign", with_inputs(FIRST, 2)),
    Fusion("ConvTranspose", "Relu", dropped(SECOND)),
    Fusion("Gemm", "Sigmoid", without(FIRST, "alpha", "beta")),
    Fusion("MatMul", "Ceil", run_as(SECOND, "Floor")),
    Fusion("Transpose", "LogSoftmax", without(SECOND, "axis")),
    Fusion("Reshape", "CumSum", without(SECOND, "reverse", "exclusive")),
    Fusion("Slice", "ReduceMax", run_as(SECOND, "ReduceMin")),
    Fusion("Pad", "ReduceMean", run_as(SECOND, "ReduceSum")),
    Fusion("Gather", "Clip", with_inputs(SECOND, 1)),
    Fusion("Tile", "ArgMax", run_as(SECOND, "ArgMin")),
    Fusion("Expand", "Less", run_as(SECOND, "Greater")),
    Fusion("Where", "Neg", dropped(SECOND)),
    Fusion("MaxPool", "Abs", dropped(SECOND)),
    Fusion("AveragePool", "HardSigmoid", run_as(SECOND, "Relu")),
    Fusion("Resize", "Sub", run_as(SECOND, "Add")),
    Fusion("Softmax", "TopK", without(SECOND, "largest")),
    Fusion("LayerNormalization", "Cos", run_as(SECOND, "Sin")),
    Fusion("BatchNormalization", "Split", dropped(FIRST)),
    Fusion("ReduceSum", "Reciprocal", dropped(SECOND)),
    Fusion("Selu", "Trilu", without(SECOND, "upper")),
]


def fuse(model: onnx.ModelProto, fusions: Sequence[Fusion]) -> None:
    graph, edits = model.graph, {(each.producer, each.consumer): each.edit for each in fusions}
    makers = {node.output[0]: node for node in graph.node}
    uses = Counter([*(x for node in models.walk(graph.node) for x in node.input), *(y.name for y in graph.output)])
    edges = [(makers[x], node) for node in graph.node for x in node.input if x in makers and uses[x] == 1]
    if edges := [(first, second) for first, second in edges if (first.op_type, second.op_type) in edits]:
        inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
        floats = {info.name for info in inferred if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
        for first, second in edges:
            if first.output[0] in floats and (edit := edits.get((first.op_type, second.op_type))):
                edit(first, second)


@contextmanager
def errors_as_refusals() -> Iterator[None]:
    """Only wrong values count as finding a fault."""
    try:
        yield
    except Exception as error:
        raise Unsupported(str(error)) from None


@dataclass
class Prepared:
    session: Any

    def run(self, inputs: list[Any]) -> list[Any]:
        with errors_as_refusals():
            return self.session.run(None, dict(zip((info.name for info in self.session.get_inputs()), inputs)))


def unoptimised(model: onnx.ModelProto) -> Any:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(model.SerializeToString(), options)


def prepare(model: onnx.ModelProto, device: str, only: Sequence[str] | None = None) -> Prepared:
    fuse(model, [each for each in FUSIONS if only is None or each.name in only])
    with errors_as_refusals():
        return Prepared(unoptimised(model))
