"""Turn a pattern's mutants into cases, leaving out those that are invalid or that the spec does not settle."""

from collections.abc import Iterator
from dataclasses import replace

from onnx_conform.cases.case import Case
from onnx_conform.operators.building import draw_model
from onnx_conform.operators.inputs import Random
from onnx_conform.operators.schemas import is_onnx_older
from onnx_conform.patterns.mutations import ADDED_OPERATORS
from onnx_conform.patterns.pattern import Pattern
from onnx_conform.patterns.plan import Slot, slots
from onnx_conform.patterns.sketch import INVALID, Sketch
from onnx_conform.sources.extended_case import Flawed, build_named
from onnx_conform.suite.selection import Selection
from onnx_conform.values import models

_DRAWS, DRAWS_IF_DECLARED = 2, 20


def case_id(pattern: Pattern, name: str, sketch: Sketch) -> str:
    return f"extended/{pattern.name}/{sketch.opset}/{sketch.dtype.name}/{name}"


def pattern_cases(pattern: Pattern, selection: Selection) -> Iterator[Case]:
    """The pattern's cases, or at least the selected ones."""
    if not selection.takes_ops(pattern.operators() | ADDED_OPERATORS):
        return
    made: set[str] = set()
    for slot in slots(pattern):
        named = ((case_id(pattern, name, sketch), sketch) for name, sketch in slot.candidates)
        if any(name not in made and _may_take(selection, name, sketch) for name, sketch in named):
            for case in filled(pattern, slot):
                if case.id not in made:
                    made.add(case.id)
                    yield case


def _may_take(selection: Selection, name: str, sketch: Sketch) -> bool:
    if not (selection.takes_id(name) and selection.takes_opset(sketch.opset)):
        return False
    try:
        is_drawn = sketch.finishes and selection.goes_by_ops
        ops = models.operators(draw_model(*sketch.drafted(), Random(0))[0]) if is_drawn else None
    except INVALID:
        return False
    ops = ops or [node.op_type for node in models.walk(sketch.nodes)]
    return selection.takes_ops(ops) and (not selection.like or selection.like.has_all(ops))


def filled(pattern: Pattern, slot: Slot) -> Iterator[Case]:
    made = 0
    for name, sketch in slot.candidates:
        try:
            case = build_case(case_id(pattern, name, sketch), sketch, DRAWS_IF_DECLARED if slot.is_declared else _DRAWS)
        except (*INVALID, Flawed):
            if slot.is_declared and not is_onnx_older():  # which lacks some of the operators and types
                raise
            continue
        yield replace(case, family=pattern.name)
        if (made := made + 1) == slot.wanted:
            return


def build_case(name: str, sketch: Sketch, draws: int) -> Case:
    return build_named(name, *sketch.drafted(), draws)
