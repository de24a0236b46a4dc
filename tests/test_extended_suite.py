"""What must hold for every extended case."""

import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import ROOT, snapshot, write

from onnx_conform.bounds import formats
from onnx_conform.expectations.config import Config, Settings, shipped_path
from onnx_conform.operators import DECLARATIONS, OPERATORS, schemas
from onnx_conform.patterns.library import PATTERNS
from onnx_conform.suite.reader import Suite
from onnx_conform.suite.values import data_sets
from onnx_conform.support import toml_config
from onnx_conform.values import models
from onnx_conform.values.checks import ADVISORY
from onnx_conform.values.compare import compare
from onnx_conform.values.tensors import Tensor


# The longest test comes first, so that the others run beside it.
@pytest.mark.exhaustive
def test_seeded_faults_are_caught_and_sound_variants_are_not(extended, chosen_patterns):
    sample = ["--without", "optimiser-*", "--sound-every", "8"]  # an optimiser's fault needs its pattern
    scope = [] if len(chosen_patterns) == len(PATTERNS) else sample
    done = subprocess.run(
        [sys.executable, ROOT / "benchmarks/seeded_faults.py", extended, *scope], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.exhaustive
def test_ids_are_portable_and_every_version_has_cases(extended):
    ids = [entry.id for entry in Suite(extended).manifest.cases]
    assert [i for i in ids if not re.fullmatch(r"extended/\w+/\d+/\w+/\w{1,120}", i, re.ASCII)] == []
    assert len({i.lower() for i in ids}) == len(ids)
    assert len({name.lower() for name in (*DECLARATIONS, *PATTERNS)}) == len(DECLARATIONS) + len(PATTERNS)
    wanted = {
        (op, str(version))
        for _, op in OPERATORS
        for version in schemas.known_versions(op)
        if not schemas.history()[op][version].deprecated
    }
    assert wanted - {tuple(i.split("/")[1:3]) for i in ids} == set()


@pytest.fixture(params=["extended_sample", pytest.param("extended", marks=pytest.mark.exhaustive)])
def sample_or_all(request):
    return request.getfixturevalue(request.param)


def perturbed(value):
    """The value with its largest element a quarter off, or otherwise changed; None if there is none."""
    if isinstance(value, list):
        return [*value, *value[:1]] if value else None
    if not isinstance(value, Tensor) or not value.data.size:
        return None
    dtype, numbers = value.dtype, value.numbers().copy()
    if dtype.is_float and dtype.bits >= 16:
        at = np.argmax(np.where(np.isfinite(numbers), np.abs(numbers), -1))
        numbers.flat[at] = numbers.flat[at] * 0.75 if numbers.flat[at] else 1
        return formats.encode(dtype, formats.round_to(dtype, numbers))
    data = value.data.copy()
    first = data.flat[0]
    data.flat[0] = first + "x" if dtype.kind == "string" else first + 1 if dtype.kind == "complex" else first ^ True
    return Tensor(dtype, data)


def test_every_pair_of_operator_and_type_notices_a_wrong_value(sample_or_all):
    suite, by_pair = Suite(sample_or_all), defaultdict(list)
    for entry in suite.manifest.cases:
        if entry.op and entry.dtype in [dtype.name for dtype in schemas.first_input_types(entry.op)]:
            by_pair[entry.op, entry.dtype].append(entry)

    def notices(entry):
        case = suite.case(entry)
        expected = data_sets(case)[0].outputs[0]
        wrong = perturbed(expected.value)
        if expected.check.rule == "sorted":  # one draw proves nothing; all the same is wrong
            wrong = Tensor(wrong.dtype, np.full_like(wrong.data, expected.value.data.flat[-1]))
        return case.record.basis not in ADVISORY and wrong and compare(["y"], [expected], [wrong]).mismatch

    assert [pair for pair, entries in by_pair.items() if not any(map(notices, entries))] == []


def test_models_are_valid_and_use_the_lowest_opset(sample_or_all):
    suite = Suite(sample_or_all)
    for entry in suite.manifest.cases[::23]:
        model = onnx.load(sample_or_all / entry.id / "model.onnx")
        onnx.checker.check_model(model, full_check=True)
        # A pattern has the opset that exporters use, as optimisers look at it.
        assert entry.family in PATTERNS or models.default_opset(model) == max(7, models.lowest_opset(model))


def test_a_case_has_the_same_bytes_whatever_else_is_generated(extended_sample, conform, tmp_path):
    case = "extended/ReduceSum/13/bf16/axes_0_2"
    assert conform("generate", "--source", "extended", "-k", case, "--out", "one").code == 0
    assert snapshot(tmp_path / "one" / case) == snapshot(extended_sample / case)


@pytest.mark.parametrize("backend", ["onnxruntime", "reference"])
def test_shipped_expectations_hold(sample_or_all, run, backend):
    outcome = run(sample_or_all, "--backend", backend)
    assert outcome.code == 0, outcome.out
    assert "wrong" in outcome.statuses.values()
    if backend == "onnxruntime":
        assert outcome["ReduceSum/13/i64/wide"]["status"] == "wrong"


@pytest.mark.exhaustive
def test_every_finding_names_a_case_that_is_expected_to_fail(official, extended, conform):
    text = (ROOT / "docs/findings.md").read_text()
    found = re.findall(r"onnx-conform repro (\S+) --(backend|transform) ([\w-]+)[^`]*` \|", text)
    assert f"{len(found)} distinct bugs" in text
    assert f"{len(found)} distinct bugs" in (ROOT / "README.md").read_text()
    graphs = [word for i, _, _ in found if i.split("/")[1] in PATTERNS for word in ("-k", i)]
    graphs += [word for i, _, _ in found if i.startswith("large/") for word in ("-k", i)]
    assert conform("generate", "--source", "extended", "--source", "large", *graphs, "--out", "graphs").code == 0
    ids = {entry.id for suite in (official, extended, Path("graphs")) for entry in Suite(suite).manifest.cases}
    assert [case_id for case_id, _, _ in found if case_id not in ids] == []
    subjects = {(role, name) for _, role, name in found}
    configs = {name: Config(toml_config.load(shipped_path(f"{role}s", name), Settings)) for role, name in subjects}
    # We ship no expectations for IREE on the extended cases.
    expected = {(i, name): configs[name].expectations.get(i) for i, _, name in found if name != "iree"}
    assert [key for key, entry in expected.items() if not entry or entry.statuses == ("unsupported",)] == []


def test_no_shipped_expectation_is_unexplained():
    assert [path.name for path in (ROOT / "config").glob("*/*.toml") if "not yet explained" in path.read_text()] == []


def test_vector_of_one_in_place_of_0d_is_wrong(extended_sample, run):
    write(
        "keeps_a_dimension.py",
        "import numpy, onnxruntime.backend as ort\n"
        "class prepare:\n"
        "    def __init__(self, model, device): self.inner = ort.prepare(model, device)\n"
        "    def run(self, inputs): return [numpy.atleast_1d(y) for y in self.inner.run(inputs)]\n",
    )
    outcome = run(extended_sample, "--backend", "keeps_a_dimension", "-k", "extended/mse_loss/*/f32/vector_*")
    assert [line["status"] for line in sorted(outcome.results, key=lambda line: line["id"])] == [
        "wrong",
        "pass",
        "wrong",
    ]
    assert outcome["vector_sum"]["message"] == "output 0 (y): expected a 0-D tensor, got shape [1]"


@pytest.mark.exhaustive
def test_coverage(official, extended, conform, run):
    assert "397 of 1695" in conform("coverage", official).out
    assert "1695 of 1695" in conform("coverage", extended).out
    assert "8 of 8" in conform("coverage", extended, "--op", "ReduceSum").out
    run(extended, "--op", "ReduceSum")
    header, row = conform("coverage", "results.jsonl", "--op", "ReduceSum").out.splitlines()[:2]
    cells = dict(zip(header.split(), row.split()[1:]))
    assert (cells["f32"], cells["i64"], cells["bf16"]) == ("+", "X", "u")
