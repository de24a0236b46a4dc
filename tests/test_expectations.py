import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import identity, make_suite, node_case, write

from onnx_conform.expectations.collapse import collapse
from onnx_conform.expectations.config import Config
from onnx_conform.expectations.update import update_expectations
from onnx_conform.results.records import Result
from onnx_conform.support.patterns import Patterns

UNRULY = ("--backend", "unruly_backend")


def expect(cases, status, reason="known"):
    return f"[[expect]]\nstatus = {status!r}\nreason = {reason!r}\ncases = {cases!r}\n"


def result(name, status, **details):
    return Result(id=name if "/" in name else f"official/{name}", status=status, ops=("Add",), **details)


def update(text, *results, others=()):
    ids = [line.id for line in results] + [f"official/{name}" for name in others]
    update_expectations(write("c.toml", text), "1", list(results), ids)
    assert not any(Config.read(Path("c.toml")).judge(line).unexpected for line in results)
    return Path("c.toml").read_bytes().decode()


@pytest.mark.parametrize(
    ("text", "status", "unexpected"),
    [
        ("", "pass", False),
        ("", "unsupported", True),
        ("", "differs", False),
        (expect("a", "wrong"), "wrong", False),
        (expect("a", "wrong"), "pass", True),
        (expect("a", "wrong"), "crash", True),
        (expect("a", ["pass", "crash"]), "pass", False),
        (expect("official/a", "pass") + expect("*", "wrong"), "pass", False),
        (expect("*", "error") + expect("{a,b}", "wrong"), "error", True),
    ],
)
def test_judging(text, status, unexpected):
    assert Config.read(write("c.toml", text)).judge(result("a", status)).unexpected == unexpected


def test_config_drives_a_run(run):
    suite = make_suite([identity(name) for name in ("off", "slightly_off", "segfault")])
    text = (
        'version = "6.0"\n[[skip]]\ncases = ["segfault", "gone"]\nreason = "dies"\n'
        '[[tolerance]]\ncases = "slightly_*"\nrtol = 0.02\nreason = "8-bit arithmetic"\n' + expect("off", "wrong")
    )
    outcome = run(suite, *UNRULY, "--config", write("c.toml", "\ufeff" + text.replace("\n", "\r\n")))
    assert (outcome.code, outcome.statuses) == (0, {"off": "wrong", "slightly_off": "pass", "segfault": "skipped"})
    assert "8-bit arithmetic" in outcome["slightly_off"]["notes"][0]
    assert "recorded with unruly_backend 6.0, but this is 7.0" in outcome.err
    assert "'gone' matches no case" in outcome.err


def test_update_makes_the_next_run_pass_and_an_unexpected_pass_fails_it(run):
    arguments = (make_suite([identity("a"), identity("flaky")]), *UNRULY, "--config", "new.toml")
    assert run(*arguments, "--update-expectations").code == 0
    outcome = run(*arguments)  # now it passes
    assert (outcome.code, "UNEXPECTED pass (expected wrong)  official/flaky" in outcome.out) == (1, True)


def test_overrides_skip_and_excuse_values_but_not_shapes(run):
    one = np.float32([1])
    cases = [
        node_case("values", "Neg", [one], [one]),
        node_case("shape", "Size", [one], [np.int64([1])]),
        identity("s"),
    ]
    text = '[[override]]\ncases = "*"\nbasis = "random"\nreason = "r"\n'
    text += '[[override]]\ncases = "s"\nskip = true\nreason = "r"'
    outcome = run(make_suite(cases, overrides=[write("o.toml", text)]), "--backend", "reference")
    assert outcome.statuses == {"values": "differs", "shape": "wrong", "s": "skipped"}


def test_update_keeps_comments_reasons_and_cases_that_did_not_run():
    text = (
        "# top\n[options]\nthreads = 2 # mine\n\n"
        + expect("official/fixed", "crash")
        + "\n# about the next\n[[expect]]\nstatus = 'wrong'\nreason = 'bug 12'\n"
        + "cases = [\n  'official/still', # hard\n  'official/mended',\n  'official/unrun',\n]\n# the end\n"
    )
    results = result("fixed", "pass"), result("still", "wrong"), result("mended", "pass"), result("new", "timeout")
    updated = update(text, *results, others=["unrun"])
    for kept in ("# top", "threads = 2 # mine", "# about the next", "# hard", "# the end"):
        assert kept in updated
    entries = tomllib.loads(updated)["expect"]
    assert [entry["cases"] for entry in entries] == [["official/still", "official/unrun"], ["official/new"]]
    assert entries[0]["reason"] == "bug 12"
    assert update(updated, *results, others=["unrun"]) == updated


def test_update_makes_an_exception_to_a_glob_that_covers_other_cases():
    update(expect("official/a*", "wrong"), result("a1", "pass"), others=["a2"])
    assert not Config.read(Path("c.toml")).judge(result("a2", "wrong")).unexpected


def test_update_keeps_crlf_and_inline_tables():
    text = "expect = [\r\n{cases = 'a', status = 'wrong', reason = 'r'},\r\n]\r\n"
    updated = update(text, result("a", "pass"), result("b", "error", message='"quoted"\n[x]'))
    assert "\n" not in updated.replace("\r\n", "")


def test_collapse_names_whole_groups():
    ids = [f"extended/Op/{v}/{t}/{n}" for v in (7, 13) for t in ("f16", "u8", "f32") for n in ("a_1", "a_2", "b")]
    wanted = [case_id for case_id in ids if "f32" not in case_id and "/a_" in case_id]
    assert collapse(wanted, set(ids) - set(wanted)) == ["extended/Op/*/{f16,u8}/a_*"]


IDS = [
    f"extended/{op}/{v}/{t}/{n}" for op in "AB" for v in (7, 13) for t in ("f16", "u8") for n in ("a", "a_1", "a_2_x")
]
IDS += ["official/a", "imported/odd [1] {a,b}*"]


@given(st.sets(st.sampled_from(IDS)))
def test_collapse_matches_exactly_the_wanted(wanted):
    patterns = Patterns(collapse(wanted, set(IDS) - wanted))
    assert {case_id for case_id in IDS if patterns.matching(case_id)} == wanted
