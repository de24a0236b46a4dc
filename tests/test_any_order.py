"""TopK with sorted = 0: only the order of its results is free."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import write, write_backend

from onnx_conform.oracle.expect import expect
from onnx_conform.values.compare import compare
from onnx_conform.values.tensors import Tensor

CASE = "extended/TopK/11/f32/unsorted"
X = np.array([[5, 1, 7, 7, 3], [0, 9, 2, 8, 4]], np.float32)
VALUES, INDICES = [[7, 7, 5], [9, 8, 4]], [[2, 3, 0], [1, 3, 4]]
SELECTS = """
places = np.sort(np.argsort(-x, -1, kind="stable")[:, :4], -1)
values = np.take_along_axis(x, places, -1)
return [{}, places]
"""


def answer(outputs, more="", source="x"):
    text = f"""<ir_version: 9, opset_import: ["" : 18]> g (float[2, 5] x) => ({outputs}) <int64[1] k = {{3}}> {{
        e = Exp(x)  v, i = TopK<sorted = 0>({source}, k) {more} }}"""
    return expect(onnx.parser.parse_model(text), [Tensor.from_numpy(X)]).outputs


def mismatch(expected, *outputs):
    actual = [Tensor.from_numpy(np.array(y, want.value.data.dtype)) for y, want in zip(outputs, expected)]
    return compare(["y"] * len(expected), expected, actual).mismatch


@pytest.mark.parametrize(
    ("values", "indices", "kind"),
    [
        (VALUES, INDICES, None),
        ([[5, 7, 7], [8, 4, 9]], [[0, 3, 2], [3, 4, 1]], None),
        ([[7, 7, 5], [8, 9, 4]], INDICES, "value"),  # each is right as a set, but they are not paired
        ([[7, 7, 3], [9, 8, 4]], [[2, 3, 4], [1, 3, 4]], "value"),  # not the top three
        (VALUES, [[2, 2, 0], [1, 3, 4]], "value"),  # one of two equals, twice
        (VALUES[::-1], INDICES[::-1], "value"),  # free along one axis only
        (VALUES, [[2, 3], [1, 3]], "shape"),
    ],
)
def test_values_and_indices_must_be_right_and_paired(values, indices, kind):
    for outputs, actual in (("float[] v, int64[] i", (values, indices)), ("int64[] i, float[] v", (indices, values))):
        found = mismatch(answer(outputs), *actual)
        assert (found and found.kind) == kind
        assert not (found and found.is_advisory)


def test_a_wrong_choice_is_blamed_on_the_indices():
    found = mismatch(answer("float[] v, int64[] i"), [[7, 7, 3], [9, 8, 4]], [[2, 3, 4], [1, 3, 4]])
    assert found.expected.dtype.name == "i64"


def test_values_alone_are_a_multiset():
    expected = answer("float[] v")
    assert mismatch(expected, [[7, 5, 7], [4, 8, 9]]) is None
    assert not mismatch(expected, [[7, 5, 5], [4, 8, 9]]).is_advisory


def test_what_reads_them_and_what_rounding_may_reorder_stay_advisory():
    for (expected,) in (answer("float[] n", more="n = Neg(v)"), answer("float[] v", source="e")):
        assert (expected.check.basis, expected.check.any_order) == ("silent", None)


@pytest.fixture
def suite(conform, tmp_path):
    assert conform("generate", "--source", "extended", "-k", CASE, "--out", "suite").code == 0
    return tmp_path / "suite"


def test_the_case_says_so_and_has_no_flag_file(suite, conform):
    record = json.loads((suite / CASE / "case.json").read_text())
    assert (record["format"], record["basis"]) == (2, "specified")
    assert [y["check"]["any_order"] for y in record["data_sets"][0]["outputs"]] == [{"axis": 1, "by": 1}] * 2
    assert "any order" in record["no_flag_file"] and not list(suite.rglob("run_module_io_flags.txt"))
    assert "in any order along axis 1" in conform("show", suite, CASE).out


@pytest.mark.exhaustive
@pytest.mark.parametrize("config", ["", 'arithmetic = ["f16"]'])
def test_a_run_and_its_script_agree(suite, run, conform, config):
    write("c.toml", config)
    options = ["--backend", "selects", "--config", "c.toml"]
    write_backend("selects.py", SELECTS.format("values[:, ::-1]"))
    assert run(suite, *options)["unsorted"]["status"] == "wrong"
    conform("repro", suite, CASE, *options, "--no-shrink", "--out", "bug.py")
    assert subprocess.run([sys.executable, "-B", "bug.py"], capture_output=True).returncode == 1
    write_backend("selects.py", SELECTS.format("values") + "# mended\n")
    assert run(suite, *options)["unsorted"]["status"] == "pass"
    assert subprocess.run([sys.executable, "-B", "bug.py"], capture_output=True).returncode == 0
