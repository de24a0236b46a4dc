"""What `report --support` and the page's Support view claim of a backend."""

from pathlib import Path

import onnx
import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace
from report_pages import HOSTILE, result, run_of

from onnx_conform.report import support_table
from onnx_conform.report.content import Report
from onnx_conform.report.support import ML_OPERATORS
from onnx_conform.results.records import Lowering


def markdown_of(results, **start):
    return support_table.render(Report.of([run_of(results, **start)], [], []))


def rows_of(text):
    names, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in text.split("\n") if line[:1] == "|")
    return {row[0]: {name: cell for name, cell in zip(names[1:], row[1:]) if cell} for row in rows}


def claims(results, **start):
    row = rows_of(markdown_of(results, **start))["Abs"]
    return [row.get(name, "") for name in ("Support", "Opsets", "Types in full", "Types declined")]


def many(count, status="pass", **fields):
    return [result(f"{status}_{at}_{fields}", status, **fields) for at in range(count)]


def test_a_lowered_case_does_not_vouch_for_its_own_opset_and_refusals_there_say_nothing_of_a_type():
    results = [*many(1, opset=7), *many(1, opset=29, lowered=Lowering(opset=28))]
    results += many(2, "unsupported", opset=29, past_opset=True) + many(1, "unsupported", dtype="f64", opset=29)
    assert claims(results) == ["Partial", "7, 28; declines 29", "f32", "f64"]


def test_an_opset_that_the_config_keeps_from_the_backend_is_not_called_declined():
    results = many(1, opset=22, lowered=Lowering(opset=17))
    assert claims(results, supports={"max_opset": 17}) == ["Full", "17", "f32", ""]


def test_a_declined_version_is_named_where_an_earlier_one_runs():
    results = many(1, "unsupported", opset=22, lowered=Lowering(opset=21, declined=22))
    assert claims(results) == ["Partial", "21; declines 22", "f32 (1 lowered of 1)", ""]
    assert "declines at some opsets (1):** Abs (at 22)" in markdown_of(results)
    assert claims([*results, *many(1, dtype="f16", opset=22)]) == ["Partial", "21, 22", "f16", "f32"]


def test_a_range_has_only_opsets_at_which_a_case_passes():
    results = [result(opset, opset=opset) for opset in (7, 11, 12, 13, 18, 19)] + [result(9, "crash", opset=9)]
    assert claims(results)[1] == "7, 11\u201313, 18, 19; fails at 9"


@pytest.mark.parametrize("op", ["com.microsoft.Gelu", "Scaler"])
def test_the_default_domains_opset_is_not_given_for_another_domain(op):
    assert "Opsets" not in rows_of(markdown_of(many(1, op=op, opset=17)))[op]


def test_the_list_of_ml_operators_is_onnxs():
    assert {each.name for each in onnx.defs.get_all_schemas() if each.domain == "ai.onnx.ml"} == ML_OPERATORS


def test_a_case_that_only_differs_is_no_proof_of_support():
    assert claims(many(1, "differs", opset=13)) == ["Not judged", "", "", ""]
    assert claims([*many(1, "differs"), *many(1, "unsupported")]) == ["Declined", "", "", "f32"]


def test_skipping_cases_earns_no_full_support_and_proves_no_refusal():
    skipped = many(3, "skipped", message="It crashes", opset=14) + many(1, "skipped", dtype="f16", message="It crashes")
    text = markdown_of([*many(1, opset=14), *skipped])
    row = rows_of(text)["Abs"]
    assert (row["Support"], row["Types in part"]) == ("Partial", "f32 (3 skipped of 4)")
    assert row["Types not judged"] == "f16 (1 skipped of 1)" and "- 4 cases: It crashes" in text
    assert claims([*skipped, *many(1, "unsupported", dtype="f64", opset=14)]) == ["Not judged", "", "", "f64"]


def test_a_scope_is_named_in_the_level():
    results = [*many(1), *many(1, "skipped", dtype="f64", out_of_scope=True)]
    assert claims(results)[0] == "Full in scope" and "Types out of scope (1):** f64" in markdown_of(results)


def test_a_type_is_called_declined_only_on_the_evidence_of_an_operator_that_works():
    results = [*many(1, op="Where", dtype="bool", data_type="f32"), *many(1, "unsupported", op="Where", dtype="bool")]
    results += many(1, "unsupported", op="SequenceMap", dtype="sequence")
    results += many(1, "unsupported", op="Where", dtype="bool", data_type="c64")
    assert "Types that it declines (1):** c64 (tried only in Where)\n" in markdown_of(results)


def test_crashes_are_told_from_refusals_and_the_rows_add_up_to_the_heading():
    graph = replace(result("graph", "wrong"), op=None)
    results = [*many(3, "crash"), *many(2, "unsupported", op="Det", opset=22), *many(4, op="Neg"), graph]
    text = markdown_of(results, options={"device": "NPU"}, tool="1.0")
    rows = rows_of(text)
    assert (rows["Abs"]["Support"], rows["Abs"]["Types with failures"]) == ("Only failures", "f32 (3 crash of 3)")
    assert rows["All"] == {"Cases": "9", "Pass": "4", "Declined": "2", "Failing": "3 crash"}
    for part in ("9 cases of one node, in 3 operators: 4 of 9 pass", "1 graph, 1 of them failing", "1.0 on 2026-01-02"):
        assert part in text
    for part in ("options.device: ` NPU `", "Det (tried only at opset 22)", "only failures (1):** Abs", "crash: the"):
        assert part in text


def test_hostile_text_stays_text():
    text = markdown_of([result("a", "crash", "a|b" + HOSTILE, HOSTILE)], backend=HOSTILE, options={HOSTILE: HOSTILE})
    page = MarkdownIt().enable("table").render(text)
    assert "<script" not in page and "<img" not in page and len(text) < 10_000
    assert page.count("<td>") == 2 * len(support_table.COLUMNS) and "<td>Only failures</td>" in page


@pytest.mark.exhaustive
def test_onnxruntime(conform, extended):
    selection = ["-k", "extended/{Clip,Where}/*", "-k", "extended/Gemm/*/f32/*"]
    assert conform("run", extended, *selection, "--results", "r.jsonl").code == 0
    assert conform("report", "r.jsonl", "--support", "s.md").code == 0
    rows = rows_of(Path("s.md").read_text())
    assert rows["Gemm"]["Opsets"].endswith("28; declines 29") and rows["Gemm"]["Types in full"] == "f32"
    assert "i16 (12 declined of 13)" in rows["Clip"]["Types declined"]
    assert "i64" in rows["Where"]["Types in full"] and "bool" in rows["Where"]["Types declined"]
