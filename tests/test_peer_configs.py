import json

import pytest
from support import identity, make_suite, write

from onnx_conform.expectations.config import Settings
from onnx_conform.expectations.config_files import Request, load_config
from onnx_conform.results.records import Result
from onnx_conform.support.errors import ConformError

IREE = """{
  // JSON5: comments, bare keys and trailing commas
  config_name: "cpu", iree_compile_flags: ["--a=1 --b='x y'"], iree_run_module_flags: [],
  skip_compile_tests: ["onnx/node/generated/test_slow"], skip_run_tests: ["onnx/node/generated/test_hangs"],
  expected_compile_failures: ["onnx/node/generated/test_a",], expected_run_failures: ["onnx/node/generated/test_b"],
}"""
FILTERS = """{
  // "not a key"
  "current_failing_tests": ["^test_abs_cpu$", "max_*", ["opset1$", "^test_old"], ["opset[2-9]", "^test_new"]],
  "current_failing_tests_DNNL": ["^test_dnnl"], "failing_permanently_nodejs_binding": ["."]
}"""
NAMES = ["abs", "abs_2", "argmax", "old", "new", "dnnl", "cast_FLOAT16"]
IDS = [*(f"official/test_{name}" for name in NAMES), "extended/Max/13/f32/max_1"]


def load(*paths, backend=None):
    return load_config(Request(paths, Settings(backend=backend)), lambda: IDS)


@pytest.mark.parametrize(
    ("name", "status", "stage", "unexpected"),
    [
        ("a", "unsupported", "import", False),
        ("a", "crash", "compile", False),
        ("a", "timeout", "compile", True),
        ("a", "wrong", "run", True),
        ("a", "pass", None, True),
        ("a_2", "error", "compile", True),
        ("b", "wrong", "run", False),
        ("b", "error", "compile", True),
        ("hangs", "error", "compile", True),
    ],
)
def test_iree_expectations_are_exact_strict_and_by_stage(name, status, stage, unexpected):
    backend, config = load(write("iree.json", IREE))
    assert (backend, config.settings.options["compile_flags"]) == ("iree", ["--a=1", "--b=x y"])
    assert config.judge(Result(id=f"official/test_{name}", status=status, ops=(), stage=stage)).unexpected == unexpected


def test_onnxruntime_filters_are_searched_regular_expressions():
    def skipped(*paths):
        return {case_id.removeprefix("official/test_") for case_id in IDS if load(*paths)[1].skips.get(case_id)}

    filters = write("filters.jsonc", "\ufeff" + FILTERS.replace("\n", "\r\n"))
    assert skipped(filters) == {"abs", "argmax", "new", "cast_FLOAT16"}
    assert "dnnl" in skipped(filters, write("c.toml", 'options.provider = "DnnlExecutionProvider"'))


def test_onnxruntime_overrides_name_cases_exactly_and_spare_the_extended_ones():
    _, config = load(write("o.jsonc", '{"rtol_default": 0.25, "atol_overrides": {"test_abs": 2}}'))
    found = [config.tolerances.get(case_id) for case_id in (*IDS[:2], IDS[-1])]
    assert [entry and (entry.rtol, entry.atol) for entry in found] == [(0.25, 2), (0.25, 1e-5), None]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (IREE.replace("skip_run_tests", "skip_run_test"), "did you mean 'skip_run_tests'"),
        ('{"current_failing_tests": ["("]}', "not a regular expression"),
        ('{"atol_default": 1, "atol_default": 2}', "twice"),
        ("{", "not valid JSON5"),
        ("[]", "neither"),
    ],
    ids=range(5),
)
def test_bad_file(text, cause):
    with pytest.raises(ConformError, match=f"bad.json: .*{cause}"):
        load(write("bad.json", text))


@pytest.mark.parametrize("text", [IREE, FILTERS], ids=["iree", "filters"])
def test_conversion_keeps_the_meaning(conform, text):
    suite = make_suite([identity(f"test_{name}") for name in NAMES])
    theirs = write("theirs.json", text)
    assert conform("convert-config", theirs, "--suite", suite, "--out", "ours.toml").code == 0
    assert load(theirs.with_name("ours.toml"))[1].settings == load(theirs)[1].settings
    assert "refusing" in conform("convert-config", theirs, "--out", "ours.toml").err
    assert "convert-config" in conform("run", suite, "--config", theirs, "--update-expectations").err


@pytest.mark.parametrize(
    ("device", "groups"), [("CPU", {"abs", "abs_2", "new"}), ("HETERO:GPU.1,NPU", {"argmax", "old", "new"})]
)
def test_openvino_gets_every_filter_group_of_its_device(device, groups):
    listed = {"CPU_FP32": "abs_cpu", "CPU_FP16": "abs_2", "GPU": "argmax", "NPU": "old", "opset18": "new"}
    filters = {f"current_failing_tests_OPENVINO_{group}": [f"^test_{name}"] for group, name in listed.items()}
    options = f'options.provider = "OpenVINOExecutionProvider"\noptions.provider_options.device_type = "{device}"'
    _, config = load(write("f.jsonc", json.dumps({"current_failing_tests": [], **filters})), write("c.toml", options))
    assert {name for name in NAMES if config.skips.get(f"official/test_{name}")} == {*groups, "cast_FLOAT16"}
