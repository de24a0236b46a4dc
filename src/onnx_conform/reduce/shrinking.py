"""Make a failing case smaller for as long as it fails in the same way."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from onnx_conform.cases.case import Case
from onnx_conform.oracle.nodes import require_known
from onnx_conform.reduce import tensors
from onnx_conform.reduce.forests import smaller_forests, tree_nodes
from onnx_conform.reduce.nodes import smaller_graphs
from onnx_conform.reduce.trials import Trial, Trials
from onnx_conform.repro.slicing import cut_case, sliceable_shapes
from onnx_conform.support.errors import Unsupported
from onnx_conform.support.text import plural
from onnx_conform.values import models
from onnx_conform.values.tensors import leaves

_MOST_ATTEMPTS = 400  # these two for each way of shrinking
_MOST_SECONDS = 20.0
_MOST_ELEMENTS = 1 << 20  # the oracle cannot be stopped halfway


def shrink(
    original: Trial, trials: Trials, seconds: float = _MOST_SECONDS, may_be: Callable[[Case], bool] = lambda _: True
) -> tuple[Trial, str]:
    """The smallest version found, and a line that says how it went."""
    obstacle = _why_not_sliced(original.case)
    best, attempts = original, 0
    for way in (_fewer_data_sets, _smaller_graphs, _smaller_tensors, _smaller_forests):
        if way is _fewer_data_sets or (not obstacle and len(best.case.data_sets) == 1):
            best, made = _smallest(best, way, trials, seconds, may_be)
            attempts += made
    if best is original:
        return best, f"Not shrunk: {obstacle or 'found no smaller graph or input that fails in the same way'}."
    return best, f"Shrunk {_what_shrank(original.case, best.case)} in {plural(attempts, 'attempt')}."


def _what_shrank(old: Case, new: Case) -> str:
    before, after = models.node_count(old.model), models.node_count(new.model)
    changes = [f"from {plural(before, 'node')} to {after}"] if max(before, after) > 1 else []
    if tree_nodes(new.model) not in (0, tree_nodes(old.model)):
        changes.append(f"from {plural(tree_nodes(old.model), 'tree node')} to {tree_nodes(new.model)}")
    if _size(new) != _size(old):
        changes.append(f"from {_size(old)} to {_size(new)}")
    return " and ".join(changes) or "the outputs or empty inputs"


def _smallest(
    best: Trial,
    way: Callable[[Trial], Iterator[Case | None]],
    trials: Trials,
    seconds: float,
    may_be: Callable[[Case], bool],
) -> tuple[Trial, int]:
    """And the number of attempts."""
    attempts, deadline, candidates = 0, time.monotonic() + seconds, way(best)
    while attempts < _MOST_ATTEMPTS and time.monotonic() < deadline:
        try:
            candidate = next(candidates)
        except StopIteration:
            break
        attempts += 1
        trial = trials.run_candidate(candidate, best.entry) if candidate and may_be(candidate) else None
        if trial and trial.symptom == best.symptom:
            best, candidates = trial, way(trial)
    return best, attempts


def _why_not_sliced(case: Case) -> str | None:
    try:
        require_known(case.model)
    except Unsupported as error:
        return str(error)
    return "the inputs are too large for the oracle" if _elements(case) > _MOST_ELEMENTS else None


def _fewer_data_sets(trial: Trial) -> Iterator[Case]:
    case, sets = trial.case, trial.case.data_sets
    if len(sets) > 1:
        yield from (replace(case, data_sets=[data_set]) for data_set in sets)
    if len(sets) > 2:  # a backend that keeps state fails only after another data set
        yield from (replace(case, data_sets=sets[:at] + sets[at + 1 :]) for at in range(len(sets)))


def _smaller_graphs(trial: Trial) -> Iterator[Case | None]:
    return smaller_graphs(trial.case)


def _smaller_tensors(trial: Trial) -> Iterator[Case | None]:
    shapes = sliceable_shapes(trial.case)
    if cut := tensors.to_element(shapes, trial.result.worst_at):
        yield cut_case(trial.case, cut)
    yield from (cut_case(trial.case, cut) for cut in tensors.cuts(shapes))


def _smaller_forests(trial: Trial) -> Iterator[Case | None]:
    return smaller_forests(trial.case)


def _elements(case: Case) -> int:
    fed = sum(tensor.data.size for data_set in case.data_sets for tensor in leaves(data_set.inputs))
    return fed + sum(math.prod(constant.dims) for constant in case.model.graph.initializer)


def _size(case: Case) -> str:
    count = len(case.data_sets)
    return plural(_elements(case), "input element") + (f" in {count} data sets" if count > 1 else "")
