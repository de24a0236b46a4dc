"""report.json, trend.json and nodes.csv, as the ONNX Backend Scoreboard reads them."""

import csv
import io
import json
import re
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from onnx_conform.report.runs import Run
from onnx_conform.support import ids, limits, outputs
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import read_text

_COLUMNS = {"pass": "passed", "skipped": "skipped", "differs": "skipped"}  # all else has failed
_REPORT, _TREND, _NODES = "report.json", "trend.json", "nodes.csv"
_KINDS = {
    _REPORT: outputs.FileKind("a scoreboard's report", rb'\s*\{\s*"date": "\d\d/\d\d/'),
    _TREND: outputs.FileKind("a scoreboard's trend", rb'\s*\[\s*(\]|\{[^{}]*"date")'),
    _NODES: outputs.FileKind("a scoreboard's operators", rb"Op,"),
}


def files(folder: Path, runs: list[Run]) -> dict[Path, bytes]:
    """With several backends, each gets a subfolder. A run that was cut short has no score."""
    names = [run.start.backend for run in runs]
    found = {}
    for run in filter(lambda run: run.is_complete, runs):
        name = run.start.backend if names.count(run.start.backend) == 1 and not run.start.variant else run.title
        own = folder if len(runs) == 1 else folder / re.sub(r"[^\w-]", "_", name)
        for file_name, content in _files_of(own, run).items():
            _KINDS[file_name].require_replaceable(own / file_name)
            found[own / file_name] = content.encode()
    return found


def _files_of(folder: Path, run: Run) -> dict[str, str]:
    # The scoreboard compares backends on onnx's own cases.
    lists: dict[str, list[str]] = {"passed": [], "failed": [], "skipped": []}
    operators: dict[str, bool] = defaultdict(bool)  # one that is in any passing case has passed
    for case_id, result in run.results.items():
        if ids.source_of(case_id) == "official":
            name = f"OnnxBackendNodeModelTest::{ids.name_of(case_id)}_cpu"
            lists[_COLUMNS.get(result.status, "failed")].append(name)
            for operator in result.ops:
                operators[operator] |= result.status == "pass"
    try:
        date = datetime.fromisoformat(run.start.started).strftime("%m/%d/%Y %H:%M:%S")
    except ValueError:
        date = datetime.now(UTC).strftime("%m/%d/%Y %H:%M:%S")
    versions = {"onnx": run.start.versions.get("onnx", "unknown"), run.start.backend: run.start.version}
    summary: dict[str, Any] = {"date": date, **{column: len(names) for column, names in lists.items()}}
    summary["versions"] = [{"name": name, "version": version} for name, version in versions.items()]
    summary["total_ops"] = len(operators)
    trend = _read_trend(folder / _TREND)
    if trend and (trend[-1] == summary or (len(trend) >= 2 and trend[-1] | {"date": date} == summary)):
        trend.pop()
    report = {"date": date, **{column: sorted(names) for column, names in lists.items()}}
    return {_REPORT: _json(report), _TREND: _json([*trend, summary]), _NODES: _nodes_csv(operators)}


def _json(content: object) -> str:
    return json.dumps(content, indent=4, sort_keys=True) + "\n"


def _nodes_csv(operators: dict[str, bool]) -> str:
    """As onnx's own runner writes it when given no backend's name: the Scoreboard reads the column `None`."""
    rows = [(name, "Passed!" if passed else "Failed!") for name, passed in sorted(operators.items())]
    summary = ("Summary", f"{sum(operators.values())}/{len(operators)} node tests passed")
    csv.writer(text := io.StringIO()).writerows([("Op", "None"), *rows, summary])
    return text.getvalue()


def _read_trend(path: Path) -> list[dict[str, Any]]:
    try:
        trend = json.loads(read_text(path, limits.MANIFEST_BYTES)) if path.exists() else []
    except (ValueError, RecursionError) as error:
        raise ConformError(f"{path}: not valid JSON: {error}") from None
    if not isinstance(trend, list) or not all(isinstance(entry, dict) for entry in trend):
        raise ConformError(f"{path}: not a scoreboard trend, which is a list of objects")
    return trend
