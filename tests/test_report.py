import json
import xml.etree.ElementTree as ET
from pathlib import Path

from markdown_it import MarkdownIt
from support import write

from onnx_conform.report.changes import changes
from onnx_conform.report.problems import problems
from onnx_conform.report.runs import read_file

HOSTILE = "<script>alert(1)</script> ``` [x](http://x) \x1b[31m\x00 ]]> & \ufffe\n# heading " + "x" * 2_000_000


def results(path, cases, backend="b", started="2026-01-02T03:04:05+00:00", **more):
    start = {"run": "start", "format": 1, "backend": backend, "version": "1", "cases": len(cases), "started": started}
    lines = [{"id": f"official/{name}", "ops": ["Add"], "op": "Add"} | about for name, about in cases.items()]
    end = {"run": "end", "counts": {}, "unexpected": 0, "seconds": 1}
    return write(path, "".join(json.dumps(line) + "\n" for line in (start | more, *lines, end)))


def statuses(**given):
    return {name: {"status": status} for name, status in given.items()}


def test_regressions_and_fixes_are_told_from_added_removed_and_changed(conform):
    before = statuses(
        broke="pass", lost="pass", mended="crash", same="wrong", moved="error", edited="pass", gone="pass"
    )
    after = statuses(broke="wrong", lost="unsupported", mended="pass", same="wrong", moved="crash", new="wrong")
    after["edited"] = {"status": "wrong", "hash": "other"}
    found = changes(read_file(results("new", after)), read_file(results("old", before)))
    lists = (found.regressions, found.fixes, found.other, found.changed, found.added, found.removed)
    names = [[result.id.partition("/")[2] for result in listed] for listed in lists]
    assert names == [["broke", "lost"], ["mended"], ["moved"], ["edited"], ["new"], ["gone"]]
    assert conform("report", "new", "--baseline", "old").out.startswith("b 1: 2 regressions in 2 problems, 1 fixed")


def test_failures_are_grouped_by_cause_with_the_smallest_first():
    def error(message, size=1):
        return {"status": "error", "message": message, "size": size}

    def wrong(dtype, kind):
        return {"status": "wrong", "dtype": dtype, "kind": kind}

    cases = {
        "a": error("bad shape [2, 3] at 0x7f at /a/b.cc:12 'x'", 9),
        "b": error("bad shape [7] at 0x1 at /a/c.cc:1 'y'"),
    }
    cases |= {
        "c": error("out of memory"),
        "d": wrong("f32", "NaN"),
        "e": wrong("f32", "shape"),
        "f": wrong("i8", "shape"),
    }
    found = problems(read_file(results("r", cases)).results.values())
    assert ["".join(result.id[-1] for result in problem.results) for problem in found] == ["ef", "d", "ba", "c"]


def test_known_failures_are_grouped_by_the_configs_reason(conform):
    reason = "Where: -0 becomes +0 [b-97]"

    def known(status, op, **more):
        return {"status": status, "op": op, "dtype": "f32", "expected": [status], "reason": reason} | more

    cases = {"a": known("error", "Where", size=1), "b": known("wrong", "Select", size=9), "c": known("wrong", "Where")}
    cases["d"] = known("crash", "Where", expected=["wrong"], unexpected=True)
    shown = conform("report", results("r", cases)).out
    assert "Unexpected failures: 1 problem, 1 case\n  Where (f32): crash, 1 case\n      smallest: official/d" in shown
    assert shown.endswith(
        "Known failures: 1 problem, 3 cases\n  Where, Select (f32): wrong or error, 3 cases\n"
        f"      known: {reason}\n      smallest: official/c\n"
    )


def test_a_regression_that_the_config_expects_is_said_so_beside_the_options_that_changed(conform):
    results("old", statuses(a="pass"), options={"threads": 1, "device": "CPU"})
    results("new", {"a": {"status": "wrong", "expected": ["wrong"]}}, options={"threads": 4, "device": "CPU"})
    headline, _, since = conform("report", "new", "--baseline", "old").out.splitlines()[:3]
    assert headline.endswith(
        "1 regression in 1 problem, 0 fixed; the config already expects what regressed; 0 of 1 pass"
    )
    assert since.endswith("+00:00; options.threads was 1 and is 4")


def test_whatever_a_backend_printed_stays_bounded_text(conform):
    case = {"status": "error", "message": HOSTILE, "log": HOSTILE, "unexpected": True}
    outcome = conform("report", results("r", {HOSTILE[:60]: case}, HOSTILE), "--junit", "j.xml", "--markdown", "m.md")
    assert outcome.code == 1
    for text in (outcome.out, Path("j.xml").read_text(), Path("m.md").read_text()):
        assert (len(text) < 20_000, "\x1b" in text, "\x00" in text) == (True, False, False)
    assert "<script>" in ET.parse("j.xml").find(".//error").get("message")
    page = MarkdownIt().render(Path("m.md").read_text())
    assert [markup for markup in ("<script", "<a ", "<h1") if markup in page] == []


def test_markdown_fits_a_job_summary(conform):
    cases = {
        f"c{at}": {"status": "error", "op": f"Op{at}", "message": "y" * 999, "unexpected": True} for at in range(3000)
    }
    conform("report", results("r", cases), "--markdown", "m.md")
    assert Path("m.md").stat().st_size < 65_000
    assert "3000 problems" in Path("m.md").read_text()


def test_junit_fails_only_what_is_unexpected(conform):
    cases = statuses(a="pass", b="wrong", c="differs") | {
        "d": {"status": "pass", "unexpected": True, "expected": ["wrong"]}
    }
    conform("report", results("r", cases), "--junit", "j.xml")
    suite = ET.parse("j.xml").find("testsuite")
    assert [[child.tag for child in case] for case in suite] == [[], ["skipped"], ["skipped"], ["failure"]]
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["4", "1", "2"]


def test_scoreboard(conform):
    for day in (1, 2, 3):
        path = results("r", statuses(test_a="pass", test_b="unsupported"), started=f"2026-01-0{day}T03:04:05+00:00")
        conform("report", path, "--scoreboard", "s", "--history", "h.json")
    assert json.loads(Path("s/report.json").read_text()) == {
        "date": "01/03/2026 03:04:05",
        "passed": ["OnnxBackendNodeModelTest::test_a_cpu"],
        "failed": ["OnnxBackendNodeModelTest::test_b_cpu"],
        "skipped": [],
    }
    assert json.loads(Path("s/trend.json").read_text())[-1]["total_ops"] == 1
    assert Path("s/nodes.csv").read_text().splitlines()[:2] == ["Op,None", "Add,Passed!"]
    assert [entry["date"][:5] for entry in json.loads(Path("s/trend.json").read_text())] == ["01/01", "01/03"]
    conform("report", "r", "--history", "h.json")
    assert len(json.loads(Path("h.json").read_text())["runs"]) == 3


def test_torn_last_line_is_read_up_to_but_a_broken_one_is_refused(conform):
    lines = results("r", statuses(a="pass", b="pass")).read_text().splitlines(True)
    outcome = conform("report", write("torn", "".join(lines[:2]) + lines[2][:15]))
    assert (outcome.code, "torn: line 3" in outcome.err, "CUT SHORT after 1 of 2" in outcome.out) == (1, True, True)
    outcome = conform("report", write("broken", lines[0] + "{\n" + lines[2]))
    assert (outcome.code, "broken: line 2" in outcome.err) == (2, True)


def test_junit_shows_a_crash_that_did_not_repeat(conform):
    conform("report", results("r", {"a": {"status": "pass", "attempts": ["crash", "pass"]}}), "--junit", "j.xml")
    assert ET.parse("j.xml").find(".//skipped").get("message").startswith("flaky: crash, then pass")


def test_junit_names_tell_configs_apart_even_in_separate_files(conform):
    def names(*paths):
        conform("report", *paths, "--junit", "j.xml")
        return [case.get("classname") for case in ET.parse("j.xml").iter("testcase")]

    configs = [{}, {"config": "fast"}, {"config": "fast", "options": {"threads": 2}}]
    paths = [results(f"r{at}", statuses(a="pass"), **more) for at, more in enumerate(configs)]
    alone = [name for path in paths for name in names(path)]
    assert (len(set(alone)), alone[0], names(*paths)) == (3, "b", alone)


def test_a_changed_case_that_now_fails_is_listed(conform):
    paths = results("new", {"a": {"status": "wrong", "hash": "other"}}), results("old", statuses(a="pass"))
    shown = conform("report", paths[0], "--baseline", paths[1]).out
    assert ("1 changed case now failing" in shown, "Cases that changed, and now fail" in shown) == (True, True)
