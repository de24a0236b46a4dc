from pathlib import Path

import pytest
from support import identity, make_suite, read_jsonl, write


@pytest.fixture
def shards(conform):
    suite = make_suite([identity(name) for name in "abcdefg"])
    for number in (1, 2, 3):
        assert conform("run", suite, "-j1", "--shard", f"{number}/3", "--results", f"{number}.jsonl").code == 0
    return suite


def ids(path):
    return [line["id"][-1] for line in read_jsonl(path) if "id" in line]


def test_shards_are_even_and_merge_or_are_refused_with_the_cause(shards, conform):
    assert [ids(f"{number}.jsonl") for number in (1, 2, 3)] == [list("adg"), list("be"), list("cf")]
    assert "7 of 7 pass" in conform("report", ".").out
    write("short", b"".join(Path("3.jsonl").read_bytes().splitlines(True)[:2]))
    conform("run", make_suite([identity(name) for name in "abcdefh"], "other"), "--shard", "3/3", "--results", "alien")
    conform("run", shards, "--shard", "9/9", "--results", "ninth")
    for extra, cause in [
        ([], "missing shard 3/3"),
        (["short"], "short: shard 3/3 is cut short, after 1 of 2"),
        (["3.jsonl", "2.jsonl"], "doubled: shard 2/3"),
        (["alien"], "alien: from another suite"),
        (["ninth"], "another number of shards"),
    ]:
        outcome = conform("report", "1.jsonl", "2.jsonl", *extra)
        assert (outcome.code, cause in outcome.err) == (2, True), outcome.err


def test_resume_keeps_what_is_done_and_runs_the_rest(shards, conform):
    lines = Path("1.jsonl").read_bytes().splitlines(True)
    write("1.jsonl", b"".join(lines[:2]) + lines[2][:20])
    torn = Path("1.jsonl").read_bytes()
    outcome = conform("run", shards, "--shard", "2/3", "--results", "1.jsonl", "--resume")
    assert ("cannot resume" in outcome.err, Path("1.jsonl").read_bytes()) == (True, torn)
    outcome = conform("run", shards, "-j1", "--shard", "1/3", "--results", "1.jsonl", "--resume")
    assert (outcome.code, "3 cases" in outcome.out, ids("1.jsonl")) == (0, True, list("adg"))
    assert Path("1.jsonl").read_bytes().startswith(b"".join(lines[:2]))
    assert conform("report", ".").code == 0


@pytest.mark.parametrize("text", ["0/3", "4/3", "1", "a/b"])
def test_bad_shard(conform, text):
    assert conform("run", "--shard", text).code == 2


@pytest.mark.exhaustive
def test_retrying_tells_flaky_from_failing(run):
    outcome = run(make_suite([identity("flaky"), identity("off")]), "--backend", "unruly_backend", "--retries", "2")
    assert (outcome["flaky"]["attempts"], outcome["off"]["attempts"]) == (["wrong", "pass"], ["wrong"] * 3)
    assert (outcome.code, outcome["flaky"]["status"]) == (1, "wrong")
