"""A failure may need a habit of its file. One pass takes away those that it does not, and every edit keeps the rest."""

import copy
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace

import numpy as np
import onnx

from onnx_conform.cases.case import Case
from onnx_conform.cases.refusal import grounds_in_the_file
from onnx_conform.cases.substitute import why_names_clash
from onnx_conform.graph import storage
from onnx_conform.graph.declaring import list_initializers
from onnx_conform.graph.leftovers import leftovers, remove_leftovers, restore_leftovers
from onnx_conform.values import models
from onnx_conform.values.tensors import Tensor, Value

_MOST_SINGLY = 40  # leftovers


def _without_value_info(model: onnx.ModelProto) -> None:
    for graph in models.every_graph_of(model):
        graph.ClearField("value_info")


def _with_raw_data(model: onnx.ModelProto) -> None:
    for tensor in (x for x in models.every_tensor(model) if storage.is_marked(x) or storage.is_typed(x)):
        storage.store_raw(tensor)


def _without_defaults(model: onnx.ModelProto) -> None:
    graph, names = model.graph, models.fed_defaults(model.graph)
    for tensor in [tensor for tensor in graph.initializer if tensor.name in names]:
        graph.initializer.remove(tensor)
    for info in filter(models.has_fed_default, graph.input):
        info.ClearField("doc_string")


def _with_pure_constants(model: onnx.ModelProto) -> None:
    graph, fed = model.graph, {info.name for info in models.fed_inputs(model.graph)}
    for info in [info for info in graph.input if info.name not in fed]:
        graph.input.remove(info)
        model.ir_version = max(model.ir_version, models.FIRST_IR_WITH_PURE_CONSTANTS)


def _with_distinct_node_names(model: onnx.ModelProto) -> None:
    if why_names_clash(model):
        for node in models.every_node(model):
            node.ClearField("name")


# By the kind of habit that each takes away.
_TIDYING: dict[str, Callable[[onnx.ModelProto], object]] = {
    "leftovers": remove_leftovers,
    "value_info": _without_value_info,
    "data_not_raw": _with_raw_data,
    "fed_default": _without_defaults,
    "initializers_as_inputs": _with_pure_constants,
    "equal_node_names": _with_distinct_node_names,
}


def _tidied(original: onnx.ModelProto, kinds: Iterable[str]) -> onnx.ModelProto:
    model = copy.deepcopy(original)
    for kind in kinds:
        _TIDYING[kind](model)
    return model


def habits_in(model: onnx.ModelProto) -> frozenset[str]:
    """The kinds that `tidier` can take away."""
    return frozenset(kind for kind in _TIDYING if _tidied(model, [kind]) != model)


def with_only(kinds: Container[str], case: Case) -> Case:
    model = _tidied(case.model, (kind for kind in _TIDYING if kind not in kinds))
    return _with_model(case, model) if model != case.model and model.graph.node else case


def tidier(case: Case) -> Iterator[Case]:
    """Remove all the case's habits, then one kind, then one leftover. No expected value changes."""
    for kinds in (_TIDYING, *([kind] for kind in _TIDYING)):
        model = _tidied(case.model, kinds)
        if model != case.model and model.graph.node:
            yield _with_model(case, model)
        elif kinds is _TIDYING and model.graph.node:
            return
    for at in range(min(len(list(leftovers(case.model))), _MOST_SINGLY)):
        list(leftovers(model := copy.deepcopy(case.model)))[at].remove()
        yield from [_with_model(case, model)] if model.graph.node else ()


def _with_model(case: Case, model: onnx.ModelProto) -> Case:
    before, after = ([info.name for info in models.fed_inputs(each.graph)] for each in (case.model, model))
    sets = [replace(each, inputs=[each.inputs[before.index(name)] for name in after]) for each in case.data_sets]
    declared = case.declared if before == after else {}
    return replace(case, model=model, data_sets=sets, declared=declared, may_refuse=refusal_of(model, case))


def refusal_of(model: onnx.ModelProto, original: Case) -> str | None:
    """Why a backend may refuse an edited model. Grounds that lay in a habit go with it."""
    was_a_habit = original.may_refuse and original.may_refuse == grounds_in_the_file(original.model)
    return grounds_in_the_file(model) if was_a_habit else original.may_refuse


def keep_habits(model: onnx.ModelProto, original: onnx.ModelProto, values: dict[str, Value]) -> None:
    """Give an edited model what the edit lost, but for `value_info`, which must wait for its new types."""
    graph, old = model.graph, original.graph
    restore_leftovers(model, original, values)
    _keep_defaults(graph, old, values)
    if original.ir_version < models.FIRST_IR_WITH_PURE_CONSTANTS and not models.every_graph(graph)[1:]:
        model.ir_version = original.ir_version
        list_initializers(graph)
    else:
        list_initializers(graph, _listed(old))
    stored = dict(storage.named_constants(original))
    for name, tensor in storage.named_constants(model):
        if name in stored:
            storage.store_like(tensor, stored[name])


def _listed(graph: onnx.GraphProto) -> Container[str]:
    return {info.name for info in graph.input} & {tensor.name for tensor in graph.initializer}


def _keep_defaults(graph: onnx.GraphProto, old: onnx.GraphProto, values: dict[str, Value]) -> None:
    names = models.fed_defaults(old) & {info.name for info in graph.input}
    for tensor in (x for x in old.initializer if x.name in names and all(y.name != x.name for y in graph.initializer)):
        default, fed = models.tensor_of(tensor), values[tensor.name]
        if isinstance(fed, Tensor) and fed.dtype is default.dtype:
            models.give_default(graph, tensor.name, Tensor(fed.dtype, np.resize(default.data, fed.shape)))
    models.mark_as_fed(graph, names)
