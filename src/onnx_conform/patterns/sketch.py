"""A graph in a form that mutations can change. It becomes a `Graph`, from which the case is built like any other."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import onnx
from onnx import NodeProto

from onnx_conform.graph.nodes import reads
from onnx_conform.operators import schemas
from onnx_conform.operators.building import draw_model
from onnx_conform.operators.declare import Graph, Target
from onnx_conform.operators.inputs import Random
from onnx_conform.oracle.evaluate import CannotEvaluate
from onnx_conform.oracle.expect import true_values
from onnx_conform.patterns.operands import Operand, Sizes
from onnx_conform.support.caching import cached_property
from onnx_conform.support.errors import Unsupported
from onnx_conform.values import dtypes, models
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Tensor

# What a mutation that does not fit its pattern leads to.
INVALID = (CannotEvaluate, Unsupported, OverflowError, *models.CHECKER_ERRORS)

Operands = Mapping[str, Operand]  # by name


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
        made = ((name, node) for node in (*self.nodes, *nodes) for name in node.output[:])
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
        return schemas.of(node.op_type, self.opset)

    @property
    def constants(self) -> dict[str, Operand]:
        return {name: x for name, x in self.operands.items() if x.is_constant}

    @property
    def fed(self) -> dict[str, Operand]:
        return {name: x for name, x in self.operands.items() if not x.is_constant}

    @property
    def letters(self) -> list[str]:
        return sorted({letter for x in self.operands.values() for letter in x.letters})

    @property
    def unsized_letters(self) -> list[str]:
        """The letters that have the default size, since the pattern gives them none."""
        return [letter for letter in self.letters if letter not in self.sizes]

    @cached_property
    def sample(self) -> dict[str, Tensor]:
        """Every tensor on one draw, to show types, shapes and ranges. Empty if the graph cannot be evaluated."""
        names = [*self.operands, *(name for node in self.nodes for name in node.output if name)]
        try:
            model, (inputs,) = draw_model(
                *replace(self, outputs=tuple(names), reruns=(), finishes=())._drafted(), Random(0)
            )
            values = true_values(model, inputs)
        except (*INVALID, ValueError):  # nothing has checked its types yet, so an integer may come out as NaN
            return {}
        return {name: value for name, value in zip(names, values) if isinstance(value, Tensor)}

    def inner(self) -> Iterator[tuple[str, Tensor]]:
        """The tensors that one node makes for another, with their samples."""
        for node in self.nodes:
            for name in node.output:
                if name in self.sample and name not in self.outputs:
                    yield name, self.sample[name]

    def drafted(self) -> tuple[Target, Graph]:
        # An older onnx's inference crashes on a convolution of operands of other ranks, which the oracle refuses.
        if schemas.is_onnx_older() and any("Conv" in node.op_type for node in self.nodes) and not self.sample:
            raise CannotEvaluate("its operands do not fit its nodes")
        return self._drafted()

    def _drafted(self) -> tuple[Target, Graph]:
        operands = self.constants | self.fed  # in the order in which they are drawn
        graph = Graph("", self.nodes, **{name: x.as_input(self.sizes, self.symbolic) for name, x in operands.items()})
        for sizes in self.reruns:
            graph.then(*(None if x.is_constant else x.as_input({**self.sizes, **sizes}) for x in operands.values()))
        graph.output_names, graph.finishes, graph.keeps_opset = self.outputs, self.finishes, True
        return Target("", self.opset, self.dtype, is_lead=True), graph
