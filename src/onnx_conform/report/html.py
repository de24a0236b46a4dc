"""One self-contained HTML page."""

import base64
import hashlib
import json

from onnx_conform.report.content import Report
from onnx_conform.report.html_data import page_data
from onnx_conform.support import outputs
from onnx_conform.support.resources import resource, template

KIND = outputs.FileKind("our HTML report", rb"<!doctype html>.*<title>ONNX conformance")
_SCRIPTS = (
    "data", "elements", "links", "tallies", "names", "search", "filters", "trend", "problems", "summary", "map",
    "cases", "support", "disagreements", "graph", "model", "values", "commands", "details", "main",
)  # fmt: skip
_STYLES = ("page", "summary", "cases", "details")


def render(report: Report) -> str:
    folder = resource("templates/report")
    style = "\n".join((folder / f"{name}.css").read_text("utf-8") for name in _STYLES)
    script = "\n".join(['"use strict";', *((folder / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)])
    # With no "<" in it, nothing in the data can end its element or open a comment.
    data = json.dumps(page_data(report), separators=(",", ":"), check_circular=False).replace("<", "\\u003c")
    return template("report/page.html.j2").render(
        style=style, style_hash=_policy_hash(style), script=script, script_hash=_policy_hash(script), data=data
    )


def _policy_hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
