"""Nothing that we write or print holds the value of a variable in options.env, or of an option named like a secret."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, identity, make_suite, write

CONFIG = """backend = "command"
[options]
run = ["sh", "-c", "echo no licence for $LICENSE_TOKEN; exit 3"]
env = { LICENSE_TOKEN = "made-up-token 1" }
"""
VIEWS = ("--html", "r.html", "--junit", "r.xml", "--markdown", "r.md", "--history", "h.json", "--scoreboard", "board")
VIEWS += ("--support", "support.md")


def all_written():
    """But for the user's own config."""
    return b"".join(
        path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.suffix != ".toml"
    ).decode(errors="replace")


@pytest.mark.exhaustive
def test_no_result_report_or_script_holds_a_value(conform):
    suite, config = make_suite([identity("a")]), write("c.toml", CONFIG)
    outcomes = [
        conform("run", suite, "--config", config, "--results", "1.jsonl"),
        conform("run", suite, "--config", config, "--results", "2.jsonl", "--set", "env.KEY=made-up-token-2"),
        conform("run", suite, "--config", config, "--results", "3.jsonl", "--set", 'env={KEY = "made-up-token-3"}'),
        conform("report", "2.jsonl", "3.jsonl", "--baseline", "1.jsonl", *VIEWS),
        conform("repro", suite, "a", "--config", config, "--no-shrink", "--out", "bug.py"),
        conform("run", suite, "--config", config, "--config", "new.toml", "--update-expectations"),
    ]
    assert [outcome.code for outcome in outcomes] == [1, 1, 1, 1, 0, 0]
    shown = "".join(outcome.out + outcome.err for outcome in outcomes) + all_written() + Path("new.toml").read_text()
    assert "made-up" not in shown and "no licence for $LICENSE_TOKEN" in outcomes[0].out
    unset = subprocess.run([sys.executable, "bug.py"], capture_output=True, text=True)
    assert (unset.returncode, "LICENSE_TOKEN" in unset.stdout) == (2, True)
    given = subprocess.run([sys.executable, "bug.py"], capture_output=True, env=os.environ | {"LICENSE_TOKEN": "mine"})
    assert (given.returncode, b"no licence for mine" in given.stdout) == (1, True)


def test_another_value_is_still_another_run(conform):
    arguments = ["run", make_suite([identity("a")]), "--config", write("c.toml", CONFIG), "--results", "r.jsonl"]
    conform(*arguments)
    assert conform(*arguments, "--resume").code == 1
    assert "cannot resume" in conform(*arguments, "--resume", "--set", "env.LICENSE_TOKEN=7").err


def test_a_server_that_cannot_start_does_not_give_it_away(conform):
    outcome = conform(
        "run", make_suite([identity("a")]), "--config", write("c.toml", CONFIG.replace("run =", "serve ="))
    )
    assert (outcome.code, "made-up" in outcome.err, "no licence" in outcome.err) == (2, False, True)


@pytest.mark.exhaustive
def test_an_option_that_is_named_like_a_secret_is_one(conform):
    write("chip.py", "def prepare(model, device, api_key, tokenizer): raise ValueError(f'{api_key} with {tokenizer}')")
    flags = ["--backend", "chip", "--set", "prepare.api_key=made-up-key", "--set", "prepare.tokenizer=wordpiece"]
    suite = make_suite([identity("a")])
    assert "$api_key with wordpiece" in conform("run", suite, *flags, "--results", "r.jsonl").out
    conform("repro", suite, "a", *flags, "--no-shrink", "--out", "bug.py")
    assert "made-up" not in all_written()
    given = subprocess.run([sys.executable, "bug.py"], capture_output=True, env=os.environ | {"api_key": "mine"})
    assert b"ValueError: mine with wordpiece" in given.stderr


def test_reports_of_results_that_hold_the_values_do_not(conform):
    stored = ROOT / "tests/data/releases/6c28c9f/env.jsonl"
    assert stored.read_text().count("made-up-token") > 4
    outcome = conform("report", stored, *VIEWS)
    assert outcome.code == 1 and "made-up" not in outcome.out + all_written()
