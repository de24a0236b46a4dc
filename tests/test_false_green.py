"""A run or a report is green only if the backend earned it."""

from pathlib import Path

import pytest
from support import identity, make_suite, write, write_backend

UNRULY = ("--backend", "unruly_backend", "-j", 1)
SKIP_A = '[[skip]]\ncases = "a"\nreason = "slow"\n'
LAX = '[[tolerance]]\ncases = "*"\natol = 10\nreason = "lax"\n'


def test_resume_refuses_verdicts_that_something_else_decided(conform):
    write_backend("chip.py", "return [x + 1]")
    arguments = ["run", make_suite([identity("a")]), "--backend", "chip", "--config", "c.toml", "--results", "r"]
    write("c.toml", LAX)
    assert conform(*arguments).code == 0
    kept = Path("r").read_bytes()

    def refusal(config, *more):
        write("c.toml", config)
        outcome = conform(*arguments, "--resume", *more)
        assert (outcome.code, Path("r").read_bytes()) == (2, kept)
        return outcome.err

    assert "r: cannot resume: the tolerances changed" in refusal("")
    known = '[[expect]]\ncases = "a"\nstatus = "wrong"\nreason = "known"\n'
    assert "the skips and expectations and timeouts changed" in refusal(LAX + SKIP_A + known, "--timeout", 5)
    write_backend("chip.py", "return [x + 100]")
    assert "the backend's files changed" in refusal(LAX)
    write_backend("chip.py", "return [x + 1]")
    write("c.toml", "# reworded\n" + LAX.replace("lax", "loose"))
    assert conform(*arguments, "--resume").code == 0


@pytest.mark.parametrize("lines", [1, 2])
def test_a_report_of_a_run_that_was_cut_short_is_red_and_has_no_score(run, conform, lines):
    run(make_suite([identity("a"), identity("b")]), "-j", 1)
    write("short", b"".join(Path("results.jsonl").read_bytes().splitlines(True)[:lines]))
    outcome = conform("report", "short", "--scoreboard", "s")
    assert (outcome.code, f"CUT SHORT after {lines - 1} of 2" in outcome.out, Path("s").exists()) == (1, True, False)


def test_min_cases_counts_only_those_that_reach_the_backend(run):
    skip_b = write("o.toml", '[[override]]\ncases = "b"\nskip = true\nreason = "r"')
    arguments = (make_suite(list(map(identity, "abc")), overrides=[skip_b]), "--config", write("c.toml", SKIP_A))
    assert run(*arguments, "--min-cases", 1).code == 0
    outcome = run(*arguments, "--min-cases", 2)
    assert (outcome.code, "1 case can reach the backend" in outcome.err) == (2, True)
    outcome = run(*arguments, "-k", "a")
    assert (outcome.code, "no case ran" in outcome.err) == (0, True)


def test_a_green_run_in_which_nothing_passed_says_so(run, conform):
    outcome = run(make_suite([identity("opts_out")]), *UNRULY, "--config", "c.toml", "--update-expectations")
    assert (outcome.code, "no case passed" in outcome.err) == (0, True)
    assert "no case passed" in conform("report", "results.jsonl").err
