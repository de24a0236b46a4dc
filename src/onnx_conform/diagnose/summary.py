"""What a diagnosis prints."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from onnx_conform.diagnose.diagnosis import Conclusions, Saved
from onnx_conform.diagnose.overflows import LARGEST
from onnx_conform.diagnose.pieces import Cutter
from onnx_conform.diagnose.regions import Piece
from onnx_conform.diagnose.subject import working_nodes
from onnx_conform.diagnose.survey import Judgement, Survey
from onnx_conform.diagnose.windows import MOST_NODES
from onnx_conform.results.records import FAILURES, Excerpt, Result
from onnx_conform.support.text import one_line, plural, printable

_LISTED = 5
_VALUES_SHOWN = 6
_HAS_NO_TRUE_VALUE = "follows a node that has no true value"
_A_CALL = "No piece of its body fails, so the fault is in how the function is run, as by a kernel of its name."
_ALONE = {
    True: "Each node is right alone, so the fault is in how they are run together.",
    False: "The node fails alone.",
    None: "Not all of these nodes could be judged alone.",
}


def opening_lines(survey: Survey) -> Iterator[str]:
    """What was not judged comes first, since all that follows is about the rest."""
    if count := _unjudged(survey):
        total = len(working_nodes(survey.cutter.subject.flat.graph))
        yield f"\nNOT JUDGED: {count} of {plural(total, 'node')}."
        yield from _by_reason(survey, survey.judgements, "unjudged")
        if idle := total - len(survey.judgements):
            yield f"  Not judged: {plural(idle, 'node')} in branches or loops that these inputs do not enter"


def _unjudged(survey: Survey) -> int:
    judged = sum(judgement.grade != "unjudged" for judgement in survey.judgements.values())
    return len(working_nodes(survey.cutter.subject.flat.graph)) - judged


def problem_lines(cutter: Cutter, saved: Saved) -> Iterator[str]:
    problem, result = saved.problem, saved.problem.trial.result
    region, count = cutter.regions[problem.piece.region], len(problem.places)
    places = f", in {count} places" if count > 1 else ""
    ops = one_line(" + ".join(cutter.ops(problem.piece)))
    yield f"\n{result.status.upper()}{result.at_stage}: {ops} in {result.dtype}{places}{_if_expected(saved.result)}"
    yield from (f"  node {region.describe(at)}" for at in problem.piece.nodes)
    yield f"  {one_line(result.message, 600)}"
    yield from _values(result)
    if region.body:
        yield f"  {_A_CALL}"
    elif len(problem.piece.nodes) > 1 or result.kind:
        yield f"  {_ALONE[problem.is_right_alone]}"
    if result.blame:
        yield f"  {result.blame[0].upper()}{result.blame[1:]}."
    if others := [_name(cutter, piece) for piece in problem.places if piece != problem.piece]:
        yield f"  Also at {_some(others)}."
    holds = saved.version.in_words
    if saved.script:
        yield f"  Saved as {printable(str(saved.script))} ({saved.script_bytes / 1000:.0f} kB; {holds})."
    else:
        yield f"  Saved as {saved.result.id} (a case; {holds})."


def _if_expected(result: Result) -> str:
    return f" (expected: {one_line(result.reason)})" if result.expected and not result.unexpected else ""


def _values(result: Result) -> Iterator[str]:
    """A few, from the first that is out of bounds."""
    shown: list[Excerpt] = [each for each in result.excerpts if each.role != "input" and each.elements]
    first = min((at for each in shown for at in each.marked), default=0)
    for each in shown:
        elements = "".join(f"{element:>16}" for element in each.elements[first : first + _VALUES_SHOWN])
        yield f"  {each.role:>8}, from element {each.start + first}:{elements}"


def closing_lines(outcome: Conclusions) -> Iterator[str]:
    yield ""
    yield from _whole(outcome)
    yield from _overflows(outcome)
    yield from _judged(outcome.survey)
    yield from _unaccused(outcome)


def _whole(outcome: Conclusions) -> Iterator[str]:
    result, distances = outcome.whole_result, outcome.whole.distances
    outputs = dict.fromkeys(info.name for info in outcome.survey.cutter.subject.flat.graph.output)
    if distances is None:
        result = outcome.whole.result if outcome.excuse else result
        status = f"{result.status}{result.at_stage}{_if_expected(result)}"
        yield f"The whole model: {status}: {one_line(result.message, 400)}"
        if outcome.excuse:
            yield f"  Not held against the backend: {outcome.excuse}."
    elif not distances:
        yield f"The whole model runs, but its values are NOT JUDGED: every output {_HAS_NO_TRUE_VALUE}."
    else:
        unknown = [one_line(name) for name in outputs if name not in distances]
        if unknown:
            yield f"NOT JUDGED: each output that {_HAS_NO_TRUE_VALUE}: {_some(unknown)}."
        subject = "In its other outputs, the model" if unknown else "The whole model"
        is_far = outcome.whole.share > outcome.far
        yield f"{subject} is {'FAR OFF' if is_far else 'near the true values'} (far: over {outcome.far:.2g})."
        worst_first = sorted(distances, key=lambda name: -distances[name].share)
        yield from (f"  {one_line(name)}: {distances[name].words}" for name in worst_first[:_LISTED])
        if len(distances) > _LISTED:
            yield f"  and {plural(len(distances) - _LISTED, 'nearer output')}"
    if outcome.drift:
        yield "  No piece is wrong, so this is not held against the backend. What is known:"
        yield from (f"  - {line}" for line in outcome.drift)


def _overflows(outcome: Conclusions) -> Iterator[str]:
    if outcome.overflows:
        yield f"Past float16's range, which ends at {LARGEST:g}, the first one first:"
        for each in outcome.overflows[:_LISTED]:
            yield f"  {each.tensor}, {each.source}, reaches {each.reaches:.5g}"
        if len(outcome.overflows) > _LISTED:
            yield f"  and {len(outcome.overflows) - _LISTED} more"
    elif "f16" in outcome.survey.prober.pool.backend.arithmetic:
        some = " that has a true value" if _unjudged(outcome.survey) else ""
        yield f"No tensor{some} overflows float16 on these inputs."


def _judged(survey: Survey) -> Iterator[str]:
    total = len(working_nodes(survey.cutter.subject.flat.graph))
    grades = Counter(judgement.grade for judgement in survey.judgements.values())
    judged = grades["tight"] + grades["loose"]
    yield (
        f"Judged {judged} of {plural(total, 'node')} alone ({_percent(judged, total)}), "
        f"{grades['tight']} ({_percent(grades['tight'], total)}) with a bound that rejects an error of 1%; "
        f"and {plural(survey.windows_judged, 'subgraph')} of up to {MOST_NODES} nodes."
    )
    yield from _by_reason(survey, survey.judgements, "loose")
    if survey.windows_refused:
        yield f"  Not judged: {plural(survey.windows_refused, 'subgraph')} that the backend refuses once cut out"
    if survey.calls:
        judged = sum(judgement.grade != "unjudged" for judgement in survey.calls.values())
        yield f"Judged {judged} of {plural(len(survey.calls), 'call')} of local functions as they are."
        yield from (line for grade in ("loose", "unjudged") for line in _by_reason(survey, survey.calls, grade))


def _by_reason(survey: Survey, judgements: dict[Piece, Judgement], grade: str) -> Iterator[str]:
    cutter, alike = survey.cutter, defaultdict[str, list[Piece]](list)
    for piece, judgement in judgements.items():
        if judgement.grade == grade:
            alike[judgement.reason].append(piece)
    for reason, pieces in sorted(alike.items(), key=lambda pair: -len(pair[1])):
        counts = Counter(one_line(cutter.ops(piece)[0]) for piece in pieces).most_common()
        listed, first = _some(f"{count} {op}" for op, count in counts), _name(cutter, min(pieces, key=cutter.position))
        yield f"  {'Loosely judged' if grade == 'loose' else 'Not judged'}: {listed}, first {first}: {reason}"


def _unaccused(outcome: Conclusions) -> Iterator[str]:
    cutter, distances = outcome.survey.cutter, outcome.survey.distances
    if far := [piece for piece in sorted(distances, key=cutter.position) if distances[piece].share > outcome.far]:
        yield f"Far off alone, though no bound rules it out: {plural(len(far), 'node')}."
        yield from (f"  {_name(cutter, piece)}: {distances[piece].words}" for piece in far[:_LISTED])
    if outcome.only_when_cut:
        kinds = dict.fromkeys(one_line(" + ".join(cutter.ops(piece))) for piece in outcome.only_when_cut)
        first = _name(cutter, min(outcome.only_when_cut, key=cutter.position))
        yield f"Fails when cut out, but not among its neighbours in the model: {_some(kinds)}; first at {first}."
    if outcome.unconfirmed:
        once = (
            f"{_name(cutter, piece)} ({result.status}{f', {result.blame}' if result.after else ''})"
            for piece, result in outcome.unconfirmed.items()
        )
        yield f"FAILED, though not again in a fresh worker: {_some(once)}."


def last_line(outcome: Conclusions) -> str:
    count = _unjudged(outcome.survey)
    return _verdict(outcome) + (f"; {plural(count, 'node')} not judged" if count else "")


def _verdict(outcome: Conclusions) -> str:
    if known := sum(not each.result.unexpected for each in outcome.saved):
        return f"{plural(len(outcome.saved), 'problem')}, of which the config expects {known}"
    if outcome.saved:
        return plural(len(outcome.saved), "problem")
    if outcome.unconfirmed:
        return f"{plural(len(outcome.unconfirmed), 'piece')} failed, though not alone"
    return (
        "The whole model fails, but no piece explains it"
        if outcome.whole_result.status in FAILURES
        else "No piece fails"
    )


def _name(cutter: Cutter, piece: Piece) -> str:
    return cutter.regions[piece.region].name(piece.nodes[-1])


def _some(words: Iterable[str]) -> str:
    listed = list(words)
    return ", ".join(listed[:_LISTED]) + (f" and {len(listed) - _LISTED} more" if len(listed) > _LISTED else "")


def _percent(part: int, total: int) -> str:
    """Rounded down, so that 100% means all."""
    return f"{part * 1000 // max(total, 1) / 10:g}%"
