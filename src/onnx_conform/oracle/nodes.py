"""Read a node of a model: its operator, version and attributes."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, Protocol

import onnx

from onnx_conform.bounds import arithmetic
from onnx_conform.bounds.val import Item, Val
from onnx_conform.operators import schemas
from onnx_conform.operators.declare import Operator
from onnx_conform.operators.plugins.loading import find, plugins
from onnx_conform.operators.sample import Sample
from onnx_conform.support import op_names
from onnx_conform.support.errors import Unsupported
from onnx_conform.values import models
from onnx_conform.values.dtypes import DType
from onnx_conform.values.models import called_function, domain_of, functions_of
from onnx_conform.values.tensors import Value

Opsets = Mapping[str, int]  # by domain
_OPTION = onnx.defs.OpSchema.FormalParameterOption


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> Opsets:
    return {domain_of(entry): entry.version for entry in owner.opset_import[:]}


def name_of(node: onnx.NodeProto) -> str:
    return node.name or next(iter(node.output), "")


def operator_of(node: onnx.NodeProto) -> Operator:
    if (operator := find(domain_of(node), node.op_type)) is None:
        raise KeyError(models.operator_name(node))
    return operator


def schema_at(domain: str, op: str, opset: int) -> onnx.defs.OpSchema | None:
    """The declaration's, or onnx's for an operator that is not declared."""
    operator = find(domain, op)
    if not domain:
        opset = max(opset, models.CONTRIB_BEFORE_OPSET.get(op, opset))
    return operator.schema_at(opset) if operator else schemas.in_force(domain, op, opset)


def schemas_in(model: onnx.ModelProto) -> Callable[[onnx.NodeProto], onnx.defs.OpSchema | None]:
    """Give a function that finds a node's schema at the model's opsets."""
    opsets = opsets_of(model)
    return lambda node: schema_at(*_identity(node, opsets))


def _identity(node: onnx.NodeProto, opsets: Opsets) -> tuple[str, str, int]:
    """The node's domain, its operator, and the opset in force for it."""
    return (domain := domain_of(node)), node.op_type, opsets.get(domain, 1)


def require_known(model: onnx.ModelProto) -> None:
    functions, seen = functions_of(model), set()

    def require(nodes: Iterable[onnx.NodeProto], opsets: Opsets) -> None:
        for node in models.walk(nodes):
            if (function := called_function(node, functions)) is None:
                require_operator(node, opsets)
            elif id(function) not in seen:
                seen.add(id(function))
                require(function.node, opsets_of(function))

    require(model.graph.node[:], opsets_of(model))


def require_operator(node: onnx.NodeProto, opsets: Opsets) -> None:
    """Raise `Unsupported` unless the oracle knows this version of the node's operator."""
    _require_version(*_identity(node, opsets))


@cache
def _require_version(domain: str, op: str, opset: int) -> None:
    name = f"{domain}.{op}" if domain else op
    operator = find(domain, op)
    if operator is None and op_names.full_name(domain, op) != op:
        plugins().require_whole(name)
        raise Unsupported(f"the oracle does not know the operator: '{name}'{plugins().hint}")
    if operator is None or (schema := schema_at(domain, op, opset)) is None:
        raise Unsupported(f"the oracle does not know the operator: '{name}'")
    is_past_onnx = operator.is_standard and opset > onnx.defs.onnx_opset_version()
    version = opset if is_past_onnx else schema.since_version
    if version not in operator.history:
        raise Unsupported(f"the oracle does not know this version of the operator: '{name}({version})'")


def version_and_attributes(node: onnx.NodeProto, opsets: Opsets) -> tuple[int, dict[str, Any]]:
    """The attributes include the schema's defaults."""
    domain = domain_of(node)
    version, defaults, names = _schema_facts(domain, node.op_type, opsets.get(domain, 1))
    given = {attribute.name: _attribute(attribute) for attribute in node.attribute[:]}
    if unknown := given.keys() - names:
        if (declared := find(domain, node.op_type)) and not declared.is_standard:  # a later release's
            raise Unsupported(f"the oracle does not know {node.op_type} with the attribute {min(unknown)!r}")
        raise ValueError(f"{node.op_type}-{version} has no attribute {min(unknown)!r}")
    return version, defaults | given


class Values(Protocol):
    """The values of a graph's tensors, by name."""

    def __contains__(self, name: str, /) -> bool: ...
    def __getitem__(self, name: str, /) -> Value: ...


def sample_of(model: onnx.ModelProto, node: onnx.NodeProto, values: Values) -> Sample:
    """The node with its values, as a `Sample`. The oracle must know its operator."""
    version, attributes = version_and_attributes(node, opsets_of(model))
    inputs, outputs = (
        {at: values[name] for at, name in enumerate(names) if name in values} for names in (node.input, node.output)
    )
    return Sample(operator_of(node).history[version], attributes, inputs, outputs)


def defaults_of(operator: Operator, version: int) -> dict[str, Any]:
    return _schema_facts(operator.domain, operator.name, version)[1]


def require_signature(schema: onnx.defs.OpSchema, node: onnx.NodeProto, inputs: list[Item]) -> None:
    """What onnx's checker does for its own operators. A later release may have more inputs, outputs and types."""
    given = {attribute.name: attribute.type for attribute in node.attribute}
    declared: dict[str, Any] = schema.attributes
    for name, about in declared.items():
        if given.get(name, None if about.required else about.type.value) != about.type.value:
            raise ValueError(f"it needs an attribute {name!r} of the type {about.type.name.lower()}")
    for side, names, parameters in (("input", node.input, schema.inputs), ("output", node.output, schema.outputs)):
        for at, parameter in enumerate(parameters):
            if parameter.option != _OPTION.Optional and not any(names[at : at + 1]):
                raise ValueError(f"it lacks the {side} {parameter.name!r}")
        if any(names[len(parameters) :]) and not (parameters and parameters[-1].option == _OPTION.Variadic):
            raise Unsupported(f"the oracle does not know {schema.name} with {len(names)} {side}s")
    types: dict[str, DType] = {}
    for at, x in enumerate(inputs):
        if x is not None:
            _require_type(schema, schema.inputs[min(at, len(schema.inputs) - 1)], x, types)


def _require_type(
    schema: onnx.defs.OpSchema, parameter: onnx.defs.OpSchema.FormalParameter, x: Item, seen: dict[str, DType]
) -> None:
    if not isinstance(x, Val):
        raise Unsupported(f"the oracle knows {schema.name} only with a tensor as {parameter.name}")
    dtype = arithmetic.declared(x.dtype)
    if dtype not in schemas.types_of(schema, parameter.type_str):
        raise Unsupported(f"the oracle does not know {schema.name} with {parameter.name} in {dtype.name}")
    if parameter.is_homogeneous and seen.setdefault(parameter.type_str, dtype) is not dtype:
        raise ValueError(f"its {parameter.name} is {dtype.name}, but must be {seen[parameter.type_str].name}")


def with_arguments(function: onnx.FunctionProto, call: onnx.NodeProto) -> onnx.FunctionProto:
    """A copy of the function with the call's attributes, or the defaults, in place of its references to them."""
    arguments = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    bound = onnx.FunctionProto()
    bound.CopyFrom(function)
    for node in list(models.walk(bound.node)):
        for attribute in [attribute for attribute in node.attribute if attribute.ref_attr_name]:
            name = attribute.name
            if attribute.ref_attr_name in arguments:
                attribute.CopyFrom(arguments[attribute.ref_attr_name])
                attribute.name = name
            else:
                node.attribute.remove(attribute)
    return bound


def constant(tensor: onnx.TensorProto) -> Val:
    return Val.from_tensor(models.tensor_of(tensor))


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [text.decode() for text in value]
    if attribute.type == attribute.TENSOR:
        return constant(value)
    return value.decode() if attribute.type == attribute.STRING else value


@cache
def _schema_facts(domain: str, op: str, opset: int) -> tuple[int, dict[str, Any], frozenset[str]]:
    schema = schema_at(domain, op, opset)
    if schema is None:
        raise ValueError(f"there is no {op} at opset {opset}")
    defaults = {name: about.default_value for name, about in schema.attributes.items()}
    return schema.since_version, {name: _attribute(x) for name, x in defaults.items() if x.name}, frozenset(defaults)
