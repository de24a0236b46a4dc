"""The versions and types of an operator, from the installed onnx's schemas."""

import re
from collections import defaultdict
from functools import cache
from typing import Any

import onnx

from onnx_conform.values import dtypes, models
from onnx_conform.values.dtypes import DType

# The oracles were written from these opsets. A later version may mean something else.
FIRST_OPSET, LAST_OPSET = 7, 29
ML, LAST_ML_OPSET = models.ML_DOMAIN, 5


@cache
def history(domain: str = "") -> dict[str, dict[int, onnx.defs.OpSchema]]:
    """Each of a domain's operators' schemas by version, from the one in force at the first opset."""
    found: dict[str, dict[int, onnx.defs.OpSchema]] = defaultdict(dict)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        if schema.domain == domain:
            if schema.since_version <= FIRST_OPSET and not domain:
                found[schema.name].clear()
            found[schema.name][schema.since_version] = schema
    return dict(found)


@cache
def standard() -> dict[str, dict[int, onnx.defs.OpSchema]]:
    """The history of both domains of the standard, which share no name."""
    return history() | history(ML)


def schema(op: str, version: int) -> onnx.defs.OpSchema:
    return standard()[op][version]


def domain_of(op: str) -> str:
    return ML if op in history(ML) else ""


def ml_opset_beside(opset: int) -> int:
    """The one that onnx first released with this opset of the default domain."""
    return min(row[3] for row in onnx.helper.VERSION_TABLE if row[2] >= min(opset, onnx.defs.onnx_opset_version()))


@cache
def known_versions(op: str) -> tuple[int, ...]:
    last = LAST_ML_OPSET if domain_of(op) else LAST_OPSET
    return tuple(version for version in standard().get(op, {}) if version <= last)


def is_onnx_older() -> bool:
    """Than the release that we declare the operators for."""
    return onnx.defs.onnx_opset_version() < LAST_OPSET


def live_versions(op: str) -> list[int]:
    return [version for version in known_versions(op) if not schema(op, version).deprecated]


@cache
def tensor_types(op: str, version: int, parameter: str | None = None) -> tuple[DType, ...]:
    """The types of a type parameter; by default, those of the first input, or of the output if there is none."""
    about = schema(op, version)
    parameter = parameter or (about.inputs or about.outputs)[0].type_str
    constraints = {constraint.type_param_str: constraint.allowed_type_strs for constraint in about.type_constraints}
    allowed = constraints.get(parameter, [parameter])
    # Of an operator that takes only sequences or maps, the types of the values inside them.
    spellings = [text for text in allowed if text.startswith("tensor")] or allowed
    names = {re.findall(r"\w+", text)[-1] for text in spellings}
    return tuple(dtype for dtype in dtypes.ALL if dtype.onnx_name in names)


def first_input_types(op: str) -> tuple[DType, ...]:
    """Of the newest version, if it is not deprecated and its first input can be a tensor."""
    version, about = max(standard()[op].items(), key=lambda item: item[0])
    if about.deprecated or not about.inputs or not any(text.startswith("tensor") for text in about.inputs[0].types):
        return ()
    return tensor_types(op, version)


def defaults(about: onnx.defs.OpSchema) -> dict[str, Any]:
    """Of the attributes that have one, with strings as text."""
    given = {name: attribute.default_value for name, attribute in about.attributes.items()}
    return {name: _decoded(onnx.helper.get_attribute_value(x)) for name, x in given.items() if x.name}


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decoded, value))
    return value.decode() if isinstance(value, bytes) else value


def signature(op: str, version: int) -> object:
    about = schema(op, version)
    parameters = [(parameter.name, parameter.option) for parameter in (*about.inputs, *about.outputs)]
    return parameters, {name: str(attribute.default_value) for name, attribute in about.attributes.items()}


@cache
def may_have_attribute(name: str, op: str | None, domain: str = "") -> bool:
    """In any version of the operator, or of any operator. An older onnx cannot tell what later versions add."""
    if onnx.defs.onnx_opset_version() < LAST_OPSET and not name.startswith("_"):
        return True
    operators = history(domain).values() if op is None else [history(domain).get(op, {})]
    return any(name in schema.attributes for versions in operators for schema in versions.values())


def may_hold_subgraphs(op: str) -> bool:
    kinds = {about.type for schema in history().get(op, {}).values() for about in schema.attributes.values()}
    return onnx.defs.OpSchema.AttrType.GRAPH in kinds
