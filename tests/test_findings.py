"""The catalogue of findings, the files that come from it, and the script that runs it again."""

import dataclasses
import functools
import importlib
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import msgspec
import numpy as np
import pytest
from support import ROOT, identity, make_suite, node_case

from onnx_conform.expectations.config import Config

read_config = functools.cache(Config.read)


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "findings")
    return importlib.import_module


@pytest.fixture
def catalogue(module):
    return module("catalogue")


def script(name, *arguments):
    return subprocess.run([sys.executable, ROOT / "findings" / name, *arguments], capture_output=True, text=True)


def test_the_page_the_readme_and_the_reasons_are_up_to_date():
    done = script("update.py", "--check")
    assert done.returncode == 0, done.stdout + done.stderr


def test_only_a_wrong_result_or_a_crash_is_marked_as_met_by_exported_models(catalogue):
    row = {"number": 1, "operators": "Add", "fault": "f", "spec": "s", "case": "c", "met_by": "Any model"}
    assert catalogue.Cause(kind="crash", **row).met_by
    with pytest.raises(ValueError, match="only a wrong result or a crash"):
        catalogue.Cause(kind="error", **row)


def test_the_ten_that_lead_the_page_must_be_marked(catalogue):
    found = catalogue.findings()
    first, *others = catalogue.worst(found)
    assert len({first.id, *(other.id for other in others)}) == 10
    found[first.id] = dataclasses.replace(first, cause=msgspec.structs.replace(first.cause, met_by=""))
    with pytest.raises(SystemExit, match=first.id):
        catalogue.worst(found)


def test_each_findings_case_is_expected_to_fail_for_that_cause(catalogue):
    def is_recorded(finding):
        entry = read_config(finding.config).expectations.get(finding.cause.case)
        return (
            entry
            and entry.reason == finding.reason
            and {*entry.statuses} & {*catalogue.STATUSES_OF[finding.cause.kind]}
        )

    unlisted = {"iree": ("extended/", "large/", "contrib/"), "webgpu": ("contrib/",)}
    plain = [finding for finding in catalogue.findings().values() if finding.config]
    recorded = [each for each in plain if not each.cause.case.startswith(unlisted.get(each.config.stem, ()))]
    assert [finding.id for finding in recorded if not is_recorded(finding)] == []


def test_each_expected_wrong_result_or_crash_cites_a_finding(catalogue):
    entries = [
        (path.stem, entry) for path in catalogue.shipped_configs() for entry in read_config(path).settings.expect
    ]
    grave = {(name, entry.reason) for name, entry in entries if {"wrong", "crash", "timeout"} & {*entry.statuses}}
    assert sorted(each for each in grave if not catalogue.cited_by(each[1])) == []
    assert [name for name, entry in entries if "not yet explained" in entry.reason] == []


@pytest.mark.exhaustive
def test_a_row_lapses_if_its_case_passes_or_fails_in_another_way(catalogue, module):
    one = np.float32([1])
    suite = make_suite([identity("right"), node_case("off", "Neg", [one], [one])])
    model = next(each for each in catalogue.findings().values() if each.flags == ("--backend", "onnxruntime"))
    rows = [
        dataclasses.replace(
            model,
            id=f"{name} {kind}",
            cause=msgspec.structs.replace(model.cause, case=f"official/{name}", kind=kind, doubt="", varies=False),
        )
        for name, kind in (("off", "wrong"), ("off", "crash"), ("right", "wrong"))
    ]
    lapsed = module("rerun").lapsed(rows, suite, Path())
    assert [(finding.id, result.status, flags[2:]) for finding, flags, result in lapsed] == [
        ("off crash", "wrong", ()),
        ("right wrong", "pass", ()),
        ("off crash", "wrong", ("--set", "threads=0")),
        ("right wrong", "pass", ("--set", "threads=0")),
    ]


@pytest.mark.exhaustive
def test_the_findings_of_onnxruntime_and_its_tools_hold():
    done = script("rerun.py", "onnxruntime-*", "onnx-*", "saved-model-*", "float16-*", "quantize-*")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.exhaustive
@pytest.mark.skipif(not find_spec("cv2"), reason="needs opencv-python-headless")
def test_a_row_with_a_config_holds_from_any_folder():
    done = script("rerun.py", "opencv-2")
    assert (done.returncode, done.stdout) == (0, "1 of 1 findings hold.\n"), done.stderr


@pytest.mark.exhaustive
def test_onnxruntimes_contrib_expectations_hold(contrib, run):
    outcome = run(contrib, "--backend", "onnxruntime")
    assert outcome.code == 0, outcome.out
    assert outcome["MatMulNBits/1/f32/g_idx_in_order"]["status"] == "wrong"
    assert outcome["Attention/1/f32/pairs_cache_shared_attention_bias_whole"]["status"] == "unsupported"


@pytest.mark.exhaustive
@pytest.mark.skipif(not find_spec("openvino"), reason="the openvino extra is not installed")
def test_a_sample_of_openvinos_contrib_expectations_holds(contrib, run):
    # In bfloat16 the outcomes depend most on the processor.
    outcome = run(contrib, "--backend", "openvino", "--shard", "1/20", "--exclude", "*/bf16/*")
    assert outcome.code == 0, outcome.out
    assert {"pass", "wrong", "error", "unsupported"} <= {*outcome.statuses.values()}
