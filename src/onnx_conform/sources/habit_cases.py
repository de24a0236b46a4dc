"""Write a pattern's cases with the habits of real files. No habit changes an expected value."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache

from onnx import ModelProto

from onnx_conform.cases.case import Case
from onnx_conform.cases.refusal import grounds_in_the_file
from onnx_conform.graph.declaring import declare
from onnx_conform.patterns.habits import Habit
from onnx_conform.patterns.habits.plan import Style, styles
from onnx_conform.patterns.mutations import ADDED_OPERATORS
from onnx_conform.patterns.pattern import Pattern
from onnx_conform.patterns.sketch import INVALID, Sketch
from onnx_conform.sources.extended_case import Flawed
from onnx_conform.sources.pattern_cases import DRAWS_IF_DECLARED, build_case, case_id
from onnx_conform.suite.selection import Selection
from onnx_conform.values import models


def with_habits(case: Case, habits: Iterable[Habit]) -> Case:
    """The case with these habits. Its `may_refuse` says so if one of them lets a backend refuse the model."""
    model = copy.deepcopy(case.model)
    for habit in habits:
        habit(model)
    return replace(case, model=model, may_refuse=case.may_refuse or grounds_in_the_file(model))


def habit_cases(pattern: Pattern, selection: Selection) -> Iterator[Case]:
    """Give at least the selected cases. A style that would change nothing has no case."""

    @cache
    def plain() -> Case:
        """It is drawn as the suite's plain case is, so their inputs are the same."""
        return build_case(case_id(pattern, "plain", pattern.plain), pattern.plain, DRAWS_IF_DECLARED)

    def written(style: Style, name: str, sketch: Sketch) -> Case | None:
        bare = build_case(name, sketch, 2) if style.forms else plain()
        case = _with_defaults(bare, plain()) if style.keeps_defaults else bare
        for at, habit in enumerate(style.habits):
            before, case = case.model, with_habits(case, [habit])
            if case.model == before:
                return None
            case = case if at else _with_fed(case, style.fed)
        return replace(case, id=name, family=pattern.name)

    if not selection.takes_ops(pattern.operators() | ADDED_OPERATORS):
        return
    for style in styles(pattern):
        with suppress(*INVALID):
            forms = list(style.forms(pattern.plain)) if style.forms else [pattern.plain]
            for sketch in forms if forms and selection.takes_id(case_id(pattern, style.name, forms[0])) else ():
                with suppress(*INVALID, Flawed):
                    if case := written(style, case_id(pattern, style.name, sketch), sketch):
                        models.check(case.model)
                        yield case
                    break


def _with_defaults(case: Case, plain: Case) -> Case:
    def give_defaults(model: ModelProto) -> None:
        fed = {info.name for info in models.fed_inputs(model.graph)}
        for tensor in (tensor for tensor in plain.model.graph.initializer if tensor.name in fed):
            models.give_default(model.graph, tensor.name, models.tensor_of(tensor))

    return with_habits(case, [give_defaults])


def _with_fed(case: Case, names: Iterable[str]) -> Case:
    """These initializers become inputs, so that no tool can fold them."""
    graph, wanted, values = case.model.graph, set(names), []
    for tensor in [tensor for tensor in graph.initializer if tensor.name in wanted]:
        values.append(models.tensor_of(tensor))
        declare(graph.input.add(name=tensor.name), values[-1])
        graph.initializer.remove(tensor)
    return replace(case, data_sets=[replace(each, inputs=[*each.inputs, *values]) for each in case.data_sets])
