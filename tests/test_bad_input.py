"""Input that cannot be used gets exit 2 and a message that names the file and the cause."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import COMMAND, identity, make_suite, write

from onnx_conform.suite.records import digest
from onnx_conform.support import limits


@pytest.fixture
def suite():
    return make_suite([identity("a")])


def assert_refused(outcome, *words):
    assert outcome.code == 2, outcome
    assert [word for word in words if word not in outcome.err] == [], outcome.err
    assert "Traceback" not in outcome.err
    assert outcome.results == []


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("official/a/input_0.bin", bytes(23), "wrong size"),
        ("official/a/output_0.bin", bytes(25), "wrong size"),
        ("official/a/input_0.bin", bytes(24), "wrong hash"),
        ("official/a/model.onnx", b"x", "wrong hash"),
        ("official/a/case.json", b"{", "broken"),
        ("official/a/case.json", b'{"format": 4}', "newer"),
        ("manifest.json", b"[", "broken"),
        ("manifest.json", b'{"format": 2, "other": 1}', "newer"),
    ],
)
def test_damaged_suite(suite, run, name, content, cause):
    write(suite / name, content)
    assert_refused(run(suite), name, cause)


def test_id_that_leaves_the_suite(suite, run):
    write(suite / "manifest.json", (suite / "manifest.json").read_text().replace("official/a", "../a"))
    assert_refused(run(suite), "manifest.json", "not a plain path")


def test_huge_shape_is_refused_before_allocating(suite, run):
    path = suite / "official/a/case.json"
    old = path.read_bytes()
    record = json.loads(old)
    record["data_sets"][0]["inputs"][0]["shape"] = [10**6, 10**6]
    write(path, json.dumps(record))
    write(
        suite / "manifest.json", (suite / "manifest.json").read_text().replace(digest(old), digest(path.read_bytes()))
    )
    assert_refused(run(suite), "case.json", "past the limit")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[expekt]]", "did you mean 'expect'"),
        ("[options]\noptimisation = 'all'", "did you mean 'optimization'"),
        ("[options]\noptimization = 'most'", "'most' is not one of"),
        ("[[expect]]\ncases = 'a'\nstatus = 'wrong'", "reason"),
        ("[[expect]]\ncases = 'a'\nstatus = 'bad'\nreason = 'r'", "'bad'"),
        (b"# \xff", "not valid UTF-8"),
        (b"#" * (limits.CONFIG_BYTES + 1), "past the limit"),
    ],
    ids=range(7),
)
def test_bad_config(suite, run, text, cause):
    assert_refused(run(suite, "--config", write("my.toml", text)), "my.toml", cause)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-k", "nothing"], "no case selected"),
        (["--op", "Identiti"], "did you mean 'Identity'"),
        (["--min-cases", "2"], "fewer than --min-cases 2"),
        (["--backend", "onnxruntim"], "did you mean 'onnxruntime'"),
        (["--backend", "json"], "has no prepare"),
        (["--config", "absent.toml"], "absent.toml: No such file"),
        (["--update-expectations"], "needs --config"),
        (["--timeout", "0"], "more than 0"),
    ],
)
def test_bad_arguments(suite, run, arguments, cause):
    assert_refused(run(suite, *arguments), cause)


def test_backend_that_dies_on_import(suite, run):
    write("dies.py", "import os; print('last words', flush=True); os._exit(3)")
    assert_refused(run(suite, "--backend", "dies"), "code 3", "last words")


def test_results_never_overwrite_another_file(suite, conform):
    assert_refused(conform("run", suite, "--results", write("notes.txt", "precious")), "notes.txt", "refusing")
    assert Path("notes.txt").read_text() == "precious"


@pytest.mark.exhaustive
def test_a_backend_whose_library_does_not_load_gets_one_line(tmp_path):
    suite = make_suite([identity("one")])
    write("broken/onnxruntime.py", "raise ImportError('libonnxruntime.so: no such file')")
    path = os.pathsep.join([str(tmp_path / "broken"), *sys.path])
    done = subprocess.run(
        [*COMMAND, "run", suite], env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "backend onnxruntime cannot be imported: libonnxruntime.so: no such file" in done.stderr
