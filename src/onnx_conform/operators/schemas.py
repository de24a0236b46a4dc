"""Read operators' schemas, and find those of the installed onnx."""

import re
from collections import defaultdict
from functools import cache
from typing import Any

import onnx

from onnx_conform.values import dtypes, models
from onnx_conform.values.dtypes import DType

# The oracles were written from these opsets. A later version may mean something else.
FIRST_OPSET, LAST_OPSET = 7, 29
ML = models.ML_DOMAIN
LAST_OPSETS = {"": LAST_OPSET, ML: 5}  # by domain of the standard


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
def of(op: str, opset: int, domain: str = "") -> onnx.defs.OpSchema:
    """One object for each, where onnx gives a new copy every time. The caches in this module need that."""
    return onnx.defs.get_schema(op, opset, domain)


@cache
def in_force(domain: str, op: str, opset: int) -> onnx.defs.OpSchema | None:
    return of(op, opset, domain) if onnx.defs.has(op, opset, domain) else None


@cache
def ml_opset_beside(opset: int) -> int:
    """The one that onnx first released with this opset of the default domain."""
    return min(row[3] for row in onnx.helper.VERSION_TABLE if row[2] >= min(opset, onnx.defs.onnx_opset_version()))


def is_onnx_older() -> bool:
    """Than the release that we declare the operators for."""
    return onnx.defs.onnx_opset_version() < LAST_OPSET


@cache
def types_of(about: onnx.defs.OpSchema, parameter: str | None = None) -> tuple[DType, ...]:
    """The types of a type parameter; by default, those of the first input, or of the output if there is none."""
    parameter = parameter or (about.inputs or about.outputs)[0].type_str
    constraints = {constraint.type_param_str: constraint.allowed_type_strs for constraint in about.type_constraints}
    allowed = constraints.get(parameter, [parameter])
    # Of an operator that takes only sequences or maps, the types of the values inside them.
    spellings = [text for text in allowed if text.startswith("tensor")] or allowed
    names = {re.findall(r"\w+", text)[-1] for text in spellings}
    return tuple(dtype for dtype in dtypes.ALL if dtype.onnx_name in names)


@cache
def names_in(about: onnx.defs.OpSchema) -> frozenset[str]:
    """The names of the schema's attributes and inputs."""
    return frozenset([*about.attributes, *(parameter.name for parameter in about.inputs)])


def first_input_types(about: onnx.defs.OpSchema) -> tuple[DType, ...]:
    """The first input's types. There are none if the schema is deprecated, or that input cannot be a tensor."""
    if about.deprecated or not about.inputs or not any(text.startswith("tensor") for text in about.inputs[0].types):
        return ()
    return types_of(about)


@cache
def defaults(about: onnx.defs.OpSchema) -> dict[str, Any]:
    """The defaults of the attributes that have one, with strings as text. Change only copies."""
    given = {name: attribute.default_value for name, attribute in about.attributes.items()}
    return {name: _decoded(onnx.helper.get_attribute_value(x)) for name, x in given.items() if x.name}


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decoded, value))
    return value.decode() if isinstance(value, bytes) else value


@cache
def signature(about: onnx.defs.OpSchema) -> object:
    parameters = [(parameter.name, parameter.option) for parameter in (*about.inputs, *about.outputs)]
    return parameters, {name: str(attribute.default_value) for name, attribute in about.attributes.items()}


@cache
def may_have_attribute(name: str, op: str | None, domain: str = "") -> bool:
    """Whether any version of the operator, or of any, has it. An older onnx cannot tell what later versions add."""
    if is_onnx_older() and not name.startswith("_"):
        return True
    operators = history(domain).values() if op is None else [history(domain).get(op, {})]
    return any(name in schema.attributes for versions in operators for schema in versions.values())
