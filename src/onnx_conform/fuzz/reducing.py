"""Cut a failing case down to what its failure needs. Attempts are counted, not timed, so the outcome is repeatable."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from onnx_conform.cases.case import Case
from onnx_conform.cases.refusal import grounds_for_refusal
from onnx_conform.fuzz.symptoms import symptom_of
from onnx_conform.reduce import simplifying
from onnx_conform.reduce.forests import smaller_forests
from onnx_conform.reduce.nodes import smaller_graphs
from onnx_conform.reduce.pieces import Pieces
from onnx_conform.reduce.trials import Trial, Trials

_MOST_ATTEMPTS = 300  # for each way
_COSTLY_CUTS, _COSTLY_PLAINER_STEPS = 10, 2  # of a crash or a hang, where each step costs a new worker
_FAULTS = ("wrong", "imprecise", "error", "crash", "timeout")
Way = Callable[[Case], Iterable[Case | None]]


def is_fault(trial: Trial) -> bool:
    """Of the subject: with a transform, that and not the backend."""
    result = trial.result
    if result.status not in _FAULTS or result.fault in ("backend", "backend-on-rewrite"):
        return False
    if result.status == "imprecise":  # a fused integer kernel's one step is a known trade
        return not any(output.has_wider_bound for data_set in trial.case.data_sets for output in data_set.outputs)
    return result.status != "error" or result.stage == "transform" or not grounds_for_refusal(trial.case.model)


def fewest_nodes(trial: Trial, trials: Trials) -> Trial:
    """A wrong value may have led to an error further on, and an error's words depend on what lies around it."""

    def is_alike(found: Trial) -> bool:
        return bool(found.result.kind) or (found.result.status, found.result.stage) == (status, stage)

    def is_the_same(found: Trial) -> bool:
        """To bypass a node may leave an invalid model that the checker misses, and that raises another error."""
        is_loose = stage == "transform" or trial.result.kind
        return is_alike(found) if is_loose else symptom_of(found.result) == symptom_of(trial.result)

    status, stage = trial.result.status, trial.result.stage
    if len(trial.case.data_sets) > 1:
        alone = [replace(trial.case, data_sets=[data_set]) for data_set in trial.case.data_sets]
        trial = _first(alone, trial, trials, is_alike) or trial
    if len(trial.case.data_sets) > 1:
        return trial
    trial = _first(_small_pieces(trial), trial, trials, is_alike) or trial
    return _repeatedly(smaller_graphs, trial, trials, is_the_same, _COSTLY_CUTS)


def plainest(trial: Trial, trials: Trials) -> Trial:
    def is_alike(found: Trial) -> bool:
        return symptom_of(found.result) == symptom_of(trial.result)

    def with_a_stand_in(case: Case) -> Iterator[Case]:
        for forms in simplifying.with_stand_ins(case):
            # The second search goes on where the first stopped, so two different stand-ins must fail.
            if (found := _first(forms, trial, trials, is_alike)) and _first(forms, trial, trials, is_alike):
                yield found.case

    if len(trial.case.data_sets) != 1:
        return trial
    ways: list[Way] = [with_a_stand_in, simplifying.with_plainer_neighbours, smaller_forests]
    ways += [simplifying.in_plainer_types, simplifying.with_less_said]
    for way in ways:
        trial = _repeatedly(way, trial, trials, is_alike, _COSTLY_PLAINER_STEPS)
    return trial


def _small_pieces(trial: Trial) -> Iterator[Case | None]:
    """Most faults need one node or two, and most of these attempts pass, which is cheaper than a crash or a hang."""
    graph, result = trial.case.model.graph, trial.result
    if len(graph.node) < 2:
        return
    pieces = Pieces(trial.case)
    suspects = (
        list(range(len(graph.node))) if result.output is None else pieces.behind(graph.output[result.output].name)
    )
    suspects.sort(key=lambda at: graph.node[at].op_type not in result.message)
    yield from (pieces.of([at]) for at in suspects)
    if len(graph.node) > 2:
        yield from (pieces.of([maker, at]) for at in suspects for maker in pieces.makers(at))
    if 2 < len(suspects) < len(graph.node):
        yield pieces.of(suspects)


def _first(
    candidates: Iterable[Case | None], trial: Trial, trials: Trials, is_alike: Callable[[Trial], bool]
) -> Trial | None:
    tried = trials.run_candidates(candidates, trial.entry)
    return next((found for found in tried if is_alike(found) and is_fault(found)), None)


def _repeatedly(way: Way, trial: Trial, trials: Trials, is_alike: Callable[[Trial], bool], costly_steps: int) -> Trial:
    budget = iter(range(_MOST_ATTEMPTS))
    for _ in range(costly_steps if trial.result.status in ("crash", "timeout") else _MOST_ATTEMPTS):
        if not (found := _first((case for _, case in zip(budget, way(trial.case))), trial, trials, is_alike)):
            break
        trial = found
    return trial
