"""The cases at production sizes, `--repeat`, and judging a large output."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from support import ROOT, identity, make_suite, shared_suite, write_backend

from onnx_conform.operators import DECLARATIONS
from onnx_conform.operators.declare import planned_large
from onnx_conform.operators.inputs import Random
from onnx_conform.operators.large import chosen, seams
from onnx_conform.sources.extended_case import build_case, case_id
from onnx_conform.suite.reader import Suite
from onnx_conform.support.system import this_process
from onnx_conform.values.checks import Check
from onnx_conform.values.compare import compare
from onnx_conform.values.expected import Expected, Interval
from onnx_conform.values.tensors import Tensor, converted

PLANNED = [
    (case_id(*pair, is_large=True), pair)
    for each in DECLARATIONS.values()
    if each.source == "extended"
    if each.large
    for dtype in each.large.types
    for pair in planned_large(each, dtype)
]


def test_ids_are_distinct_and_the_docs_count_them(official):
    assert len(dict(PLANNED)) == len(PLANNED)
    assert f"has {len(PLANNED)} cases" in " ".join((ROOT / "docs/large.md").read_text().split())
    assert {entry.source for entry in Suite(official).manifest.cases} == {"official"}


def test_the_few_terms_of_short_rows_cover_every_position_and_every_row_has_the_seams():
    mask = chosen(Random(0), (4097, 40), [0], 248)
    assert mask.sum(0).max() <= 248 and mask.any(1).all() and mask[seams(4097)].all()


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_one_term_lost_at_one_corner_of_a_long_product_is_rejected(dtype):
    case = build_case(*dict(PLANNED)[f"large/MatMul/13/{dtype}/20x4097x40_fed"], is_large=True)
    (a, b), (y,) = (x.numbers() for x in case.data_sets[0].inputs), case.data_sets[0].outputs
    lost = a @ b
    assert compare(["y"], [y], [converted(Tensor.from_numpy(lost), y.value.dtype)]).mismatch is None
    lost[-1, -1] -= a[-1, -1] * b[-1, -1]
    assert "1 of 800" in compare(["y"], [y], [converted(Tensor.from_numpy(lost), y.value.dtype)]).mismatch.message


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    selection = ["-k", "large/*/*/*/*{521,hidden_67,colliding_add_wide,many_channels,17x19}*"]
    return shared_suite(tmp_path_factory, "large", ["generate", "--source", "large", *selection])


@pytest.mark.exhaustive
def test_onnxruntime_does_as_recorded_and_no_sound_variant_is_accused(sample, run):
    outcome = run(sample)
    assert outcome.code == 0 and list(outcome.statuses.values()).count("pass") > 150
    script = [sys.executable, ROOT / "benchmarks/large_cases.py", "sound", sample, "--every", "4", "--most-work", "3e6"]
    sound = subprocess.run(script, capture_output=True, text=True)
    assert sound.returncode == 0 and "0 accusations in 0 runs" not in sound.stdout, sound.stdout + sound.stderr


@pytest.mark.exhaustive
@pytest.mark.skipif(this_process.cpu_count() < 2, reason="threads cannot collide on one core")
def test_onnxruntimes_race_in_scatter_nd_is_found(sample, run):
    outcome = run(sample, "-k", "large/ScatterND/*/f32/*", "--set", "threads=2", "--repeat", 1000)
    assert outcome["colliding_add_wide_rows"]["status"] == "wrong"


def test_a_run_that_is_wrong_now_and_then_counts_even_in_a_buffer_that_is_used_again(run):
    body = 'self.turn = getattr(self, "turn", 0) + 1\nself.y = getattr(self, "y", x.copy())\n'
    write_backend("racy.py", body + "self.y[:] = x + (self.turn % 10 == 7)\nreturn [self.y]")
    outcome = run(make_suite([identity("a")]), "--backend", "racy", "--repeat", 20)
    result = outcome["a"]
    assert (outcome.code, result["status"], result["failed_runs"], result["runs"]) == (1, "wrong", 2, 20)
    assert (
        result["message"].startswith("in 2 of 20 runs, ") and "flaky: official/a (wrong in 2 of 20 runs)" in outcome.out
    )


@pytest.mark.exhaustive
def test_the_script_of_a_race_tries_until_it_fails(conform):
    write_backend("racy.py", 'self.turn = getattr(self, "turn", 0) + 1\nreturn [x + (self.turn == 7)]')
    arguments = make_suite([identity("a")]), "a", "--backend", "racy", "--out", "race.py"
    assert conform("repro", *arguments).code == 2 and conform("repro", *arguments, "--repeat", 9).code == 0
    script = subprocess.run([sys.executable, "race.py"], capture_output=True, text=True)
    assert script.returncode == 1 and script.stdout.startswith("Run 7:")


def test_results_of_another_repeat_are_not_resumed(conform):
    suite = make_suite([identity("a")])
    assert conform("run", suite, "--results", "r.jsonl", "--repeat", 3).code == 0
    refused = conform("run", suite, "--results", "r.jsonl", "--repeat", 4, "--resume")
    assert refused.code == 2 and "--repeat" in refused.err


def test_a_large_output_is_judged_as_a_whole_in_little_memory():
    want = np.ones(4_000_000, np.float32)
    ends = Interval(*map(Tensor.from_numpy, (want - 0.5, want + 0.5)), np.zeros(want.shape, np.uint8))
    expected, got = Expected(Tensor.from_numpy(want), Check(rule="interval"), ends), want + 1
    got[3_000_001], got[70_000] = 9, 1
    tracemalloc.start()
    mismatch = compare(["y"], [expected], [Tensor.from_numpy(got)]).mismatch
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "3999999 of 4000000 elements differ; worst at [3000001]" in mismatch.message and peak < want.nbytes
    got[[40_000, 2_000_000]] = np.inf, np.nan
    mismatch = compare(["y"], [expected], [Tensor.from_numpy(got)]).mismatch
    assert (mismatch.kind, mismatch.worst_at) == ("NaN", 2_000_000)
