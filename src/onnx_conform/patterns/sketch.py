"""A graph before its values are drawn, in a form that is easy to change."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np
import onnx
from onnx import NodeProto, helper

from onnx_conform.graph.nodes import reads
from onnx_conform.operators.inputs import Random
from onnx_conform.operators.schemas import is_onnx_older
from onnx_conform.oracle.evaluate import CannotEvaluate
from onnx_conform.oracle.expect import true_values
from onnx_conform.patterns.operands import Operand, Sizes, size_of
from onnx_conform.support.errors import Unsupported
from onnx_conform.values import dtypes, models
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Tensor, Value

# What a mutation that does not fit its pattern leads to.
INVALID = (
    CannotEvaluate,
    Unsupported,
    OverflowError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
)
_CASES_TYPE = -1  # stands for `$T` in a Cast
_FIRST_IR_WITH_CONSTANTS = 4

Operands = Mapping[str, Operand]  # by name


def hash_of(*words: object) -> int:
    """32 bits that are the same on every machine."""
    return int.from_bytes(hashlib.sha256(" ".join(map(str, words)).encode()).digest()[:4], "little")


@cache
def parse(text: str) -> tuple[NodeProto, ...]:
    """Nodes in onnx's text syntax, with `;` as another line end. They are shared, so change only copies."""
    lines = text.replace(";", "\n").replace("$T", str(_CASES_TYPE))
    return tuple(onnx.parser.parse_graph(f"nodes () => () {{{lines}}}").node)


def with_case_type(nodes: Iterable[NodeProto], dtype: DType) -> None:
    """Put the type in place of `$T`."""
    for node in models.walk(nodes):
        for attribute in node.attribute:
            if attribute.name == "to" and attribute.i == _CASES_TYPE:
                attribute.i = dtype.code


@dataclass(frozen=True)
class Sketch:
    nodes: tuple[NodeProto, ...] = ()
    operands: Operands = field(default_factory=dict)
    outputs: tuple[str, ...] = ()
    sizes: Sizes = field(default_factory=dict)
    opset: int = 18
    dtype: DType = dtypes.F32
    symbolic: frozenset[str] = frozenset()  # letters whose sizes the model does not state
    reruns: tuple[Sizes, ...] = ()  # other sizes for those letters, one for each further data set
    finishes: tuple[Callable[[onnx.ModelProto], None], ...] = ()  # change the model in place, once it is drawn

    def changed(self, *nodes: NodeProto, outputs: Iterable[str] = (), operands: Operands | None = None) -> "Sketch":
        """A node or an operand replaces what made a value of its name. What no output needs is dropped."""
        operands = operands or {}
        made = ((name, node) for node in (*self.nodes, *nodes) for name in node.output)
        maker_of = {name: node for name, node in made if name and name not in operands}
        ordered: dict[str, NodeProto] = {}
        needed: dict[str, None] = {}

        def need(name: str) -> None:
            if name not in needed:
                needed[name] = None
                if node := maker_of.get(name):
                    for each in reads(node):
                        need(each)
                    ordered[node.output[0]] = node

        wanted = tuple(dict.fromkeys((*self.outputs, *outputs)))
        for name in wanted:
            need(name)
        kept = {name: x for name, x in {**self.operands, **operands}.items() if name in needed and name not in maker_of}
        return replace(self, nodes=tuple(ordered.values()), operands=kept, outputs=wanted)

    def with_operand(self, name: str, x: Operand) -> "Sketch":
        return self.changed(operands={name: x})

    def finished(self, finish: Callable[[onnx.ModelProto], None]) -> "Sketch":
        return replace(self, finishes=(*self.finishes, finish))

    def readers(self, name: str) -> list[NodeProto]:
        return [node for node in self.nodes if name in reads(node)]

    def schema(self, node: NodeProto) -> onnx.defs.OpSchema:
        return onnx.defs.get_schema(node.op_type, self.opset)

    @property
    def constants(self) -> dict[str, Operand]:
        return {name: x for name, x in self.operands.items() if x.is_constant}

    @property
    def fed(self) -> dict[str, Operand]:
        return {name: x for name, x in self.operands.items() if not x.is_constant}

    @property
    def letters(self) -> list[str]:
        return sorted({letter for x in self.operands.values() for letter in x.letters})

    @cached_property
    def sample(self) -> dict[str, Tensor]:
        """Every tensor on one draw, to show types, shapes and ranges. Empty if the graph cannot be evaluated."""
        names = [*self.operands, *(name for node in self.nodes for name in node.output if name)]
        try:
            model, (inputs,) = replace(self, outputs=tuple(names), reruns=(), finishes=()).draw(Random(0))
            values = true_values(model, inputs)
        except INVALID:
            return {}
        return {name: value for name, value in zip(names, values) if isinstance(value, Tensor)}

    def inner(self) -> Iterator[tuple[str, Tensor]]:
        """The tensors that one node makes for another, with their samples."""
        for node in self.nodes:
            for name in node.output:
                if name in self.sample and name not in self.outputs:
                    yield name, self.sample[name]

    def draw(self, random: Random) -> tuple[onnx.ModelProto, list[list[Value]]]:
        """The model, whose outputs have no types yet, and the inputs of each data set."""
        with np.errstate(all="ignore"):
            constants = [
                models.tensor_proto(name, x.tensor(random, self.dtype, self.sizes))
                for name, x in self.constants.items()
            ]
            data_sets: list[list[Value]] = [
                [x.tensor(random, self.dtype, {**self.sizes, **sizes}) for x in self.fed.values()]
                for sizes in ({}, *self.reruns)
            ]
        inputs = [self._declared(name, x) for name, x in self.fed.items()]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "case", inputs, outputs, constants)
        with_case_type(graph.node, self.dtype)
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", self.opset)])
        model.ir_version = max(model.ir_version, _FIRST_IR_WITH_CONSTANTS)
        if is_onnx_older() and any("Conv" in node.op_type for node in self.nodes):
            true_values(model, data_sets[0])  # it refuses operands of other ranks, on which that inference crashes
        for finish in self.finishes:
            finish(model)
        return model, data_sets

    def _declared(self, name: str, x: Operand) -> onnx.ValueInfoProto:
        shape = [
            dim.replace("*", "_by_") if self.symbolic & set(dim.split("*")) else size_of(dim, self.sizes)
            for dim in x.dims
        ]
        return helper.make_tensor_value_info(name, (x.dtype or self.dtype).code, shape)
