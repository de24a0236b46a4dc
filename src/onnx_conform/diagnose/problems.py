"""From failing pieces to problems: each cut down to the nodes that it needs, and the like of it counted once."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations, islice

from onnx_conform.cases.case import Case
from onnx_conform.cases.refusal import grounds_for_refusal
from onnx_conform.diagnose.probes import probes_of
from onnx_conform.diagnose.regions import Piece
from onnx_conform.diagnose.survey import Judgement, Survey
from onnx_conform.diagnose.windows import Subgraphs
from onnx_conform.graph.editing import Editor
from onnx_conform.oracle.evaluate import CannotEvaluate
from onnx_conform.oracle.expect import true_values
from onnx_conform.reduce.anonymising import Version, anonymised
from onnx_conform.reduce.candidates import Edit, fed_values, true_values_by_name
from onnx_conform.reduce.engine import Reducer
from onnx_conform.reduce.shrinking import reducer_of
from onnx_conform.reduce.trials import Trial, Trials
from onnx_conform.results.records import GRAVEST_FIRST, Result
from onnx_conform.results.signature import Level, fail_alike, signature
from onnx_conform.support.text import one_line
from onnx_conform.values import models
from onnx_conform.values.compare import compare
from onnx_conform.values.expected import DataSet
from onnx_conform.values.tensors import Tensor

_MOST_CONFIRMATIONS = 3


@dataclass
class Problem:
    piece: Piece  # the first that fails again when it is run afresh
    trial: Trial
    places: list[Piece]  # all that fail so, in the model's order
    is_right_alone: bool | None  # of each node in a window; None where some could not be judged
    needs_a_probe: bool  # on the model's own values its bounds are too loose to show it


@dataclass
class Problems:
    survey: Survey
    trials: Trials
    unconfirmed: dict[Piece, Result] = field(default_factory=dict)
    only_when_cut: dict[Piece, Result] = field(default_factory=dict)
    _minimal: dict[Piece, Result] = field(default_factory=dict)

    def gravest_first(self) -> list[Problem]:
        survey, cutter = self.survey, self.survey.cutter
        survey.stages.begin("cutting failures down", len(survey.failures))
        for piece in sorted(survey.failures, key=lambda piece: (len(piece.nodes), piece)):
            self._explain(piece)
            survey.stages.advance()
        alike: dict[object, list[Piece]] = {}
        for piece in sorted(self._without_holders(), key=cutter.position):
            result = self._minimal[piece]
            alike.setdefault((_gist(cutter.ops(piece), result.dtype), signature(result, Level.SYMPTOM)), []).append(
                piece
            )
        problems = filter(None, map(self._confirmed, alike.values()))
        return sorted(problems, key=lambda problem: GRAVEST_FIRST.index(problem.trial.result.status))

    def _explain(self, piece: Piece) -> None:
        """Find the minimal failures in the piece, until what is left of it without them passes."""
        while True:
            known = [each for each in self._minimal if each.region == piece.region and {*each.nodes} <= {*piece.nodes}]
            piece = self._without(piece, {at for each in known for at in each.nodes})
            if not (piece.nodes and (result := self.survey.failure_of(piece))):
                return
            smallest = self._like_a_known_one(piece, result) or self._smallest(piece, result)
            self._minimal[smallest] = self.survey.failure_of(smallest) or result

    def _like_a_known_one(self, piece: Piece, result: Result) -> Piece | None:
        """Find a part with the operators of a known failure. Each further layer then costs one run, and no search."""
        ops = self.survey.cutter.ops
        patterns = dict.fromkeys(ops(each) for each in self._minimal if 1 < len(each.nodes) <= len(piece.nodes))
        parts = (Piece(piece.region, nodes) for each in patterns for nodes in combinations(piece.nodes, len(each)))
        alike = (x for x in parts if ops(x) in patterns and x == self._without(piece, {*piece.nodes} - {*x.nodes}))
        return next((part for part in alike if self._fails_alike(part, result)), None)

    def _smallest(self, piece: Piece, result: Result) -> Piece:
        """Pieces of the model itself, so that the nodes can be named."""

        def without_a_node(best: Piece) -> Iterator[Piece]:
            return (part for at in best.nodes if (part := self._without(best, {at})).nodes)

        reducer = Reducer[Piece, Piece](
            piece, lambda _, part: (part if self.survey.failure_of(part) else None, 1), repr
        )
        reducer.run({"nodes": without_a_node}, lambda part: self._fails_alike(part, result))
        return reducer.best

    def _without(self, piece: Piece, nodes: set[int]) -> Piece:
        """The piece without these nodes, and without any node that would lose one of its quantisers."""
        region = self.survey.cutter.regions[piece.region]
        kept = (at for at in piece.nodes if at not in nodes and nodes.isdisjoint(region.quantisers(at)))
        return Piece(piece.region, tuple(kept))

    def _fails_alike(self, piece: Piece, result: Result) -> bool:
        found = self.survey.failure_of(piece)
        return found is not None and fail_alike(found, result, Level.OUTCOME)

    def _without_holders(self) -> list[Piece]:
        """An If, a Loop or a call fails by the failure inside it."""
        position, inlined = self.survey.cutter.position, self.survey.cutter.inlined
        holders = {position(piece)[:depth] for piece in self._minimal for depth in range(len(position(piece)))}
        calls = [inlined(piece) for piece in self._minimal if self._is_a_call(piece)]
        outer = [piece for piece in self._minimal if self._is_a_call(piece) and any(x < inlined(piece) for x in calls)]
        return [piece for piece in self._minimal if position(piece) not in holders and piece not in outer]

    def _confirmed(self, places: list[Piece]) -> Problem | None:
        gravest_first = sorted(places, key=lambda piece: GRAVEST_FIRST.index(self._minimal[piece].status))
        for piece in islice(filter(self._is_met_in_the_model, gravest_first), _MOST_CONFIRMATIONS):
            case, first = self.survey.cutter.case(piece), self._minimal[piece]
            is_off_spec = self.survey.cutter.is_off_spec(piece)  # so onnx rejects it, yet its values bind
            if not (is_off_spec and first.kind) and (cause := _why_no_fault(case, first)):
                self.survey.judgements.update({x: Judgement("unjudged", cause) for x in places if len(x.nodes) == 1})
                return None
            for version in _one_data_set_first(case):
                if first.status != "unsupported":  # an earlier piece may have left damage behind
                    self.survey.runner.pool.retire_used()
                trial = self.trials.run_new(version)
                if trial.result.status != "differs" and fail_alike(trial.result, first, Level.SYMPTOM):
                    real = [each for each in places if each not in self.only_when_cut]
                    needs_a_probe = version.data_sets[0] is not case.data_sets[0]
                    return Problem(piece, trial, real, self._is_right_alone(piece), needs_a_probe)
            if earlier := self.survey.earlier.get(piece):
                needed = self.trials.needed_before(replace(trial, result=first, earlier=earlier))
                first.after = tuple(task.entry.id for task in needed[:_MOST_CONFIRMATIONS])
        self.unconfirmed |= {piece: self._minimal[piece] for piece in places if piece not in self.only_when_cut}
        return None

    def _is_met_in_the_model(self, piece: Piece) -> bool:
        if is_made_by_the_cut(self.survey, piece, self._minimal[piece]):
            self.only_when_cut[piece] = self._minimal[piece]
        return piece not in self.only_when_cut

    def _is_right_alone(self, piece: Piece) -> bool | None:
        if self._is_a_call(piece):
            return False
        grades = [self.survey.judgement_of(Piece(piece.region, (at,))).grade for at in piece.nodes]
        return None if "unjudged" in grades else len(piece.nodes) > 1

    def _is_a_call(self, piece: Piece) -> bool:
        return self.survey.cutter.regions[piece.region].body is not None


def _one_data_set_first(case: Case) -> list[Case]:
    """A fault that needs two runs of one model shows only in the last."""
    return [*(replace(case, data_sets=[each]) for each in case.data_sets if len(case.data_sets) > 1), case]


def reproducer_of(problem: Problem, case_id: str, trials: Trials) -> Version:
    """The smallest and most anonymous version that fails in a fresh worker too."""
    original = problem.trial

    def afresh(trial: Trial) -> Trial:
        with trials.in_a_fresh_worker():
            return trials.run_new(replace(trial.case, id=case_id))

    def still_fails(found: Trial) -> bool:
        """A `wrong` must not fade to `imprecise`. With floats for quantised values it may fail for another reason."""
        is_as_grave = found.result.status in (original.result.status, "wrong")
        is_as_quantised = _quantisers(found.case) == _quantisers(original.case)
        return is_as_grave and is_as_quantised and fail_alike(found.result, original.result, Level.SYMPTOM)

    def with_probes(drawn: Edit) -> Iterator[Edit]:
        if problem.needs_a_probe:
            values = true_values_by_name(
                replace(original.case, model=drawn.model, data_sets=[DataSet(drawn.inputs, [])])
            )
            if all(info.name in values for info in drawn.model.graph.output):
                yield from (Edit(drawn.model, x) for x in probes_of(drawn.model, values, trials.backend.arithmetic))

    for version in anonymised(reducer_of(original, trials.once), still_fails, fitting_inputs=with_probes):
        if still_fails(again := afresh(version.trial)):
            return version._replace(trial=again)
    return Version(afresh(original))


def _quantisers(case: Case) -> int:
    return sum(1 for node in models.every_node(case.model) if models.quantiser_kind(models.operator_name(node)))


def _gist(ops: tuple[str, ...], dtype: str) -> tuple[str, ...]:
    """How many quantisers a fusion needs around it varies from layer to layer."""
    others = tuple(op for op in ops if not models.quantiser_kind(op))
    return (*others, "quantised") if 0 < len(others) < len(ops) else (*ops, dtype)


def _why_no_fault(case: Case, result: Result) -> str | None:
    try:
        models.check(case.model)
    except models.CHECKER_ERRORS as error:
        return f"they are not valid alone: {one_line(str(error))}"
    return grounds_for_refusal(case.model) if result.status == "error" else None


def is_made_by_the_cut(survey: Survey, piece: Piece, failure: Result) -> bool:
    """A backend may rewrite a piece as it never does the model. Then the fault is gone among its real neighbours."""
    if len(piece.nodes) == 1 or (not failure.kind and failure.status == survey.whole.status):
        return False
    left_out = {each.nodes[0] for each in survey.failures if each.region == piece.region and len(each.nodes) == 1}
    wider = Piece(piece.region, Subgraphs(survey.cutter.regions[piece.region], left_out).with_neighbours(piece.nodes))
    if wider == piece or not survey.passes(wider):
        return False
    if not failure.kind or failure.kind == "input":
        return True
    case = survey.cutter.bounded(piece).case
    true = [y.value for y in case.data_sets[0].outputs]
    wrong = survey.runner.run(survey.cutter.subject, "piece", case.model, case.data_sets[0].inputs, true).outputs or []
    tensors = {info.name: y for info, y in zip(case.model.graph.output, wrong) if isinstance(y, Tensor)}
    return len(tensors) == len(true) and _would_show(tensors, survey.cutter.case(wider))


def _would_show(wrong: dict[str, Tensor], wider: Case) -> bool:
    """A neighbour may hide wrong values, or widen the bounds until they fit."""
    editor, graph, data_set = Editor(wider.model), wider.model.graph, wider.data_sets[0]
    for name, y in wrong.items():
        editor.feed(name, y, is_constant=True)
    edit = Edit(editor.finished(), fed_values(wider))
    try:
        outputs = true_values(edit.model, edit.inputs)
    except CannotEvaluate:  # another shape, which no reader takes
        return True
    mismatch = compare([info.name for info in graph.output], data_set.outputs, outputs).mismatch
    return mismatch is not None and not (mismatch.is_advisory or mismatch.is_in_bound)
