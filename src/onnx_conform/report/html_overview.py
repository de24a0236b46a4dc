"""What the HTML page says of a run as a whole."""

from typing import Any

from onnx_conform.report import support_table
from onnx_conform.report.changes import Changes
from onnx_conform.report.content import BackendSection
from onnx_conform.report.history import Night
from onnx_conform.report.runs import Run
from onnx_conform.report.setups import repro_options, settings, shell_option
from onnx_conform.results.records import FAILING
from onnx_conform.support.text import one_line

_NIGHTS, _SETTINGS = 90, 60


def overview(section: BackendSection, history: list[Night]) -> dict[str, Any]:
    run, start = section.run, section.run.start
    baseline = section.changes.baseline if section.changes else None
    return {
        "title": one_line(run.title),
        "started": one_line(start.started, 40),
        "shortfall": section.shortfall,
        "hasScope": bool(start.supports),
        "score": run.score.in_words(has_scope=bool(start.supports)),
        "feed": start.feed,
        "narrow": one_line(start.narrow, 20),
        "transform": one_line(start.transform),
        "transformed": sum(result.changed for result in run.results.values()),
        "nowFailing": len(section.changes.changed_and_failing) if section.changes else 0,
        "suiteOption": shell_option("--suite", start.invocation.suite) if start.invocation else "",
        "reproOptions": repro_options(start),
        "unrecordedConfig": "" if start.invocation else one_line(start.config),
        "baseline": section.changes and _baseline(section.changes, run),
        "settings": [
            {
                "name": one_line(setting.name, 80),
                "now": one_line(setting.now, 2000),
                "before": one_line(setting.before or "", 2000),
                "hasChanged": setting.has_changed,
            }
            for setting in settings(start, baseline.start if baseline else None)[:_SETTINGS]
        ],
        "nights": [
            {
                "started": one_line(night.started, 40),
                "version": one_line(night.version, 40),
                "cases": sum(night.counts.values()),
                "pass": night.counts.get("pass", 0),
                "failing": sum(night.counts.get(status, 0) for status in FAILING) + night.unusual,
                "declined": night.counts.get("unsupported", 0),
                "unexpected": night.unexpected,
            }
            for night in _nights(section, history)
        ],
    }


def support_view(section: BackendSection) -> dict[str, Any]:
    support = section.support
    return {
        "scope": support_table.scope(support),
        "missing": support.missing,
        "skips": support_table.skips(support),
        "operators": [
            {
                "name": operator.name,
                "level": operator.level,
                "counts": support_table.counts(operator.tally),
                "opsets": operator.opsets,
                "types": [
                    [(each.name, each.level, each.in_words, each.gravest) for each in column]
                    for column in operator.type_columns
                ],
            }
            for operator in support.operators
        ],
        "markdown": support_table.markdown(section),
    }


def _baseline(changes: Changes, run: Run) -> dict[str, Any]:
    baseline = changes.baseline
    return {
        "compared": changes.compared,
        "isComplete": baseline.is_complete,
        "title": one_line(baseline.title),
        "started": one_line(baseline.start.started, 40),
        "otherChanges": one_line(", ".join(run.start.decided_otherwise_than(baseline.start))),
    }


def _nights(section: BackendSection, history: list[Night]) -> list[Night]:
    """Those that lead up to this run. A baseline is one even if it ran later, as an old release may have."""
    start = section.run.start
    baseline = section.changes.baseline.start if section.changes else start
    nights = [
        night
        for night in history
        if (night.backend, night.variant) == (start.backend, start.variant)
        and (night.started <= start.started or night.started == baseline.started)
    ]
    nights.sort(key=lambda night: (night.started, night.version) == (start.started, start.version))
    return nights[-_NIGHTS:]
