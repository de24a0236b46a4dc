"""Make a problem's piece small and, where that still fails, free of the user's names and values."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from onnx_conform.cases.answered import answered
from onnx_conform.cases.case import Case
from onnx_conform.cases.render import render
from onnx_conform.diagnose.problems import symptom_of
from onnx_conform.diagnose.regions import QUANTISERS
from onnx_conform.oracle.expect import expect
from onnx_conform.reduce import anonymising, drawn_values
from onnx_conform.reduce.shrinking import shrink
from onnx_conform.reduce.trials import Trial, Trials
from onnx_conform.values import models

_SECONDS = 10.0  # for each way of shrinking
_DRAWS = ((0, drawn_values.PERIOD), (1, drawn_values.PERIOD), (2, None), (3, None))  # seeds and periods


class Holding(NamedTuple):
    """What a case holds of the user's, because it does not fail without."""

    values: drawn_values.Kept = "none"
    names: bool = False


@dataclass(frozen=True)
class Small:
    trial: Trial
    holds: Holding


def made_small(original: Trial, case_id: str, trials: Trials) -> Small:
    """The smallest that fails in a fresh worker too."""
    plain = _without_names(original, trials.hasty)
    drawn = _with_drawn_values(plain, trials.hasty)
    small = drawn or plain
    if original.result.status != "timeout":  # each attempt would take as long
        small = replace(small, trial=_shrunk(_narrowed(small.trial, trials.hasty), trials.hasty))
    # Shrinking may have found the part of the user's values that any others would replace.
    last = None if small.holds.values == "none" else _with_drawn_values(small, trials.hasty)
    for candidate in filter(None, (last, small, drawn, plain)):
        if _is_alike(again := _afresh(candidate.trial, case_id, trials), original):
            kept = max(candidate.holds.values, drawn_values.undrawable_in(again.case), key=drawn_values.KEPT.index)
            return Small(again, candidate.holds._replace(values=kept))
    return Small(_afresh(original, case_id, trials), Holding("all", names=True))


def _without_names(trial: Trial, trials: Trials) -> Small:
    """A fault may need them, as a kernel does the name of a local function."""
    case = replace(trial.case, note=None, doubt=None, basis="specified")  # a note may name a node
    bare = anonymising.stripped(case.model)
    for model, has_names in ((anonymising.renamed(bare), False), (bare, True)):
        inputs = case.data_sets[0].inputs
        if found := _first([answered(replace(case, model=model), [inputs], [expect(model, inputs)])], trial, trials):
            return Small(found, Holding("all", has_names))
    return Small(trial, Holding("all", names=True))


def _shrunk(trial: Trial, trials: Trials) -> Trial:
    def quantisers(case: Case) -> int:
        return sum(node.op_type in QUANTISERS for node in models.every_node(case.model))

    again = trials.run_candidate(trial.case, trial.entry)  # without the unoptimised run, as the attempts will be
    # With float values in place of quantised ones, it might fail for another reason than the model does.
    return shrink(again, trials, _SECONDS, lambda case: quantisers(case) == quantisers(trial.case))[0]


def _afresh(trial: Trial, case_id: str, trials: Trials) -> Trial:
    with trials.in_a_fresh_worker():
        return trials.run_new(replace(trial.case, id=case_id))


def _with_drawn_values(small: Small, trials: Trials) -> Small | None:
    """With less of the user's than it has. A fusion may need a scalar as it is, such as Gelu's root of 2."""
    tried = []
    for kept in drawn_values.KEPT[: drawn_values.KEPT.index(small.holds.values)]:
        cases = (drawn_values.with_drawn_values(small.trial.case, seed, period, kept) for seed, period in _DRAWS)
        first = next(cases)
        if (content := first and render(first).files) and content in tried:  # it has nothing of that sort
            continue
        tried.append(content)
        if found := _first(chain([first], cases), small.trial, trials):
            return Small(found, small.holds._replace(values=kept))
    return None


def _narrowed(trial: Trial, trials: Trials) -> Trial:
    """In a few bold steps, since the oracle takes seconds over a real layer."""
    deadline, settled = time.monotonic() + 3 * _SECONDS, set[int]()
    while time.monotonic() < deadline and (sizes := [x for x in drawn_values.sizes_in(trial.case) if x not in settled]):
        size = sizes[0]
        steps = sorted({to for to in (1, 2, size // 16, size // 4, size // 2) if 0 < to < size})
        found = _first((drawn_values.narrowed(trial.case, size, to) for to in steps), trial, trials)
        settled.add(size)
        trial = found or trial
    return trial


def _first(candidates: Iterable[Case | None], trial: Trial, trials: Trials) -> Trial | None:
    tried = trials.run_candidates(candidates, trial.entry)
    return next((found for found in tried if _is_alike(found, trial)), None)


def _is_alike(found: Trial, trial: Trial) -> bool:
    """A `wrong` must not fade to `imprecise`."""
    statuses = (trial.result.status, "wrong")
    return found.result.status in statuses and symptom_of(found.result) == symptom_of(trial.result)
