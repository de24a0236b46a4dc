"""An output replaces only a file of its own kind, and a broken standard stream is no traceback."""

import os
import subprocess
from pathlib import Path

import pytest
from support import COMMAND, ROOT, identity, make_suite, read_jsonl, snapshot, wait_for, write, write_backend

from onnx_conform.support.files import updating
from onnx_conform.support.system import files

RESULTS = ROOT / "tests/data/releases/6043087/results.jsonl"


@pytest.mark.parametrize("option", ["--html", "--junit", "--markdown", "--support", "--history"])
def test_a_report_replaces_only_its_own_kind(conform, option):
    for precious in (RESULTS.read_bytes(), b"# My notes\n", b"<!doctype html><title>Mine</title>", b"<?xml ?><a/>"):
        outcome = conform("report", option, write("a", precious), RESULTS)
        assert (outcome.code, outcome.err.startswith("error: a: "), Path("a").read_bytes()) == (2, True, precious)
    assert [conform("report", option, "new", RESULTS).code for _ in range(2)] == [0, 0]


def test_nothing_is_written_if_one_output_is_refused(conform):
    write("s/report.json", '{"mine": 1}')
    assert conform("report", RESULTS, "--html", "a", "--scoreboard", "s").code == 2
    assert "named for two outputs" in conform("report", RESULTS, "--html", "a", "--junit", "./a").err
    assert snapshot(".") == {"s/report.json": b'{"mine": 1}'}


@pytest.mark.exhaustive
def test_a_reproducer_replaces_a_reproducer_but_not_the_backend(conform):
    source = write_backend("chip.py", "return [x + 1]").read_bytes()
    arguments = ("repro", make_suite([identity("a")]), "a", "--backend", "chip", "--no-shrink", "--out")
    outcome = conform(*arguments, "chip.py")
    assert (outcome.code, "chip.py: refusing" in outcome.err, Path("chip.py").read_bytes()) == (2, True, source)
    assert [conform(*arguments, "bug.py").code for _ in range(2)] == [0, 0]


def test_a_second_run_keeps_off_the_first_ones_results(conform):
    write_backend("chip.py", "open('started', 'w')\nwhile not os.path.exists('go'): time.sleep(0.02)\nreturn [x]")
    suite = make_suite([identity("a")])
    with subprocess.Popen([*COMMAND, "run", suite, "--backend", "chip", "--results", "r"]) as first:
        wait_for(Path("started").exists)
        second = conform("run", suite, "--results", "r")
        write("go", "")
    assert (first.returncode, second.code, "r: another run is writing it" in second.err) == (0, 2, True)
    assert [line.get("backend", line.get("status")) for line in read_jsonl("r")] == ["chip", "pass", None]


@pytest.mark.parametrize(
    ("redirection", "code", "complaint"),
    [
        (">&-", 0, ""),
        (">&- 2>&- <&-", 0, ""),
        (">/dev/full", 2, "error: cannot write to the standard output: No space left on device\n"),
    ],
)
def test_a_closed_or_full_stdout_costs_no_result(redirection, code, complaint):
    command = [*COMMAND, "run", make_suite([identity("a")]), "--results", "r"]
    done = subprocess.run(["sh", "-c", f'"$@" {redirection}', "-", *command], capture_output=True, text=True)
    assert (done.returncode, done.stderr, read_jsonl("r")[-1]["counts"]) == (code, complaint, {"pass": 1})


def test_a_name_that_stdout_cannot_encode_is_escaped():
    command = [*COMMAND, "list", make_suite([identity("日本")])]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stdout) == (0, b"official/\\u65e5\\u672c\n")


def test_updates_take_turns_even_in_a_folder_that_is_not_there_yet():
    with updating(Path("new/my.toml")):
        another = os.open("new", os.O_RDONLY)
        assert not files.claim(another)
    os.close(another)
