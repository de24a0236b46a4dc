"""A long-lived program as a backend."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import COMMAND, ROOT, identity, is_alive, make_suite, node_case, wait_for, write

from onnx_conform.backends.base import Origin
from onnx_conform.backends.command_backend import Adapter, Options
from onnx_conform.support.errors import ConformError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs setsid and /proc")

# Copies inputs to outputs, but for the misdeed that a case is named after. The compile step tells it that name.
SERVER = r"""
echo $$ >> servers
while read -r verb ticket folder; do
  test "$verb" = start && { echo "warming up device $DEVICE"; echo "$ticket ok"; continue; }
  read -r name < "$folder/name"
  echo "$verb $name" >> requests
  test "$verb" = run && cp "$folder/inputs.txt" "$folder/outputs.txt"
  case "$verb ${name#*_}" in
    "prepare declines") echo "$ticket unsupported not today"; continue ;;
    "run fails") printf '%s error caf\351\r\n' "$ticket"; continue ;;
    "run fails_silently") echo "the cause" >&2; echo "$ticket error"; continue ;;
    "run in_full") echo "f32 2 2 3 $folder/input_0.bin" > "$folder/outputs.txt" ;;
    "run garbled") echo "f32 2 3" > "$folder/outputs.txt" ;;
    "run chatters") echo "ok"; echo "$verb $ticket $folder"; echo "$ticket error" >&2; printf 'no line end' ;;
    "run floods") head -c 20000000 /dev/zero; head -c 20000000 /dev/zero >&2 ;;
    "run doubles") echo "$ticket ok"; stale="$ticket" ;;
    "run follows_stale") echo "$stale ok"; echo "$stale error old news"; echo "$ticket error its own"; continue ;;
    "run writes_late") late="$folder" ;;
    "run follows_late") test -z "$late" || mv "$folder/outputs.txt" "$late/" || rm "$folder/outputs.txt" ;;
    "run exits_"*) echo "leaving"; exit "${name##*_}" ;;
    "run crashes") sleep 600 & echo $! >> children; kill -SEGV $$ ;;
    "run taints") tainted=yes ;;
    "run is_tainted") test -n "$tainted" && grep -q "^f32 1 2 " "$folder/inputs.txt" && kill -BUS $$ ;;
    "run gives_up") echo "$ticket error no more"; exit 1 ;;
    "run quits_after") echo "$ticket ok"; exit 77 ;;
    "run hangs") echo "stuck here"; setsid sleep 600 & echo $! >> children; printf '%s ok' "$ticket"; sleep 600 ;;
    "run starts_daemon") daemon=$(setsid sleep 600 >/dev/null & echo $!); echo $daemon >> children ;;
    "run needs_daemon") kill -0 "$daemon" || rm "$folder/outputs.txt" ;;
  esac
  echo "$ticket ok"
done
"""
NAMING = ["sh", "-c", 'echo "${0#*/}" > name', "{id}"]


def config(serve=("sh", "server.sh"), **options):
    write("my chip/server.sh", SERVER)
    lines = [f"{key} = {json.dumps(value)}" for key, value in {"serve": serve, "compile": NAMING, **options}.items()]
    return write("my chip/c.toml", 'backend = "command"\n[options]\n' + "\n".join(lines))


def noted(name):
    return Path("my chip", name).read_text().splitlines()


def in_order(names):
    return [f"{position:02}_{name}" for position, name in enumerate(names)]


def reshaped(name, last=None):
    case, second = identity(name, np.float32([1])), np.float32([1, 2])
    case.data_sets += node_case(name, "Identity", [second], [second if last is None else last]).data_sets
    return case


def assert_all_ended():
    pids = noted("servers") + noted("children")
    wait_for(lambda: not any(map(is_alive, pids)), 5)


@pytest.fixture(autouse=True)
def with_spaces_in_folders(monkeypatch, tmp_path):
    (tmp_path / "temporary  files").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary  files"))


def test_one_process_serves_every_case_whatever_it_prints(run):
    wanted = {"declines": "unsupported", "fails": "error", "fails_silently": "error", "garbled": "wrong"}
    wanted |= dict.fromkeys(["in_full", "starts_daemon", "needs_daemon", "chatters", "floods", "doubles"], "pass")
    wanted |= {"follows_stale": "error"}
    names = in_order(wanted)
    # An unexpected failure would be run again, in a fresh server.
    known = write("known.toml", '[[expect]]\ncases = "*"\nstatus = ["pass", "error", "wrong"]\nreason = "known"')
    suite = make_suite([*map(identity, names), reshaped("99_twice")])
    outcome = run(suite, "--config", config(), "--config", known, "-j", "1")
    assert outcome.statuses == dict(zip(names, wanted.values())) | {"99_twice": "pass"}
    said = [
        (line["message"], line.get("log", "")) for line in outcome.results if line["status"] in ("unsupported", "error")
    ]
    assert said == [("not today", ""), ("caf\ufffd", ""), ("the cause", "the cause"), ("its own", "")]
    assert outcome["00_declines"]["stage"] == "prepare"
    assert noted("requests")[-3:] == ["prepare 99_twice", "run 99_twice", "run 99_twice"]
    assert len(noted("servers")) == 1
    assert_all_ended()


@pytest.mark.exhaustive
def test_a_server_that_ends_costs_only_the_case_that_ended_it(run):
    wanted = {"exits_0": "error", "exits_3": "error", "exits_77": "unsupported", "writes_late": "pass"}
    wanted |= {"follows_late": "error", "quits_after": "pass", "innocent": "pass", "crashes": "crash"}
    wanted |= {"hangs": "timeout", "taints": "pass"}
    names = in_order(wanted)
    suite = make_suite([*map(identity, names), reshaped("99_is_tainted")])
    path = config()
    write(path, path.read_text() + "\n[timeouts]\nrun = 1")
    outcome = run(suite, "--config", path, "-j", "1", "--config", "new.toml", "--update-expectations")
    assert outcome.statuses == dict(zip(names, wanted.values())) | {"99_is_tainted": "crash"}
    assert [line["message"] for line in sorted(outcome.results, key=lambda x: x["id"]) if "message" in line] == [
        "sh exited with code 0, but did not reply",
        "sh exited with code 3: leaving",
        "leaving",
        "the program replied ok, but wrote no outputs.txt",
        "sh was killed by SIGSEGV",
        "no answer after 1 s",
        "sh was killed by SIGBUS",
    ]
    assert outcome["08_hangs"]["log"] == "stuck here"
    assert {line["id"][12:]: line["after"] for line in outcome.results if "after" in line} == {
        "follows_late": ["official/03_writes_late"],
        "is_tainted": ["official/09_taints"],
    }
    assert_all_ended()


def test_a_server_may_exit_once_it_has_replied_that_it_failed(run):
    known = write("known.toml", '[[expect]]\ncases = "0_*"\nstatus = "error"\nreason = "known"')
    outcome = run(
        make_suite([identity("0_gives_up"), identity("1_next")]), "--config", config(), "--config", known, "-j", 1
    )
    assert (outcome.code, outcome.statuses) == (0, {"0_gives_up": "error", "1_next": "pass"})


def test_outputs_from_before_a_run_are_not_that_runs(run):
    early = 'test $v = prepare && echo "f32 2 2 3 input_0.bin" > "$f/outputs.txt"'
    path = config(["sh", "-c", f"while read -r v t f; do {early}; echo $t ok; done"])
    assert run(make_suite([identity("a")]), "--config", path).statuses == {"a": "error"}


def test_starting_is_not_on_a_cases_clock(run):
    path = config(["sh", "-c", "sleep 0.6; . ./server.sh"])
    assert run(make_suite([identity("a")]), "--config", path, "--timeout", "0.5").statuses == {"a": "pass"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"serve": ["sh", "-c", "echo no licence >&2; exit 77"]},
            "cannot start sh: it exited with code 77\nno licence",
        ),
        ({"serve": ["sh", "-c", "read v t; echo $t error no device"]}, "cannot start sh: it replied: no device"),
        ({"serve": ["cat"], "start_timeout": 0.1}, "cannot start cat: no reply to `start TICKET` in 0.1 s"),
    ],
)
def test_a_server_that_cannot_start_stops_the_run(run, options, message):
    outcome = run(make_suite([identity("a"), identity("b")]), "--config", config(**options), "-j", "1")
    assert (outcome.code, outcome.results) == (2, [])
    assert f"c.toml: {message}" in outcome.err


def test_options_that_cannot_work_together():
    origin = Origin("command", "c.toml", {})
    with pytest.raises(ConformError, match=r"c\.toml: options\.serve cannot use \{model\}"):
        Adapter(Options(serve=["sh", "{model}"]), origin)
    with pytest.raises(ConformError, match=r"c\.toml: options\.serve takes the place of options\.run"):
        Adapter(Options(serve=["sh"], run=["sh"]), origin)


def test_nothing_outlives_a_run_that_is_killed():
    arguments = ["run", make_suite([identity("0_hangs")]), "--config", config(), "-j", "1"]
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL) as process:
        wait_for(lambda: Path("my chip/children").exists() and noted("children"))
        process.send_signal(signal.SIGKILL)
    assert_all_ended()


@pytest.mark.exhaustive
def test_a_failure_can_be_repeated_by_its_commands_and_by_a_script(run, conform):
    suite, path = make_suite([reshaped("a", last=np.float32([1, 77]))]), config(**{"env.DEVICE": "0"})
    repeated = "\n".join(["set -e", *run(suite, "--config", path)["a"]["commands"], "cat outputs.txt"])
    in_spaces = os.environ | {"TMPDIR": tempfile.gettempdir(), "DEVICE": "0"}
    shown = subprocess.run(["sh", "-c", repeated], capture_output=True, text=True, env=in_spaces, timeout=30)
    assert shown.stdout.endswith("@data1 ok\nf32 1 2 input_0.bin\n"), shown.stderr
    assert "warming up device 0" in shown.stdout
    assert noted("requests") == ["prepare a", "run a", "run a"] * 2

    conform("repro", suite, "a", "--config", path, "--no-shrink", "--out", "bug.py")
    shown = subprocess.run([sys.executable, "bug.py"], capture_output=True, text=True, env=in_spaces)
    verdicts = [line for line in shown.stdout.splitlines() if "wrong at" in line]
    assert (shown.returncode, verdicts) == (1, ["y0 wrong at no index", "y0 wrong at [[1]]"]), shown.stderr


@pytest.mark.exhaustive
def test_a_script_reports_a_crash_though_a_child_holds_the_pipe(conform):
    suite = make_suite([identity("0_crashes")])
    conform("repro", suite, "0_crashes", "--config", config(), "--no-shrink", "--out", "bug.py")
    shown = subprocess.run([sys.executable, "bug.py"], capture_output=True, text=True, timeout=30)
    assert (shown.returncode, "FAILED to run: exit code -11" in shown.stderr) == (1, True)
    assert_all_ended()


@pytest.mark.exhaustive
@pytest.mark.skipif(
    not (shutil.which("node") and (ROOT / "runner/onnxruntime_web/node_modules").is_dir()),
    reason="needs node, and `npm ci --prefix runner/onnxruntime_web`",
)
def test_onnxruntime_web(run, official):
    passing = ["test_abs", "test_and2d", "test_max_float16", "test_equal_string", "test_size"]
    passing += ["test_string_concat_utf8", "test_reduce_sum_empty_set", "test_top_k", "test_add_uint64"]
    wanted = dict.fromkeys(passing, "pass") | {"test_identity_sequence": "skipped"}
    selection = [f"-k{name}" for name in wanted]
    outcome = run(official, "--config", ROOT / "runner/onnxruntime_web/config.toml", "-j", "1", *selection)
    assert outcome.statuses == wanted
    pinned = json.loads((ROOT / "runner/onnxruntime_web/package.json").read_text())["dependencies"]["onnxruntime-web"]
    assert outcome.lines[0]["version"] == pinned
