"""What each view says, in a browser."""

import shlex
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect
from report_pages import MARKUP, VALUES, hostile_page, nightly_page, page_of, result, run_of, two_backends_page
from support import ROOT, make_suite, node_case, write

from onnx_conform.report.runs import read_runs
from onnx_conform.results.records import Lowering, NodeOutline, Outline, Result, ValueOutline

PHONE = {"width": 360, "height": 740}
CELLS = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
VIEWS = ("summary", "problems", "cases", "support")


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def open_view(page, name):
    page.evaluate("name => { location.hash = `view=${name}`; }", name)
    expect(page.locator(f"#{name} h2").first).to_be_visible()


def test_the_summary_tells_changes_apart_and_gives_the_options_that_changed(show):
    page = show(nightly_page())
    assert texts(page, ".tile .number") == ["50%", "2 regressions", "2 unexpected"]
    assert "1 fixed, 1 added, 1 removed, 1 edited, so not compared" in texts(page, ".remark")
    assert texts(page, ".baseline div")[-2:] == ["options.threads: 1 → 4", "Changed too: the tolerances"]
    assert texts(page, ".problems .cause") == ["Abs (f32)", "no lowering yet"]
    assert texts(page, ".problems .id") == ["official/small", "extended/Exp/new"]


def test_a_trend_is_green_where_it_got_better(show):
    before = run_of([result("a", "wrong"), result("b", "wrong"), result("c")], started="2026-01-01T00:00:00+00:00")
    now = run_of([result("a", "wrong"), result("b", "unsupported"), result("c", "unsupported")])
    page = show(page_of(now, baselines=[before]))
    tones = [texts(page, f"figure.{tone} figcaption")[0].split() for tone in ("good", "bad", "quiet")]
    assert tones == [["failing", "2", "→", "1"], ["pass", "1", "→", "0"], ["unexpected", "0", "→", "0"]]


def test_a_trend_has_no_colour_where_the_number_of_cases_changed(show):
    before = run_of([result("a")], started="2026-01-01T00:00:00+00:00")
    page = show(page_of(run_of([result("a"), result("b"), result("c", "wrong")]), baselines=[before]))
    assert page.locator("figure.quiet").count() == 4 and "from 1 to 3 cases" in page.inner_text(".trend")


def test_a_cell_stands_for_all_its_cases_whatever_the_filter(show):
    page = show(two_backends_page(), "#view=cases&backend=mine&status=unsupported")
    cells = [page.locator(f'#map [data-op="{op}"][data-type="f16"]') for op in ("Cast", "Pad", "Det")]
    assert [cell.inner_text() for cell in cells] == ["±", "±", "u"]
    shares = [cell.locator(".mark").evaluate("mark => mark.style.getPropertyValue('--share')") for cell in cells[:2]]
    assert shares == ["80%", "19%"]
    assert cells[0].get_attribute("title").endswith("56 pass, 4 unsupported; 4 of 60 match the filters")


def test_the_support_view_names_what_is_missing_and_copies_the_whole_table_whatever_the_filter(show):
    page = show(two_backends_page(), "#view=support&backend=mine")
    assert texts(page, "#support .remark")[0] == "61 of 102 in scope"
    assert texts(page, "#support dd")[:4] == [
        "Det",
        "LSTM",
        "c64 (tried only in Cast)",
        "supports.except_operators: LSTM",
    ]
    rows = {row[0]: row[1:] for row in page.locator(".support tbody tr").evaluate_all(CELLS)}
    assert rows["Cast"] == ["Partial", "61", "56", "5", "", "", "21", "in partf16 (4 declined of 60)declinedc64"]
    assert [rows[op][0] for op in ("Det", "Exp", "Expand", "LSTM")] == [
        "Declined",
        "With failures",
        "Full",
        "Out of scope",
    ]
    page.click("text=Declined (1)")
    expect(page.locator(".support tbody th")).to_have_text(["Det"])
    page.evaluate("() => { navigator.clipboard.writeText = async (text) => { window.copied = text; }; }")
    page.click("text=Copy all as Markdown")
    assert all(f"\n| {op} | {cells[0]} | {cells[1]} |" in page.evaluate("copied") for op, cells in rows.items())


def test_skipped_and_lowered_cases_show_on_the_map_and_in_the_list(show):
    lowered = result("b", "unsupported", "Sin", lowered=Lowering(opset=21, declined=22))
    page = show(page_of(run_of([result("a"), result("crashes", "skipped"), lowered])), "#view=cases")
    assert page.inner_text('#map [data-op="Abs"][data-type="f32"]') == "±"
    assert "1 of them run at an earlier opset" in page.get_attribute('#map [data-op="Sin"][data-type="f32"]', "title")
    assert texts(page, "#list .tag") == ["runs at opset 21"]


def test_a_type_in_the_support_view_lists_just_the_cases_that_it_counts(show):
    results = [result("old", opset=13), result("new", "unsupported", opset=29), result("f16", dtype="f16", opset=13)]
    page = show(page_of(run_of(results)), "#view=support")
    page.click("a.type.level-full >> text=f32")
    expect(page.locator("#list .id")).to_have_text(["official/old"])
    page.click(".chip")
    expect(page.locator("#list .id")).to_have_count(2)


def test_failing_is_the_sum_of_the_headings_and_refusals_are_apart(show):
    new = {"unexpected": True}
    now = [
        *(result(f"broke_{status}", status, **new) for status in ("crash", "unsupported")),
        *(result(status, status, **new) for status in ("wrong", "unsupported")),
        result("known", "error", expected=("error",), reason="later"),
        result("unusual", "differs", unusual=True, **new),
        result("open", "differs"),
    ]
    before = [result(each.id.partition("/")[2]) if "broke" in each.id else each for each in now]
    page = show(page_of(run_of(now, strict=True), baselines=[run_of(before, version="1", strict=True)]))
    assert texts(page, ".columns h3")[:4] == [
        "Regressions 2 problems, 1 failing, 1 declined",
        "Other unexpected failures 2 problems, 2 failing",
        "Other unexpected refusals 1 problem, 1 declined",
        "Other known failures 1 problem, 1 failing",
    ]
    assert "failing 3\xa0→\xa04" in texts(page, "figcaption") and "3 failing, 2 declined" in texts(page, ".remark")
    page.click(".remark >> text='4 failing'")
    expect(page.locator("#count")).to_have_text("4")


def test_a_graph_is_found_by_an_operator_in_it_and_a_lone_node_is_in_its_operators_row(show):
    graph = {"source": "extended", "family": "norm"}
    results = [
        result("alone", op="Sub"),
        result("one_node", op="Sub", **graph),
        replace(result("graph", "wrong", **graph), op=None, ops=("Div", "Sub")),
        replace(result("body", op="Loop"), ops=("Loop", "Sub")),
        result("steered", op="Where", dtype="bool", data_type="f16"),
    ]
    page = show(page_of(run_of(results)), "#view=cases")
    assert page.get_attribute('#map [data-op="Where"][data-type="f16"]', "title").endswith("1 pass")
    page.select_option("#op", "Div")
    expect(page.locator("#list .id")).to_have_text(["extended/graph"])
    page.click('#map [data-op="Sub"][data-type="f32"]')
    expect(page.locator("#list .id")).to_have_text(["official/alone", "extended/one_node"])
    page.click("text=In graphs (2, 1 failing)")
    expect(page.locator("#list .id")).to_have_text(["extended/graph", "official/body"])


def test_a_row_says_whose_message_and_tag_it_has_and_keeps_the_end_of_the_message(show):
    long = f"output 0 ({'y' * 400}): expected 1.0, got 2.5"
    runs = (
        run_of([result("a", "error", message="no")]),
        run_of([result("a", "wrong", message=long, unexpected=True)], "b"),
    )
    page = show(page_of(*runs), "#view=cases", PHONE)
    first, second = page.locator("#list .message").all()
    assert first.inner_text().startswith("b:unexpected") and first.inner_text().endswith("got 2.5")
    assert second.inner_text() == "mine:no" and first.evaluate("it => it.scrollHeight <= it.clientHeight")


def test_disagreements_are_listed_and_a_case_has_its_backends_in_one_table(show):
    page = show(two_backends_page())
    page.click("text=disagree on 2 cases")
    expect(page.locator(".combinations .badge")).to_have_text(["uunsupported", "+pass", "Xwrong", "iimprecise"])
    page.locator(".combinations .count a").last.click()
    expect(page.locator("#list td.outcome")).to_have_text(["Xwrong", "iimprecise"])
    page.click("#list .id")
    expect(page.locator(".aligned tbody tr").last.locator("td")).to_have_text(["[5]", "2.0", "2.5", "2.0", "-2.0"])
    assert texts(page, "mark") == ["1.5", "2.5"]


def test_an_unusual_answer_in_a_strict_run_is_a_conflict(show):
    strict = run_of([result("a", "differs", unusual=True), result("b", "differs")], strict=True)
    page = show(page_of(strict, run_of([result("a"), result("b")], "theirs")))
    page.click("text=On 1, one passes and another fails")
    expect(page.locator("#list .id")).to_have_text(["official/a"])
    open_view(page, "disagreements")
    assert texts(page, ".combinations .tag") == ["not the usual answer"]


def test_a_case_shows_its_rule_notes_and_log(show):
    text = show(nightly_page(), "#case=official/small").inner_text("#details")
    for part in ("got 2.5", "1 ULP", "onnx-conform's, not the spec's", "a note", "cc model", "a log"):
        assert part in text


def test_the_verdict_and_command_come_before_the_values_where_the_worst_is_marked(show):
    values = [replace(each, type="f32[3, 3]", marked=(0, 1) if each.marked else ()) for each in VALUES]
    page = show(page_of(run_of([result("a", "wrong", excerpts=tuple(values), worst_at=(1, 2))])), "#case=official/a")
    assert texts(page, "tr:has(.worst) td")[:3] == ["[1, 2]", "2.0", "2.5the worst"] and len(texts(page, "mark")) == 2
    assert page.locator(".command").bounding_box()["y"] < page.locator(".values").bounding_box()["y"]


def test_a_subgraph_is_drawn_with_the_outer_values_that_it_reads(show):
    x, k = ValueOutline(name="x", type="f32[2]"), ValueOutline(name="k", type="f32[] {0.5}")
    nodes = NodeOutline(op="Sub", inputs=("k", "x"), outputs=("d",)), NodeOutline(op="Abs", inputs=("d",))
    model = Outline(inputs=(x,), constants=(k,), nodes=(NodeOutline(op="If"),), bodies={"then": Outline(nodes=nodes)})
    page = show(page_of(run_of([result("a", "crash", model=model)])), "#case=official/a")
    assert texts(page, ".graph g text") == ["x: f32[2]", "Sub", "0: f32[] {0.5}", "Abs"]


@pytest.mark.parametrize("operands", [("x", "mean"), ("mean", "x"), ("x", "x")])
def test_arrows_enter_a_node_in_the_order_of_its_operands(show, operands):
    x, y = (ValueOutline(name=name, type="f32[2]") for name in "xy")
    mean = NodeOutline(op="ReduceMean", inputs=("x",), outputs=("mean",))
    model = Outline(inputs=(x,), nodes=(mean, NodeOutline(op="Sub", inputs=operands, outputs=("y",))), outputs=(y,))
    page = show(page_of(run_of([result("a", "crash", model=model)])), "#case=official/a")
    # Each number follows the curve and the head of its arrow.
    arrows = page.locator(".graph .port").evaluate_all("""ports => ports.map(port => {
        const start = port.previousSibling.previousSibling.getPointAtLength(0);
        const mean = document.querySelector(".node rect").getBBox();
        return [port.getBBox().x, port.textContent, Math.abs(start.x - mean.x - mean.width / 2) < 1 ? "mean" : "x"];
    })""")
    assert [arrow[1:] for arrow in sorted(arrows)] == [["0", operands[0]], ["1", operands[1]]]


def test_the_largest_error_is_given_only_where_it_explains_the_verdict(show):
    kinds = {"infinity": 0.03, "value": 7.5}
    page = show(
        page_of(*(run_of([result("a", "wrong", kind=k, worst=w)], k) for k, w in kinds.items())), "#case=official/a"
    )
    assert [text for text in texts(page, "#details dd") if "bound" in text] == ["7.5 times its bound"]


def test_a_small_graph_is_drawn_without_overlaps(show):
    wiring = [("Neg", "x", "a"), ("Abs", "x", "b"), ("Mul", "abk", "c"), ("Add", "cx", "y")]
    x, y = (ValueOutline(name=name, type="f32[2]") for name in "xy")
    nodes = tuple(NodeOutline(op=op, inputs=tuple(read), outputs=(made,)) for op, read, made in wiring)
    constant = NodeOutline(op="Constant", outputs=("k",), attributes={"value": "f32[2]"})
    model = Outline(inputs=(x,), nodes=(constant, *nodes), outputs=(y,))
    page = show(page_of(run_of([result("a", "crash", model=model)])), "#case=official/a")
    assert texts(page, ".graph .node text") == ["Neg", "Abs", "Mul", "2: f32[2]", "Add"]
    assert page.locator(".graph .arrow").count() == 7 and "c = Mul(a, b, k)" in page.inner_text("pre.model")
    boxes = page.locator(".graph rect").evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")
    for a, b in combinations(boxes, 2):
        assert a["right"] < b["left"] or b["right"] < a["left"] or a["bottom"] < b["top"] or b["bottom"] < a["top"]


@pytest.mark.exhaustive
def test_the_repro_command_repeats_a_failure_that_needs_the_runs_config(show, conform):
    x = np.float32([1, 2])
    suite = make_suite([node_case("neg", "Neg", [x], [-x])], "my suite")
    write("it's.toml", 'transform = "flip:flip"\n[options]\noptimization = "basic"')
    write("flip.py", "def flip(model):\n    model.graph.node[0].op_type = 'Abs'\n    return model\n")
    given = ["--config", "it's.toml", "--set", "optimization=none"]
    assert conform("run", suite, *given, "--results", "r.jsonl", "-j", 1).code == 1
    page = show(page_of(*read_runs([Path("r.jsonl")])), "#case=official/neg")
    page.click(".command .copy")
    expect(page.locator(".command .copy")).not_to_have_text("Copy")
    words = shlex.split(page.text_content(".command code"))
    assert shlex.join(given) in shlex.join(words)
    outcome = conform(*words[1:], "--no-shrink")
    assert outcome.code == 0 and "official/neg: wrong" in outcome.err


def test_results_of_the_first_release_give_every_view_and_their_options(show):
    (run,) = read_runs([ROOT / "tests/data/releases/6043087/results.jsonl"])
    failure = next(each for each in run.results.values() if each.status == "unsupported")
    page = show(page_of(run), f"#case={failure.id}")
    assert page.text_content(".command code").endswith("""--set 'options.optimization="basic"'""")
    for name in VIEWS:
        open_view(page, name)
    assert page.locator("#list .id").count() == len(run.results)


def test_a_phone_shows_expected_and_actual_values_and_never_scrolls_sideways(show):
    long = tuple(replace(each, elements=("-1.2345678901234567e+308",) * 2) for each in VALUES)
    runs = [run_of([result("x" * 80, "wrong", excerpts=long[:1] * 3 + long, message="y" * 200)], name) for name in "ab"]
    page = show(page_of(*runs), f"#case=official/{'x' * 80}", PHONE)
    actual, frame = page.locator("mark").first.bounding_box(), page.locator(".values").bounding_box()
    assert actual["x"] + actual["width"] < frame["x"] + frame["width"]
    for name in (*VIEWS, "disagreements"):
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        open_view(page, name)


def test_hostile_text_stays_text(show):
    page = show(hostile_page())
    for name in (*VIEWS, "cases"):
        open_view(page, name)
    case_id = page.text_content("#list .id")
    page.click("#list .id")
    expect(page.locator("#details h2")).to_have_text(case_id)
    assert MARKUP in case_id and all(MARKUP in text for text in texts(page, "#details pre"))
    assert page.locator("img").count() == 0 and page.title().startswith("ONNX conformance")
    words = shlex.split(page.locator(".command code").first.text_content())
    assert words[2] == case_id and f"--config=-{MARKUP} '$(id)'" in words


@pytest.mark.parametrize("results", [[], [Result(id="a", status="crash", ops=())]])
def test_results_may_lack_everything_optional(show, results):
    page = show(page_of(run_of(results, version="", started="")), "#case=a")
    assert page.locator("#details .result").count() == len(results)
    for name in VIEWS:
        open_view(page, name)
