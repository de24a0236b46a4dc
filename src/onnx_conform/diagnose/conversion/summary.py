"""What a comparison with the original prints."""

from collections.abc import Iterator, Sequence

import numpy as np

from onnx_conform.diagnose.conversion.comparison import Comparison, Output
from onnx_conform.diagnose.conversion.ranking import LEAST_LOSS, Place
from onnx_conform.support.text import one_line, plural, printable, some

_SHOWN, _LISTED = 5, 3
_UNRELATED = 0.7  # as a relative error
_MANY = 0.1  # of the places
_MOST_NODES = 10  # in a place that is worth naming although it is the whole model


def headline(comparison: Comparison) -> str:
    """One line, which says how far the outputs are from the original's."""
    original = printable(str(comparison.original))
    if comparison.obstacle:
        return f"NOT COMPARED with {original}: {comparison.obstacle}."
    if not comparison.outputs:
        name, why = next(iter(comparison.unmatched_outputs.items()))
        return f"No output can be compared with {original}: {one_line(name)} {why}."
    first, worst = comparison.outputs[0], max(comparison.outputs, key=lambda output: output.error)
    line = f"Against {original}, {one_line(first.name)} {_distance(first)}"
    if worst is not first:
        line += f"; the worst of {len(comparison.outputs)} outputs, {one_line(worst.name)}, {_distance(worst)}"
    return f"{line}."


def _distance(output: Output) -> str:
    if not output.error:
        return "is the same"
    if np.isinf(output.error):
        return "differs by a NaN or an infinity"
    error = f"a relative error of {output.error:.2g}"
    if output.cosine is None:
        return f"has {error}"
    digits = int(np.clip(1 - np.log10(max(1 - output.cosine, 1e-9)), 2, 6))  # enough to tell it from 1
    return f"has a cosine of {output.cosine:.{digits}f} and {error}"


def detail_lines(comparison: Comparison) -> Iterator[str]:
    """The details of a comparison that met no obstacle."""
    yield from _matching(comparison)
    if doubt := _why_no_ranking(comparison):
        yield doubt
    else:
        yield from _ranking(comparison)
    if latent := [place for place in comparison.places if place.latent]:
        first, others = latent[0], f", and {plural(len(latent) - 1, 'more place')}" if len(latent) > 1 else ""
        assert first.latent
        yield f"Only with padding, which these inputs lack: {_nodes(first)}{others}: {first.latent.kind}"
        yield f"     Why: {first.latent.words}."


def _ranking(comparison: Comparison) -> Iterator[str]:
    far = sum(place.loss.overall > _UNRELATED for place in comparison.places)
    if far > max(_LISTED, _MANY * len(comparison.places)):
        yield f"{far} places give unrelated values. Is this a conversion of that model?"
    followed = sum(place.harm is not None for place in comparison.places)
    losing = sum(1 + len(place.alike) for place in comparison.ranking)
    yield (
        f"Accuracy is lost at {losing} of {plural(len(comparison.places), 'place')}, "
        f"with {followed or 'none'} followed to the outputs. The gravest, with relative errors:"
    )
    for rank, place in enumerate(comparison.ranking[:_SHOWN], 1):
        yield from _place(rank, place)
    if rest := sum(1 + len(place.alike) for place in comparison.ranking[_SHOWN:]):
        yield f"  and {plural(rest, 'other place')}"


def _matching(comparison: Comparison) -> Iterator[str]:
    ways = ", ".join(f"{count} by {evidence}" for evidence, count in comparison.matched.most_common())
    yield (
        f"The conversion: matched {comparison.matched.total()} of the original's "
        f"{plural(comparison.computed, 'tensor')}{ways and f' ({ways})'}. "
        "These are true values, so no backend is at fault."
    )
    if comparison.are_inputs_by_position:
        yield "  Inputs whose names differ were paired by position."
    if comparison.matched["position"]:
        yield "  Outputs whose names differ were paired by position."
    if comparison.untrue:
        yield f"  Not compared: {plural(comparison.untrue, 'tensor')} after a node that has no true value."
    if comparison.outputs and (outputs := comparison.unmatched_outputs):
        name, others = next(iter(outputs)), f", and {len(outputs) - 1} more" if len(outputs) > 1 else ""
        yield f"  Not compared: the output {one_line(name)}, which {outputs[name]}{others}."
    if names := comparison.false_matches:
        yield f"  Not matched, as later nodes expect other values there than the original has: {_some(names)}."
    if names := comparison.unmeasured:
        yield f"  Not measured, as too many nodes before them are unmatched or do not run: {_some(names)}."


def _why_no_ranking(comparison: Comparison) -> str | None:
    places, outputs = comparison.places, len(comparison.outputs)
    if outputs and comparison.matched.total() <= outputs < comparison.computed - _MOST_NODES:
        return "Only outputs could be matched, so no place can be named. Is this a conversion of that model?"
    if not places:
        return "No tensor could be compared, so no place can be named."
    if not comparison.ranking:
        return f"No loss of over {LEAST_LOSS:g} was found, in {plural(len(places), 'place')}."
    return None


def _place(rank: int, place: Place) -> Iterator[str]:
    assert place.reason
    yield f"  {rank}. {_nodes(place)}: {place.reason.kind}{', unlike the other layers' if place.stands_out else ''}"
    if words := place.reason.words:
        yield f"     Why: {words}."
    doubt = " (matched by structure alone)" if place.evidence == "structure" else ""
    yield f"     Loss: {one_line(place.tensor)}{doubt} {_amounts(place)}."
    if place.alike:
        names = _some([each.original_tensor for each in place.alike])
        yield f"     The same reason at {plural(len(place.alike), 'more place')}: {names}."


def _nodes(place: Place) -> str:
    """The original's, by whose names a converter is told to leave a node alone."""
    nodes = place.original_nodes or place.nodes
    return " + ".join(nodes) if len(nodes) <= _LISTED else f"{len(nodes)} nodes, from {nodes[0]} to {nodes[-1]}"


def _amounts(place: Place) -> str:
    loss = place.loss
    words = "gets a NaN or an infinity" if np.isinf(loss.overall) else f"is off by {loss.overall:.2g}"
    if loss.in_bulk > 2 * loss.overall:
        words += f" ({loss.in_bulk:.2g} without its largest 1%)"
    if place.harm is None:
        return words
    if np.isinf(place.harm):
        return f"{words}, which alone spoils the outputs"
    return f"{words}, which alone moves the outputs by {place.harm:.2g}"


def _some(names: Sequence[str]) -> str:
    return some(map(one_line, names), _LISTED)
