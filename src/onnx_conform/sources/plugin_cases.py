"""The cases of plugins' operators, which are part of the source `contrib`. To build them is also to test the plugin."""

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from onnx_conform.cases.case import Case, LeftOut
from onnx_conform.suite.selection import Selection
from onnx_conform.support import op_names
from onnx_conform.support.errors import BrokenPlugin, Unsupported
from onnx_conform.support.text import one_line

if TYPE_CHECKING:
    import onnx

    from onnx_conform.operators.declare import Draft, Target
    from onnx_conform.operators.plugins.declaring import PluginOperator

_FAULTS = ""  # the part that tells of broken plugins


class Plugins:
    """No hash covers all that a plugin's code may read, so its cases are never taken to be up to date."""

    name, origin = "contrib", "plugin"
    is_fixed = False

    def parts(self, selection: Selection) -> list[str]:
        from onnx_conform.operators.plugins.loading import plugins

        return [_FAULTS, *(name for name in plugins().operators if self._may_take(name, selection))]

    def load(self, part: str, selection: Selection) -> Iterator[Case | LeftOut]:
        from onnx_conform.operators.plugins.loading import plugins

        try:
            yield from self._faults(selection) if part == _FAULTS else list(cases_of(plugins().operators[part]))
        except BrokenPlugin as fault:
            yield LeftOut(f"{self.name}/{part}", str(fault), is_error=True)

    def _may_take(self, name: str, selection: Selection) -> bool:
        return selection.may_take_under(f"{self.name}/{name}/") and selection.takes_ops([name])

    def _faults(self, selection: Selection) -> Iterator[LeftOut]:
        """Report broken plugins. A fault is an error only if it may have cost a selected case."""
        from onnx_conform.operators.plugins.loading import plugins

        for name, faults in plugins().broken.items():
            yield from (LeftOut(f"{self.name}/{name}", str(each), self._may_take(name, selection)) for each in faults)
        for fault in plugins().unloaded:
            yield LeftOut(self.name, str(fault), is_error=not self._takes_only_known_operators(selection))

    def _takes_only_known_operators(self, selection: Selection) -> bool:
        from onnx_conform.operators.plugins.loading import with_plugins

        def is_known(given: str) -> bool:
            return not op_names.is_whole_domain(given) and any(op_names.is_selected(given, x.full_name) for x in known)

        known = with_plugins()
        if (selection.ops and all(map(is_known, selection.ops))) or not selection.may_take_under(f"{self.name}/"):
            return True
        return selection.stays_under([f"{self.name}/{each.folder}/" for each in known])


def cases_of(operator: "PluginOperator") -> Iterator[Case | LeftOut]:
    """Raises `BrokenPlugin`. An example need not make a case in another type than its own."""
    from onnx_conform.sources.extended_case import case_id

    require_working(operator)
    for target, draft in operator.planned():
        try:
            yield _case(operator, target, draft)
        except _Unfit as cause:
            yield LeftOut(case_id(target, draft), f"left out: {cause}")


@cache
def require_working(operator: "PluginOperator") -> None:
    """Run its examples, and raise `BrokenPlugin` if one fails. No backend is judged by it before that."""
    from onnx_conform.cases.render import render

    for target, draft in operator.planned():
        if target.dtype is operator.examples[draft.name].dtype:
            try:
                if render(_case(operator, target, draft)).files != render(_case(operator, target, draft)).files:
                    raise _Unfit("its reference gives another result each time")
            except _Unfit as cause:
                about = f"{operator.full_name}: the example {draft.name!r}: {cause}"
                raise BrokenPlugin.of(operator.origin, about) from None


def require_working_in(model: "onnx.ModelProto") -> list[BrokenPlugin]:
    """Test the plugins whose operators the model has. Give the faults of those that may have its unknown ones."""
    from onnx_conform.operators.plugins.declaring import PluginOperator
    from onnx_conform.operators.plugins.loading import find, plugins
    from onnx_conform.values import models

    functions, suspects = models.functions_of(model), list[BrokenPlugin]()
    for node in models.every_node(model):
        if not (models.is_standard(node) or models.called_function(node, functions)):
            if isinstance(operator := find(node.domain, node.op_type), PluginOperator):
                require_working(operator)
            elif operator is None:
                plugins().require_whole(models.operator_name(node))
                suspects = plugins().unloaded
    return suspects


class _Unfit(Exception):
    """An example makes no case."""


def _case(operator: "PluginOperator", target: "Target", draft: "Draft") -> Case:
    from onnx_conform.oracle.evaluate import CannotEvaluate
    from onnx_conform.sources.extended_case import build_case
    from onnx_conform.values import models
    from onnx_conform.values.tensors import leaves

    try:
        case = build_case(target, draft, draws=1)
    except (CannotEvaluate, Unsupported, ValueError, TypeError, *models.CHECKER_ERRORS) as error:
        raise _Unfit(one_line(str(error), 600)) from None
    stated = [list(shape) for shape in operator.examples[draft.name].example.output_shapes]
    shapes = [list(y.shape) for output in case.data_sets[0].outputs for y in leaves(output.value)]
    if shapes != stated:
        raise _Unfit(f"its reference gives the shapes {shapes}, but its output_shapes are {stated}")
    return case
