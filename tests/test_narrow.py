import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import case_files, identity, make_suite, node_case, recipe_of

from onnx_conform.cases.case import CannotWrite
from onnx_conform.cases.narrow import narrowed, stored_case
from onnx_conform.cases.render import render
from onnx_conform.generate import pipeline
from onnx_conform.values import dtypes
from onnx_conform.values.compare import compare
from onnx_conform.values.tensors import from_python


def f32(*numbers):
    return np.float32(numbers)


def subtraction():
    return node_case("sub", "Sub", [f32(2049, 5), f32(2048, 1)], [f32(1, 4)])


def test_expected_values_are_recomputed_not_rounded():
    case = narrowed(subtraction(), dtypes.F16)
    (data_set,) = case.data_sets
    assert (case.id, data_set.inputs[0].data.tolist()) == ("narrow-f16/sub", [2048, 5])
    assert data_set.outputs[0].value.data.tolist() == [0, 4]
    assert compare(["y"], data_set.outputs, [from_python(np.float16([1, 4]))]).mismatch


def test_constants_are_rounded_too():
    case = identity("a", f32(1))
    case.model.graph.CopyFrom(
        onnx.parser.parse_graph("g (float[1] x) => (float[1] y) { c = Constant<value_float = 257.0>() y = Mul(x, c) }")
    )
    assert narrowed(case, dtypes.BF16).data_sets[0].outputs[0].value.numbers().tolist() == [256]


def test_inputs_that_the_schema_fixes_stay_float32(official):
    case = stored_case(case_files(official, "official/test_resize_upsample_scales_linear"))
    assert [value.dtype.name for value in narrowed(case, dtypes.F16).data_sets[0].inputs] == ["f16", "f32"]


def test_operator_that_the_oracle_lacks_is_recorded_as_the_references():
    case = node_case("gelu", "Selu", [f32(1, -1)], [f32(1.0507, -1.1113)], opset=5)
    assert "onnx.reference at float32" in narrowed(case, dtypes.F16).note


@pytest.mark.parametrize(
    ("case", "half", "cause"),
    [
        (identity("a", f32(1e6)), dtypes.F16, "overflow: input x0 holds 1e[+]06"),
        (node_case("a", "Exp", [f32(20)], [np.exp(f32(20))]), dtypes.F16, "overflow: a result"),
        (node_case("a", "Sin", [f32(1)], [np.sin(f32(1))]), dtypes.BF16, "type not allowed"),
    ],
    ids=["input", "result", "type"],
)
def test_what_cannot_be_narrowed_says_why(case, half, cause):
    with pytest.raises(CannotWrite, match=cause):
        narrowed(case, half)


@pytest.mark.exhaustive
def test_loading_as_half_gives_the_verdicts_of_saving_as_half(run):
    def cases():
        return [subtraction(), identity("huge", f32(1e6)), identity("integers", np.int64([1]))]

    outcome = pipeline.generate(Path("half"), replace(recipe_of(cases()), narrow="f16"), 1)
    assert [case.id for case in outcome.built.left_out] == ["official/huge"]
    saved, loaded = run("half"), run(make_suite(cases()), "--narrow", "f16")
    assert (saved.statuses, loaded.statuses) == ({"sub": "pass"}, {"sub": "pass", "huge": "skipped"})
    assert [loaded["sub"][key] for key in ("id", "hash", "dtype")] == [
        saved["sub"][key] for key in ("id", "hash", "dtype")
    ]


def test_a_case_that_may_be_refused_still_may_when_loaded_as_half():
    stored = render(replace(subtraction(), may_refuse="the spec does not say"))
    assert narrowed(stored_case(stored), dtypes.F16).may_refuse == "the spec does not say"


def test_narrowing_one_source_leaves_anothers_alone():
    for case in (identity("a"), identity("b", source="imported")):
        pipeline.generate(Path("half"), replace(recipe_of([case]), narrow="bf16"), 1)
    listed = json.loads(Path("half/manifest.json").read_text())["cases"]
    assert [entry["id"] for entry in listed] == ["narrow-bf16/a", "narrow-bf16/b"]


def test_the_default_domain_may_be_imported_by_its_long_name():
    case = node_case("resize", "Resize", [f32(1, 2), f32(), f32(1)], [f32(1, 2)], opset=11)
    case.model.opset_import[0].domain = "ai.onnx"
    assert [value.dtype.name for value in narrowed(case, dtypes.F16).data_sets[0].inputs] == ["f16", "f16", "f32"]
