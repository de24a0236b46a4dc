"""Rewrite a config file so that it expects what a run observed, changing as little as possible."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import AoT, Comment, Table

from onnx_conform.expectations.collapse import collapse
from onnx_conform.expectations.config import Config, Expect, Settings
from onnx_conform.results.records import Result
from onnx_conform.support import limits, toml_config
from onnx_conform.support.files import read_text, write_atomically
from onnx_conform.support.patterns import is_literal

# Marks an entry for removal. Its lines go afterwards, as text: tomlkit would drop its comments too.
_GONE = "onnx-conform-removes-this-entry"


def update_expectations(
    path: Path, version: str, results: list[Result], suite_ids: list[str], whole: Config | None = None
) -> int:
    """`whole` is the run's config, which may hold entries of earlier files. Returns how many cases changed."""
    text = read_text(path, limits.CONFIG_BYTES) if path.exists() else ""
    line_end = "\r\n" if "\r\n" in text else "\n"
    document = tomlkit.parse(text.replace("\r\n", "\n"))
    own = _config(document, path)
    earlier = (whole.settings.expect if whole else [])[: -len(own.settings.expect) or None]
    observed = {
        result.id: result
        for result in results
        if result.unexpected or not (result.status == "skipped" or result.despite)
    }
    changed = _unexpected(_config(document, path, earlier), observed.values())
    _drop_outdated(document, own, changed, suite_ids)
    document = tomlkit.parse(_without_gone_entries(document))
    _add_entries(document, _unexpected(_config(document, path, earlier), observed.values()), observed, suite_ids)
    document["version"] = version
    _config(document, path)
    updated = tomlkit.dumps(document).replace("\n", line_end)
    if updated != text:
        write_atomically(path, updated.encode())
    return len(changed)


def _config(document: tomlkit.TOMLDocument, path: Path, earlier: Sequence[Expect] = ()) -> Config:
    settings = toml_config.convert(document.unwrap(), Settings, str(path))
    settings.expect[:0] = earlier
    return Config(settings, path)


def _unexpected(config: Config, results: Iterable[Result]) -> dict[str, Result]:
    return {result.id: result for result in results if config.judge(result).unexpected}


def _drop_outdated(document: Any, config: Config, changed: dict[str, Result], suite_ids: list[str]) -> None:
    """Remove each pattern that decides only cases whose outcome changed."""
    lookup = config.expectations
    decided: dict[int | None, list[str]] = defaultdict(list)
    for case_id in suite_ids:
        decided[lookup.position(case_id)].append(case_id)
    outdated = {at for at, ids in decided.items() if all(case_id in changed for case_id in ids)}
    for case_id in changed:  # exact names that a later one hid
        matching = lookup.patterns.matching(case_id)
        outdated |= {at for at in matching if at not in decided and is_literal(lookup.patterns.patterns[at])}
    first = 0
    for table, entry in zip(document.get("expect", []), config.settings.expect):
        positions = [at for at in range(len(entry.patterns)) if first + at in outdated]
        first += len(entry.patterns)
        if positions and len(positions) == len(entry.patterns):
            table[_GONE] = True
        else:
            for at in reversed(positions):
                del table["cases"][at]


def _without_gone_entries(document: Any) -> str:
    entries = document.get("expect", [])
    if not isinstance(entries, AoT):  # inline tables
        for at in reversed([at for at, table in enumerate(entries) if _GONE in table]):
            del entries[at]
        return tomlkit.dumps(document)
    for table in entries:
        if _GONE in table:
            # Comments after an entry's last key belong to the next entry, or to the file.
            comments = [item.as_string() for _, item in table.value.body if isinstance(item, Comment)]
            table.value.body.clear()
            table.comment(_GONE)
            table.value.body.extend((None, tomlkit.ws(comment)) for comment in comments)
    return "".join(line for line in tomlkit.dumps(document).splitlines(True) if _GONE not in line)


def _add_entries(document: Any, changed: dict[str, Result], observed: dict[str, Result], suite_ids: list[str]) -> None:
    groups: dict[tuple[tuple[str, ...], str], list[str]] = defaultdict(list)
    for result in changed.values():
        groups[_statuses(result), _reason(result)].append(result.id)
    neighbours: dict[str, list[str]] = defaultdict(list)
    for case_id in suite_ids:
        neighbours[_top_folders(case_id)].append(case_id)
    for (statuses, reason), ids in sorted(groups.items()):
        nearby = {other for top in set(map(_top_folders, ids)) for other in neighbours[top]} - set(ids)
        forbidden = [other for other in nearby if other not in observed or observed[other].status != "differs"]
        _extend_or_append(document, statuses, reason, collapse(ids, forbidden))


def _top_folders(case_id: str) -> str:
    """No pattern that `collapse` makes reaches outside these."""
    return "/".join(case_id.split("/")[:2])


def _statuses(result: Result) -> tuple[str, ...]:
    seen = set(result.attempts if result.is_flaky else ()) | {result.status}
    return tuple(sorted({"pass" if status in ("differs", "skipped") else status for status in seen}))


def _reason(result: Result) -> str:
    if _statuses(result) == ("pass",):
        return "passes, unlike the other cases of an earlier pattern"
    if not result.kind:
        return result.cause or result.status
    return f"not yet explained: {result.cause} in {result.family or ', '.join(result.ops[:3])}"


def _extend_or_append(document: Any, statuses: tuple[str, ...], reason: str, patterns: list[str]) -> None:
    status = statuses[0] if len(statuses) == 1 else list(statuses)
    entries = document.setdefault("expect", tomlkit.aot())
    if all(map(is_literal, patterns)):  # a glob must come last to win
        for table in entries:
            alike = (table["status"], table["reason"]) == (status, reason) and "stage" not in table
            if alike and isinstance(table["cases"], list):
                table["cases"].extend(patterns)
                return
    cases = tomlkit.array()
    cases.extend(patterns)
    entry = tomlkit.table() if isinstance(entries, AoT) else tomlkit.inline_table()
    entry.update(status=status, reason=reason, cases=cases.multiline(isinstance(entry, Table) and len(patterns) > 1))
    if isinstance(entry, Table):
        entry.trivia.indent = "\n"
    entries.append(entry)
