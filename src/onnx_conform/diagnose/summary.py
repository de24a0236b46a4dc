"""What a diagnosis prints."""

from collections.abc import Iterator

from onnx_conform.diagnose.conversion import summary as conversion
from onnx_conform.diagnose.diagnosis import Conclusions, Saved
from onnx_conform.diagnose.overflows import LARGEST
from onnx_conform.diagnose.pieces import Cutter
from onnx_conform.diagnose.tally_summary import judged_lines, share_lines, unjudged_lines
from onnx_conform.results.records import FAILURES, Excerpt, Result
from onnx_conform.support.text import one_line, plural, printable, some
from onnx_conform.values.models import subgraphs

_LISTED = 5
_VALUES_SHOWN = 6
_A_CALL = "No piece of its body fails, so the fault is in how the function is run, as by a kernel of its name."
_ON_A_PROBE = "These values are from an input of ours, as on the model's own the bound is too wide to show it."
_ALONE = {
    True: "Each node is right alone, so the fault is in how they are run together.",
    False: "The node fails alone.",
    None: "Not all of these nodes could be judged alone.",
}


def lines_of(outcome: Conclusions) -> Iterator[str]:
    yield ""
    yield from _verdict_lines(outcome)
    yield from unjudged_lines(outcome.tally)
    for saved in outcome.saved:
        yield from problem_lines(outcome, saved)
    yield ""
    yield from _whole(outcome)
    yield from _overflows(outcome)
    yield from _off_spec(outcome.survey.cutter)
    yield from judged_lines(outcome.tally)
    yield from _unaccused(outcome)
    if outcome.comparison and not outcome.comparison.obstacle:
        yield from ("", *conversion.detail_lines(outcome.comparison), "")


def _verdict_lines(outcome: Conclusions) -> Iterator[str]:
    cutter = outcome.survey.cutter
    kinds = dict.fromkeys(_heading(cutter, each) for each in outcome.saved)
    yield f"VERDICT: {_verdict(outcome)}{f': {some(kinds)}' if kinds else ''}.{_whole_in_short(outcome)}"
    yield from share_lines(outcome.tally)
    if outcome.comparison:
        yield f"  {conversion.headline(outcome.comparison)}"


def _whole_in_short(outcome: Conclusions) -> str:
    if outcome.whole_result.status in FAILURES:
        return " The whole model fails too." if outcome.saved or outcome.unconfirmed else ""
    if not outcome.whole.distances:
        return " The whole model is NOT JUDGED."
    if outcome.whole.share > outcome.far:
        is_excused = not (outcome.saved or outcome.unconfirmed)
        return f" The whole model is far off{', which is not held against the backend' if is_excused else ''}."
    return ""


def _heading(cutter: Cutter, saved: Saved) -> str:
    return f"{one_line(' + '.join(cutter.ops(saved.problem.piece)))} in {saved.problem.trial.result.dtype}"


def problem_lines(outcome: Conclusions, saved: Saved) -> Iterator[str]:
    cutter, problem, result = outcome.survey.cutter, saved.problem, saved.problem.trial.result
    region, count = cutter.regions[problem.piece.region], len(problem.places)
    places = f", in {count} places" if count > 1 else ""
    yield f"\n{result.status.upper()}{result.at_stage}: {_heading(cutter, saved)}{places}{_if_expected(saved.result)}"
    yield from (f"  node {region.describe(at)}" for at in problem.piece.nodes)
    yield f"  {one_line(result.message, 600)}"
    yield from _values(result)
    if problem.needs_a_probe:
        yield f"  {_ON_A_PROBE}"
    if region.body:
        yield f"  {_A_CALL}"
    elif len(problem.piece.nodes) > 1 or result.kind:
        yield f"  {_ALONE[problem.is_right_alone]}"
    if result.blame:
        yield f"  {result.blame[0].upper()}{result.blame[1:]}."
    if others := [cutter.name(piece) for piece in problem.places if piece != problem.piece]:
        yield f"  Also at {some(others)}."
    if unseen := outcome.tally.search.unjudged_like(problem.places):
        yield f"  It may be in {plural(unseen, 'more place')} of the same form, which --every-layer would judge."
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


def _whole(outcome: Conclusions) -> Iterator[str]:
    result, distances = outcome.whole_result, outcome.whole.distances
    outputs = dict.fromkeys(info.name for info in outcome.survey.cutter.subject.flat.graph.output)
    is_any_left_out = outcome.stretches and not outcome.excuse and outcome.stretches.too_large
    why = "follows a node that has no true value" + (", or is too large" if is_any_left_out else "")
    if distances is None:
        result = outcome.whole.result if outcome.excuse else result
        status = f"{result.status}{result.at_stage}{_if_expected(result)}"
        yield f"The whole model: {status}: {one_line(result.message, 400)}"
        if outcome.excuse:
            yield f"  Not held against the backend: {outcome.excuse}."
        elif result.status in ("error", "unsupported") and result.stage == "run" and outcome.inputs.are_guessed:
            yield f"  The spec allows these inputs, but we drew them. {outcome.inputs.advice}."
    elif not distances:
        yield f"The whole model runs, but its values are NOT JUDGED: every output {why}."
    else:
        unknown = [one_line(name) for name in outputs if name not in distances]
        if unknown:
            yield f"NOT JUDGED: each output that {why}: {some(unknown)}."
        subject = "In its other outputs, the model" if unknown else "The whole model"
        is_far = outcome.whole.share > outcome.far
        yield f"{subject} is {'FAR OFF' if is_far else 'near the true values'} (far: over {outcome.far:.2g})."
        worst_first = sorted(distances, key=lambda name: -distances[name].share)
        yield from (f"  {one_line(name)}: {distances[name].words}" for name in worst_first[:_LISTED])
        if len(distances) > _LISTED:
            yield f"  and {plural(len(distances) - _LISTED, 'nearer output')}"
    if (lowered := outcome.whole.result.lowered) and lowered.declined:
        yield f"  The backend declines it at opset {lowered.declined}, so it was also run at opset {lowered.opset}."
    if (stretches := outcome.stretches) and not outcome.excuse:
        left_out = some(stretches.region.name(at) for at in stretches.too_large)
        yield (
            f"  It is too large to hand over, so it was cut into {len(stretches.every)} stretches. Each ran on the "
            f"backend's values from those before{f', without {left_out}' if left_out else ''}."
        )
    if outcome.drift:
        yield "  No piece is wrong, so this is not held against the backend. What is known:"
        yield from (f"  - {line}" for line in (*outcome.drift, outcome.inputs.caveat) if line)


def _overflows(outcome: Conclusions) -> Iterator[str]:
    if outcome.overflows:
        yield f"Past float16's range, which ends at {LARGEST:g}, the first one first:"
        yield from _first_few([f"{x.tensor}, {x.source}, reaches {x.reaches:.5g}" for x in outcome.overflows])
    elif "f16" in outcome.survey.runner.pool.backend.arithmetic:
        known = " that has a true value" if outcome.tally.unjudged else ""
        yield f"No tensor{known} overflows float16 on these inputs."


def _off_spec(cutter: Cutter) -> Iterator[str]:
    nodes = [
        f"{form}, at {region.name(at)}"
        for region in cutter.regions
        for at, form in region.off_spec.items()
        if not any(subgraphs(region.nodes[at]))
    ]
    if nodes:
        yield f"In a form that the spec does not allow, though backends run it: {plural(len(nodes), 'node')}."
        yield from _first_few(nodes)


def _first_few(lines: list[str]) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:_LISTED])
    if len(lines) > _LISTED:
        yield f"  and {len(lines) - _LISTED} more"


def _unaccused(outcome: Conclusions) -> Iterator[str]:
    cutter, distances = outcome.survey.cutter, outcome.survey.distances
    if far := [piece for piece in sorted(distances, key=cutter.position) if distances[piece].share > outcome.far]:
        yield f"Far off alone, though no bound rules it out: {plural(len(far), 'node')}."
        yield from (f"  {cutter.name(piece)}: {distances[piece].words}" for piece in far[:_LISTED])
    if outcome.only_when_cut:
        kinds = dict.fromkeys(one_line(" + ".join(cutter.ops(piece))) for piece in outcome.only_when_cut)
        first = cutter.name(min(outcome.only_when_cut, key=cutter.position))
        yield f"Fails when cut out, but not among its neighbours in the model: {some(kinds)}; first at {first}."
    if outcome.unconfirmed:
        once = (
            f"{cutter.name(piece)} ({result.status}{f', {result.blame}' if result.after else ''})"
            for piece, result in outcome.unconfirmed.items()
        )
        yield f"FAILED, though not again in a fresh worker: {some(once)}."


def last_line(outcome: Conclusions) -> str:
    count = outcome.tally.unjudged
    return _verdict(outcome) + (f"; {plural(count, 'node')} not judged" if count else "")


def _verdict(outcome: Conclusions) -> str:
    if known := sum(not each.result.unexpected for each in outcome.saved):
        return f"{plural(len(outcome.saved), 'problem')}, of which the config expects {known}"
    if outcome.saved:
        return plural(len(outcome.saved), "problem")
    if outcome.unconfirmed:
        return f"{plural(len(outcome.unconfirmed), 'piece')} failed, though not alone"
    if outcome.whole_result.status in FAILURES:
        return "The whole model fails, but no piece explains it"
    return "No piece fails" if outcome.tally.unjudged < outcome.tally.total else "No node could be judged"
