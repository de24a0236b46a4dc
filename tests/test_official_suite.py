"""The whole job, on the real onnx and onnxruntime."""

import json
import subprocess
import sys
from collections import Counter

import onnx
import pytest
from support import ROOT, snapshot, write

from onnx_conform.backends import restamp
from onnx_conform.values import models


def flags(suite, name):
    return (suite / "official" / name / "run_module_io_flags.txt").read_text().splitlines()


def case_json(suite, name):
    return json.loads((suite / "official" / name / "case.json").read_text())


@pytest.mark.exhaustive
def test_no_upstream_case_is_dropped(official, conform):
    script = "from onnx.backend.test.loader import load_model_tests as l; print(*(t.name for t in l(kind='node')))"
    upstream = subprocess.run([sys.executable, "-W", "ignore", "-c", script], capture_output=True, text=True).stdout
    assert conform("list", official).out.split() == sorted(f"official/{name}" for name in upstream.split())


@pytest.mark.exhaustive
def test_bare_run_generates_what_is_missing_with_the_same_bytes(official, run):
    assert run("-k", "test_add", "-j", 1).statuses == {"test_add": "pass"}
    assert snapshot("tests_generated") == snapshot(official)


@pytest.mark.exhaustive
def test_generate_script(official):
    subprocess.run([sys.executable, ROOT / "generate.py", "-k", "test_abs", "--out", "one"], check=True)
    assert snapshot("one/official/test_abs") == snapshot(official / "official/test_abs")


def test_cases_in_git_are_as_generated(official):
    listed = subprocess.run(["git", "ls-files", "official"], cwd=ROOT / "tests_generated", capture_output=True)
    if listed.returncode:
        pytest.skip("not a git checkout")
    names = listed.stdout.decode().split()
    assert len(names) > 60
    assert [n for n in names if (ROOT / "tests_generated" / n).read_bytes() != (official / n).read_bytes()] == []


def test_flag_files(official):
    assert flags(official, "test_cast_BFLOAT16_to_FLOAT")[0] == "--input=3x4xbf16=@input_0.bin"
    assert flags(official, "test_det_2d")[-1] == "--expected_output=f32=@output_0.bin"
    assert flags(official, "test_reduce_sum_empty_set")[0] == "--input=2x0x4xf32=@input_0.bin"


@pytest.mark.parametrize(
    ("name", "why"),
    [("test_identity_sequence", "a sequence"), ("test_identity_opt", "an optional"), ("test_equal_string", "string")],
)
def test_case_json_says_why_there_is_no_flag_file(official, name, why):
    assert why in case_json(official, name)["no_flag_file"]
    assert not (official / "official" / name / "run_module_io_flags.txt").exists()


def test_onnxruntime_meets_the_shipped_expectations(official, run):
    outcome = run(official)
    assert outcome.code == 0, outcome.out
    counts = Counter(outcome.statuses.values())
    assert counts["pass"] >= 1813
    assert f"wrong       {counts['wrong']:>6}" in outcome.out
    assert outcome["test_averagepool_1d_dilations_same_upper"]["status"] == "wrong"
    for name in ("cast_BFLOAT16_to_FLOAT", "cast_FLOAT_to_FLOAT8E5M2", "cast_INT4_to_FLOAT", "loop16_seq_none"):
        assert outcome[f"test_{name}"]["status"] == "pass"
    assert outcome["test_training_dropout"]["status"] == "differs"
    assert "opset lowered from 29 to 28" in outcome["test_geglu_tanh_expanded"]["notes"][0]
    assert outcome["test_hammingwindow"]["status"] == "unsupported"  # its definition changed at 29


@pytest.mark.exhaustive
def test_reference_meets_the_shipped_expectations(official, run):
    outcome = run(official, "--backend", "reference")
    assert outcome.code == 0, outcome.out
    assert outcome["test_if_opt"]["status"] == "pass"


def test_onnxruntime_options(official, run):
    name = "test_groupedmatmul_transB_empty_2_0_expanded"
    assert run(official, "-k", name)[name]["status"] == "error"
    assert run(official, "-k", name, "--config", write("c.toml", 'options.optimization = "none"')).code == 0
    outcome = run(official, "--config", write("c.toml", 'options.provider = "Abacus"'))
    assert (outcome.code, "no provider 'Abacus'" in outcome.err) == (2, True)


def test_restamping_changes_only_the_default_opset():
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["x" : 3, "" : 200]> g (float a) => (float b) { b = Abs(a) }'
    )
    changed = onnx.load_from_string(restamp.with_ir_version(restamp.with_opset(model.SerializeToString(), 20), 9))
    model.opset_import[1].version, model.ir_version = 20, 9
    assert changed == model


def test_lowest_opset_looks_into_subgraphs():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 18]> g (bool c, float a) => (float b) {
        b = If(c) <then_branch = t () => (float y) { y = Mish(a) }, else_branch = e () => (float y) { y = Abs(a) }>
    }""")
    assert models.lowest_opset(model) == 18


def test_show(official, conform):
    shown = conform("show", official, "test_dft").out
    assert all(part in shown for part in ("DFT", "input 0 (x): f32[1, 10, 10, 1]", "override", "atol 0.001"))
    assert "0.48046875" in conform("show", official, "test_cast_BFLOAT16_to_FLOAT").out
    assert "did you mean 'test_abs'" in conform("show", official, "test_abss").err


def test_command_line_imports_nothing_heavy():
    script = (
        "import sys; from onnx_conform import cli; cli._parser();"
        "print(sorted({'onnx', 'numpy', 'onnxruntime', 'rich', 'jinja2'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
