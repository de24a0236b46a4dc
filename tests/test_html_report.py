"""The HTML report: first as text, then in a browser."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from onnx_conform.report import html, html_data
from onnx_conform.report.content import Report
from onnx_conform.report.history import Night, with_runs
from onnx_conform.report.runs import Run
from onnx_conform.results.records import FORMAT, Excerpt, Result, Start
from onnx_conform.support.resources import resource

MARKUP = "</script><!--<script><img src=x onerror=document.title=1>"
HOSTILE = f"{MARKUP}\x1b[31mred\x00\ud800 '$(id)' " + "x" * 1_000_000
VALUES = (
    Excerpt(role="input", name="input 0 (x)", type="f32[9]", start=4, elements=("-1.0", "-2.0"), size=9),
    Excerpt(role="expected", name="y", type="f32[9]", start=4, elements=("1.0", "2.0"), size=9),
    Excerpt(role="actual", name="y", type="f32[9]", start=4, elements=("1.0", "2.5"), size=9, marked=(1,)),
)


def result(name, status="pass", op="Abs", dtype="f32", source="official", **fields):
    return Result(id=f"{source}/{name}", status=status, ops=(op,), op=op, dtype=dtype, **fields)


def run_of(results, backend="mine", version="2", started="2026-01-02T00:00:00+00:00", **fields):
    start = Start(format=FORMAT, backend=backend, version=version, started=started, **fields)
    return Run(start, {each.id: each for each in results}, 1.0, True, Path("r.jsonl"), f"{backend} {version}")


def page_of(*runs, baselines=(), nights=()):
    return html.render(Report.of(list(runs), list(baselines), with_runs(list(nights), [*baselines, *runs])))


def embedded(text):
    return json.loads(re.search(r'id="data">(.*?)</script>', text, re.DOTALL)[1])


def nightly_page(*others, baseline_started="2026-01-01T00:00:00+00:00"):
    broken = {"kind": "value", "unexpected": True}
    evidence = {"excerpts": VALUES, "notes": ("a note",), "commands": ("cc model",), "log": "a log"}
    now = [
        result("large", "wrong", size=900, **broken),
        result("small", "wrong", size=9, message="got 2.5", rule="1 ULP; basis: policy", **broken, **evidence),
        result("mended", op="Neg"),
        result("edited", op="Neg", hash="new"),
        result("unsteady", op="Neg", dtype="i8", attempts=("crash", "pass")),
        result("Exp/new", "error", op="Exp", source="extended", expected=("error",), reason="no lowering yet"),
    ]
    before = [result(name) for name in ("large", "small", "edited", "unsteady", "gone")] + [result("mended", "crash")]
    return page_of(run_of(now), *others, baselines=[run_of(before, version="1", started=baseline_started)])


def hostile_page():
    texts = dict.fromkeys(("id", "dtype", "op", "message", "rule", "log", "reason", "despite"), HOSTILE)
    many = (HOSTILE,) * 100
    excerpts = (Excerpt(role="actual", name=HOSTILE, type=HOSTILE, elements=many, marked=(-1, 10**12)),) * 100
    failure = Result(status="error", ops=many, excerpts=excerpts, notes=many, commands=many, unexpected=True, **texts)
    run = run_of([failure], HOSTILE, HOSTILE, HOSTILE, options={HOSTILE: HOSTILE}, versions={HOSTILE: HOSTILE})
    return page_of(run, baselines=[run], nights=[Night("", HOSTILE, HOSTILE, {HOSTILE: 1}, 0)])


def test_the_command_writes_a_page_from_the_barest_results(conform):
    Path("bare.jsonl").write_text('{"id": "a", "status": "pass", "ops": []}\n')
    assert conform("report", "bare.jsonl", "--html", "out.html").code == 0
    assert embedded(Path("out.html").read_text())["cases"]["id"] == ["a"]


def test_the_page_is_self_contained():
    text = nightly_page()
    assert "default-src 'none'" in text and "unsafe-" not in text
    assert not re.search(r"\b(src|href)=|url\(|@import", text)
    assert re.findall(r"https?://[^\"]*", text) == ["http://www.w3.org/2000/svg"]


def test_no_script_turns_text_into_markup():
    for script in resource("templates/report").glob("*.js"):
        assert not re.search(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write", script.read_text())


def test_hostile_text_is_bounded_and_clean():
    text = hostile_page()
    assert len(text.encode()) < 100_000
    assert text.count("</script>") == 2 and "<img" not in text and "<!--" not in text
    assert not re.search(r"\\u001b|\\u0000|\\ud800|\[31m", json.dumps(embedded(text)))


def test_repeated_text_is_embedded_once():
    text = page_of(run_of([result(at, "error", message="said by all") for at in range(50)]))
    assert text.count("said by all") == 1


def test_the_smallest_case_keeps_its_log_when_room_runs_out(monkeypatch):
    monkeypatch.setattr(html_data, "EVIDENCE_CHARACTERS", 5000)
    text = page_of(run_of([result(at, "error", size=200 - at, log=f"log {at} " * 300) for at in range(200)]))
    assert "log 199 " in text and "log 0 " not in text
    assert len(embedded(text)["cases"]["id"]) == 200


def test_the_trend_ends_with_this_run_even_if_the_baseline_ran_later():
    (run,) = embedded(nightly_page(baseline_started="2026-02-01T00:00:00+00:00"))["runs"]
    assert [night["version"] for night in run["nights"]] == ["1", "2"]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    with api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        yield launched
        launched.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, which must then raise no error, break no policy and request nothing else."""
    page, faults, path = browser.new_page(offline=True), [], tmp_path / "report.html"
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(path.as_uri()) or faults.append(request.url))

    def call(text, fragment=""):
        path.write_text(text)
        page.goto(path.as_uri() + fragment)
        return page

    yield call
    page.close()
    assert not faults


def listed(page):
    return [text.rpartition("/")[2] for text in page.locator("#cases .id").all_text_contents()]


def test_changes_are_told_apart_with_regressions_first(show):
    page = show(nightly_page())
    assert "2 regressions in 1 problem, 1 fixed" in page.inner_text(".headline")
    groups = [
        (group.locator("summary b").text_content(), *group.locator(".id").all_text_contents())
        for group in page.locator("details").all()
    ]
    assert groups == [
        ("Regressions", "official/small"),
        ("Fixed", "official/mended"),
        ("Cases added", "extended/Exp/new"),
        ("Cases removed", "official/gone"),
        ("Cases that changed, and are not compared", "official/edited"),
        ("Flaky", "official/unsteady"),
        ("Known failures", "extended/Exp/new"),
    ]
    assert page.locator(".trend-failing figcaption").text_content() == "failing 1 → 3"
    assert page.locator(".trend-failing svg circle").count() == 2
    page.get_by_role("button", name="2 cases").click()
    assert listed(page) == ["large", "small"]


def test_a_cell_of_the_map_has_a_mark_and_filters_the_list(show):
    page = show(nightly_page())
    assert page.inner_text('#map [data-label="Abs f32"]') == "X"
    page.click('#map [data-label="Neg f32"]')
    assert listed(page) == ["mended", "edited"]
    page.click("#scope")
    assert len(listed(page)) == 6


def test_filters_and_search(show):
    page = show(nightly_page())
    for control, value, names in [
        ("#status", "error", ["new"]),
        ("#source", "extended", ["new"]),
        ("#change", "removed", ["gone"]),
        ("#change", "flaky", ["unsteady"]),
        ("#change", "fixes", ["mended"]),
    ]:
        page.select_option(control, value)
        assert listed(page) == names
        page.click("#reset")
    page.check("#unexpected")
    assert listed(page) == ["large", "small"]
    page.click("#reset")
    page.fill("#search", "exp LOWERING")
    page.locator("#count", has_text="of 1").wait_for()
    assert listed(page) == ["new"]


def test_a_case_shows_its_values_rule_and_repro_command(show):
    page = show(nightly_page())
    page.click("#cases >> text=official/small")
    text = page.inner_text("#details")
    for part in ("got 2.5", "1 ULP", "onnx-conform's, not the spec's", "a note", "cc model", "a log"):
        assert part in text
    assert page.locator(".values tr").last.locator("td").all_text_contents() == ["5", "-2.0", "2.0", "2.5"]
    assert page.locator("mark").all_text_contents() == ["2.5"]
    page.locator(".copy").first.click()
    assert page.evaluate("String(getSelection())") == "onnx-conform repro official/small --backend mine"
    assert page.url.endswith("#case=official/small")


def test_a_link_opens_its_case(show):
    assert "no lowering yet" in show(nightly_page(), "#case=extended/Exp/new").inner_text("#details")


def test_backends_stand_side_by_side(show):
    page = show(nightly_page(run_of([result("small")], "theirs")))
    assert page.locator('#map [data-label="Abs f32"] .mark').all_text_contents() == ["X", "+"]
    assert page.locator("#cases tr", has_text="small").locator(".outcome").all_text_contents() == ["Xwrong", "+pass"]
    page.select_option("#backend", label="theirs 2")
    assert listed(page) == ["small"]


def test_hostile_text_stays_text_in_the_browser(show):
    page = show(hostile_page())
    case_id = page.text_content("#cases .id")
    page.click("#cases .id")
    assert MARKUP in case_id and MARKUP in page.inner_text("#details pre")
    assert page.locator("img").count() == 0 and page.title().startswith("ONNX conformance")
    assert shlex.split(page.locator(".command code").first.text_content())[2] == case_id


@pytest.mark.parametrize("results", [[], [Result(id="a", status="crash", ops=())]])
def test_results_may_lack_everything_optional(show, results):
    page = show(page_of(run_of(results, version="", started="")), "#case=a")
    assert len(listed(page)) == len(results) == page.locator("#details section").count()


def test_many_results_make_a_small_document(show):
    page = show(page_of(run_of([result(at, "error", op=f"Op{at}", unexpected=True) for at in range(20_000)])))
    assert page.locator("*").count() < 5000
    page.locator("#map tbody tr").last.scroll_into_view_if_needed()
    page.locator('#map [data-label="Op70 f32"]').wait_for()
    page.click("#next")
    assert listed(page)[0] == "50" and page.inner_text("#count").endswith("100 of 20,000")
