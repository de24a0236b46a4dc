"""Read a node of a model: its operator, version and attributes."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import onnx
from onnx import numpy_helper

from onnx_conform.bounds.val import Val
from onnx_conform.operators import OPERATORS, schemas
from onnx_conform.operators.declare import Operator
from onnx_conform.support.errors import Unsupported
from onnx_conform.values import models
from onnx_conform.values.models import called_function, domain_of, functions_of
from onnx_conform.values.tensors import Tensor

Opsets = Mapping[str, int]  # by domain


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> Opsets:
    return {domain_of(entry): entry.version for entry in owner.opset_import}


def name_of(node: onnx.NodeProto) -> str:
    return node.name or next(iter(node.output), "")


def operator_of(node: onnx.NodeProto) -> Operator:
    return OPERATORS[domain_of(node), node.op_type]


def schema_at(domain: str, op: str, opset: int) -> onnx.defs.OpSchema | None:
    """The declaration's, or onnx's for an operator that is not declared."""
    operator = OPERATORS.get((domain, op))
    return operator.schema_at(opset) if operator else schemas.in_force(domain, op, opset)


def require_known(model: onnx.ModelProto) -> None:
    functions, seen = functions_of(model), set()

    def require(nodes: Iterable[onnx.NodeProto], opsets: Opsets) -> None:
        for node in models.walk(nodes):
            if (function := called_function(node, functions)) is None:
                require_operator(domain_of(node), node.op_type, opsets.get(domain_of(node), 1))
            elif id(function) not in seen:
                seen.add(id(function))
                require(function.node, opsets_of(function))

    if model.graph.sparse_initializer:
        raise Unsupported("the oracle does not know sparse initializers")
    require(model.graph.node, opsets_of(model))


@cache
def require_operator(domain: str, op: str, opset: int) -> None:
    name = f"{domain}.{op}" if domain else op
    operator = OPERATORS.get((domain, op))
    if operator is None or (schema := operator.schema_at(opset)) is None:
        raise Unsupported(f"the oracle does not know the operator: '{name}'")
    is_past_onnx = operator.is_standard and opset > onnx.defs.onnx_opset_version()
    version = opset if is_past_onnx else schema.since_version
    if version not in operator.history:
        raise Unsupported(f"the oracle does not know this version of the operator: '{name}({version})'")


def version_and_attributes(node: onnx.NodeProto, opsets: Opsets) -> tuple[int, dict[str, Any]]:
    """The attributes include the schema's defaults."""
    domain = domain_of(node)
    version, defaults, names = _schema_facts(domain, node.op_type, opsets.get(domain, 1))
    given = {attribute.name: _attribute(attribute) for attribute in node.attribute}
    if unknown := given.keys() - names:
        raise ValueError(f"{node.op_type}-{version} has no attribute {min(unknown)!r}")
    return version, defaults | given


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
    return Val.from_tensor(Tensor.from_numpy(numpy_helper.to_array(tensor)))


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
