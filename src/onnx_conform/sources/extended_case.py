"""Draw a declared case's inputs, and ask the oracle what they must give."""

import hashlib
from dataclasses import replace

import numpy as np
import onnx

from onnx_conform.bounds import long_sums
from onnx_conform.bounds.val import Val
from onnx_conform.cases.answered import answered, checks_little
from onnx_conform.cases.case import Case
from onnx_conform.cases.refusal import grounds_for_refusal
from onnx_conform.operators.declare import Draft, Graph, Target
from onnx_conform.operators.inputs import Input, Random
from onnx_conform.oracle.expect import Answer, expect
from onnx_conform.oracle.grounds import grounds_of
from onnx_conform.sources import extended_model
from onnx_conform.values import models
from onnx_conform.values.checks import ADVISORY, Doubt
from onnx_conform.values.compare import compare
from onnx_conform.values.dtypes import DType
from onnx_conform.values.expected import Expected
from onnx_conform.values.tensors import Map, Tensor, Value, leaves

_DRAWS = 40


class Flawed(ValueError):
    """No draw of a draft's inputs gives a case that is fit for the suite."""


def case_id(target: Target, draft: Draft, source: str = "extended") -> str:
    return f"{source}/{target.full_name}/{target.version}/{target.dtype.name}/{draft.name}"


def operators_of(target: Target, draft: Draft) -> set[str]:
    return {node.op_type for node in models.walk(extended_model.nodes(target, draft))}


def build_case(target: Target, draft: Draft, source: str = "extended", draws: int = _DRAWS) -> Case:
    """Random inputs can land on a tie, or cancel to nothing; then the next seed is tried."""
    name, is_large = case_id(target, draft, source), source == "large"
    try:
        for attempt in range(draws):
            seed = int.from_bytes(hashlib.sha256(f"{name} {attempt}".encode()).digest()[:4], "little")
            with np.errstate(all="ignore"):
                case, answers = _draw_case(name, target, draft, Random(seed), has_long_sums=is_large)
            flaw = _flaw(case, answers, draft)
            if flaw is None and is_large and _is_all_zero(case):
                flaw = "all its results are zero"
            if flaw is None:
                extended_model.declare_outputs(case, target.dtype)
                onnx.checker.check_model(case.model, full_check=True)
                return replace(case, may_refuse=case.may_refuse or grounds_for_refusal(case.model))
        raise Flawed(flaw)
    except Exception as error:
        error.add_note(f"while generating {name}")
        raise


def _draw_case(
    name: str, target: Target, draft: Draft, random: Random, has_long_sums: bool
) -> tuple[Case, list[Answer]]:
    first = draft.data_sets[0]
    drawn = [[draw(given, random, target.dtype) for given in inputs] for inputs in draft.data_sets]
    model = extended_model.unfinished_model(target, draft, drawn)
    if has_long_sums:
        onnx.helper.set_model_props(model, dict([long_sums.METADATA]))
    fed = [[value for value, given in zip(row, first) if given and not given.is_constant] for row in drawn]
    answers = [expect(model, inputs, draft.strict) for inputs in fed]
    if isinstance(draft, Graph) and draft.definition:
        answers[0].outputs = [_as_defined(answers[0].outputs[0], draft, drawn[0])]
    is_made_silent = draft.silent and grounds_of(answers).basis in ("specified", "policy", "silent")
    case = Case(name, model, [], "silent" if is_made_silent else "specified", draft.silent, family=target.full_name)
    return answered(case, fed, answers), answers


def draw(given: Input | None, random: Random, dtype: DType) -> Value:
    if given is not None and given.items is not None:
        return [draw(item, random, given.dtype or dtype) for item in given.items]
    if given is not None and given.keys is not None:
        values = given.tensor(random, dtype)
        assert values is not None
        return Map(given.keys, values)
    return None if given is None else given.tensor(random, dtype)


def _as_defined(of_graph: Expected, draft: Graph, inputs: list[Value]) -> Expected:
    """The definition's value, which must be inside the graph's bound."""
    assert draft.definition is not None
    named = {name: Val.from_tensor(x) for name, x in zip(draft.input_names, inputs) if isinstance(x, Tensor)}
    defined = draft.definition(**named).to_tensor()
    if compare(["y"], [of_graph], [defined]).mismatch:
        raise ValueError("the graph does not compute the definition")
    return replace(of_graph, value=defined)


def _is_all_zero(case: Case) -> bool:
    return not any(y.numbers().any() for output in case.data_sets[0].outputs for y in leaves(output.value))


def _flaw(case: Case, answers: list[Answer], draft: Draft) -> str | None:
    doubt = Doubt(case.basis, case.note or "") if case.basis in ADVISORY else case.doubt
    if doubt and (doubt.basis == "undefined" or not (draft.special or draft.silent)):
        return f"it is {doubt.basis}: {doubt.reason}"
    is_toothless = any(answer.too_wide for answer in answers) if draft.special else checks_little(answers)
    return "its bounds accept all zeros, or check little" if is_toothless and not doubt else None
