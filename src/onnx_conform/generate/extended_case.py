"""Draw a declared case's inputs, and ask the oracle what they must give."""

import hashlib

import numpy as np
import onnx

from onnx_conform.bounds import formats
from onnx_conform.bounds.val import Val, computed
from onnx_conform.generate import extended_model
from onnx_conform.generate.case import Case
from onnx_conform.operators.declare import Draft, Graph, Target
from onnx_conform.operators.inputs import Input, Random
from onnx_conform.oracle.evaluate import Evaluation, evaluate
from onnx_conform.oracle.expected import basis_of, expected_outputs, is_toothless
from onnx_conform.values import models
from onnx_conform.values.checks import ADVISORY
from onnx_conform.values.dtypes import DType
from onnx_conform.values.expected import DataSet
from onnx_conform.values.tensors import Tensor, Value

_DRAWS = 40


def case_id(target: Target, draft: Draft) -> str:
    return f"extended/{target.op}/{target.version}/{target.dtype.name}/{draft.name}"


def operators_of(target: Target, draft: Draft) -> set[str]:
    return {node.op_type for node in models.walk(extended_model.nodes(target, draft))}


def build_case(target: Target, draft: Draft) -> Case:
    """Random inputs can land on a tie, or cancel to nothing; then the next seed is tried."""
    name = case_id(target, draft)
    try:
        for attempt in range(_DRAWS):
            seed = int.from_bytes(hashlib.sha256(f"{name} {attempt}".encode()).digest()[:4], "little")
            with np.errstate(all="ignore"):
                case = _draw_case(name, target, draft, Random(seed))
            if (flaw := _flaw(case, draft)) is None:
                outputs = [[output.value for output in data_set.outputs] for data_set in case.data_sets]
                extended_model.declare_outputs(case.model, outputs, target.dtype, case.basis == "disputed")
                onnx.checker.check_model(case.model, full_check=True)
                return case
        raise ValueError(flaw)
    except Exception as error:
        error.add_note(f"while generating {name}")
        raise


def _draw_case(name: str, target: Target, draft: Draft, random: Random) -> Case:
    first = draft.data_sets[0]
    drawn = [[_draw(given, random, target.dtype) for given in inputs] for inputs in draft.data_sets]
    model = extended_model.unfinished_model(target, draft, drawn)
    fed = [[value for value, given in zip(row, first) if given and not given.is_constant] for row in drawn]
    evaluations = [evaluate(model, inputs) for inputs in fed]
    if isinstance(draft, Graph) and draft.definition:
        _centre_on_definition(evaluations[0], draft, drawn[0])
    outputs = [expected_outputs(evaluation, draft.strict) for evaluation in evaluations]
    basis, note = basis_of(evaluations, [output for row in outputs for output in row])
    if draft.silent and basis in ("specified", "policy", "silent"):
        basis, note = "silent", draft.silent
    return Case(name, model, [DataSet(*pair) for pair in zip(fed, outputs)], basis, note, family=target.op)


def _draw(given: Input | None, random: Random, dtype: DType) -> Value:
    if given is not None and given.items is not None:
        return [_draw(item, random, given.dtype or dtype) for item in given.items]
    return None if given is None else given.tensor(random, dtype)


def _centre_on_definition(evaluation: Evaluation, draft: Graph, inputs: list[Value]) -> None:
    assert draft.definition is not None
    named = {name: Val.from_tensor(x) for name, x in zip(draft.input_names, inputs) if isinstance(x, Tensor)}
    defined, (of_graph,) = draft.definition(**named), evaluation.outputs
    assert isinstance(of_graph, Val)
    distance = np.abs(np.asarray(defined.data - of_graph.data).astype(np.float64))
    if defined.shape != of_graph.shape or np.any(
        distance > of_graph.spread + formats.step(defined.dtype, defined.floats)
    ):
        raise ValueError("the graph does not compute the definition")
    evaluation.outputs = [computed(defined.dtype, defined.data, of_graph.spread + distance, ulps=0)]


def _flaw(case: Case, draft: Draft) -> str | None:
    if case.basis in ADVISORY:
        may_be = draft.special or draft.silent
        return None if may_be and case.basis != "undefined" else f"it is {case.basis}: {case.note}"
    outputs = [output for data_set in case.data_sets for output in data_set.outputs]
    return "its bounds accept all zeros, or check little" if any(map(is_toothless, outputs)) else None
