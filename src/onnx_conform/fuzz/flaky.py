"""Make a case of a failure that does not repeat alone: with the earlier cases that it needs, if any can be found."""

from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from onnx_conform.cases.case import Case
from onnx_conform.cases.render import render
from onnx_conform.cases.stored import whole_case
from onnx_conform.fuzz.causes import Cause, cause_in, word_for
from onnx_conform.reduce.candidates import recomputed, true_values_by_name
from onnx_conform.reduce.nodes import piece_of
from onnx_conform.reduce.trials import Trial, Trials, after
from onnx_conform.results.signature import Level, Signature, signature
from onnx_conform.suite.reader import CaseFiles


def with_what_it_needs(drawn: Trial, small: Trial, trials: Trials) -> Trial:
    """`small` has failed too, though only in a used worker. The id names the earlier case, which does the harm."""
    word = word_for(signature(drawn.result, Level.SYMPTOM))
    needed = [whole_case(CaseFiles.of(task.files)) for task in trials.needed_before(drawn) if task.files]

    def failing(earlier: list[Case], case: Case) -> Trial | None:
        named = _named(case, cause_in(earlier[0], Signature(f"{word}_in_a_later_case")))
        with trials.in_a_fresh_worker():
            trial = trials.once.run_new(after(map(render, earlier), named))
        return trial if trial.result.status == drawn.result.status else None

    if not (needed and (best := failing(needed, drawn.case))):
        case = _named(drawn.case, cause_in(drawn.case, Signature(f"{word}_once")))
        attempts = drawn.result.attempts or (drawn.result.status, "pass")
        result = structs.replace(drawn.result, id=case.id, attempts=attempts, unoptimised=None)
        return replace(drawn, case=case, result=result)
    if small is not drawn:
        best = failing(needed, small.case) or best
    victim = best.case
    return next(filter(None, (failing([node, *needed[1:]], victim) for node in _single_nodes(needed[0]))), best)


def _named(case: Case, cause: Cause) -> Case:
    """By operators and type alone, since the case has not been made plain."""
    plain = replace(Cause.of_any_case(cause.symptom), ops=cause.ops, types=cause.types[:1])
    return replace(case, id=plain.case_id, no_flag_file=None, family=None)


def _single_nodes(case: Case) -> Iterator[Case]:
    if len(case.data_sets) == 1 and len(case.model.graph.node) > 1:
        values = true_values_by_name(case)
        edits = (piece_of(case.model, [at], values) for at in range(len(case.model.graph.node)))
        yield from filter(None, (recomputed(case, edit) for edit in edits))
