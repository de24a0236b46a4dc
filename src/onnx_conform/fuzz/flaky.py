"""Make a case of a failure that does not repeat alone: with the earlier cases that it needs, if any can be found."""

from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from onnx_conform.cases.case import Case
from onnx_conform.cases.render import render
from onnx_conform.cases.stored import whole_case
from onnx_conform.fuzz.causes import Culprit, culprit_in
from onnx_conform.fuzz.symptoms import Symptom, symptom_of
from onnx_conform.reduce.pieces import Pieces
from onnx_conform.reduce.trials import Trial, Trials, after
from onnx_conform.suite.reader import CaseFiles


def with_what_it_needs(drawn: Trial, small: Trial, trials: Trials) -> Trial:
    """`small` has failed too, though only in a used worker. The id names the earlier case, which does the harm."""
    word = symptom_of(drawn.result).word
    needed = [whole_case(CaseFiles.of(task.files)) for task in trials.needed_before(drawn) if task.files]

    def failing(earlier: list[Case], case: Case) -> Trial | None:
        named = _named(case, culprit_in(earlier[0], Symptom(f"{word}_in_a_later_case")))
        with trials.in_a_fresh_worker():
            trial = trials.hasty.run_new(after(map(render, earlier), named))
        return trial if trial.result.status == drawn.result.status else None

    if not (needed and (best := failing(needed, drawn.case))):
        case = _named(drawn.case, culprit_in(drawn.case, Symptom(f"{word}_once")))
        attempts = drawn.result.attempts or (drawn.result.status, "pass")
        result = structs.replace(drawn.result, id=case.id, attempts=attempts, unoptimised=None)
        return replace(drawn, case=case, result=result)
    if small is not drawn:
        best = failing(needed, small.case) or best
    victim = best.case
    return next(filter(None, (failing([node, *needed[1:]], victim) for node in _single_nodes(needed[0]))), best)


def _named(case: Case, culprit: Culprit) -> Case:
    """By operators and type alone, since the case has not been made plain."""
    plain = replace(Culprit.of_any_case(culprit.symptom), ops=culprit.ops, types=culprit.types[:1])
    return replace(case, id=plain.case_id, no_flag_file=None, family=None)


def _single_nodes(case: Case) -> Iterator[Case]:
    if len(case.data_sets) == 1 and len(case.model.graph.node) > 1:
        pieces = Pieces(case)
        yield from filter(None, (pieces.of([at]) for at in range(len(pieces.nodes))))
