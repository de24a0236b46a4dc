"""Make a problem's piece small and, where that still fails, free of the user's values."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from onnx_conform.diagnose import stand_ins
from onnx_conform.diagnose.problems import symptom_of
from onnx_conform.generate.case import Case
from onnx_conform.repro.shrink import shrink
from onnx_conform.repro.trials import Trial, Trials
from onnx_conform.values import models
from onnx_conform.values.tensors import Map, Tensor

_SECONDS = 10.0  # for each way of shrinking
_DRAWS = ((0, stand_ins.PERIOD), (1, stand_ins.PERIOD), (2, None), (3, None))  # seeds and periods


UsersValues = Literal["none", "scalars", "attributes", "all"]


@dataclass(frozen=True)
class Small:
    trial: Trial
    users_values: UsersValues


def made_small(original: Trial, case_id: str, trials: Trials) -> Small:
    """The smallest that fails in a fresh worker too."""
    scalars = stand_ins.scalars_and_scales(original.case)
    drawn = _with_drawn_values(original, scalars, trials.hasty)
    small = drawn or Small(original, "all")
    if original.result.status != "timeout":  # each attempt would take as long
        small = replace(small, trial=_shrunk(_narrowed(small.trial, trials.hasty), trials.hasty))
    # Shrinking may have found the part of the user's values that any others would replace.
    last = None if drawn else _with_drawn_values(small.trial, scalars, trials.hasty)
    for candidate in filter(None, (last, small, drawn)):
        if _is_alike(again := _afresh(candidate.trial, case_id, trials), original):
            return Small(again, _held_by(again.case, candidate.users_values))
    return Small(_afresh(original, case_id, trials), "all")


def _held_by(case: Case, after_drawing: UsersValues) -> UsersValues:
    """Nothing is drawn in place of a map, or of the attributes in which ai.onnx.ml keeps a fitted model."""
    if after_drawing == "all" or any(isinstance(value, Map) for value in case.data_sets[0].inputs):
        return "all"
    is_fitted = any(node.domain == models.ML_DOMAIN and node.attribute for node in models.every_node(case.model))
    return "attributes" if is_fitted else after_drawing


def _shrunk(trial: Trial, trials: Trials) -> Trial:
    def dequantisers(case: Case) -> int:
        return sum(node.op_type == "DequantizeLinear" for node in models.every_node(case.model))

    again = trials.run_candidate(trial.case, trial.entry)  # without the unoptimised run, as the attempts will be
    # With float weights in place of quantised ones, it might fail for another reason than the model does.
    return shrink(again, trials, _SECONDS, lambda case: dequantisers(case) == dequantisers(trial.case))[0]


def _afresh(trial: Trial, case_id: str, trials: Trials) -> Trial:
    with trials.in_a_fresh_worker():
        return trials.run_new(replace(trial.case, id=case_id))


def _with_drawn_values(trial: Trial, scalars: Mapping[str, Tensor], trials: Trials) -> Small | None:
    """A fusion may need a scalar as it is, such as Gelu's root of 2."""

    def keeping(kept: set[str]) -> Trial | None:
        return _first(
            (stand_ins.with_drawn_values(trial.case, seed, period, kept) for seed, period in _DRAWS), trial, trials
        )

    plain = {name for name, x in scalars.items() if not stand_ins.may_be_learnt(x)}
    if found := keeping(plain):
        return Small(found, "none")
    found = keeping(set(scalars)) if len(plain) < len(scalars) else None
    return Small(found, "scalars") if found else None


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
    tried = trials.run_candidates(candidates, trial.entry)
    return next((found for found in tried if _is_alike(found, trial)), None)


def _is_alike(found: Trial, trial: Trial) -> bool:
    """A `wrong` must not fade to `imprecise`."""
    statuses = (trial.result.status, "wrong")
    return found.result.status in statuses and symptom_of(found.result) == symptom_of(trial.result)
