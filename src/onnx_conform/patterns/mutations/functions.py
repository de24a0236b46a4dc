"""Mutations that put a whole pattern inside a local function, once its values are drawn."""

from collections.abc import Iterator
from functools import partial

from onnx import AttributeProto, ModelProto, NodeProto, helper
from onnx.defs import OpSchema

from onnx_conform.graph.nodes import replace_nodes, rewired, unused_name
from onnx_conform.patterns.mutations.structure import opposite
from onnx_conform.patterns.pattern import Mutant
from onnx_conform.patterns.sketch import Sketch
from onnx_conform.values import dtypes, models

_FIRST_IR_WITH_FUNCTIONS, _FIRST_IR_WITH_DEFAULTS, _FIRST_IR_WITH_OVERLOADS = 8, 9, 10


def in_function(sketch: Sketch) -> Iterator[Mutant]:
    inside = sketch.finished(_wrap)
    yield "in_function", inside
    if sketch.finishes:
        return
    if sketch.fed:
        yield "in_function_called_twice", called_twice(sketch)
    if any(node.attribute for node in sketch.nodes) and all(map(_is_plain, sketch.nodes)):
        yield "in_function_with_default_attributes", inside.finished(partial(_refer_to_attributes, are_given=False))
        yield "in_function_with_given_attributes", inside.finished(partial(_refer_to_attributes, are_given=True))
    for at, node in enumerate(sketch.nodes):
        absent = sketch.schema(node).inputs[len(node.input) :]
        if absent and absent[0].option == OpSchema.FormalParameterOption.Optional:
            yield "in_function_with_an_input_omitted", inside.finished(partial(_pass_on_an_omitted_input, at=at))
            return


def called_twice(sketch: Sketch) -> Sketch:
    return sketch.finished(_wrap).finished(_call_again)


def _is_plain(node: NodeProto) -> bool:
    return not any(models.subgraphs(node))


def add_function(
    model: ModelProto, name: str, inputs: list[str], outputs: list[str], nodes: list[NodeProto], overload: str = ""
) -> NodeProto:
    """Gives a call of it. Functions of one name are told apart by their overloads, or else by their domains."""
    alike = (each for each in model.functions if (each.name, each.overload) == (name, overload))
    domain = unused_name("local", {each.domain for each in alike})
    if all(entry.domain != domain for entry in model.opset_import):
        model.opset_import.append(helper.make_opsetid(domain, 1))
    used = {"", *map(models.domain_of, models.walk(nodes))}
    imports = [entry for entry in model.opset_import if models.domain_of(entry) in used]
    model.functions.append(helper.make_function(domain, name, inputs, outputs, nodes, imports))
    call = helper.make_node(name, inputs, outputs, domain=domain)
    if overload:
        model.functions[-1].overload = call.overload = overload
    model.ir_version = max(model.ir_version, _FIRST_IR_WITH_OVERLOADS if overload else _FIRST_IR_WITH_FUNCTIONS)
    return call


def _wrap(model: ModelProto) -> None:
    """The function's constants are arguments, as an exporter passes a module's weights."""
    graph = model.graph
    inputs, outputs = [x.name for x in (*graph.input, *graph.initializer)], [y.name for y in graph.output]
    replace_nodes(graph, [add_function(model, "Block", inputs, outputs, list(graph.node))])


def _call_again(model: ModelProto) -> None:
    """Call it on the opposite of the first input, so that the calls' inner values differ."""
    graph, (call,) = model.graph, model.graph.node
    op = opposite(dtypes.by_code(graph.input[0].type.tensor_type.elem_type)) or "Identity"
    again = rewired(call, ["opposite", *call.input[1:]], [f"second_{y}" for y in call.output])
    graph.node.extend([helper.make_node(op, call.input[:1], ["opposite"]), again])
    for name in again.output:
        graph.output.add(name=name)


def _refer_to_attributes(model: ModelProto, are_given: bool) -> None:
    """The function's own attributes supply those of its nodes: by their defaults, or as the call gives them."""
    (function,), (call,) = model.functions, model.graph.node
    model.ir_version = max(model.ir_version, _FIRST_IR_WITH_DEFAULTS)
    for node in function.node:
        for attribute in node.attribute:
            name = f"{node.output[0]}_{attribute.name}"
            supplied = (call.attribute if are_given else function.attribute_proto).add()
            supplied.CopyFrom(attribute)
            supplied.name = name
            function.attribute.extend([name] * are_given)
            attribute.CopyFrom(AttributeProto(name=attribute.name, type=attribute.type, ref_attr_name=name))


def _pass_on_an_omitted_input(model: ModelProto, at: int) -> None:
    (function,) = model.functions
    function.input.append("omitted")
    function.node[at].input.append("omitted")
