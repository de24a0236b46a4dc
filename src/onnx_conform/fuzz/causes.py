"""What tells one cause of failure from another, once a case holds nothing that the failure does not need."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from onnx_conform.bounds.formats import is_subnormal
from onnx_conform.cases.case import Case
from onnx_conform.cases.subject import leading_type
from onnx_conform.reduce.habits import habits_in
from onnx_conform.reduce.simplifying import ANY_NEIGHBOUR
from onnx_conform.reduce.trials import Trial
from onnx_conform.results.messages import skeleton
from onnx_conform.results.signature import Level, Signature, signature
from onnx_conform.suite.records import digest
from onnx_conform.values import dtypes, models
from onnx_conform.values.dataflow import operator_pairs
from onnx_conform.values.tensors import Tensor, leaves

_EVERYWHERE = ("f32", "i32", "i64", "bool")  # as scales, indices and conditions
_NAME_CHARACTERS = 80
_NUMBERED_MODES = ("accuracy_level", "bits", "expert_weight_bits")  # of onnxruntime's operators


@dataclass(frozen=True)
class Cause:
    symptom: Signature
    ops: tuple[str, ...]  # their full names, in order, each once
    edges: frozenset[tuple[str, str]]
    types: tuple[str, ...]  # the case's own, then any unusual ones
    attributes: frozenset[str]  # each a name, or `name=value` where the value selects other code
    is_empty: bool  # some tensor is
    is_special: bool  # some operand holds NaN, an infinity, a subnormal or -0
    needs_neighbours: bool  # that `ops` does not show: any, or one of the same operator
    is_nested: bool  # in a subgraph or a function, where innocent nodes are harder to cut away
    habits: frozenset[str] = frozenset()  # of its file
    attribute_names: frozenset[str] = field(default=frozenset(), compare=False)  # with a fitted model's
    skeleton: str = field(default="", compare=False)  # of an error's message, for the id

    @classmethod
    def of_any_case(cls, symptom: Signature) -> "Cause":
        return cls(symptom, (), frozenset(), ("any",), frozenset(), False, False, False, False)

    @property
    def is_graph(self) -> bool:
        return (len(self.ops) > 1 or self.needs_neighbours) and not self.is_nested

    @property
    def telling_ops(self) -> set[str]:
        """A subgraph needs some node, and is left with an Identity where any would do."""
        return set(self.ops) - ({"Identity"} if self.is_nested and len(self.ops) > 1 else set())

    def explains(self, other: "Cause") -> bool:
        mine, theirs = set(self.ops), set(other.ops)
        if (self.symptom, self.habits) != (other.symptom, other.habits):
            return False
        # A message tells causes apart, but cannot tell that two are one: a compiler may have one for every fault.
        if self.symptom.message and len(mine) > 1:
            return mine <= theirs
        if other.is_nested and (mine <= theirs or (self.is_nested and theirs <= mine)):
            return self.is_nested or self.types[0] == other.types[0]
        needs_more = (self.is_empty and not other.is_empty) or (self.is_special and not other.is_special)
        if needs_more or self.needs_neighbours != other.needs_neighbours:
            return False
        # An attribute may have stayed only because the shapes need it, and one bad fusion may lose any of several.
        is_set_alike = len(mine) > 1 or self.attributes <= other.attributes or other.attributes <= self.attributes
        return (mine, self.types) == (theirs, other.types) and is_set_alike

    @property
    def case_id(self) -> str:
        """The id is the same in every campaign, so that a config can name it and shards' findings merge."""
        if self.skeleton:
            words = [digest(self.skeleton.encode())[:6]]
        else:
            traits = {"empty": self.is_empty, "special_values": self.is_special, "in_a_graph": self.needs_neighbours}
            words = [*self.types[1:], *(word for word, holds in traits.items() if holds), *sorted(self.attributes)]
        ops = "_".join(self.ops) or "any_operator"
        name = re.sub(r"\W+", "_", "_".join([word_for(self.symptom), *sorted(self.habits), *words]))
        return f"fuzz/{ops[:_NAME_CHARACTERS]}/{self.types[0]}/{name[:_NAME_CHARACTERS]}"


def word_for(symptom: Signature) -> str:
    """How a finding's id spells the symptom."""
    return "_".join(filter(None, [symptom.outcome, symptom.kind]))


def cause_of(trial: Trial) -> Cause:
    cause = cause_in(trial.case, signature(trial.result, Level.SYMPTOM))
    return replace(cause, skeleton=skeleton(trial.result.message)) if trial.result.status == "error" else cause


def cause_in(case: Case, symptom: Signature) -> Cause:
    model, first, functions = case.model, case.data_sets[0], models.functions_of(case.model)
    nodes = [node for node in models.every_node(model) if node.name != ANY_NEIGHBOUR]
    ops = tuple(dict.fromkeys(models.operator_name(node, functions) for node in nodes))
    operands = [*leaves(first.inputs), *(models.tensor_of(x) for x in model.graph.initializer)]
    tensors = [*operands, *leaves([output.value for output in first.outputs])]
    present = [dtype.name for dtype in dtypes.ALL if any(x.dtype is dtype for x in tensors)]
    lead = present[0] if present and len(model.graph.node) > 1 else leading_type(model.graph)
    return Cause(
        symptom,
        ops=ops,
        edges=operator_pairs(nodes, functions),
        types=(lead, *(name for name in present if name not in (lead, *_EVERYWHERE))),
        attributes=frozenset(word for node in nodes for word in _settings(node)),
        is_empty=any(not x.data.size for x in tensors),
        is_special=any(map(_has_special_values, operands)),
        needs_neighbours=len(model.graph.node) > max(len(ops), 1),
        is_nested=bool(model.functions) or any(any(models.subgraphs(node)) for node in model.graph.node),
        habits=habits_in(model),
        attribute_names=frozenset(each.name for node in nodes for each in node.attribute),
    )


def _settings(node: onnx.NodeProto) -> list[str]:
    """In ai.onnx.ml, lists and tensors hold the fitted model, and every node has them."""
    if node.domain == models.CONTRIB_DOMAIN:
        return [f"{each.name}={each.i}" if each.name in _NUMBERED_MODES else _spelt(each) for each in node.attribute]
    if node.domain != models.ML_DOMAIN:
        return [_spelt(each) for each in node.attribute if not each.HasField("g")]
    single = [each for each in node.attribute if each.type in (each.INT, each.FLOAT, each.STRING)]
    numbered = [each for each in single if each.name in ("post_transform", "aggregate_function") and not each.s]
    named = [each for each in single if each not in numbered and each.name not in ("n_targets", "n_supports")]
    return [*map(_spelt, named), *(f"{each.name}={each.i}" for each in numbered)]


def _spelt(attribute: onnx.AttributeProto) -> str:
    """A mode selects other code, so its value counts."""
    return f"{attribute.name}={attribute.s.decode()}" if re.fullmatch(rb"[A-Za-z_]+", attribute.s) else attribute.name


def _has_special_values(x: Tensor) -> bool:
    if not x.dtype.is_float:
        return False
    numbers = x.numbers()
    return bool(np.any(~np.isfinite(numbers) | is_subnormal(x.dtype, numbers) | (numbers == 0) & np.signbit(numbers)))
