"""The HTML report as a file."""

import json
import re
from pathlib import Path

from report_pages import embedded, hostile_page, nightly_page, page_of, result, run_of

from onnx_conform.report import html_data
from onnx_conform.support.resources import resource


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
    assert len(text) - len(nightly_page()) < 100_000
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
