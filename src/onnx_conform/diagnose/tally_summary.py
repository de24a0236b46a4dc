"""What a diagnosis prints of how much it has judged."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial

from onnx_conform.diagnose.looseness import FAIR, TIGHT
from onnx_conform.diagnose.regions import Piece
from onnx_conform.diagnose.search import Search
from onnx_conform.diagnose.survey import Judgement
from onnx_conform.diagnose.tally import Tally
from onnx_conform.diagnose.windows import MOST_NODES
from onnx_conform.support.text import one_line, plural, some


def share_lines(tally: Tally) -> Iterator[str]:
    """Say what share of the model's arithmetic was judged."""
    judged = tally.share_of_arithmetic(lambda _, judgement: judgement.grade != "unjudged")
    itself = tally.share_of_arithmetic(lambda piece, _: tally.is_judged_itself(piece))
    fair, tight = (tally.share_of_arithmetic(partial(_rejects, error)) for error in (FAIR, TIGHT))
    is_sampled = _percent(itself) != _percent(judged)
    sampled = f": {_percent(itself)} directly, and the rest by samples of the same form" if is_sampled else ""
    yield f"  Judged {_percent(judged)} of the model's arithmetic{sampled}."
    if judged:
        wider = f", and one of 5% in {_percent(fair)}" if _percent(fair) != _percent(tight) else ""
        yield f"  An error of 1% would show in {_percent(tight)} of the arithmetic{wider}."


def _rejects(error: float, _: Piece, judgement: Judgement) -> bool:
    return judgement.looseness < error


def unjudged_lines(tally: Tally) -> Iterator[str]:
    """These come before the problems, since all that follows is about the rest."""
    if tally.unjudged:
        yield f"\nNOT JUDGED: {tally.unjudged} of {plural(tally.total, 'node')}."
        yield from _by_reason(tally, tally.nodes, "unjudged")
        if idle := tally.total - len(tally.nodes):
            yield f"  Not judged: {plural(idle, 'node')} in branches or loops that these inputs do not enter"


def judged_lines(tally: Tally) -> Iterator[str]:
    total, judged = tally.total, tally.total - tally.unjudged
    tight = sum(judgement.grade == "tight" for judgement in tally.nodes.values())
    by_samples = " or by samples" if sum(map(tally.is_judged_itself, tally.nodes)) < judged else ""
    windows = sum(map(tally.is_judged_itself, tally.windows))
    yield (
        f"Judged {judged} of {plural(total, 'node')} alone{by_samples} ({_percent(judged / max(total, 1))}), "
        f"{tight} ({_percent(tight / max(total, 1))}) with a bound that rejects an error of 1%; "
        f"and {plural(windows, 'subgraph')} of up to {MOST_NODES} nodes."
    )
    yield from _by_reason(tally, tally.nodes, "loose")
    if refused := sum(judgement.is_refused for judgement in tally.windows.values()):
        yield f"  Not judged: {plural(refused, 'subgraph')} that the backend refuses once cut out"
    if tally.calls:
        judged = sum(map(tally.is_judged_itself, tally.calls))
        yield f"Judged {judged} of {plural(len(tally.calls), 'call')} of local functions as they are."
        yield from (line for grade in ("loose", "unjudged") for line in _by_reason(tally, tally.calls, grade))
    yield from _sampled(tally.search)


def _sampled(search: Search) -> Iterator[str]:
    lines = []
    for word, groups in (("node", search.singles), ("subgraph", search.windows), ("call", search.calls)):
        pieces = [piece for alike in groups for piece in alike]
        if others := [piece for piece in pieces if piece not in search.survey.judgements]:
            screened = sum(piece in search.screened or piece in search.covered for piece in others)
            counts = {
                "judged": len(pieces) - len(others),
                "run without bounds": screened,
                "not run": len(others) - screened,
            }
            listed = ", ".join(f"{count} {words}" for words, count in counts.items() if count)
            lines.append(f"  {plural(len(pieces), word)} in {plural(len(groups), 'form')}: {listed}")
    if lines:
        yield "Sampled: of each form, the pieces with the most extreme values, and those that were furthest off."
        yield from lines
        yield "  --every-layer judges them all."


def _by_reason(tally: Tally, judgements: dict[Piece, Judgement], grade: str) -> Iterator[str]:
    cutter, alike = tally.search.survey.cutter, defaultdict[tuple[str, bool], list[Piece]](list)
    for piece, judgement in judgements.items():
        if judgement.grade == grade:
            alike[judgement.reason, judgement.looseness < FAIR].append(piece)
    for (reason, _), pieces in sorted(alike.items(), key=lambda pair: -len(pair[1])):
        counts = Counter(one_line(cutter.ops(piece)[0]) for piece in pieces).most_common()
        listed, first = some(f"{count} {op}" for op, count in counts), cutter.name(min(pieces, key=cutter.position))
        reason = reason or _how_loose([judgements[piece].looseness for piece in pieces])
        yield f"  {'Loosely judged' if grade == 'loose' else 'Not judged'}: {listed}, first {first}: {reason}"


def _how_loose(errors: list[float]) -> str:
    least, most = (
        f"{float(f'{100 * each:.2g}'):g}%" if each < 1 else "100% or more" for each in (min(errors), max(errors))
    )
    return f"their bounds would let an error of {least if least == most else f'{least} to {most}'} pass"


def _percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    if 0 < share < 0.001:
        return "under 0.1%"
    return f"{min(math.floor(share * 1000 + 1e-9), 999 if share < 1 else 1000) / 10:g}%"
