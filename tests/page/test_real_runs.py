"""Pages of real runs: one backend and three, a scope, a transform, a run cut short, and nights in a row."""

from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from support import make_suite, node_case, write, write_backend

pytestmark = pytest.mark.exhaustive
X = np.float32([1, -2])


@pytest.fixture
def record(conform):
    cases = [node_case(name, "Neg", [x], [-x]) for name, x in (("small", X), ("large", np.tile(X, 9)))]
    suite = make_suite([*cases, node_case("abs", "Abs", [X.astype("f2")], [abs(X).astype("f2")])])

    def call(name, *flags):
        assert conform("run", suite, *flags, "--results", name, "-j", 1).code in (0, 1)
        return name

    return call


@pytest.fixture
def page_of(conform, show):
    def call(*arguments, fragment=""):
        assert conform("report", *arguments, "--html", "r.html").code in (0, 1)
        page = show(Path("r.html").read_text(), fragment)
        page.reload()  # the file has changed, but its address may not have
        return page

    return call


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def go(page, fragment):
    page.evaluate("to => { location.hash = to; }", fragment)


def test_a_link_to_a_regression_holds_night_after_night(record, page_of):
    def night(number, sign, *flags):
        write_backend("mine.py", f"return [abs(x) if x.dtype == 'f2' else {sign}x]")
        return record(f"{number}.jsonl", "--backend", "mine", *flags)

    def follows(link, now, before, *names):
        page = page_of(now, "--baseline", before, fragment=link)
        assert texts(page, "#list .id") == [f"official/{name}" for name in names] and not page.inner_text("#notices")
        return page

    page = page_of(night(2, "+"), "--baseline", night(1, "-"))
    assert texts(page, ".columns h3")[0] == "Regressions 1 problem, 2 failing"
    link = page.get_attribute(".problems a >> text=2 cases", "href")
    assert texts(follows(link, night(3, "+"), "2.jsonl", "large", "small"), "#list .tag") == ["unexpected"] * 2
    night("accepted", "+", "--config", "mine.toml", "--update-expectations")
    page = follows(link, night(4, "+", "--config", "mine.toml"), "3.jsonl", "large", "small")
    assert not texts(page, "#list .tag") and not texts(page, ".notice")
    page = follows(link, night(5, "None + "), "4.jsonl", "large", "small")
    assert "closest cases. Its smallest case is now error" in page.inner_text(".notice")
    page = follows(link, night(6, "-"), "5.jsonl", "small")
    assert page.inner_text(".notice").endswith("symptom or reason. Its smallest case is now pass.")


def test_of_three_backends_those_without_a_baseline_say_so(record, page_of, conform):
    write_backend("mine.py", "return [-x]")
    files = [record(f"{name}.jsonl", "--backend", name) for name in ("onnxruntime", "reference")]
    files.append(record("mine.jsonl", "--backend", "mine", "--exclude", "large"))
    page = page_of(*files, "--baseline", files[0])
    assert texts(page, ".tile:nth-child(2) .number") == ["No regressions", "No baseline", "No baseline"]
    assert "Only 2 of the 3 cases are in every run" in page.inner_text("#summary > .card")
    assert conform("report", *files, "--baseline", files[0]).out.count(": no baseline; ") == 2
    go(page, "view=problems&backend=mine&group=regressions")
    expect(page.locator("#problems .notice")).to_contain_text("has no baseline")
    assert not page.locator("#problems .empty").count()
    go(page, "view=cases&change=regressions")
    expect(page.locator("#list .notice")).to_have_count(2)
    go(page, "view=cases&outcomes=conflict")
    expect(page.locator("#list .outcome .badge")).to_have_text(["+pass", "+pass", "Xwrong"])
    assert texts(page, "#list .speaker") == ["mine:"]


def test_a_declared_scope_is_not_called_missing_or_supported(record, page_of):
    page = page_of(record("r.jsonl", "--set", "supports.types=f32"))
    assert texts(page, ".tile .number") == ["100%", "No baseline", "As expected"]
    assert texts(page, ".remark")[0] == "2 of 2 in scope pass, 1 outside it"
    go(page, "view=support")
    expect(page.locator(".support .level")).to_have_text(["Out of scope", "Full"])
    assert texts(page, "#support dt")[:3] == ["Operators out of scope", "Types out of scope", "Declared scope"]


def test_a_transform_is_named_beside_its_failures(record, page_of):
    write("flip.py", "def flip(model):\n    model.graph.node[0].op_type = 'Abs'\n    return model\n")
    page = page_of(record("plain.jsonl"), record("flipped.jsonl", "--transform", "flip:flip"))
    assert "flip:flip changed 2 models" in texts(page, ".remark")
    assert "the transform's fault" in page.inner_text(".problems")
    page.click(".problems .id")
    expect(page.locator("#details")).to_contain_text("got it after flip:flip")
    assert "--transform flip:flip" in page.locator(".command code").first.text_content()
    go(page, "view=support&backend=onnxruntime.flip:flip")
    expect(page.locator(".scope")).to_contain_text("a failure here may be the transform's")


def test_a_run_that_was_cut_short_is_green_nowhere(record, page_of):
    whole = record("whole.jsonl")
    write("short.jsonl", "".join(Path(whole).read_text().splitlines(keepends=True)[:2]))
    page = page_of("short.jsonl", "--baseline", whole)
    assert not page.locator(".number.good").count() and "1 case compared" in texts(page, ".remark")
    for view in ("problems", "cases", "support", "summary"):
        go(page, f"view={view}")
        expect(page.locator(f"#{view}")).to_contain_text("CUT SHORT after 1 of 3 cases")
