"""The stages of comparing a converted model with its original, in order."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from onnx_conform.bounds import values_only
from onnx_conform.cases import declared
from onnx_conform.diagnose.conversion.loss import cosine
from onnx_conform.diagnose.conversion.matching import Evidence, Match, Pair, matched
from onnx_conform.diagnose.conversion.places import Trial, try_each
from onnx_conform.diagnose.conversion.ranking import Place, ranked
from onnx_conform.diagnose.conversion.side import Side
from onnx_conform.diagnose.regions import Region
from onnx_conform.diagnose.running import Runner
from onnx_conform.diagnose.subject import Subject, working_nodes
from onnx_conform.diagnose.sweep import CannotRun, Sweep
from onnx_conform.support.status_line import Stages
from onnx_conform.support.text import one_line, plural, some
from onnx_conform.values import dtypes, models
from onnx_conform.values.tensors import Tensor, Value, converted, describe_value


class _CannotCompare(Exception):
    """The message says why."""


@dataclass(frozen=True)
class Output:
    name: str
    error: float  # relative
    cosine: float | None


@dataclass
class Comparison:
    original: Path
    obstacle: str | None = None  # why the two models cannot be compared at all
    are_inputs_by_position: bool = False
    outputs: list[Output] = field(default_factory=list)
    unmatched_outputs: dict[str, str] = field(default_factory=dict)  # by name, why
    computed: int = 0  # tensors that the original works out from its inputs
    matched: Counter[Evidence] = field(default_factory=Counter)  # of those
    untrue: int = 0  # tensors of either model that have no true value
    false_matches: list[str] = field(default_factory=list)
    unmeasured: list[str] = field(default_factory=list)  # places that are too large, or refuse the original's values
    places: list[Place] = field(default_factory=list)  # all that were measured, in the model's order
    ranking: list[Place] = field(default_factory=list)


def compare(subject: Subject, region: Region, original: Subject, runner: Runner, stages: Stages) -> Comparison:
    """`region` is the main graph of the converted model, `subject`."""
    ours = Side(subject.flat, region)
    try:
        if original.path.exists() and subject.path.exists() and original.path.samefile(subject.path):
            raise _CannotCompare("it is the same file")
        infos = models.fed_inputs(original.flat.graph)
        inputs = _paired_inputs(ours.inputs, [info.name for info in infos])
        values = [_as_declared(region.values[name], info) for name, info in zip(inputs, infos)]
        stages.begin("the original's true values", len(working_nodes(original.flat.graph)))
        theirs = Side(original.flat, Sweep(original, runner, stages.advance).run(values)[0])
    except _CannotCompare as cause:
        return Comparison(original.path, str(cause))
    except CannotRun as cause:
        return Comparison(original.path, f"in the original, on these inputs, {cause}")
    with np.errstate(all="ignore"), values_only.in_force():
        stages.begin("matching tensors")
        comparison = _compared(matched(ours, theirs, inputs, stages.advance), Comparison(original.path), stages)
    comparison.are_inputs_by_position = any(match.evidence == "position" for match in inputs.values())
    return comparison


def _paired_inputs(ours: list[str], theirs: list[str]) -> dict[str, Match]:
    """Pair the two models' inputs, in the original's order. Those whose names differ are paired by position."""
    spare, lacking = [x for x in ours if x not in theirs], [x for x in theirs if x not in ours]
    if lacking and len(spare) != len(lacking):
        names = some(map(one_line, lacking))
        raise _CannotCompare(f"the original has {plural(len(lacking), 'input')} that this model lacks: {names}")
    renamed = dict(zip(lacking, spare))
    return {renamed.get(name, name): Match(name, "position" if name in renamed else "name") for name in theirs}


def _as_declared(value: Value, info: onnx.ValueInfoProto) -> Value:
    about, wanted = f"the original's input {one_line(info.name)}", info.type.tensor_type
    if isinstance(value, Tensor) != info.type.HasField("tensor_type"):
        raise _CannotCompare(f"{about} cannot take {describe_value(value)}")
    if not (isinstance(value, Tensor) and wanted.elem_type):
        return value
    dtype = dtypes.by_code(wanted.elem_type)
    try:
        declared.require_shape(value.dtype, value.shape, wanted)
    except ValueError as error:
        raise _CannotCompare(f"{about} {one_line(str(error), 400)}") from None
    # Integers in place of floats are codes, whose scale the model need not hold.
    fitting = (
        value if value.dtype is dtype else converted(value, dtype) if value.dtype.is_float == dtype.is_float else None
    )
    if fitting is None:
        raise _CannotCompare(f"{about} is {dtype.name}, and cannot take {describe_value(value)}")
    return fitting


def _compared(pair: Pair, comparison: Comparison, stages: Stages) -> Comparison:
    places: dict[str, Place | None] = {}

    def note(name: str, trial: Trial | None) -> None:
        places[name] = Place.of(trial) if trial else None
        stages.advance()

    stages.begin("what each place loses", len(pair.matches))
    false = try_each(pair, note)
    comparison.false_matches = [name for name in places if name in false]
    comparison.unmeasured = [name for name, place in places.items() if not place and name not in false]
    comparison.places = [place for name, place in places.items() if place and name not in false]
    _count(pair, comparison)
    stages.begin("what that does to the outputs")
    comparison.ranking = ranked(pair, _worst_of_each_tensor(comparison.places), stages.advance)
    return comparison


def _worst_of_each_tensor(places: list[Place]) -> list[Place]:
    """A quantiser may give a tensor one pair of nodes for each of its readers."""
    worst = {(x.original_tensor, x.ops): x.tensor for x in sorted(places, key=lambda place: place.loss.size)}
    return [place for place in places if worst[place.original_tensor, place.ops] == place.tensor]


def _count(pair: Pair, comparison: Comparison) -> None:
    ours, theirs = pair.converted, pair.original
    evidence = {match.original: match.evidence for match in pair.matches.values()}
    computed = [name for name in theirs.region.makers if theirs.varies(name) or name in evidence]
    comparison.computed = len(computed)
    comparison.matched = Counter(evidence[name] for name in computed if name in evidence)
    comparison.untrue = sum(not side.region.values.is_true(x) for side in (ours, theirs) for x in side.region.makers)
    for name in ours.outputs:
        if match := pair.matches.get(name):
            alike = cosine(theirs.numbers(match.original), ours.numbers(name))
            comparison.outputs.append(Output(name, pair.drift(name), alike))
        else:
            comparison.unmatched_outputs[name] = _why_unmatched(ours, theirs, name)


def _why_unmatched(ours: Side, theirs: Side, name: str) -> str:
    others = [name] if name in theirs.region.makers else theirs.outputs
    if not ours.region.values.is_true(name) or not all(map(theirs.region.values.is_true, others)):
        return "follows a node that has no true value"
    if not ours.has_numbers(name):
        return "is not a tensor of real numbers"
    if len(others) == 1:
        own, other = (describe_value(side.region.values[x]) for side, x in ((ours, name), (theirs, others[0])))
        return f"is {own}, and {other} in the original"
    return "has no match in the original"
