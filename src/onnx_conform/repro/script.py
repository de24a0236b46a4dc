"""Put a failing case, its rule and a backend's glue together as one script."""

import ast
import copy
import importlib
import inspect
import textwrap
from collections.abc import Sequence
from contextlib import suppress

import onnx

from onnx_conform.backends import transforms
from onnx_conform.cases import substitute
from onnx_conform.cases.render import self_contained
from onnx_conform.oracle import usual
from onnx_conform.oracle.relaxing import relaxed
from onnx_conform.reduce.trials import Trial
from onnx_conform.repro.criteria import Criterion, criterion_for, finite_or, reorderings
from onnx_conform.repro.glue import glue_for, reads_external_data
from onnx_conform.repro.literals import compressed, literal, text_block
from onnx_conform.repro.model_source import model_source
from onnx_conform.results.records import FAULTS_IN_WORDS, Lowering, Result
from onnx_conform.run.session import Session
from onnx_conform.suite.records import MODEL
from onnx_conform.support import outputs
from onnx_conform.support.resources import template
from onnx_conform.support.text import one_line
from onnx_conform.values import dtypes, models
from onnx_conform.values.checks import ADVISORY
from onnx_conform.values.expected import DataSet, Expected
from onnx_conform.workers.protocol import Ready, Task

SCRIPT = outputs.FileKind("a reproducer", rb'r?""".*?\n(?:Shrunk from|From) onnx-conform\'s\s')
_MORE_TURNS = 10  # than it took to find a race, so that the script all but always meets it
_STANDARD_MODULES = (
    "base64", "contextlib", "copy", "ctypes", "faulthandler", "importlib", "inspect", "io", "operator", "os", "re",
    "subprocess", "sys", "sysconfig", "tempfile", "zlib",
)  # fmt: skip
_IMPORTS = (
    {name: f"import {name}" for name in _STANDARD_MODULES} | {"Path": "from pathlib import Path"},
    {"ml_dtypes": "import ml_dtypes", "np": "import numpy as np", "onnx": "import onnx"}
    | dict.fromkeys(("inf", "nan"), "from numpy import inf, nan"),
)


def write_script(trial: Trial, session: Session, backend: Ready, remark: str, earlier: Sequence[Trial] = ()) -> str:
    """Each trial has the model as it was fed, but not transformed: the script does that."""
    result, parts = trial.result, [*earlier, trial]
    body = "".join(_part(each, result, session, backend, is_first=each is parts[0]) for each in parts)
    subjects = [] if result.stage == "transform" or result.by_oracle else [f"{session.backend} {backend.version}"]
    if backend.transform and result.fault != "backend":
        subjects.append(f"{session.config.settings.transform} {backend.transform.version}".removesuffix(" unknown"))
    summary = _summary(trial, " after ".join(subjects), session.config.feed, remark)
    return f"{text_block(summary)}\n{_imports(body)}\n{body}"


def _part(trial: Trial, failure: Result, session: Session, backend: Ready, is_first: bool) -> str:
    """The script's source for the case that fails, or for one that must come before it."""
    record, result = trial.stored.record, trial.result
    first, is_last = record.data_sets[0], result is failure
    input_types, output_types = ([dtypes.by_name(v.dtype) for v in side] for side in (first.inputs, first.outputs))
    transform = backend.transform if failure.fault != "backend" else None
    runner, settings = ("reference", {}) if failure.by_oracle else (session.backend, backend.settings)
    timeouts = session.config.timeouts(session.timeout)
    model, external_data = _as_handed_over(trial, takes_files=not transform and reads_external_data(runner, settings))
    return template("repro/script.py.j2").render(
        py=ascii,
        backend=glue_for(runner, settings, record),
        is_first=is_first,
        is_last=is_last,
        transform=transform and transform.call,
        is_known_transform=str(session.config.settings.transform).partition("=")[0] in transforms.KNOWN,
        transform_source=_source_of(transform.call) if transform and transform.call.wraps else "",
        alternative=result.alternative,
        is_valid=transform and not substitute.why_invalid(model),
        has_distinct_names=transform and not substitute.why_names_clash(model),
        own_operators=(*models.CONTRIB_IN_DEFAULT_DOMAIN, *models.CONTRIB_BEFORE_OPSET),
        fitting_shapes=_fitting_shapes(trial) if result.stage == "transform" else [],
        ends_at_transform=failure.stage == "transform",
        restores_interface=result.has_other_interface and result.stage != "transform",
        lowered=result.lowering_of_status if transform else None,
        status=failure.status,
        checks_inputs=result.kind == "input",
        turns=_MORE_TURNS * session.repeat if session.repeat > 1 else None,
        seconds=timeouts[failure.stage or "run"] if failure.status == "timeout" else None,
        model=model_source(_as_loaded(model, _limits_of(transform.call) if transform else result.lowering_of_status)),
        external_data={name: compressed(data) for name, data in external_data.items()},
        data_sets=_data_sets(trial, session, backend),
        outputs=first.outputs,
        has_containers=any(value.optional or value.kind != "tensor" for value in (*first.inputs, *first.outputs)),
        has_maps=any(value.has_maps for value in (*first.inputs, *first.outputs)),
        has_strings=dtypes.STRING in input_types + output_types,
        has_complex=any(dtype.kind == "complex" for dtype in output_types),
        has_raw_inputs=not all(dtype.is_native for dtype in input_types),
        has_raw_outputs=not all(dtype.is_native for dtype in output_types),
    )


def _source_of(call: transforms.Call) -> str:
    return inspect.getsource(getattr(importlib.import_module(call.module), call.attribute))


def _limits_of(call: transforms.Call) -> Lowering:
    return Lowering(opset=call.implied.max_opset, ir_version=call.implied.max_ir_version)


def _data_sets(trial: Trial, session: Session, backend: Ready) -> list[dict[str, object]]:
    """The source of each one's inputs, expected values and rules."""
    case, result, first = trial.case, trial.result, trial.stored.record.data_sets[0]
    model, planned = self_contained(trial.stored).files[MODEL], session.config.plan(trial.entry)
    allowance = planned.allowance if isinstance(planned, Task) else None
    # Once the real fault is gone, values that the spec leaves open must not keep the script failing.
    with_readings = result.status == "differs"
    is_changed = result.changed and result.fault != "backend"
    unearned = backend.transform.arithmetic if backend.transform and not is_changed else ()
    arithmetic = [each for each in backend.arithmetic if each not in unearned]

    def criterion(output: Expected) -> Criterion:
        if not with_readings and (case.basis in ADVISORY or output.check.basis):
            return Criterion("any value of this type and shape", "True")
        exact = criterion_for(output, allowance, with_readings)
        return finite_or(exact, output) if is_changed and session.config.is_lossy else exact

    def expected_of(data_set: DataSet) -> list[Expected]:
        if result.unusual:
            with suppress(usual.Unknown):
                return usual.where_advisory(model, data_set)
        if with_readings or not arithmetic:
            return data_set.outputs
        return [each.expected for each in relaxed(model, data_set, arithmetic)]

    return [
        {
            "inputs": [(about.name, literal(value)) for about, value in zip(first.inputs, data_set.inputs)],
            "reorderings": list(reorderings(data_set.outputs)),
            "outputs": [
                (at, about.name, literal(output.value), criterion(output))
                for at, (about, output) in enumerate(zip(first.outputs, expected_of(data_set)))
                if with_readings or "disputed" not in (case.basis, output.check.basis)
            ],
        }
        for data_set in case.data_sets
    ]


def _fitting_shapes(trial: Trial) -> list[dict[str, list[int]]]:
    """The shapes of each data set's tensors, where the model leaves some size open and is true of them."""
    graph = trial.case.model.graph
    shapes = [models.tensor_type(info.type).shape for info in (*graph.input, *graph.output)]
    if all(size.HasField("dim_value") for shape in shapes for size in shape.dim):
        return []
    return [
        {str(value.name): list(value.shape) for value in (*each.inputs, *each.outputs) if value.shape is not None}
        for each in trial.stored.record.data_sets
        if not substitute.why_unfit(trial.case.model, each)
    ]


def _as_handed_over(trial: Trial, takes_files: bool) -> tuple[onnx.ModelProto, dict[str, bytes]]:
    """The model, and its external data by file. Our mark on a fed input would only keep it from being text."""
    stored = trial.stored if takes_files else self_contained(trial.stored)
    model = onnx.load_from_string(stored.files[MODEL])
    for info in filter(models.has_fed_default, model.graph.input):
        info.ClearField("doc_string")
    return model, stored.external_data


def _as_loaded(model: onnx.ModelProto, lowered: Lowering | None) -> onnx.ModelProto:
    if lowered is None:
        return model
    model = copy.deepcopy(model)
    model.ir_version = min(model.ir_version, lowered.ir_version or model.ir_version)
    for entry in (entry for owner in (model, *model.functions) for entry in owner.opset_import):
        if entry.domain in models.DEFAULT_DOMAINS:
            entry.version = min(entry.version, lowered.opset or entry.version)
    return model


def _summary(trial: Trial, subject: str, feed: str, remark: str) -> str:
    case, result = trial.case, trial.result
    is_lowered = result.lowered not in (None, Lowering()) and not result.is_sound_lowered
    lines = [
        f"{subject}, {result.status}: {result.message}",
        *([f"Blame: {FAULTS_IN_WORDS[result.fault]}."] if result.fault and result.fault != "backend" else []),
        *([remark or "It fails unoptimised too."] if result.unoptimised else []),
        f"{'Shrunk from' if trial.is_shrunk else 'From'} onnx-conform's {case.id}. Exits 1 until this is fixed.",
        *([f"The model is as --feed {feed} presents it."] if feed != "inputs" else []),
        *(["onnx.reference runs the changed model, as the backend cannot vouch for it."] if result.by_oracle else []),
        *(["It failed once, and not again when it was run alone."] if result.is_flaky and not result.runs else []),
        f"Basis: {case.basis}" + (f" ({case.note})" if case.note else ""),
        *(["The spec does not settle this result, so it may be no bug."] if result.is_sound else []),
        *(["The spec does not settle this result, but users expect the usual answer."] if result.unusual else []),
        *(["The model has the lower opset or IR version that the backend needs."] if is_lowered else []),
    ]
    return "\n".join(textwrap.fill(one_line(line, 600), 116, break_on_hyphens=False) for line in lines)


def _imports(body: str) -> str:
    used = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}
    return "\n".join(dict.fromkeys(line for group in _IMPORTS for name, line in group.items() if name in used))
