"""Which habits each pattern is written with.

Every choice is a hash of names, so a new pattern or habit changes no other case.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from onnx import ModelProto, NodeProto, helper

from onnx_conform.operators.building import hash_of
from onnx_conform.patterns.habits import HABITS, Habit, constants, leftovers, names, scopes, value_info
from onnx_conform.patterns.habits.tool_names import TOOLS, Tool, counted_names
from onnx_conform.patterns.library import neighbours
from onnx_conform.patterns.mutations import functions, nesting, shapes, versions
from onnx_conform.patterns.operands import Operand, numbers, whole
from onnx_conform.patterns.pattern import Pattern
from onnx_conform.patterns.sketch import Sketch
from onnx_conform.values import dtypes, models
from onnx_conform.values.tensors import Tensor

_WITH_EVERY_HABIT = ("exported_layer", "wide_layers", "exported_loop")
_WITH_EVERY_NAME = "many_inputs_and_outputs"
_WITH_EVERY_TYPE = "stored_constant"
_STORED_TYPES = "f16 bf16 f64 i8 u8 i16 u16 i32 u32 i64 u64 bool f8e4m3fn f8e5m2 i4 u4"

# A habit meets one pattern in so many. The suite's size sets them. Those that a rewrite can trip over come most often.
_ONE_IN: dict[Habit, int] = {
    constants.typed_fields: 4,
    constants.external_data: 6,
    constants.initializers_as_inputs: 6,
    constants.constant_numbers: 6,
    value_info.value_info: 4,
    value_info.partial_value_info: 12,
    value_info.symbolic_value_info: 12,
    leftovers.dead_nodes: 8,
    scopes.dead_branch: 24,
    names.val_names: 8,
    names.bare_numbers: 12,
    names.nodes_named_as_values: 16,
}
_RARELY = 64
_COUNTED_ONE_IN = 32  # a tool's names, where it derives none from the pattern's. Where it does, they always come
_RARER_IN_A_BRANCH = 6

Forms = Callable[[Sketch], Iterable[Sketch]]


@dataclass(frozen=True)
class Style:
    """A way to write a pattern. The first of its `forms` that gives a case is written with the habits, in order."""

    name: str
    habits: Sequence[Habit] = ()
    one_in: int = _RARELY
    forms: Forms | None = None  # None: the plain form
    fed: Sequence[str] = field(default=(), kw_only=True)  # initializers that become inputs, after the first habit
    keeps_defaults: bool = field(default=False, kw_only=True)  # the plain form's, for what was a constant there


def _mutants(mutation: Callable[[Sketch], Iterable[tuple[str, Sketch]]], name: str = "") -> Forms:
    return lambda sketch: (mutant for found, mutant in mutation(sketch) if name in ("", found))


def _with_a_fed_constant(sketch: Sketch) -> Iterator[Sketch]:
    """It is fed other values. Those that a rewrite looks for, such as a factor of 1, come first."""
    for name, x in sorted(sketch.constants.items(), key=lambda each: not each[1].numbers):
        if (x.dtype or sketch.dtype) in dtypes.FLOATS and not any(isinstance(each, str) for each in x.numbers):
            yield sketch.with_operand(name, x.holding(*(float(each) * 1.5 + 0.25 for each in x.numbers)).fed())


def _at_an_old_opset(sketch: Sketch) -> Iterator[Sketch]:
    """The newest of those with IR version 3, spelt as one that differs in its schemas."""
    older = [mutant for _, mutant in versions.another_opset(sketch) if mutant.opset < sketch.opset]
    yield replace(older[-1] if older else sketch, opset=constants.LAST_OPSET_IN_IR_3 - 1)


def _prune(model: ModelProto) -> None:
    for tensor in (x for x in model.graph.initializer if len(x.dims) > 1):
        x = models.tensor_of(tensor)
        is_kept = np.arange(x.data.size).reshape(x.shape) % 5 % 2 == 0
        tensor.CopyFrom(models.tensor_proto(tensor.name, Tensor(x.dtype, np.where(is_kept, x.data, 0 * x.data))))


def _pruned(sketch: Sketch) -> list[Sketch]:
    """Set some weights to zero, so that a sparse tensor has gaps."""
    return [sketch.finished(_prune), sketch]


def _called_twice_with_a_branch(sketch: Sketch) -> Iterator[Sketch]:
    for branched in _mutants(nesting.in_if, "in_if")(sketch) if sketch.fed else ():
        yield functions.called_twice(branched)


def _style_of(habit: Habit) -> Style:
    forms: dict[Habit, Forms] = {
        constants.ir_version_3: _at_an_old_opset,
        constants.sparse_constants: _pruned,
        constants.sparse_initializers: _pruned,
        names.odd_dimension_names: _mutants(shapes.symbolic),
    }
    fed = (scopes.CONDITION, f"{scopes.CONDITION}_1") if habit.__module__ == scopes.__name__ else ()
    return Style(habit.__name__, [habit], _ONE_IN.get(habit, _RARELY), forms.get(habit), fed=fed)


def _both(first: Habit, *others: Habit, forms: Forms | None = None) -> Style:
    name = "_and_".join(habit.__name__ for habit in (first, *others))
    return replace(_style_of(first), name=name, habits=[first, *others], one_in=2 * _RARELY, forms=forms)


_CALLED_TWICE = _mutants(functions.in_function, "in_function_called_twice")
_STYLES = [
    *(_style_of(habit) for habit in HABITS if habit is not names.names_shared_between_scopes),
    Style("constant_fed_over_its_default", (), 4, _with_a_fed_constant, keeps_defaults=True),
    Style(
        "constant_fed_over_its_default_in_ir_version_3",
        [constants.ir_version_3],
        forms=lambda sketch: (fed for old in _at_an_old_opset(sketch) for fed in _with_a_fed_constant(old)),
        keeps_defaults=True,
    ),
    Style("unused_input", [leftovers.unused_initializers], fed=[leftovers.UNUSED]),
    Style("value_info_of_symbolic_sizes", [value_info.value_info], 16, _mutants(shapes.symbolic)),
    Style("in_a_branch_of_a_constant_condition", [scopes.in_a_branch]),
    Style("second_call_in_a_branch", [scopes.second_half_in_a_branch], forms=_CALLED_TWICE, fed=[scopes.CONDITION]),
    Style(
        "function_with_a_branch_called_again_in_one",
        [scopes.second_half_in_a_branch],
        forms=_called_twice_with_a_branch,
        fed=[scopes.CONDITION, f"{scopes.CONDITION}_1"],
    ),
    _both(value_info.value_info, names.odd_dimension_names, forms=_mutants(shapes.symbolic)),
    _both(scopes.halves_in_sibling_branches, names.names_shared_between_scopes),
    _both(scopes.in_nested_functions, names.names_shared_between_scopes),
    _both(scopes.called_in_and_outside_a_branch, names.names_shared_between_scopes),
    _both(scopes.in_nested_functions, names.path_names),
    _both(scopes.in_nested_functions, leftovers.uncalled_functions),
    _both(scopes.in_a_branch, constants.external_data),
    _both(scopes.in_a_branch, leftovers.dead_nodes, leftovers.unused_initializers),
    _both(scopes.second_half_in_a_branch, names.val_names, value_info.value_info),
    _both(scopes.in_a_loop_body, constants.external_files),
    _both(scopes.in_a_loop_body, constants.typed_fields, value_info.value_info),
    _both(scopes.in_a_loop_body, names.bare_numbers),
    _both(constants.constant_tensors, constants.external_data),
    _both(constants.constant_tensors, constants.typed_fields),
    _both(constants.initializers_as_inputs, constants.external_data),
    _both(constants.initializers_as_inputs, leftovers.unused_initializers, names.bare_numbers),
    _both(leftovers.unused_initializers, constants.initializers_as_inputs),
]


def _with_bystanders(
    wanted: Sequence[str], node_names: Sequence[str], are_constants: bool, sketch: Sketch
) -> list[Sketch]:
    """A chain beside the pattern has these names. Each value in it is another, and all reach an output."""
    nodes: list[NodeProto] = []
    operands: dict[str, Operand] = {"bystander": whole(1, 9, "2", dtypes.F32)}
    for at, name in enumerate(wanted):
        last = nodes[-1].output[0] if nodes else "bystander"
        if are_constants:
            operands[name] = numbers("2", 2 ** (at + 4), -at - 1).of(dtypes.F32)
            nodes.append(helper.make_node("Sub", [name, last], [f"bystander_{at}"]))
        else:
            nodes.append(helper.make_node("Add", [last, "bystander"], [name]))
    nodes.append(helper.make_node("Neg", nodes[-1].output, ["y_bystander"]))
    for node, name in zip(nodes, dict.fromkeys(node_names)):
        node.name = name
    return [sketch.changed(*nodes, outputs=["y_bystander"], operands=operands)]


def _last_in_a_branch(count: int, model: ModelProto) -> None:
    scopes.put_in_a_branch(model, range(len(model.graph.node) - count, len(model.graph.node)))


def _own_names(sketch: Sketch) -> set[str]:
    return {*sketch.operands, *(name for node in models.walk(sketch.nodes) for name in node.output)}


def _tool_styles(tool: Tool, sketch: Sketch) -> Iterator[Style]:
    """Other values already have the names that the tool would give its new ones."""
    own, derived = _own_names(sketch), tool.derived_names(sketch.nodes)
    values = len(own) + len(tool.counted.split()) + len(derived) + 2
    wanted = [name for name in (*derived, *counted_names(tool, sketch.nodes, values)) if name not in own]
    if wanted:
        name, one_in = f"names_of_{tool.name}", 1 if derived else _COUNTED_ONE_IN
        on_results = partial(_with_bystanders, wanted, tool.node_names(sketch.nodes), False)
        on_constants = partial(_with_bystanders, wanted, (), True)
        yield Style(name, (), one_in, on_results)
        yield Style(f"{name}_on_constants", (), one_in, on_constants)
        in_a_branch = [partial(_last_in_a_branch, len(wanted) + 1)]
        yield Style(f"{name}_in_a_branch", in_a_branch, one_in * _RARER_IN_A_BRANCH, on_results, fed=[scopes.CONDITION])


def _inliner_styles(sketch: Sketch) -> Iterator[Style]:
    """The pattern is in a function. Outside it are the names that onnxruntime, onnx and onnx-ir give its values."""
    inner = [name for node in sketch.nodes for name in node.output if name and name not in sketch.outputs][:2]
    made_up = [each.format(name) for name in inner for each in ("_inlfunc_Block_{}", "{}__1", "{}_1", "{}_2")]
    if wanted := [name for name in made_up if name not in _own_names(sketch)]:
        forms = partial(_with_bystanders, wanted, [f"_inlfunc_Block_{sketch.nodes[0].op_type}"], False)

        def in_a_function(model: ModelProto) -> None:
            scopes.put_in_a_function(model, range(len(sketch.nodes)))

        yield Style("names_of_inliners", [in_a_function], forms=forms)
        habits: list[Habit] = [partial(_last_in_a_branch, len(wanted) + 1), in_a_function]
        yield Style("names_of_inliners_in_a_branch", habits, forms=forms, fed=[scopes.CONDITION])


def _of_type(dtype: dtypes.DType, sketch: Sketch) -> list[Sketch]:
    """A signed type also gets negative values, which take all 32 bits of a typed field."""
    k = sketch.operands["k"]
    is_signed = dtype.kind in ("int", "float")
    return [replace(sketch.with_operand("k", k.holding(*k.numbers[:-2], -3, -6) if is_signed else k), dtype=dtype)]


def _stored_types() -> Iterator[Style]:
    for dtype in map(dtypes.by_name, _STORED_TYPES.split()):
        for habit in (constants.typed_fields, constants.external_data, constants.sparse_constants):
            yield Style(habit.__name__, [habit], forms=partial(_of_type, dtype))


def styles(pattern: Pattern) -> Iterator[Style]:
    if pattern.name == _WITH_EVERY_TYPE:
        yield from _stored_types()
    elif pattern.name == _WITH_EVERY_NAME:
        yield from (style for style in _STYLES if [habit.__module__ for habit in style.habits] == [names.__name__])
    elif all(pattern.name != each.name for each in neighbours.PATTERNS):  # which no tool rewrites
        of_tools = (style for tool in TOOLS for style in _tool_styles(tool, pattern.plain))
        for style in (*_STYLES, *of_tools, *_inliner_styles(pattern.plain)):
            if pattern.name in _WITH_EVERY_HABIT or hash_of(pattern.name, style.name) % style.one_in == 0:
                yield style
