"""How much of a model's arithmetic each node does."""

import math

import onnx

from onnx_conform.bounds import rules
from onnx_conform.diagnose.regions import Region
from onnx_conform.diagnose.true_values import Dependence
from onnx_conform.oracle.nodes import sample_of
from onnx_conform.values import models
from onnx_conform.values.size_operators import READ_SIZES


def work_of(model: onnx.ModelProto, region: Region, at: int) -> float:
    """One for each product that it adds up, or else for each element that it computes. Every node counts for 1."""
    node, values, operator = region.nodes[at], region.values, region.operator(at)
    known = [name for name in region.operands[at] if name in values]
    made = [name for name in node.output if name in values]
    only_moves = (operator and operator.rule is rules.BITS) or region.op(at) in READ_SIZES
    is_folded = made and values.origins[made[0]] is Dependence.WEIGHTS
    if only_moves or is_folded or any(models.subgraphs(node)):
        return 1
    if operator and at not in region.unjudged:
        if not (operator.terms and made):
            tables = {name for each in operator.lookups for name in node.input[each.table : each.table + 1]}
            return max([1, *(values.elements(name) for name in (*made, *known) if name not in tables)])
        return max(values.elements(made[0]) * operator.terms(sample_of(model, node, values)), 1)
    # It may well be a product, in which each row of the first operand meets all the weights.
    rows = math.prod((values.shape(known[0]) or ())[:-1]) if known and known[0] == region.operands[at][0] else 1
    weights = sum(values.elements(name) for name in known if values.origins[name] is Dependence.WEIGHTS)
    may_be_a_product = operator is None or operator.terms
    return max(*map(values.elements, (*made, *known)), rows * weights if may_be_a_product else 1, 1)
