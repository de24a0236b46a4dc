"""A model's inputs, and what each stands for: by the operators that read it, or else by its name."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import onnx

from onnx_conform.bounds import rules
from onnx_conform.diagnose.inputs.feature_values import map_keys
from onnx_conform.diagnose.inputs.formulas import Size
from onnx_conform.operators.declare import Operator
from onnx_conform.operators.input_roles import Role
from onnx_conform.operators.plugins.loading import find
from onnx_conform.values import dtypes, models
from onnx_conform.values.dtypes import DType

CACHES = (Role.PAST, Role.BUFFER, Role.CACHE)
MASKS = (Role.MASK, Role.BIAS)
_LENGTH = r"len(gth)?s?(?![a-z])"
_INTEGERS_BY_NAME = {
    "seqlens_k": Role.LAST_POSITION,
    rf"total.*{_LENGTH}": Role.TOTAL_LENGTH,
    rf"(past|cache).*{_LENGTH}|start_pos": Role.PAST_LENGTH,
    _LENGTH: Role.LENGTHS,
    r"position|(?<![a-z])pos(?![a-z])": Role.POSITIONS,
}


class Reader(NamedTuple):
    node: onnx.NodeProto
    position: int
    operator: Operator

    @property
    def role(self) -> Role | None:
        return self.operator.roles.get(self.position)


def _readers_of_inputs(graph: onnx.GraphProto) -> dict[str, list[Reader]]:
    """A node that only moves or casts the elements is a reader, and so are those that read its result."""
    found: dict[str, list[Reader]] = {info.name: [] for info in models.fed_inputs(graph)}
    origins = {name: name for name in found}
    for node in models.walk(graph.node):
        positions = [at for at, name in enumerate(node.input) if name in origins]
        if positions and (operator := find(models.domain_of(node), node.op_type)):
            for at in positions:
                found[origins[node.input[at]]].append(Reader(node, at, operator))
            if positions[0] == 0 and _passes_elements_on(operator):
                origins |= dict.fromkeys(filter(None, node.output), origins[node.input[0]])
    return found


def _passes_elements_on(operator: Operator) -> bool:
    if operator.name in ("Cast", "CastLike"):
        return True
    if operator.rule is not rules.BITS or not operator.versions:
        return False
    return operator.newest_schema.inputs[0].type_str == operator.newest_schema.outputs[0].type_str


@dataclass(frozen=True)
class Parameter:
    """One input that needs a value."""

    name: str
    type: onnx.TypeProto
    dtype: DType
    axes: tuple[Size, ...]  # one without a name is called `input[axis]`
    readers: list[Reader]
    role: Role | None

    def is_named(self, pattern: str) -> bool:
        return re.search(pattern, self.name.lower()) is not None

    @property
    def open_axes(self) -> list[str]:
        return [size for size in self.axes if isinstance(size, str)]


def signature_of(graph: onnx.GraphProto) -> list[Parameter]:
    readers, parameters = _readers_of_inputs(graph), []
    returned = {info.name for each in models.every_graph(graph) for info in each.output}
    for info in models.fed_inputs(graph):
        axes, dtype = _axes_of(info, graph), dtypes.by_code(models.element_code(info.type))
        own, words = readers[info.name], info.name.lower()
        role = (
            _as_mask(words, dtype, own) or _as_cache(words, own, len(axes), returned) or _as_length(words, dtype, own)
        )
        parameters.append(Parameter(info.name, info.type, dtype, axes, own, role))
    return parameters


def _axes_of(info: onnx.ValueInfoProto, graph: onnx.GraphProto) -> tuple[Size, ...]:
    declared = models.tensor_type(info.type)
    if info.type.HasField("map_type"):
        return (len(map_keys(graph, info.name)),)
    if not (declared.elem_type and declared.HasField("shape")):
        raise ValueError(f"the input {info.name!r} has no declared type and rank, so it cannot be drawn")

    def size_of(axis: int, dimension: onnx.TensorShapeProto.Dimension) -> Size:
        if dimension.HasField("dim_value") and dimension.dim_value >= 0:
            return dimension.dim_value
        if dimension.dim_param.isdecimal():
            return int(dimension.dim_param)
        return dimension.dim_param if dimension.dim_param.strip("?") else f"{info.name}[{axis}]"

    return tuple(size_of(axis, dimension) for axis, dimension in enumerate(declared.shape.dim))


def _as_mask(words: str, dtype: DType, readers: list[Reader]) -> Role | None:
    if any(reader.role is Role.BIAS for reader in readers):
        return Role.BIAS if dtype.is_float else Role.MASK
    if "mask" not in words:
        return None
    ops = {reader.operator.name for reader in readers}
    return Role.BIAS if dtype.is_float and "Add" in ops and not ops & {"Mul", "Sub"} else Role.MASK


def _as_cache(words: str, readers: list[Reader], rank: int, returned: set[str]) -> Role | None:
    if rank < 3 or re.search("encoder|cross", words):  # the cache of cross-attention never grows
        return None
    if declared := next((reader.role for reader in readers if reader.role in CACHES), None):
        return declared
    is_named = re.search("past|cache|key_values", words)
    joins = [reader.node for reader in readers if reader.operator.name == "Concat" and reader.position == 0]
    if joins and (is_named or (rank == 4 and joins[0].output[0] in returned and axis_of(joins[0]) in (2, -2))):
        return Role.PAST
    if is_named and any("Scatter" in reader.operator.name for reader in readers):
        return Role.BUFFER
    return Role.CACHE if is_named else None


def _as_length(words: str, dtype: DType, readers: list[Reader]) -> Role | None:
    if not dtype.is_integer:
        return None
    by_name = (role for pattern, role in _INTEGERS_BY_NAME.items() if re.search(pattern, words))
    declared = (reader.role for reader in readers if reader.role and reader.role not in CACHES)
    return next(declared, None) or next(by_name, None)


def axis_of(node: onnx.NodeProto, attribute: str | None = "axis") -> int:
    return next((each.i for each in node.attribute if each.name == attribute), 0)
