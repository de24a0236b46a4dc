"""Mutations of one node: the order of its operands, its attributes, its axes and its optional inputs."""

from collections.abc import Iterator
from typing import Any

import onnx
from onnx import NodeProto, helper

from onnx_conform.graph.nodes import attributes_of, rewired
from onnx_conform.operators.pairwise import label
from onnx_conform.patterns.pattern import Mutant
from onnx_conform.patterns.sketch import Sketch

BROADCASTING = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Sum", "Where", "Equal", "Less", "Greater", "And", "Or", "PRelu"}
)
_SWAPPABLE = dict.fromkeys([*BROADCASTING, "MatMul", "Gemm", "Concat", "Einsum"], 0) | {"Where": 1, "Clip": 1}
_FLAGS = (
    "keepdims", "transA", "transB", "ceil_mode", "count_include_pad", "allowzero", "noop_with_empty_axes",
    "select_last_index", "start",
)  # fmt: skip
# A few of these are taken by chance, so a change renames cases. `enumerations.py` gives every flag and mode.
_CHOICES: dict[str, tuple[Any, ...]] = dict.fromkeys(_FLAGS, (0, 1)) | {
    "alpha": (0.5, -2.0),
    "beta": (0.25, 0.0),
    "epsilon": (0.5,),
    "end": (-1,),
    "auto_pad": ("SAME_UPPER", "SAME_LOWER", "VALID"),
    "approximate": ("none", "tanh"),
    "Pad.mode": ("reflect", "edge"),
    "DepthToSpace.mode": ("DCR", "CRD"),
    "coordinate_transformation_mode": ("half_pixel", "asymmetric", "align_corners"),
    "nearest_mode": ("floor", "ceil"),
    "reduction": ("add", "max"),
}


def with_attributes(node: NodeProto, **values: Any) -> NodeProto:
    """A copy of the node with these attributes. None takes one away."""
    kept = [attribute for attribute in node.attribute if attribute.name not in values]
    node = rewired(node)
    node.ClearField("attribute")
    node.attribute.extend(kept + [helper.make_attribute(k, v) for k, v in values.items() if v is not None])
    return node


def with_value(node: NodeProto, name: str, value: Any) -> NodeProto:
    """The spec forbids explicit pads beside auto_pad, so either takes the other away."""
    return with_attributes(
        node, **{name: value}, **{"auto_pad": {"pads": None}, "pads": {"auto_pad": None}}.get(name, {})
    )


def swapped_inputs(node: NodeProto) -> list[str] | None:
    names, at = list(node.input), _SWAPPABLE.get(node.op_type)
    if at is None or len(set(names[at : at + 2]) - {""}) < 2:
        return None
    names[at], names[at + 1] = names[at + 1], names[at]
    return names


def operands_swapped(sketch: Sketch) -> Iterator[Mutant]:
    for node in sketch.nodes:
        if names := swapped_inputs(node):
            yield f"{node.output[0]}_swapped", sketch.changed(rewired(node, names))


def attribute_changed(sketch: Sketch) -> Iterator[Mutant]:
    for node in sketch.nodes:
        given = attributes_of(node)
        for name, about in sketch.schema(node).attributes.items():
            now = given.get(name, helper.get_attribute_value(about.default_value) if about.default_value.name else None)
            for value in _choices(sketch, node, name, given):
                if value != now:
                    yield f"{node.output[0]}_{name}_{label(value)}", sketch.changed(with_value(node, name, value))


def _choices(sketch: Sketch, node: NodeProto, name: str, given: dict[str, Any]) -> tuple[Any, ...]:
    x = sketch.sample.get(node.input[0]) if node.input else None
    rank = len(x.shape) if x else 0
    if name == "perm" and rank > 1:
        order = given.get(name, list(range(rank))[::-1])
        others = (order[1:] + order[:1], [order[1], order[0], *order[2:]], [*order[:-2], *order[:-3:-1]], sorted(order))
        return tuple(map(list, dict.fromkeys(map(tuple, others))))
    if name in ("strides", "dilations") and rank > 2:
        return ([2] + [1] * (rank - 3),)
    if name == "pads" and rank > 2 and node.op_type != "Pad":
        return ([1] + [0] * (2 * rank - 6) + [1],)
    return _CHOICES.get(f"{node.op_type}.{name}", _CHOICES.get(name, ()))


def attribute_left_out(sketch: Sketch) -> Iterator[Mutant]:
    for node in sketch.nodes:
        for name in attributes_of(node):
            if not sketch.schema(node).attributes[name].required:
                yield f"{node.output[0]}_default_{name}", sketch.changed(with_attributes(node, **{name: None}))


def another_axis(sketch: Sketch) -> Iterator[Mutant]:
    """Give a node each other axis, and also the same axis counted from the other end."""
    for node in sketch.nodes:
        schema = sketch.schema(node)
        x = sketch.sample.get(node.output[0] if node.op_type == "Unsqueeze" else node.input[0]) if node.input else None
        rank = len(x.shape) if x else 0
        axes = range(-rank, rank)
        if "axis" in schema.attributes and node.op_type not in ("DequantizeLinear", "QuantizeLinear"):
            now = attributes_of(node).get("axis", schema.attributes["axis"].default_value.i)
            for axis in (axis for axis in axes if axis != now):
                yield f"{node.output[0]}_axis_{label(axis)}", sketch.changed(with_attributes(node, axis=axis))
        for formal, name in zip(schema.inputs, node.input):
            if formal.name == "axes" and name in sketch.operands and node is sketch.readers(name)[0]:
                *rest, last = sketch.operands[name].numbers or (rank,)
                taken = {last, *(int(other) + turn for other in rest for turn in (-rank, 0, rank))}
                for axis in (axis for axis in axes if axis not in taken):
                    yield f"{name}_{label(axis)}", sketch.with_operand(name, sketch.operands[name].holding(*rest, axis))


def _without_optional_inputs(sketch: Sketch) -> Iterator[tuple[NodeProto, str, list[str]]]:
    for node in (node for node in sketch.nodes if node.op_type != "Loop"):  # which might never end
        for at, (formal, name) in enumerate(zip(sketch.schema(node).inputs, node.input)):
            if name and formal.option == onnx.defs.OpSchema.FormalParameterOption.Optional:
                yield node, formal.name.lower(), [*node.input[:at], "", *node.input[at + 1 :]]


def input_left_out(sketch: Sketch) -> Iterator[Mutant]:
    for node, formal, names in _without_optional_inputs(sketch):
        while names and not names[-1]:
            names.pop()
        yield f"{node.output[0]}_without_{formal}", sketch.changed(rewired(node, names))


def input_unnamed(sketch: Sketch) -> Iterator[Mutant]:
    """An empty name at the end of the inputs, where a rewrite that counts them expects a value."""
    for node, formal, names in _without_optional_inputs(sketch):
        if not names[-1]:
            yield f"{node.output[0]}_unnamed_{formal}", sketch.changed(rewired(node, names))
    for node in sketch.nodes:
        for absent in sketch.schema(node).inputs[len(node.input) :][:1]:
            yield f"{node.output[0]}_unnamed_{absent.name.lower()}", sketch.changed(rewired(node, [*node.input, ""]))
