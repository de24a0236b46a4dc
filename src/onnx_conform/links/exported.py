"""The operators that exporters emit, and which of them the fixed suite joins."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import onnx

from onnx_conform.cases.shape_operands import shape_positions
from onnx_conform.operators import OPERATORS, schemas
from onnx_conform.operators.declare import Operator, Target
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Shape

_OPSET = 18  # PyTorch's default, and one for which optimisers have all their rewrites

# A number is how many of the first inputs take any data, if more than one. The later inputs are parameters.
_COMMON = """
    Add:2 Sub:2 Mul:2 Div:2 Pow:2 Max:2 Neg Abs Sqrt Exp Tanh Sigmoid Relu LeakyRelu Gelu Clip Softmax
    Equal:2 Less:2 Greater Not And:2 Where:3 Cast Identity MatMul:2 Gemm:2 Conv:2 MaxPool AveragePool GlobalAveragePool
    Resize Pad BatchNormalization LayerNormalization ReduceMean ReduceSum ReduceMax Reshape Transpose Squeeze Unsqueeze
    Flatten Concat:2 Split Slice Gather:2 Expand Tile Shape ConstantOfShape Range QuantizeLinear DequantizeLinear
"""
_RARE = """
    Min Log Mod Reciprocal Erf Sin Cos Floor Round HardSigmoid HardSwish Softplus PRelu LogSoftmax GreaterOrEqual
    LessOrEqual Or:2 IsNaN CastLike Einsum ConvTranspose InstanceNormalization GridSample:2 DepthToSpace LSTM ReduceMin
    ReduceL2 CumSum ArgMax TopK NonZero Trilu GatherElements:2 GatherND:2 ScatterElements ScatterND:3 Size
    DynamicQuantizeLinear MatMulInteger:2
"""
# What an exporter leaves in front of a bias, a scale, a bound or an initial state.
_MAKE_PARAMETERS = """
    Add Sub Mul Div Cast Identity Reshape Transpose Squeeze Unsqueeze Concat Slice Gather Expand ConstantOfShape
    ReduceMax DequantizeLinear
"""
_MOST_SLOTS = 7  # an LSTM's last is its initial cell
_VARIADIC_SLOTS = {"Concat": 4}  # or else 2
# A link has the first of these that both its ends allow.
_TYPES = (dtypes.F32, dtypes.I64, dtypes.BOOL, dtypes.U8, dtypes.I32)


def _data_slots(listed: str) -> dict[str, int]:
    return {op: int(count or 1) for op, _, count in (word.partition(":") for word in listed.split())}


COMMON, RARE = _data_slots(_COMMON), _data_slots(_RARE)
EXPORTED = COMMON | RARE
MAKE_PARAMETERS = frozenset(_MAKE_PARAMETERS.split())


def operator_named(op: str) -> Operator:
    return OPERATORS["", op]


@cache
def first_opset(op: str) -> int | None:
    """The opset for the operator's links, or None if the installed onnx lacks the operator."""
    versions = operator_named(op).versions
    return max(_OPSET, versions[0]) if versions else None


@cache
def schema_of(op: str, opset: int) -> onnx.defs.OpSchema:
    schema = operator_named(op).schema_at(opset)
    assert schema
    return schema


@cache
def _formals(op: str, opset: int) -> list[onnx.defs.OpSchema.FormalParameter]:
    return list(schema_of(op, opset).inputs)


@dataclass(frozen=True)
class Slot:
    """One input of an operator."""

    op: str
    position: int

    def __str__(self) -> str:
        return f"{self.op}_{self.position}"

    @property
    def takes_data(self) -> bool:
        """Whether the input takes any data, and is not a parameter such as a bias or a bound."""
        return self.position < EXPORTED.get(self.op, 1)

    def may_replace(self, drawn: Shape, other: Shape, opset: int) -> bool:
        """Whether an operand of another shape is worth trying. Onnx's checker overlooks a bias of the wrong rank."""
        return drawn == other or (
            self.takes_data and (len(drawn) == len(other) or takes_numbers(self.op, self.position, opset))
        )

    def formal(self, opset: int) -> onnx.defs.OpSchema.FormalParameter:
        formals = _formals(self.op, opset)
        return formals[min(self.position, len(formals) - 1)]

    def type_parameter(self, opset: int) -> str:
        return self.formal(opset).type_str

    def types(self, opset: int) -> tuple[DType, ...]:
        return schemas.types_of(schema_of(self.op, opset), self.type_parameter(opset))

    def usual_type(self, opset: int) -> DType:
        """Exporters count in int64."""
        types = self.types(opset)
        preferred = (dtypes.I64, *_TYPES) if self.takes_numbers(opset) else _TYPES
        return next((dtype for dtype in preferred if dtype in types), types[0])

    def takes_numbers(self, opset: int) -> bool:
        """Whether it is a shape, axis, count or index operand."""
        return self.is_shape_operand(opset) or self.formal(opset).name == "indices"

    def is_shape_operand(self, opset: int) -> bool:
        return self.position in shape_positions("", self.op, opset)


@cache
def takes_numbers(op: str, position: int, opset: int) -> bool:
    """False for what is no operator of the standard."""
    operator = OPERATORS.get(("", op))
    is_standard = operator and operator.is_standard and operator.schema_at(opset)
    return bool(is_standard) and Slot(op, position).takes_numbers(opset)


@cache
def slots_of(op: str, opset: int) -> list[Slot]:
    schema = schema_of(op, opset)
    most = _VARIADIC_SLOTS.get(op, 2) if schema.max_input > len(schema.inputs) else _MOST_SLOTS
    return [Slot(op, position) for position in range(min(schema.max_input, most))]


@cache
def leading_parameter(op: str, opset: int) -> str:
    """The type parameter that a target's type stands for."""
    schema = schema_of(op, opset)
    return operator_named(op).typed_by or (schema.inputs or schema.outputs)[0].type_str


@cache
def targets_for(op: str, opset: int, type_parameter: str, dtype: DType) -> list[Target]:
    """The operator's targets in which the type parameter may have this type."""
    operator, schema = operator_named(op), schema_of(op, opset)
    allowed = operator.types(schema.since_version)
    is_leading = type_parameter == leading_parameter(op, opset)
    types = [dtype] if is_leading else [each for each in (*_TYPES, dtypes.F16) if each in allowed]
    return [operator.target(schema.since_version, each) for each in types]


@dataclass(frozen=True)
class Link:
    producer: str
    output: int  # of the producer
    slot: Slot
    opset: int
    dtype: DType  # of the value between them


def links_from(producer: str) -> Iterator[Link]:
    """To every input but the shape operands, which need a certain value."""
    for consumer in EXPORTED:
        opsets = [opset for opset in map(first_opset, (producer, consumer)) if opset]
        for slot in slots_of(consumer, opset := max(opsets)) if len(opsets) == 2 else ():
            if _is_wanted(producer, slot, opset) and (link := _typed(producer, slot, opset)):
                yield link


def _is_wanted(producer: str, slot: Slot, opset: int) -> bool:
    """The suite's size sets the limits: two rare operators meet only at indices, and parameters have few producers."""
    if slot.is_shape_operand(opset) or not (producer in COMMON or slot.op in COMMON or slot.takes_numbers(opset)):
        return False
    return slot.takes_data or producer in MAKE_PARAMETERS


def _typed(producer: str, slot: Slot, opset: int) -> Link | None:
    schema, taken = schema_of(producer, opset), slot.types(opset)
    for dtype in (dtype for dtype in _TYPES if dtype in taken):
        for output, formal in enumerate(schema.outputs):
            is_given = not output or formal.option != onnx.defs.OpSchema.FormalParameterOption.Optional
            if is_given and dtype in schemas.types_of(schema, formal.type_str):
                return Link(producer, output, slot, opset, dtype)
    return None
