"""Build the derived cases with empty tensors, leaving out those that are invalid or that the spec calls undefined."""

from collections.abc import Iterable, Iterator
from itertools import islice

from onnx_conform.cases.case import Case
from onnx_conform.operators import emptying
from onnx_conform.operators.declare import Draft, Operator
from onnx_conform.operators.emptying import EmptyCase, EmptyCut, planned
from onnx_conform.oracle import bodies
from onnx_conform.oracle.evaluate import CannotEvaluate, evaluate, to_value
from onnx_conform.sources.extended_case import Flawed, build_case, case_id
from onnx_conform.suite.selection import Selection
from onnx_conform.support.errors import Unsupported
from onnx_conform.values import models
from onnx_conform.values.checks import ADVISORY
from onnx_conform.values.tensors import Shape, Value, leaves

_INVALID = (CannotEvaluate, Unsupported, Flawed, *models.CHECKER_ERRORS)
_MOST_ADVISORY_TRIES = 6


def empty_cases(operator: Operator, selection: Selection) -> Iterator[Case]:
    invalid: set[EmptyCut] = set()
    for target in emptying.targets(operator):
        if selection.may_take_under(case_id(target, Draft(""))):
            for empty in planned(operator, target):
                if selection.takes_id(id_of(empty)) and (case := best_case(empty, invalid)):
                    yield case


def id_of(empty: EmptyCase) -> str:
    return case_id(empty.target, Draft(empty.name))


def best_case(empty: EmptyCase, invalid: set[EmptyCut]) -> Case | None:
    """The first that binds, or else the first. `invalid` gains the cuts that other cases then need not try."""
    first = None
    for cut, case in islice(_valid_cases(empty, invalid), _MOST_ADVISORY_TRIES):
        first = first or case
        if cut.dimension.may_be_refused:  # such cuts come last
            break
        if case.basis not in ADVISORY:
            return _fair_to_bodies(case)
    return first and _fair_to_bodies(first)


def _fair_to_bodies(case: Case) -> Case:
    """Many of onnx's function bodies reshape with 0 or -1, which mean something else beside an empty axis."""
    for opset in bodies.opsets_to_expand_at(case.model):
        if case.may_refuse and case.basis == "disputed":
            break
        try:
            expansion = bodies.expanded(case.model, opset)
            if "Reshape" not in models.operators(expansion):
                continue
            data_set = case.data_sets[len(case.data_sets) // 2]
            outputs = evaluate(expansion, data_set.inputs).outputs
        except (bodies.BrokenBody, CannotEvaluate):
            outputs = []
        if not outputs or any(held.is_open for held in outputs):
            case.may_refuse = case.may_refuse or "onnx's own function body cannot reshape this empty tensor"
        elif _shapes(to_value(held.item) for held in outputs) != _shapes(y.value for y in data_set.outputs):
            case.basis, case.note = "disputed", "onnx's own function body gives this empty tensor another shape"
    return case


def _shapes(values: Iterable[Value]) -> list[Shape]:
    return [x.shape for x in leaves(list(values))]


def _valid_cases(empty: EmptyCase, invalid: set[EmptyCut]) -> Iterator[tuple[EmptyCut, Case]]:
    for cut in empty.cuts:
        if cut in invalid:
            continue
        try:
            case = build_case(empty.target, cut.draft(empty.name), draws=1)
        except _INVALID:
            invalid.add(cut)
            continue
        if cut.dimension.may_be_refused and not case.may_refuse:
            case.may_refuse = f"{empty.target.op}-{empty.target.version} does not say whether this axis may be empty"
        if cut.dimension.leaves_result_open:
            case.basis = "disputed"  # a formula for the shape may not be meant for it either
        yield cut, case
