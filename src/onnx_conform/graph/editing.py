"""Rewire a model on onnx-ir, whose values know their readers in every scope."""

import copy
from collections.abc import Iterable, Iterator, Sequence

import onnx
import onnx_ir as ir
from onnx import helper

from onnx_conform.graph.extracting import import_what_it_needs
from onnx_conform.graph.nodes import unused_name
from onnx_conform.values import models
from onnx_conform.values.tensors import Tensor

_MASK = "onnx_conform.masked:"


class Editor:
    """A copy of a model. Names are those of the main graph, and positions count as `models.every_node` does."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._original, self._model = model, ir.serde.deserialize_model(_masked(model))
        self._graph = self._model.graph
        self._values = ir.convenience.create_value_mapping(self._graph, include_subgraphs=False)
        self._nodes = [node for body in self._bodies() for node in body.all_nodes()]

    def _bodies(self) -> list[ir.Graph]:
        return [self._graph, *(function.graph for function in self._model.functions.values())]

    def set_outputs(self, names: Iterable[str]) -> "Editor":
        """A new one may have no type yet."""
        self._set_outputs([self._values[name] for name in names])
        return self

    def _set_outputs(self, values: list[ir.Value]) -> None:
        self._graph.outputs.clear()
        self._graph.outputs.extend(dict.fromkeys(values))

    def feed(self, name: str, x: Tensor, is_constant: bool = False, is_sized: bool = True) -> "Editor":
        """An input or a constant of that type and shape takes the place of the value, or is added."""
        source = self._source(name, x, is_constant, is_sized)
        if name in self._values:
            self._substitute(self._values[name], source)
        self._add(source)
        self._values[name] = source
        return self

    def _source(self, name: str, x: Tensor, is_constant: bool, is_sized: bool = True) -> ir.Value:
        source = ir.Value(name=name, type=ir.TensorType(ir.DataType(x.dtype.code)))
        source.shape = ir.Shape(x.shape if is_sized else [None] * len(x.shape))
        source.const_value = ir.serde.TensorProtoTensor(models.tensor_proto(name, x)) if is_constant else None
        return source

    def _add(self, source: ir.Value) -> None:
        if source.const_value is not None:
            self._graph.register_initializer(source)
        if source.const_value is None or self._model.ir_version < models.FIRST_IR_WITH_PURE_CONSTANTS:
            self._graph.inputs.append(source)

    def compute(self, name: str, op: str, inputs: Sequence[str], node_name: str = "") -> "Editor":
        """The value comes from a new node. Other results of the old one are no longer outputs."""
        old = self._values[name].producer()
        assert old
        self._set_outputs([y for y in self._graph.outputs if y.producer() is not old or y.name == name])
        self._recompute(self._values[name], op, [self._values[each] if each else None for each in inputs], node_name)
        return self

    def _recompute(self, result: ir.Value, op: str, inputs: Sequence[ir.Value | None], node_name: str = "") -> None:
        old, new = result.producer(), ir.Value(name=result.name, type=result.type, shape=result.shape)
        assert old
        old.prepend(ir.Node("", op, inputs, outputs=[new], name=node_name))
        self._substitute(result, new)

    def _substitute(self, old: ir.Value, new: ir.Value) -> None:
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        old.name = f"{old.name}_unused"  # its node may stay for another result

    def bypass(self, position: int, at: int) -> "Editor":
        """The readers of a node's first result get one of its inputs instead."""
        node = self._nodes[position]
        result, source = node.outputs[0], node.inputs[at]
        assert source
        is_made_here = source.producer() is not None and source.graph is node.graph and not source.is_graph_output()
        if result.is_graph_output() and node.graph is not self._graph and not is_made_here:
            self._recompute(result, "Identity", [source])  # a body must make each of its outputs
        else:
            self._rewire(result, source)
        return self

    def _rewire(self, old: ir.Value, new: ir.Value) -> None:
        if old.is_graph_output() and new.type is None:
            new.type, new.shape = old.type, old.shape
        old.replace_all_uses_with(new, replace_graph_outputs=True)

    def inline(self, position: int, attribute: str, controls: Sequence[Tensor] = ()) -> "Editor":
        """One run of a subgraph takes the place of its node, in the main graph.

        A Loop's body has two `controls`. Its other inputs follow the node's, and its results come last.
        """
        holder = self._nodes[position]
        body = holder.attributes[attribute].as_graph()
        parameters, results = list(body.inputs), list(body.outputs)[-len(holder.outputs) :]
        taken = self._names(without=holder)
        constants = [
            self._source(unused_name(str(x.name), taken), first, True) for x, first in zip(parameters, controls)
        ]
        for constant in constants:
            self._add(constant)
        given = dict(zip(parameters, [*constants, *holder.inputs[len(controls) :]]))
        body.outputs.clear()
        for parameter, argument in given.items():
            assert argument
            parameter.replace_all_uses_with(argument)
        self._move_out(body, [*body.initializers.values()], [*body], holder, taken)
        for old, new in zip(holder.outputs, results):
            self._rewire(old, given.get(new) or new)
        return self

    def hoist(self, position: int) -> "Editor":
        """A node that reads only outer values and constants leaves its subgraph."""
        node = self._nodes[position]
        holder, body = next((x, body) for x in self._nodes for body in _subgraphs(x) if body is node.graph)
        for result in [y for y in node.outputs if y.is_graph_output()]:  # a body must make each of its outputs
            own = ir.Value(name=f"{result.name}_inner", type=result.type, shape=result.shape)
            node.append(ir.Node("", "Identity", [result], outputs=[own], name=""))
            body.outputs[body.outputs.index(result)] = own
        constants = [x for x in body.initializers.values() if x in node.inputs]
        self._move_out(body, constants, [node], holder, self._names(without=node))
        return self

    def _move_out(
        self, body: ir.Graph, constants: list[ir.Value], nodes: list[ir.Node], holder: ir.Node, taken: set[str]
    ) -> None:
        for constant in constants:
            del body.initializers[str(constant.name)]
            constant.name = unused_name(str(constant.name), taken)
            self._add(constant)
        body.remove(nodes)
        holder.prepend(nodes)
        for result in (y for node in nodes for y in node.outputs if y.name):
            result.name = unused_name(str(result.name), taken)

    def _names(self, without: ir.Node) -> set[str]:
        """All that the main graph and its subgraphs define, but for a node and those inside it."""
        inner = {without, *(node for body in _subgraphs(without) for node in body.all_nodes())}
        nodes = [node for node in self._graph.all_nodes() if node not in inner]
        graphs = [self._graph, *(body for node in nodes for body in _subgraphs(node))]
        sources = (x for graph in graphs for x in (*graph.inputs, *graph.initializers.values()))
        return {x.name for x in (*sources, *(y for node in nodes for y in node.outputs)) if x.name}

    def finished(self) -> onnx.ModelProto:
        """Give the edited model, without anything that no output needs."""
        self._set_outputs(list(self._graph.outputs))
        for body in self._bodies():
            _prune(body)
        for unused in [x for x in self._graph.inputs if not _is_used(x)]:
            self._graph.inputs.remove(unused)
        model = _unmasked(ir.serde.serialize_model(self._model))
        described = {info.name for graph in models.every_graph_of(self._original) for info in graph.value_info}
        for graph in models.every_graph_of(model):
            for at in reversed(range(len(graph.value_info))):
                if graph.value_info[at].name not in described:  # onnx-ir adds all that it knows
                    del graph.value_info[at]
        import_what_it_needs(model, self._original.opset_import, list(model.functions))
        return model


def _subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [each.as_graph() for each in node.attributes.values() if each.type is ir.AttributeType.GRAPH and each.value]


def _is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def _prune(graph: ir.Graph) -> None:
    """onnx-ir's own pass also drops unread results and sets attributes, and a fault may need them as they are."""
    for node in reversed(graph):
        is_dead = not any(map(_is_used, node.outputs))
        for body in _subgraphs(node):
            if is_dead:
                body.outputs.clear()
            _prune(body)
        if is_dead:
            graph.remove(node, safe=True)
    for name in [name for name, constant in graph.initializers.items() if not _is_used(constant)]:
        del graph.initializers[name]


def _masked(original: onnx.ModelProto) -> onnx.ModelProto:
    """onnx-ir has no maps and no sparse tensors, so they pass through it as opaque types and strings."""
    model = copy.deepcopy(original)
    for declared in _types(model):
        if "map_type" in str(declared):
            mask = onnx.TypeProto.Opaque(domain=_MASK, name=declared.SerializeToString().hex())
            declared.CopyFrom(onnx.TypeProto(opaque_type=mask))
    for _, each in models.every_attribute(model):
        if each.HasField("sparse_tensor"):
            each.CopyFrom(helper.make_attribute(_MASK + each.name, each.SerializeToString().hex()))
    return model


def _unmasked(model: onnx.ModelProto) -> onnx.ModelProto:
    for declared in _types(model):
        if declared.opaque_type.domain == _MASK:
            declared.ParseFromString(bytes.fromhex(declared.opaque_type.name))
    for _, each in models.every_attribute(model):
        if each.name.startswith(_MASK):
            each.ParseFromString(bytes.fromhex(each.s.decode()))
    return model


def _types(model: onnx.ModelProto) -> Iterator[onnx.TypeProto]:
    return (info.type for info in models.every_declaration(model) if not info.type.HasField("tensor_type"))
