"""A graph that grows a node at a time. It takes only nodes that are valid, small, and settled by the spec."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache, lru_cache

import numpy as np
import onnx
from onnx import helper

from onnx_conform.bounds.arrays import some
from onnx_conform.bounds.val import Item, Val
from onnx_conform.cases.answered import answered
from onnx_conform.cases.case import Case
from onnx_conform.fuzz.feedback import Edge, Feature, Kernel, edges_into
from onnx_conform.fuzz.search_space import SearchSpace
from onnx_conform.graph.declaring import contradicts, declared_type, ir_version_for
from onnx_conform.graph.nodes import reads
from onnx_conform.operators.drawing import MOST_ELEMENTS, MOST_RANK, DoesNotFit
from onnx_conform.oracle.evaluate import CannotEvaluate, Held, to_item, to_value
from onnx_conform.oracle.expect import PendingNode, Stepwise
from onnx_conform.oracle.step import Kind
from onnx_conform.support import limits
from onnx_conform.support.errors import Unsupported
from onnx_conform.support.unchanging import unchanging
from onnx_conform.values import dtypes, models
from onnx_conform.values.dtypes import DType
from onnx_conform.values.needs import kinds_in
from onnx_conform.values.node_types import TypedModel, shared_tensor_type
from onnx_conform.values.tensors import Shape, Tensor, Value, leaves
from onnx_conform.values.versions import lowest_ir_version

_LARGEST = 2e4  # of what arithmetic makes. Far beyond it, a fusion's intermediates may overflow where ours do not
_WIDEST = 1 / 12  # of a bound, beside the tensor's largest value
_REFUSED = (CannotEvaluate, Unsupported, *models.CHECKER_ERRORS, ValueError, RuntimeError)


@unchanging
class NewOperand:
    value: Value
    dtype: DType
    is_constant: bool = False
    is_optional: bool = False


@cache
def _context(space: SearchSpace, opset: int, domains: frozenset[str]) -> tuple[list[onnx.OperatorSetIdProto], int]:
    """A model's imports and IR version. The default domain is always imported."""
    imports = [helper.make_opsetid(domain, space.opsets_beside(opset)[domain]) for domain in sorted(domains | {""})]
    return imports, ir_version_for(opset)


class GrowingGraph:
    """Call it inside `np.errstate(all="ignore")`."""

    def __init__(self, space: SearchSpace, opset: int, is_promising: Callable[[Feature], bool]) -> None:
        self.space, self.opset, self.is_promising = space, opset, is_promising
        self.nodes: list[onnx.NodeProto] = []
        self.kernels: list[Kernel] = []
        self.edges: list[Edge] = []
        self.made: dict[str, onnx.NodeProto] = {}  # each value's maker
        self.items: dict[str, Item] = {}
        self.dtypes: dict[str, DType] = {}
        self.tensors: list[tuple[str, Val]] = []  # those that any node may read
        self.nonuniform: set[str] = set()  # those whose elements differ, so that a wrong index shows
        self.readers: Counter[str] = Counter()
        self._types: dict[str, onnx.TypeProto] = {}
        self._inputs: dict[str, Value] = {}
        self._constants: dict[str, onnx.TensorProto] = {}
        self._oracle = Stepwise(space.opsets_beside(opset), limits.SHORT_RUN_STEPS)

    def add(self, node: onnx.NodeProto, operands: Mapping[str, NewOperand], may_be_huge: bool = False) -> None:
        """Add a node with its new operands, or raise `DoesNotFit` and change nothing."""
        operator = self.space.operator_of(node)
        version = self.space.version_of(operator, self.opset) if operator else None
        inner = (each for graph in models.subgraphs(node) for each in models.walk(graph.node))
        if not (operator and version and all(map(self.space.operator_of, inner))):
            raise DoesNotFit
        edges = list(edges_into(node, self.made, self.opset))
        if not all(map(self.is_promising, edges)):
            raise DoesNotFit
        read = [name for name in reads(node) if name in self._types or name in operands]  # in its subgraphs too
        types = {name: self._types[name] for name in read if name in self._types}
        types |= {name: type_of(new.value, new.dtype, new.is_optional) for name, new in operands.items()}
        constants = {
            name: models.tensor_proto(name, new.value)
            for name, new in operands.items()
            if new.is_constant and isinstance(new.value, Tensor)
        }

        outputs, step = [name for name in node.output[:] if name], None

        def attempt() -> PendingNode:
            held = {name: Held(to_item(new.value), is_constant=name in constants) for name, new in operands.items()}
            return self._oracle.attempt(node, held)

        try:
            if operator.is_standard:
                inferred = self._inferred(operator.history[version], node, types, constants | _fed_sizes(operands))
            else:
                step = attempt()
                inferred = {name: _type_by_the_oracle(step.values[name]) for name in outputs}
            new_types = {name: new.dtype for name, new in operands.items()}
            new_types |= {name: dtypes.by_code(models.element_code(declared)) for name, declared in inferred.items()}
            element_types = {name: new_types.get(name) or self.dtypes[name] for name in (*read, *operands, *outputs)}
            type_names = tuple(dict.fromkeys(each.name for each in element_types.values()))
            kernel = Kernel(operator.full_name, version, type_names)
            self._require_in_scope(kernel, types | inferred, element_types)
            step = step or attempt()
        except _REFUSED:
            raise DoesNotFit from None
        if step.evaluation.off_spec:
            raise DoesNotFit
        for name, declared in inferred.items():
            _require_settled(step.values[name], may_be_huge)
            types[name] = agreed_type(step.values[name].stored, element_types[name], declared)
        self._oracle.accept(step)
        self.nodes.append(node)
        self.kernels.append(kernel)
        self.edges += edges
        self.made |= dict.fromkeys(inferred, node)
        self.readers.update(read)
        self.dtypes |= element_types
        self._types |= types
        self._constants |= constants
        self._inputs |= {name: new.value for name, new in operands.items() if name not in constants}
        for name, value in step.values.items():
            self._keep(name, value.stored, is_result=name in inferred)

    def _keep(self, name: str, item: Item, is_result: bool) -> None:
        self.items[name] = item
        if isinstance(item, Val) and self._types[name].HasField("tensor_type"):
            self.tensors.append((name, item))
            if is_result and item.data.size > 1 and some(item.data != item.data.flat[0]):
                self.nonuniform.add(name)

    def _inferred(
        self,
        schema: onnx.defs.OpSchema,
        node: onnx.NodeProto,
        types: dict[str, onnx.TypeProto],
        constants: dict[str, onnx.TensorProto],
    ) -> dict[str, onnx.TypeProto]:
        imports, ir_version = _context(self.space, self.opset, frozenset([node.domain]))
        known = {name: self._constants[name] for name in types if name in self._constants} | constants
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, known, None, imports, ir_version)
        if node.domain:
            found = types_by_signature(schema, node, types) | found
        outputs = [name for name in node.output[:] if name]
        if not all(name in found and models.element_code(found[name]) for name in outputs):
            raise DoesNotFit
        return {name: found[name] for name in outputs}

    def _require_in_scope(
        self, kernel: Kernel, types: dict[str, onnx.TypeProto], element_types: dict[str, DType]
    ) -> None:
        for name, dtype in element_types.items():
            if name not in self._types and not _is_in_scope(self.space, dtype, types[name].SerializeToString()):
                raise DoesNotFit
        if not self.is_promising(kernel):
            raise DoesNotFit

    def case(self, case_id: str, outputs: list[str]) -> Case:
        def declared(names: list[str]) -> list[onnx.ValueInfoProto]:
            return [onnx.ValueInfoProto(name=name, type=self._types[name]) for name in names]

        imports, ir_version = _context(self.space, self.opset, frozenset(node.domain for node in self.nodes))
        graph = onnx.GraphProto(
            name="case",
            node=self.nodes,
            input=declared(list(self._inputs)),
            output=declared(outputs),
            initializer=self._constants.values(),
        )
        model = onnx.ModelProto(ir_version=ir_version, opset_import=imports, graph=graph)
        if not all(map(models.is_standard, self.nodes)):  # they may take types that came after the opset
            model.ir_version = onnx.IR_VERSION
            model.ir_version = max(ir_version, lowest_ir_version(TypedModel(model)))
        if any(map(models.subgraphs, self.nodes)):  # one node's inference forgives errors in those
            try:
                models.check(model)
            except _REFUSED:
                raise DoesNotFit from None
        inputs = list(self._inputs.values())
        return answered(Case(case_id, model, [], "specified"), [inputs], [self._oracle.answer(model, inputs)])


@lru_cache(maxsize=8192)
def _is_in_scope(space: SearchSpace, dtype: DType, raw_type: bytes) -> bool:
    declared, supports = onnx.TypeProto.FromString(raw_type), space.supports
    allowed = {"sequence_type": supports.sequences, "optional_type": supports.optionals, "map_type": supports.maps}
    is_allowed = all(allowed.get(kind) is not False for kind in kinds_in(declared)) and dtype in space.types
    return is_allowed and is_small(dtype, tuple(dim.dim_value for dim in declared.tensor_type.shape.dim))


def _fed_sizes(operands: Mapping[str, NewOperand]) -> dict[str, onnx.TensorProto]:
    """Axes, shapes and the like, whose values onnx checks only if it is given them."""
    return {
        name: models.tensor_proto(name, x)
        for name, new in operands.items()
        if isinstance(x := new.value, Tensor) and x.dtype is dtypes.I64 and x.data.ndim < 2 and not new.is_constant
    }


def _type_by_the_oracle(held: Held) -> onnx.TypeProto:
    """The type of a result outside the standard, where onnx infers nothing."""
    if not isinstance(y := held.item, Val):
        raise DoesNotFit
    return _tensor_type(y.dtype, y.shape)


def _require_settled(held: Held, may_be_huge: bool) -> None:
    if held.least_shape and held.cause and held.cause.kind is Kind.UNSPECIFIED:  # no later node can read it
        return
    if held.cause or held.is_open:
        raise DoesNotFit
    y = held.stored
    if isinstance(y, Val) and y.error is not None and y.size:
        largest = np.abs(y.floats).max(initial=0, where=y.is_in_range or np.isfinite(y.floats))
        widest = y.spread.max()
        if not widest <= _WIDEST * largest or (largest > _LARGEST and not may_be_huge):
            raise DoesNotFit


_MOST_IN_FLOAT64 = 64  # which the oracle works out in mpmath, one at a time


def _tensor_type(dtype: DType, shape: Shape) -> onnx.TypeProto:
    return shared_tensor_type(dtype.code, shape)


def type_of(value: Value, dtype: DType, is_optional: bool) -> onnx.TypeProto:
    declared = _tensor_type(dtype, value.shape) if isinstance(value, Tensor) else declared_type("", [value], dtype)
    return helper.make_optional_type_proto(declared) if is_optional else declared


def types_by_signature(
    schema: onnx.defs.OpSchema, node: onnx.NodeProto, types: dict[str, onnx.TypeProto]
) -> dict[str, onnx.TypeProto]:
    """Half of ai.onnx.ml has no inference. Such outputs are float32, or of the input's type."""
    own = models.element_code(types[node.input[0]])
    codes = [own if each.type_str == schema.inputs[0].type_str else dtypes.F32.code for each in schema.outputs]
    return {name: helper.make_tensor_type_proto(code, None) for name, code in zip(node.output, codes)}


def is_small(dtype: DType, sizes: Shape) -> bool:
    most = _MOST_IN_FLOAT64 if dtype is dtypes.F64 else MOST_ELEMENTS
    return len(sizes) <= MOST_RANK and math.prod([max(size, 1) for size in sizes]) <= most


def agreed_type(item: Item, dtype: DType, inferred: onnx.TypeProto) -> onnx.TypeProto:
    """The type with the oracle's shape. Raises `DoesNotFit` if onnx infers another, or the value is too large."""
    if not (isinstance(item, Val) and inferred.HasField("tensor_type")):
        value = to_value(item)
        if not all(is_small(dtype, x.shape) for x in leaves(value)):
            raise DoesNotFit
        if "map_type" in kinds_in(inferred):
            return inferred
        return type_of(value, dtype, inferred.HasField("optional_type"))
    declared = _tensor_type(dtype, item.shape)
    if declared != inferred and contradicts(inferred, item.shape):
        raise DoesNotFit
    if item.dtype is not dtype or not is_small(dtype, item.shape):
        raise DoesNotFit
    return declared
