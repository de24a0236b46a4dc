"""Every value of a node's flags and modes, as the `factors` of its operator's declaration list them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import onnx
from onnx import NodeProto

from onnx_conform.graph.nodes import attributes_of
from onnx_conform.operators import OPERATORS, schemas
from onnx_conform.operators.factors import Condition, Factor, Level
from onnx_conform.operators.pairwise import label, space_of
from onnx_conform.operators.sample import Sample
from onnx_conform.patterns.mutations.nodes import with_value
from onnx_conform.patterns.pattern import Mutant
from onnx_conform.patterns.sketch import Sketch

_KIND = onnx.defs.OpSchema.AttrType


class AttributeValue(NamedTuple):
    op: str
    name: str
    level: Level
    acts: bool  # or else the spec ignores it in its node


@cache
def enumerated(op: str) -> dict[str, Factor]:
    """By attribute, the factors whose levels are its values, and not classes of them."""
    operator, found = OPERATORS["", op], {}
    for factor in space_of(operator).factors.values():
        for name in {factor.name, *factor.covers} & operator.newest_schema.attributes.keys():
            kind = operator.newest_schema.attributes[name].type
            level = str if kind == _KIND.STRING else int if kind == _KIND.INT and name == factor.name else None
            if all(type(each) is level for each in factor.levels):
                found[name] = factor
    return dict(sorted(found.items()))


def _first_opset_with(value: AttributeValue, opset: int) -> int | None:
    """The checker does not know that a mode came later than its attribute, but the attribute's text does."""
    for each in range(opset, schemas.LAST_OPSET + 1):
        schema = schemas.of(value.op, each)
        if isinstance(value.level, int) or value.level in schema.attributes[value.name].description:
            return each
    return None


def _holds(condition: Condition, sketch: Sketch, node: NodeProto) -> bool:
    schema = sketch.schema(node)
    inputs, outputs = (
        {at: sketch.sample[name] for at, name in enumerate(names) if name in sketch.sample}
        for names in (node.input, node.output)
    )
    sample = Sample(schema, schemas.defaults(schema) | attributes_of(node), dict(inputs), dict(outputs))
    factors = space_of(OPERATORS["", node.op_type]).factors
    setting = {name: factors[name].read(sample) for name in condition.names}
    return all(level in factors[name].levels for name, level in setting.items()) and condition.holds(setting)


def _acts(sketch: Sketch, node: NodeProto, factor: Factor) -> bool:
    return not (factor.acts and sketch.sample) or _holds(factor.acts, sketch, node)


def _is_forbidden(sketch: Sketch, node: NodeProto, factor: Factor) -> bool:
    """Whether a rule of the declaration forbids the node. The checker and the oracle need not know that rule."""
    rules = space_of(OPERATORS["", node.op_type]).rules
    return any(factor.name in rule.forbids.names and _holds(rule.forbids, sketch, node) for rule in rules)


def values_in(sketch: Sketch, node: NodeProto) -> set[AttributeValue]:
    given = schemas.defaults(sketch.schema(node)) | attributes_of(node)
    return {
        AttributeValue(node.op_type, name, given[name], _acts(sketch, node, factor))
        for name, factor in enumerated(node.op_type).items()
        if name in given
    }


def other_values(sketch: Sketch, node: NodeProto) -> Iterator[tuple[AttributeValue, Mutant]]:
    """Give each flag and mode its other values, even where the spec ignores it, since a rewrite may heed it."""
    present = values_in(sketch, node)
    for name, factor in enumerated(node.op_type).items():
        for level in factor.levels if sketch.sample and name in sketch.schema(node).attributes else ():
            value = AttributeValue(node.op_type, name, level, _acts(sketch, node, factor))
            other, opset = with_value(node, name, level), _first_opset_with(value, sketch.opset)
            if opset and value not in present and not _is_forbidden(sketch, other, factor):
                mutant = replace(sketch.changed(other), opset=opset)
                yield value, (f"{node.output[0]}_{name}_{label(level)}", mutant)
