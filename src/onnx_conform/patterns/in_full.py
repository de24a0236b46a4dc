"""The mutants that a pattern gets all of, where the shared mutations take a few by chance."""

from collections.abc import Iterator

from onnx_conform.patterns import quantising
from onnx_conform.patterns.mutations import enumerations, nodes, shapes, structure, versions, wiring
from onnx_conform.patterns.pattern import Mutant, Pattern
from onnx_conform.patterns.rewritten_forms import REWRITTEN_FORMS
from onnx_conform.patterns.sketch import Sketch
from onnx_conform.values.models import QUANTISERS

# The same pattern in other words. Many a rewrite knows only one of them.
_RESPELLINGS = (
    structure.between_neighbours,
    versions.another_opset,
    versions.another_type,
    quantising.quantised_form,
    shapes.symbolic,
)


def in_full(pattern: Pattern) -> Iterator[list[Mutant]]:
    """The pattern's mutants, in lists of candidates. Each list gives one case."""
    listed = [("plain", pattern.plain), *pattern.near_misses()]
    yield from ([mutant] for mutant in _every_attribute_value(listed))
    yield from _every_slot(pattern, listed)
    for mutants in (nodes.operands_swapped, wiring.into_both_slots) if pattern.is_mutated else ():
        yield from ([mutant] for mutant in mutants(pattern.plain))
    wanted = REWRITTEN_FORMS.get(pattern.name, "").split()
    known = dict(forms(pattern) if set(wanted) - dict(listed).keys() else listed)
    for name in ("plain", *wanted):
        if name in known:  # an older onnx cannot spell them all
            yield from ([mutant] for mutant in ((name, known[name]), *shared_values(name, known[name])))


def forms(pattern: Pattern) -> Iterator[Mutant]:
    """The forms on which a rewrite might fire. A near miss that has the name of a mutant comes later, and so wins."""
    yield "plain", pattern.plain
    for respellings in _RESPELLINGS:
        yield from respellings(pattern.plain)
    yield from pattern.near_misses()


def shared_values(form: str, sketch: Sketch) -> Iterator[Mutant]:
    """Each inner value is needed outside the pattern. One at a time, since a rewrite may check only one."""
    for mutants in (structure.also_an_output, structure.read_twice):
        yield from (_of_form(form, mutant) for mutant in mutants(sketch))


def _of_form(form: str, mutant: Mutant) -> Mutant:
    return mutant if form == "plain" else (f"{form}_and_{mutant[0]}", mutant[1])


def _every_attribute_value(listed: list[Mutant]) -> Iterator[Mutant]:
    """Try each value on each node of the plain form. A near miss gets only values that no node has had."""
    seen = {value for _, sketch in listed for node in sketch.nodes for value in enumerations.values_in(sketch, node)}
    for form, sketch in listed:
        for node in sketch.nodes:
            for value, mutant in enumerations.other_values(sketch, node):
                if form == "plain" or value not in seen:
                    seen.add(value)
                    yield _of_form(form, mutant)


def _every_slot(pattern: Pattern, listed: list[Mutant]) -> Iterator[list[Mutant]]:
    """Each link once. In a large family, those between two quantisers would be the same in every pattern."""
    seen: set[tuple[str, str, int]] = set()
    for form, sketch in listed:
        for wire in wiring.other_slots(sketch):
            if wire.link in seen or (pattern.most and set(wire.link[:2]) <= set(QUANTISERS)):
                continue
            if mutants := [_of_form(form, mutant) for mutant in wiring.wired(sketch, wire)]:
                seen.add(wire.link)
                yield mutants
