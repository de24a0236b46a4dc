"""The reducer for a case: its passes by name, and what an attempt costs."""

import hashlib
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import onnx
from msgspec import msgpack, structs

from onnx_conform.cases.case import Case
from onnx_conform.oracle.nodes import require_known
from onnx_conform.reduce import forests, habits, nodes, simplifying, tensors
from onnx_conform.reduce.candidates import Edit, recomputed
from onnx_conform.reduce.engine import AnyTwo, Pass, Reducer
from onnx_conform.reduce.trials import Trial, Trials
from onnx_conform.results.records import FAILURES
from onnx_conform.results.signature import Level, fail_alike
from onnx_conform.support.errors import Unsupported
from onnx_conform.support.text import plural
from onnx_conform.values import dtypes, models
from onnx_conform.values.tensors import Value, leaves
from onnx_conform.workers.outputs_file import as_plain

Candidate = Edit | Case
CaseReducer = Reducer[Trial, Candidate]
StillFails = Callable[[Trial], bool]

# What an attempt costs on top of 1, roughly in proportion to its time.
_ELEMENTS_FOR_1, _F64_FACTOR = 1 << 14, 64  # the oracle works float64 out with mpmath
_OF_A_NEW_WORKER, _OF_A_SECOND_OF_TIMEOUT = 30, 8
_CHEAPER_IF_INVALID = 8  # it is mostly refused early, and never run
_MOST_ELEMENTS = 1 << 20  # past this only the boldest cuts are tried, as the oracle cannot be stopped halfway


def _fewer_data_sets(trial: Trial) -> Iterator[Case]:
    case, sets = trial.case, trial.case.data_sets
    if len(sets) > 1:
        yield from (replace(case, data_sets=[data_set]) for data_set in sets)
    if len(sets) > 2:  # a backend that keeps state fails only after another data set
        yield from (replace(case, data_sets=sets[:at] + sets[at + 1 :]) for at in range(len(sets)))


def _with_the_oracle(
    edits: Callable[[Trial], Iterable[Edit | AnyTwo[Edit]]], most_elements: float = _MOST_ELEMENTS
) -> Pass[Trial, Candidate]:
    def candidates(trial: Trial) -> Iterable[Edit | AnyTwo[Edit]]:
        case = trial.case
        fits = len(case.data_sets) == 1 and not unknown_to_the_oracle(case) and _elements(case) <= most_elements
        return edits(trial) if fits else ()

    return candidates


SHRINKING: dict[str, Pass[Trial, Candidate]] = {
    "data sets": _fewer_data_sets,
    "habits": lambda trial: habits.tidier(trial.case),
    "axes": _with_the_oracle(tensors.shorter_axes, math.inf),
    "pieces": _with_the_oracle(nodes.small_pieces),
    "inlining": _with_the_oracle(nodes.inlined),
    "nodes": _with_the_oracle(nodes.fewer_nodes),
    "subgraphs": _with_the_oracle(nodes.smaller_bodies),
    "tensors": _with_the_oracle(tensors.slices),
    "forests": _with_the_oracle(forests.smaller_forests),
}
SIMPLIFYING: dict[str, Pass[Trial, Candidate]] = {
    "neutral nodes": _with_the_oracle(simplifying.neutral_nodes),
    "operators": _with_the_oracle(simplifying.simpler_nodes),
    "types": _with_the_oracle(simplifying.simpler_types),
    "attributes": _with_the_oracle(simplifying.fewer_attributes),
}


def passes(*names: str) -> dict[str, Pass[Trial, Candidate]]:
    return {name: (SHRINKING | SIMPLIFYING)[name] for name in names}


def reducer_of(trial: Trial, trials: Trials) -> CaseReducer:
    if trials.runs_once:  # so no attempt will say this
        trial = replace(trial, result=structs.replace(trial.result, unoptimised=None))
    return Reducer(trial, partial(_attempt, trials), _key)


def _attempt(trials: Trials, best: Trial, candidate: Candidate) -> tuple[Trial | None, int]:
    case = candidate if isinstance(candidate, Case) else recomputed(best.case, candidate)
    if case is None:
        assert isinstance(candidate, Edit)
        return None, 1 + _work(candidate.model, list(candidate.values.values())) // _CHEAPER_IF_INVALID
    cost = 1 + _work(case.model, case.data_sets[0].inputs)
    trial = trials.run_candidate(case, best.entry)
    status, stage = trial.result.status, trial.result.stage
    cost += _OF_A_NEW_WORKER if status in ("crash", "timeout") else 0
    cost += int(_OF_A_SECOND_OF_TIMEOUT * trials.timeouts[stage or "run"]) if status == "timeout" else 0
    return trial if status in (*FAILURES, "differs") else None, cost


def _key(candidate: Candidate) -> Hashable:
    if isinstance(candidate, Case):
        values = [[*each.inputs, *(y.value for y in each.outputs)] for each in candidate.data_sets]
    else:
        values = [[candidate.values.get(info.name) for info in models.fed_inputs(candidate.model.graph)]]
    content = candidate.model.SerializeToString(deterministic=True), list(map(as_plain, values))
    return hashlib.sha256(msgpack.encode(content)).digest()


def unknown_to_the_oracle(case: Case) -> str | None:
    try:
        require_known(case.model)
    except Unsupported as error:
        return str(error)
    return None


def _work(model: onnx.ModelProto, inputs: list[Value]) -> int:
    sizes = [(x.dtype.code, x.data.size) for x in leaves(inputs)]
    sizes += [(x.data_type, math.prod(x.dims)) for x in model.graph.initializer]
    return sum(size * (_F64_FACTOR if code == dtypes.F64.code else 1) for code, size in sizes) // _ELEMENTS_FOR_1


def _elements(case: Case) -> int:
    fed = sum(tensor.data.size for data_set in case.data_sets for tensor in leaves(data_set.inputs))
    return fed + sum(math.prod(constant.dims) for constant in case.model.graph.initializer)


def shrink(reducer: CaseReducer, still_fails: StillFails) -> None:
    """Run every pass. Another operator, type or attribute may have its own fault, so it must give the same answer."""
    reducer.run(SHRINKING, still_fails)
    small = reducer.best
    reducer.run(SIMPLIFYING, lambda found: still_fails(found) and fail_alike(found.result, small.result, Level.VALUES))


def account(original: Case, reducer: CaseReducer) -> str:
    """A line that says what the passes did."""
    new, simplified = reducer.best.case, [name for name in SIMPLIFYING if name in reducer.helped]
    if not simplified and SHRINKING.keys().isdisjoint(reducer.helped):
        obstacle = unknown_to_the_oracle(original) or "found no smaller graph or input that fails in the same way"
        return f"Not shrunk: {obstacle}."
    before, after = models.node_count(original.model), models.node_count(new.model)
    changes = [f"from {plural(before, 'node')} to {after}"] if before != after else []
    if (trees := forests.tree_nodes(new.model)) not in (0, forests.tree_nodes(original.model)):
        changes.append(f"from {plural(forests.tree_nodes(original.model), 'tree node')} to {trees}")
    if _size(new) != _size(original):
        changes.append(f"from {_size(original)} to {_size(new)}")
    simpler = f" Simplified, with the same failure: {', '.join(simplified)}." if simplified else ""
    what = " and ".join(changes) or ("the file" if set(reducer.helped) == {"habits"} else "the outputs or empty inputs")
    return f"Shrunk {what} in {plural(reducer.attempts, 'attempt')}.{simpler}"


def _size(case: Case) -> str:
    count = len(case.data_sets)
    return plural(_elements(case), "input element") + (f" in {count} data sets" if count > 1 else "")
