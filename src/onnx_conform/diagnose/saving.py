"""Make a problem's piece small and, where that still fails, free of the user's values."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

from onnx_conform.diagnose import stand_ins
from onnx_conform.diagnose.problems import symptom_of
from onnx_conform.generate.case import Case
from onnx_conform.repro.shrink import shrink
from onnx_conform.repro.trials import Trial, Trials

_SECONDS = 10.0  # for each way of shrinking
_DRAWS = ((0, stand_ins.PERIOD), (1, stand_ins.PERIOD), (2, None), (3, None))


@dataclass(frozen=True)
class Small:
    trial: Trial
    has_users_values: bool


def made_small(original: Trial, case_id: str, trials: Trials) -> Small:
    """The smallest that fails in a fresh worker too."""
    drawn = _with_drawn_values(original, trials.hasty)
    small = drawn or original
    if original.result.status != "timeout":  # each attempt would take as long
        small = _narrowed(small, trials.hasty)
        # Without the unoptimised run, which hasty attempts do not make.
        small = shrink(trials.hasty.run_candidate(small.case, original.entry), trials.hasty, _SECONDS)[0]
    # Shrinking may have found the part of the user's values that any others would replace.
    last = small if drawn else _with_drawn_values(small, trials.hasty)
    candidates = [(last, False), (drawn, False), (small, not drawn)]
    for candidate, has_users_values in candidates:
        if candidate and _is_alike(again := _afresh(candidate, case_id, trials), original):
            return Small(again, has_users_values)
    return Small(_afresh(original, case_id, trials), True)


def _afresh(trial: Trial, case_id: str, trials: Trials) -> Trial:
    with trials.in_a_fresh_worker():
        return trials.run_new(replace(trial.case, id=case_id))


def _with_drawn_values(trial: Trial, trials: Trials) -> Trial | None:
    return _first((stand_ins.with_drawn_values(trial.case, *draw) for draw in _DRAWS), trial, trials)


def _narrowed(trial: Trial, trials: Trials) -> Trial:
    """In a few bold steps, since the oracle takes seconds over a real layer."""
    deadline, settled = time.monotonic() + 3 * _SECONDS, set[int]()
    while time.monotonic() < deadline and (sizes := [x for x in stand_ins.sizes_in(trial.case) if x not in settled]):
        size = sizes[0]
        steps = sorted({to for to in (1, 2, size // 16, size // 4, size // 2) if 0 < to < size})
        found = _first((stand_ins.narrowed(trial.case, size, to) for to in steps), trial, trials)
        settled.add(size)
        trial = found or trial
    return trial


def _first(candidates: Iterable[Case | None], trial: Trial, trials: Trials) -> Trial | None:
    tried = (trials.run_candidate(case, trial.entry) for case in candidates if case)
    return next((found for found in tried if _is_alike(found, trial)), None)


def _is_alike(found: Trial, trial: Trial) -> bool:
    """A `wrong` must not fade to `imprecise`."""
    statuses = (trial.result.status, "wrong")
    return found.result.status in statuses and symptom_of(found.result) == symptom_of(trial.result)
