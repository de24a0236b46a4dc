"""Make a failing case smaller for as long as it fails in the same way."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

from onnx_conform.generate.case import Case
from onnx_conform.oracle.nodes import require_known
from onnx_conform.repro import cuts
from onnx_conform.repro.candidates import cut_case, sliceable_shapes
from onnx_conform.repro.trials import Trial, Trials
from onnx_conform.results.records import Result
from onnx_conform.support.errors import Unsupported
from onnx_conform.support.text import plural
from onnx_conform.values.tensors import leaves

_MOST_ATTEMPTS = 400
_MOST_SECONDS = 20.0
_MOST_ELEMENTS = 1 << 20  # the oracle cannot be stopped halfway


def shrink(original: Trial, trials: Trials) -> tuple[Trial, str]:
    """The smallest version found, and a line that says how it went."""
    best, attempts, deadline = original, 0, time.monotonic() + _MOST_SECONDS
    obstacle = _why_not_sliced(original.case)
    candidates = _candidates(best, may_slice=not obstacle)
    while attempts < _MOST_ATTEMPTS and time.monotonic() < deadline:
        try:
            candidate = next(candidates)
        except StopIteration:
            break
        attempts += 1
        trial = candidate and trials.run_candidate(candidate, original.entry)
        if trial and _symptom(trial.result) == _symptom(original.result):
            best, candidates = trial, _candidates(trial, may_slice=not obstacle)
    if best is original:
        return best, f"Not shrunk: {obstacle or 'found no smaller input that fails in the same way'}."
    if _size(best.case) == _size(original.case):
        return best, f"Shrunk the shapes of empty inputs in {plural(attempts, 'attempt')}."
    return best, f"Shrunk from {_size(original.case)} to {_size(best.case)} in {plural(attempts, 'attempt')}."


def _symptom(result: Result) -> tuple[str, str | None, str]:
    return result.status, result.stage, result.cause


def _why_not_sliced(case: Case) -> str | None:
    try:
        require_known(case.model)
    except Unsupported as error:
        return str(error)
    return "the inputs are too large for the oracle" if _elements(case) > _MOST_ELEMENTS else None


def _candidates(trial: Trial, may_slice: bool) -> Iterator[Case | None]:
    case, sets = trial.case, trial.case.data_sets
    if len(sets) > 1:
        yield from (replace(case, data_sets=[data_set]) for data_set in sets)
        if len(sets) > 2:  # a backend that keeps state fails only after another data set
            yield from (replace(case, data_sets=sets[:at] + sets[at + 1 :]) for at in range(len(sets)))
    elif may_slice:
        shapes = sliceable_shapes(case)
        if cut := cuts.to_element(shapes, trial.result.worst_at):
            yield cut_case(case, cut)
        yield from (cut_case(case, cut) for cut in cuts.cuts(shapes))


def _elements(case: Case) -> int:
    fed = sum(tensor.data.size for data_set in case.data_sets for tensor in leaves(data_set.inputs))
    return fed + sum(math.prod(constant.dims) for constant in case.model.graph.initializer)


def _size(case: Case) -> str:
    count = len(case.data_sets)
    return plural(_elements(case), "input element") + (f" in {count} data sets" if count > 1 else "")
