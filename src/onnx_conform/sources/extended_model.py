"""Build the model of a declared case."""

from typing import Any

import onnx
from onnx import helper

from onnx_conform.cases.case import Case
from onnx_conform.graph.declaring import declared_type, ir_version_for
from onnx_conform.operators import schemas
from onnx_conform.operators.declare import Draft, Graph, Target
from onnx_conform.operators.inputs import Input
from onnx_conform.values import models
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Tensor, Value


def input_names(target: Target, draft: Draft) -> list[str]:
    """The schema's names; an empty one for an input that is left out."""
    if isinstance(draft, Graph):
        return draft.input_names
    names = _formal_names(target.schema.inputs, len(draft.data_sets[0]))
    return [name if given else "" for name, given in zip(names, draft.data_sets[0])]


def _formal_names(parameters: Any, count: int) -> list[str]:
    names = [parameter.name for parameter in parameters]
    if parameters and parameters[-1].option == onnx.defs.OpSchema.FormalParameterOption.Variadic:
        names[-1:] = [f"{names[-1].removesuffix('_0')}_{at}" for at in range(count)]
    return names[:count]


def nodes(target: Target, draft: Draft) -> list[onnx.NodeProto]:
    if isinstance(draft, Graph):
        return [onnx.parser.parse_node(line) for line in _typed(draft.text, target.dtype).splitlines()]
    inputs = input_names(target, draft)
    outputs = _formal_names(target.schema.outputs, draft.outputs)
    outputs = [name if at in draft.kept_outputs else "" for at, name in enumerate(outputs)]
    node = helper.make_node(target.op, inputs, [f"{name}_out" if name and name in inputs else name for name in outputs])
    if domain := target.schema.domain:
        node.domain = domain
    node.attribute.extend(attribute_of(target, name, value) for name, value in sorted(draft.attributes.items()))
    return [node]


def attribute_of(target: Target, name: str, value: Any) -> onnx.AttributeProto:
    kind: Any = target.schema.attributes[name].type
    kind = kind.value
    if kind == onnx.AttributeProto.GRAPH:
        value = onnx.parser.parse_graph(_typed(value, target.dtype))
    elif isinstance(value, Tensor):
        value = models.tensor_proto(name, value)
    elif kind == onnx.AttributeProto.FLOAT:
        value = float(value)
    elif kind == onnx.AttributeProto.FLOATS:
        value = list(map(float, value))
    return helper.make_attribute(name, value, attr_type=kind)


def _typed(text: str, dtype: DType) -> str:
    return text.replace("$T", str(dtype.code)).replace("$t", dtype.onnx_name)


def unfinished_model(target: Target, draft: Draft, data_sets: list[list[Value]]) -> onnx.ModelProto:
    """The model but for its outputs' types, which the oracle has yet to give."""
    body, inputs, constants = nodes(target, draft), [], []
    for position, (name, given) in enumerate(zip(input_names(target, draft), draft.data_sets[0])):
        values = [data_set[position] for data_set in data_sets]
        if given and given.is_constant:
            assert isinstance(values[0], Tensor)
            constants.append(models.tensor_proto(name, values[0]))
        elif given:
            inputs.append(helper.make_value_info(name, _declared_input(name, given, values, target.dtype)))
    outputs = [onnx.ValueInfoProto(name=name) for name in body[-1].output if name]
    graph = helper.make_graph(body, "case", inputs, outputs, constants)
    if any(node.domain == schemas.ML for node in body):
        return _ml_model(graph, schemas.ml_opset_beside(target.version) if isinstance(draft, Graph) else target.version)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", max(schemas.FIRST_OPSET, target.version))])
    model.opset_import[0].version = max(schemas.FIRST_OPSET, models.lowest_opset(model) or 0)
    model.ir_version = ir_version_for(model.opset_import[0].version)
    return model


def _ml_model(graph: onnx.GraphProto, version: int) -> onnx.ModelProto:
    """Converters import the default domain too, and some backends insist on it."""
    imports = [helper.make_opsetid("", schemas.FIRST_OPSET), helper.make_opsetid(schemas.ML, version)]
    return helper.make_model(graph, opset_imports=imports, ir_version=ir_version_for(version, schemas.ML))


def _declared_input(name: str, given: Input, values: list[Value], default: DType) -> onnx.TypeProto:
    declared = declared_type(name, values, given.dtype or default)
    return helper.make_optional_type_proto(declared) if given.is_optional else declared


def declare_outputs(case: Case, dtype: DType) -> None:
    """A disputed shape is left open, as shape inference may take the other side."""
    model = case.model
    for position, info in enumerate(model.graph.output):
        outputs = [data_set.outputs[position] for data_set in case.data_sets]
        declared = declared_type(info.name, [output.value for output in outputs], dtype)
        if model.graph.node[-1].op_type == "ZipMap":  # its sequence may be empty
            declared = onnx.shape_inference.infer_shapes(model).graph.output[position].type
        is_disputed = "disputed" in (case.basis, *(output.check.basis for output in outputs))
        if (is_disputed or outputs[0].check.or_shape is not None) and declared.HasField("tensor_type"):
            for dimension in declared.tensor_type.shape.dim:
                dimension.Clear()
        is_optional = model.graph.node[-1].op_type == "Optional" or (
            model.graph.node[-1].op_type == "Identity"
            and any(x.type.HasField("optional_type") for x in model.graph.input)
        )
        info.type.CopyFrom(helper.make_optional_type_proto(declared) if is_optional else declared)
