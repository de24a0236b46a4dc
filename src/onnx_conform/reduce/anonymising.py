"""Take the user's names and values out of a failing case, as far as it still fails without them."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import onnx

from onnx_conform.bounds import long_sums
from onnx_conform.cases.answered import answered
from onnx_conform.graph.nodes import messages_in, rename
from onnx_conform.oracle.expect import expect
from onnx_conform.reduce import drawn_values
from onnx_conform.reduce.candidates import Edit
from onnx_conform.reduce.shrinking import CaseReducer, StillFails, shrink
from onnx_conform.reduce.trials import Trial
from onnx_conform.values import models

_DATA = "raw_data float_data double_data int32_data int64_data uint64_data string_data"
_VALUES = "f i s t g tp sparse_tensor floats ints strings tensors graphs type_protos"
# By message, the fields that say what a model computes. Any other is dropped, as is one that a later onnx adds.
_KEPT = {
    "ModelProto": "ir_version opset_import graph functions",
    "OperatorSetIdProto": "domain version",
    "FunctionProto": "name domain overload input output attribute attribute_proto node opset_import",
    "GraphProto": "name node initializer input output",
    "NodeProto": "name op_type domain overload input output attribute",
    "AttributeProto": f"name ref_attr_name type {_VALUES}",
    "TensorProto": f"name dims data_type {_DATA}",
    "SparseTensorProto": "values indices dims",
    "ValueInfoProto": "name type",
    "TypeProto": "tensor_type sequence_type map_type optional_type",
    "Tensor": "elem_type shape",
    "Sequence": "elem_type",
    "Optional": "elem_type",
    "Map": "key_type value_type",
    "TensorShapeProto": "dim",
    "Dimension": "dim_value dim_param",
}
_LOCAL = "local"
_DRAWS = ((0, drawn_values.PERIOD), (1, drawn_values.PERIOD), (2, None), (3, None))  # seeds and periods
FittingInputs = Callable[[Edit], Iterable[Edit]]
_KEPT_IN_WORDS = {
    "none": "drawn values",
    "scalars": "drawn values, but for your model's scalars and scales",
    "attributes": "drawn inputs, but HOLDS FITTED ATTRIBUTES FROM YOUR MODEL",
    "all": "HOLDS VALUES FROM YOUR MODEL AND INPUTS, as drawn ones pass",
}


class Version(NamedTuple):
    """A version of a case, and what it holds of the user's because it does not fail without."""

    trial: Trial
    values: drawn_values.Kept = "all"
    names: bool = True

    @property
    def kept(self) -> drawn_values.Kept:
        return max(self.values, drawn_values.undrawable_in(self.trial.case), key=drawn_values.KEPT.index)

    @property
    def in_words(self) -> str:
        return _KEPT_IN_WORDS[self.kept] + (", with your model's names" if self.names else "")


def anonymised(
    reducer: CaseReducer,
    still_fails: StillFails,
    is_shrunk: bool = True,
    fitting_inputs: FittingInputs = lambda drawn: (),
) -> list[Version]:
    """Each stage on the way, the last one first. Anonymising has no budget: a leak costs more than time.

    `fitting_inputs` gives a model of drawn weights other inputs, for a fault that drawn ones do not show.
    """
    stages = [_without_names(reducer, still_fails)]
    stages.append(_with_drawn_values(reducer, still_fails, stages[-1], fitting_inputs))
    if is_shrunk:
        shrink(reducer, still_fails)
        stages.append(stages[-1]._replace(trial=reducer.best))
        # Shrinking may have found the part of the user's values that any others would replace.
        stages.append(_with_drawn_values(reducer, still_fails, stages[-1], fitting_inputs))
    return list({id(stage.trial): stage for stage in reversed(stages)}.values())


def _without_names(reducer: CaseReducer, still_fails: StillFails) -> Version:
    """A fault may need them, as a kernel does the name of a local function."""
    case = replace(reducer.best.case, note=None, doubt=None, basis="specified")  # a note may name a node
    bare, inputs = stripped(case.model), [data_set.inputs for data_set in case.data_sets]
    for model, has_names in ((renamed(bare), False), (bare, True)):
        candidate = answered(replace(case, model=model), inputs, [expect(model, each) for each in inputs])
        if reducer.step("names", [candidate], still_fails, is_budgeted=False):
            return Version(reducer.best, names=has_names)
    return Version(reducer.best)


def _with_drawn_values(
    reducer: CaseReducer, still_fails: StillFails, stage: Version, fitting: FittingInputs
) -> Version:
    """Replace more of the user's values. A fusion may need a scalar as it is, such as Gelu's root of 2."""
    for kept in drawn_values.KEPT[: drawn_values.KEPT.index(stage.values)]:
        edits = (drawn_values.with_drawn_values(stage.trial.case, seed, period, kept) for seed, period in _DRAWS)
        if reducer.step(
            "values", (each for edit in edits for each in chain(fitting(edit), [edit])), still_fails, is_budgeted=False
        ):
            return stage._replace(trial=reducer.best, values=kept)
    return stage


def stripped(original: onnx.ModelProto) -> onnx.ModelProto:
    """A copy without doc strings, metadata and other annotations, which hold source paths and stack traces."""
    model = copy.deepcopy(original)
    model.DiscardUnknownFields()
    for message in messages_in(model):
        for field, _ in message.ListFields():
            if field.name not in _KEPT[message.DESCRIPTOR.name].split():
                message.ClearField(field.name)
    models.mark_as_fed(model.graph, models.fed_defaults(original.graph))
    if long_sums.is_asked_for(original):
        long_sums.ask_for(model)
    return model


def renamed(original: onnx.ModelProto) -> onnx.ModelProto:
    model, names = copy.deepcopy(original), _NewNames()
    _rename_functions(model, names)
    for body in (model.graph, *model.functions):
        rename(body, partial(names.of, "v"))
    for message in messages_in(model):
        if isinstance(message, onnx.GraphProto):
            message.name = names.of("graph", message.name)
        elif isinstance(message, onnx.NodeProto):
            message.ClearField("name")
        elif isinstance(message, onnx.AttributeProto) and not (message.HasField("g") or message.graphs):
            for tensor in (each for each in messages_in(message) if isinstance(each, onnx.TensorProto)):
                tensor.ClearField("name")
        elif getattr(message, "dim_param", ""):
            message.dim_param = names.of("n", message.dim_param)
    return model


class _NewNames:
    def __init__(self) -> None:
        self._numbers: dict[str, dict[object, int]] = defaultdict(dict)

    def of(self, start: str, old: object) -> str:
        numbers = self._numbers[start]
        return f"{start}{numbers.setdefault(old, len(numbers))}" if old else ""


def _rename_functions(model: onnx.ModelProto, names: _NewNames) -> None:
    functions = models.functions_of(model)
    for node in models.every_node(model):
        is_call = (key := (models.domain_of(node), node.op_type, node.overload)) in functions
        for attribute in node.attribute:
            attribute.name = names.of("a", attribute.name) if is_call else attribute.name
            if attribute.ref_attr_name:
                attribute.ref_attr_name = names.of("a", attribute.ref_attr_name)
        if is_call:
            node.domain, node.op_type = _LOCAL, names.of("Function", key)
        node.ClearField("overload")
    for key, function in functions.items():
        function.domain, function.name = _LOCAL, names.of("Function", key)
        function.ClearField("overload")
        function.attribute[:] = [names.of("a", name) for name in function.attribute]
        for default in function.attribute_proto:
            default.name = names.of("a", default.name)
    needed = {*models.DEFAULT_DOMAINS, models.ML_DOMAIN, *(node.domain for node in models.every_node(model))}
    for owner in (model, *model.functions):
        imports = {entry.domain: entry.version for entry in owner.opset_import}
        owner.ClearField("opset_import")
        kept = {domain: version for domain, version in imports.items() if domain in needed}
        for domain, version in (kept | ({_LOCAL: 1} if functions else {})).items():
            owner.opset_import.add(domain=domain, version=version)
