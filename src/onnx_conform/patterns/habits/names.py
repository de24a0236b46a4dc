"""Names as exporters and people write them. The spec only recommends C's identifiers, so any text is a valid name."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import count, repeat, starmap
from typing import Literal, NamedTuple

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from onnx_conform.graph.nodes import Body, rename, unused_name
from onnx_conform.values import models
from onnx_conform.values.dataflow import names_defined

_KEYWORDS = (
    "output", "input", "None", "main", "class", "int", "nan", "Add", "self", "return", "float", "graph", "lambda",
    "true", "null", "inf", "constructor", "__proto__", "arg0", "_",
)  # fmt: skip
_MARKUP = ('a "b"', "it's", "back\\slash\\n", "%s %n", "{0}", "<b>&amp;", "$(x);", "--x=@y", "a,b|c", " a ", "*[0]?")
# The first two are one letter, composed and decomposed. The next two have one lower case.
_LETTERS = ("\u00e9", "e\u0301", "\u03a9", "\u2126", "\u5c42", "\u5c64", "\u0436", "\U0001f600")
_DIMENSIONS = ("unk__0", "N", "n", "batch size", "unk__1", "S", "input.1_dim_0", "lambda", "s0", "\u6279")
_LONG_PATH = "/model/decoder/layers.0/self_attention" * 28  # over 1024 characters


class Definition(NamedTuple):
    """Where a value comes from."""

    name: str
    kind: Literal["input", "constant", "result"]
    op: str  # that makes it, or else the first that reads it
    position: int = 0  # among its node's outputs


def bodies(model: ModelProto) -> list[Body]:
    """The main graph and the local functions. Each has names of its own, which its subgraphs see."""
    return [model.graph, *model.functions]


def definitions(body: Body) -> list[Definition]:
    """A definition for each name in the body and its subgraphs."""
    nodes = nodes_in(body)
    reader = {name: node.op_type for node in reversed(nodes) for name in node.input}
    graphs = [body] if isinstance(body, GraphProto) else []
    graphs += [graph for node in nodes for graph in models.subgraphs(node)]
    inputs = [*(body.input if isinstance(body, FunctionProto) else ())]
    inputs += [info.name for graph in graphs for info in models.fed_inputs(graph)]
    found = [Definition(name, "input", reader.get(name, "Input")) for name in inputs]
    found += [Definition(x.name, "constant", reader.get(x.name, "Unused")) for each in graphs for x in each.initializer]
    found += [Definition(y, "result", node.op_type, at) for node in nodes for at, y in enumerate(node.output) if y]
    return list({each.name: each for each in found}.values())


def rename_values(body: Body, wanted: Mapping[str, str]) -> None:
    """The others keep their names, unless one of these takes it."""
    taken: set[str] = set()
    old = [*wanted, *(each.name for each in definitions(body) if each.name not in wanted)]
    new = {name: unused_name(wanted.get(name, name), taken) for name in old}
    rename(body, lambda name: name and (new.get(name) or new.setdefault(name, unused_name(name, taken))))


def nodes_in(body: Body) -> list[NodeProto]:
    return list(models.walk(body.node))


def name_nodes(body: Body, names: Iterable[str], avoided: Iterable[str] = ()) -> None:
    """Name the nodes in the order of `nodes_in`. An empty name leaves a node unnamed."""
    taken = set(avoided)
    for node, name in zip(nodes_in(body), names):
        node.name = name and unused_name(name, taken)


def _restyle(
    model: ModelProto, of_value: Callable[[int, Definition], str], of_node: Callable[[int, NodeProto], str]
) -> None:
    for body in bodies(model):
        rename_values(body, {each.name: of_value(at, each) for at, each in enumerate(definitions(body))})
        name_nodes(body, starmap(of_node, enumerate(nodes_in(body))))


def _by_number(model: ModelProto, spelt: Callable[[int], str]) -> None:
    """The nodes' numbers follow the values', since a node named as a value is another habit."""
    for body in bodies(model):
        found = definitions(body)
        rename_values(body, {each.name: spelt(at) for at, each in enumerate(found)})
        name_nodes(body, map(spelt, count(len(found))), (each.name for each in definitions(body)))


def _digits(number: int, alphabet: Iterable[str], least: int) -> list[str]:
    """The number's digits in this alphabet, the lowest first, and at least `least` of them."""
    symbols, digits = list(alphabet), list[str]()
    while number or len(digits) < least:
        number, digit = divmod(number, len(symbols))
        digits.append(symbols[digit])
    return digits


def _result(node: NodeProto) -> str:
    return next(filter(None, node.output), "")


def bare_numbers(model: ModelProto) -> None:
    """Neither their order as numbers nor that as text is the graph's. They lie where a tool's own counter would."""
    for body in bodies(model):
        found = definitions(body)
        numbers = [2 * len(found) - at if at % 2 else len(found) - at - 1 for at in range(len(found))]
        rename_values(body, {each.name: str(number) for each, number in zip(found, numbers)})
        name_nodes(body, repeat(""))


def torchscript_names(model: ModelProto) -> None:
    def of_value(at: int, value: Definition) -> str:
        if value.kind == "input":
            return f"input.{at}" if at else "input"
        return f"onnx::{value.op}_{at + 7}" if value.kind == "constant" or at % 3 == 0 else str(at + 7)

    _restyle(model, of_value, lambda at, node: f"{node.op_type}_{at}")


def val_names(model: ModelProto) -> None:
    """Number values and nodes as onnx-ir does. It starts at 0 again for those that a rewrite adds."""
    for body in bodies(model):
        found = sorted(definitions(body), key=lambda each: ("result", "constant", "input").index(each.kind))
        rename_values(body, {each.name: f"val_{at}" for at, each in enumerate(found)})
        name_nodes(body, (f"node_{node.op_type}_{at}" for at, node in enumerate(nodes_in(body))))


def path_names(model: ModelProto) -> None:
    """Many end alike, and differ only in their folder."""

    def of_value(at: int, value: Definition) -> str:
        if value.kind == "result":
            return f"/layer.{at}/{value.op}_output_{value.position}"
        return f"layer.{at}.weight" if value.kind == "constant" else f"past_key_values.{at}.key"

    _restyle(model, of_value, lambda at, node: _result(node).rpartition("_output_")[0])


def tensorflow_names(model: ModelProto) -> None:
    """Many differ only in the port after the colon."""

    def of_value(at: int, value: Definition) -> str:
        stem = {"input": "serving_default_input", "constant": "model/dense/ReadVariableOp", "result": "scope/op"}
        return f"{stem[value.kind]}:{at}"

    _restyle(model, of_value, lambda at, node: f"scope/{node.op_type};scope/op_{at}" if at else "scope/op")


def suffixed_names(model: ModelProto) -> None:
    """What tools append to a name that is taken is taken too."""
    first = ("x", "x_1", "x_0", "x_2", "x.1", "x_1_1", "x__1", "x1", "x_", "x_token_0", "x_1_2", "x.0")
    _by_number(model, lambda at: first[at] if at < len(first) else f"x_{at - len(first) + 3}")


def long_names(model: ModelProto) -> None:
    """They differ only in the middle, so cutting either end short makes them equal."""
    _by_number(model, lambda at: f"{_LONG_PATH}.{at}{_LONG_PATH[:300]}")


def non_ascii_names(model: ModelProto) -> None:
    _by_number(model, lambda at: "x_" + "".join(_digits(at, _LETTERS, 1)))


def names_apart_by_case(model: ModelProto) -> None:
    word = "hiddenstates"
    _by_number(model, lambda at: "".join(x.upper() if at >> place & 1 else x for place, x in enumerate(word)))


def names_apart_by_punctuation(model: ModelProto) -> None:
    _by_number(model, lambda at: "layer{}0{}out{}0".format(*_digits(at, "_./:-", 3)))


def names_with_markup(model: ModelProto) -> None:
    """Quotes, spaces and all else that means something in a shell, a format string, a page or generated code."""
    _by_number(model, lambda at: _MARKUP[at % len(_MARKUP)])


def keywords_as_names(model: ModelProto) -> None:
    _by_number(model, lambda at: _KEYWORDS[at % len(_KEYWORDS)])


def names_shared_between_scopes(model: ModelProto) -> None:
    """Every function numbers its values as the main graph does, and each subgraph as its siblings do."""
    for body in bodies(model):
        rename_values(body, {each.name: f"unshared_{at}" for at, each in enumerate(definitions(body))})
        inner = {name for node in body.node for graph in models.subgraphs(node) for name in names_defined(graph)}
        own = [each.name for each in definitions(body) if each.name not in inner or _defines(body, each.name)]
        if isinstance(body, FunctionProto):  # so that a parameter is named as another value than its argument
            own.reverse()
        rename_values(body, {name: f"t{at}" for at, name in enumerate(own)})
        _number_subgraphs(body.node, len(own))


def _own_names(graph: GraphProto) -> Iterator[str]:
    yield from (x.name for x in (*graph.input, *graph.initializer))
    yield from (name for node in graph.node for name in node.output if name)


def _defines(body: Body, name: str) -> bool:
    if isinstance(body, GraphProto):
        return name in _own_names(body)
    return name in body.input or any(name in node.output for node in body.node)


def _looked_up(new: Mapping[str, str], name: str) -> str:
    return new.get(name, name)


def _number_subgraphs(nodes: Iterable[NodeProto], first: int) -> None:
    for graph in (graph for node in nodes for graph in models.subgraphs(node)):
        new = {name: f"t{at}" for at, name in enumerate(dict.fromkeys(_own_names(graph)), first)}
        rename(graph, partial(_looked_up, new))
        for at, node in enumerate(graph.node):
            node.name = f"n{at}"
        _number_subgraphs(graph.node, first + len(new))


def nodes_named_as_values(model: ModelProto) -> None:
    for body in bodies(model):
        name_nodes(body, map(_result, nodes_in(body)))


def nodes_named_as_other_values(model: ModelProto) -> None:
    """The first as the last result, and the last as the first input."""
    for body in bodies(model):
        name_nodes(body, [*map(_result, nodes_in(body)[:0:-1]), *(each.name for each in definitions(body)[:1])])


def some_nodes_unnamed(model: ModelProto) -> None:
    """The others are named as a runtime would name those: by their operator and position."""
    for body in bodies(model):
        ops = [node.op_type for node in nodes_in(body)]
        name_nodes(body, (f"{ops[at - 1]}_{at - 1}" if at % 2 else "" for at in range(len(ops))))


def equal_node_names(model: ModelProto) -> None:
    """The spec forbids it, but onnx's checker does not look, and merged models have it."""
    for node in models.every_node(model):
        node.name = "node"


def odd_dimension_names(model: ModelProto) -> None:
    """Give dimensions odd names, such as those that onnx's inference makes up or that mean something to sympy."""
    new, taken = dict[str, str](), set[str]()
    for info in models.every_declaration(model):
        for dim in models.tensor_type(info.type).shape.dim:
            if dim.dim_param and dim.dim_param not in new:
                new[dim.dim_param] = unused_name(_DIMENSIONS[len(new) % len(_DIMENSIONS)], taken)
            if dim.dim_param:
                dim.dim_param = new[dim.dim_param]
