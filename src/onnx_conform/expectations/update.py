"""Rewrite a config file so that it expects what a run observed, changing as little as possible."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from onnx_conform.expectations import editing
from onnx_conform.expectations.collapse import Collapser
from onnx_conform.expectations.config import Config, Expect, Provenance, Settings
from onnx_conform.expectations.scope import Scope
from onnx_conform.results.records import Result
from onnx_conform.support import limits, toml_config
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import check_size, read_text, write_atomically
from onnx_conform.support.locks import taking_turns
from onnx_conform.support.patterns import escape, exact_name


class _Outcome(NamedTuple):
    """What the cases of one entry have in common."""

    statuses: tuple[str, ...]
    kinds: tuple[str, ...]
    reason: str


@dataclass
class Update:
    path: Path
    scope: Scope
    results: list[Result]
    inherited: Sequence[Expect] = ()  # the entries of the run's earlier config files
    declines: Sequence[str] = ()

    def __post_init__(self) -> None:
        ran = (r for r in self.results if r.unexpected or r.out_of_scope or not (r.status == "skipped" or r.despite))
        self._observed = {result.id: result for result in ran}

    def write(self, keys: Mapping[str, str]) -> int:
        """Sets those top-level keys, and returns how many cases changed.

        The old text stays unless the new one is shown to be right.
        """
        with taking_turns(self.path):  # shards may update one file
            old = read_text(self.path, limits.CONFIG_BYTES) if self.path.exists() else ""
            before = self._config(old)
            changed = self._unexpected(before)
            text = editing.without_patterns(old, self._outdated(before, changed))
            for key, value in keys.items():
                if getattr(before.settings, key) != value:
                    text = editing.with_setting(text, key, value)
            if (text := self._with_additions(text)) != old:
                self._verify(before, text)
                write_atomically(self.path, text.encode())
        return len(changed)

    def _config(self, text: str) -> Config:
        settings = toml_config.parse(text, Settings, self.path)
        settings.expect[:0] = self.inherited
        return Config(settings, self.path, provenance=Provenance(transform=self.path))

    def _unexpected(self, config: Config) -> dict[str, Result]:
        return {case_id: result for case_id, result in self._observed.items() if config.judge(result).unexpected}

    def _needs_no_entry(self, case_id: str) -> bool:
        return case_id in self._observed and self._observed[case_id].needs_no_entry

    def _outdated(self, config: Config, changed: dict[str, Result]) -> dict[int, set[int]]:
        """The patterns that no case needs any longer, by the position of their entry in our file."""
        lookup, entries = config.expectations, config.settings.expect
        places = [(number, at) for number, entry in enumerate(entries) for at in range(len(entry.patterns))]
        needed = {lookup.position(i) for i in self.scope.ids if i not in changed and not self._needs_no_entry(i)}
        suspects: set[int] = set()
        for case_id, result in changed.items():
            for position in lookup.patterns.matching(case_id):
                (needed if entries[places[position][0]].accepts(result) else suspects).add(position)
        outdated: dict[int, set[int]] = defaultdict(set)
        for position in suspects - needed:
            number, at = places[position]
            if number >= len(self.inherited) and self.scope.holds_all(entries[number].patterns[at]):
                outdated[number - len(self.inherited)].add(at)
        return outdated

    def _with_additions(self, text: str) -> str:
        config = self._config(text)
        groups: dict[_Outcome, list[str]] = defaultdict(list)
        for result in self._unexpected(config).values():
            groups[_outcome(result)].append(result.id)
        own = config.settings.expect[len(self.inherited) :]
        extendable = {
            _Outcome(entry.statuses, entry.kinds, entry.reason): number
            for number, entry in enumerate(own)
            if entry.stage is None and isinstance(entry.cases, list)
        }
        collapser = Collapser((i for i in self.scope.ids if not self._needs_no_entry(i)), self.scope.is_whole)
        extended, appended = {}, []
        for outcome, ids in sorted(groups.items()):
            # Only a later exact name beats an exact name, and a glob must come last to beat anything.
            named = set(filter(config.expectations.is_named, ids))
            patterns = sorted([*map(escape, named), *collapser.patterns(set(ids) - named)])
            if outcome in extendable and not named and all(map(exact_name, patterns)):
                extended[extendable[outcome]] = patterns
            else:
                appended.append(_fields(outcome, patterns))
        return editing.with_entries(editing.with_patterns(text, extended), appended)

    def _verify(self, before: Config, text: str) -> None:
        try:
            check_size("the new text", len(text.encode()), limits.CONFIG_BYTES, exact=False)
            after = self._config(text)
        except ConformError as error:
            raise ConformError(f"{self.path}: left as it was, since the update would spoil it: {error}") from None
        unrun = (case_id for case_id in self.scope.ids if case_id not in self._observed)
        disturbed = [case_id for case_id in unrun if _expected(before, case_id) != _expected(after, case_id)]
        for case_id in (*self._unexpected(after), *disturbed):
            raise ConformError(f"{self.path}: left as it was, since the update would get {case_id} wrong")


def _expected(config: Config, case_id: str) -> object:
    entry = config.expectations.get(case_id)
    return entry and (entry.statuses, entry.kinds, entry.stage, entry.reason)


def _outcome(result: Result) -> _Outcome:
    seen = set(result.attempts if result.is_flaky else ()) | {result.status}
    statuses = tuple(sorted({"pass" if status in ("differs", "skipped") else status for status in seen}))
    if statuses == ("pass",):
        return _Outcome(statuses, (), "passes, unlike the other cases of an earlier pattern")
    if not result.kind:
        return _Outcome(statuses, (), result.cause or result.status)
    reason = f"not yet explained: {result.cause} in {result.family or ', '.join(result.ops[:3])}"
    return _Outcome(statuses, (result.kind,), reason)


def _fields(outcome: _Outcome, patterns: list[str]) -> editing.Fields:
    lists = {"status": outcome.statuses, "kind": outcome.kinds}
    fields = {key: values[0] if len(values) == 1 else values for key, values in lists.items() if values}
    return {**fields, "reason": outcome.reason, "cases": patterns}
