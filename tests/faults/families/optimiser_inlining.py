"""An optimiser inlines local functions, and the branch that a constant condition chooses."""

import copy

import onnx
from onnx import numpy_helper

from faults.optimiser.graph import Step
from faults.optimiser.match import Match, Nodes
from faults.optimiser.names import defined_in, made_by, renamed
from faults.optimiser.rules import rule
from onnx_conform.operators import OPERATORS
from onnx_conform.oracle import nodes
from onnx_conform.values import models

_STANDARD = frozenset(name for _, name in OPERATORS)


@rule("If", flaws="names-clash initializers-lost returns-unmade-value skips-subgraphs")
def constant_if_inlined(m: Match, step: Step) -> Nodes:
    branch = step["then_branch" if m.constant(step.x).all() else "else_branch"]
    names = {} if m.has_flaw("names-clash") else {name: m.fresh() for name in sorted(defined_in(branch))}
    for constant in () if m.has_flaw("initializers-lost") else branch.initializer:
        m.new_constant(numpy_helper.to_array(constant), None, names.get(constant.name, constant.name))
    results = [(output.name, y) for output, y in zip(branch.output, step.outputs) if y]
    if m.has_flaw("returns-unmade-value"):  # it only renames what the branch's nodes make, and each value once
        results = [(x, y) for x, y in dict(results).items() if x in made_by(branch.node)]
    body = [renamed(node, names, not m.has_flaw("skips-subgraphs")) for node in branch.node]
    return body + [m.node("Identity", [names.get(x, x)], y) for x, y in results if names.get(x, x) != y]


def _inlined(m: Match, call: onnx.NodeProto) -> Nodes:
    function = models.called_function(call, models.functions_of(m.graph.source.model))
    if function is None:
        return [call]
    own, outer = nodes.opsets_of(function).get("", 0), m.graph.source.opsets.get("", 0)
    for node in models.walk(function.node):
        m.need(
            models.domain_of(node)
            or models.since_version(node.op_type, own) == models.since_version(node.op_type, outer)
        )
    if m.has_flaw("default-attributes-lost"):
        function = copy.deepcopy(function)
        function.ClearField("attribute_proto")
    prefix = function.name if m.has_flaw("calls-share-names") else m.fresh()
    names = {name: f"{prefix}/{name}" for name in (*function.input, *made_by(function.node))}
    given = {formal: actual for formal, actual in zip(function.input, call.input) if actual}
    if not m.has_flaw("omitted-input"):
        names |= {formal: "" for formal in function.input if formal not in given}
    # Copies, so that no name of the caller's can be captured by a subgraph of the body.
    result = [m.node("Identity", [actual], names[formal]) for formal, actual in given.items()]
    for node in nodes.with_arguments(function, call).node:
        result += _inlined(m, renamed(node, names, not m.has_flaw("skips-subgraphs")))
    return result + [m.node("Identity", [names[formal]], y) for formal, y in zip(function.output, call.output) if y]


@rule(
    flaws="calls-share-names default-attributes-lost omitted-input skips-subgraphs",
    needs=lambda ops: not ops <= _STANDARD,
)
def functions_inlined(m: Match, step: Step) -> Nodes:
    m.need(models.called_function(step.proto, models.functions_of(m.graph.source.model)))
    return _inlined(m, step.proto)
