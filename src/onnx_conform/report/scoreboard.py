"""report.json and trend.json, as the ONNX Backend Scoreboard reads them."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from onnx_conform.report.runs import Run
from onnx_conform.support import ids, limits
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import read_text, write_atomically

_COLUMNS = {"pass": "passed", "skipped": "skipped", "differs": "skipped"}  # all else has failed


def write(folder: Path, runs: list[Run]) -> None:
    """With several backends, each gets a subfolder."""
    names = [run.start.backend for run in runs]
    for run in runs:
        name = run.start.backend if names.count(run.start.backend) == 1 else run.title
        _write_run(folder if len(runs) == 1 else folder / re.sub(r"[^\w-]", "_", name), run)


def _write_run(folder: Path, run: Run) -> None:
    # The scoreboard compares backends on onnx's own cases.
    lists: dict[str, list[str]] = {"passed": [], "failed": [], "skipped": []}
    for case_id, result in run.results.items():
        if ids.source_of(case_id) == "official":
            name = f"OnnxBackendNodeModelTest::{ids.name_of(case_id)}_cpu"
            lists[_COLUMNS.get(result.status, "failed")].append(name)
    try:
        date = datetime.fromisoformat(run.start.started).strftime("%m/%d/%Y %H:%M:%S")
    except ValueError:
        date = datetime.now(UTC).strftime("%m/%d/%Y %H:%M:%S")
    versions = {"onnx": run.start.versions.get("onnx", "unknown"), run.start.backend: run.start.version}
    summary: dict[str, Any] = {"date": date, **{column: len(names) for column, names in lists.items()}}
    summary["versions"] = [{"name": name, "version": version} for name, version in versions.items()]
    trend = _read_trend(folder / "trend.json")
    if trend and (trend[-1] == summary or (len(trend) >= 2 and trend[-1] | {"date": date} == summary)):
        trend.pop()
    report = {"date": date, **{column: sorted(names) for column, names in lists.items()}}
    for name, content in (("report.json", report), ("trend.json", [*trend, summary])):
        write_atomically(folder / name, json.dumps(content, indent=4, sort_keys=True).encode() + b"\n")


def _read_trend(path: Path) -> list[dict[str, Any]]:
    try:
        trend = json.loads(read_text(path, limits.MANIFEST_BYTES)) if path.exists() else []
    except (ValueError, RecursionError) as error:
        raise ConformError(f"{path}: not valid JSON: {error}") from None
    if not isinstance(trend, list) or not all(isinstance(entry, dict) for entry in trend):
        raise ConformError(f"{path}: not a scoreboard trend, which is a list of objects")
    return trend
