"""Which of a model's values are true ones, and which shapes no sound backend could change by rounding otherwise."""

import onnx

from onnx_conform.bounds import rules
from onnx_conform.diagnose.regions import READ_ONLY_THE_SHAPE, Region
from onnx_conform.diagnose.true_values import Certainty
from onnx_conform.operators import OPERATORS
from onnx_conform.reduce.candidates import shape_operands_of
from onnx_conform.values import models
from onnx_conform.values.tensors import Value, leaves

SURE, UNSURE = Certainty(), Certainty(is_true=False, is_exact=False, has_settled_shape=False)
_SHAPED_BY_THEIR_DATA = frozenset({
    "Compress", "ImageDecoder", "NonMaxSuppression", "NonZero", "StringNormalizer", "StringSplit", "Unique",
})  # fmt: skip


def certainty_after(model: onnx.ModelProto, region: Region, at: int, outputs: list[Value]) -> Certainty:
    """Of the outputs of a node that the oracle has run."""
    node, doubt = region.nodes[at], region.doubts.get(at)
    read = {name: region.values.certainties[name] for name in region.operands[at]}
    if not all(each.is_true for each in read.values()) or (doubt and doubt.basis == "undefined"):
        return UNSURE
    if doubt or any(models.subgraphs(node)):
        return Certainty(is_exact=False, has_settled_shape=False)
    deciding = read.keys() if node.op_type in _SHAPED_BY_THEIR_DATA else shape_operands_of([node], model) & read.keys()
    is_settled = all(each.has_settled_shape for each in read.values()) and all(read[x].is_exact for x in deciding)
    if node.op_type in READ_ONLY_THE_SHAPE:
        return Certainty(is_exact=is_settled)
    operator = OPERATORS.get((models.domain_of(node), node.op_type))
    types = [*filter(None, map(region.values.dtype, read)), *(x.dtype for x in leaves(outputs))]
    may_round = any(each.is_inexact for each in types) and not (operator and operator.rule is rules.BITS)
    is_exact = all(each.is_exact for each in read.values()) and not may_round and at not in region.random
    return Certainty(is_exact=is_exact, has_settled_shape=is_settled)
