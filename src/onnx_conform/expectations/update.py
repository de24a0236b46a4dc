"""Rewrite a config file so that it expects what a run observed, changing as little as possible."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx_conform.expectations import editing
from onnx_conform.expectations.collapse import Collapser
from onnx_conform.expectations.collapse_flat import in_braces, is_list_of_ids
from onnx_conform.expectations.config import Config, Expect, Provenance, Settings
from onnx_conform.expectations.reasons import Heading, grouped
from onnx_conform.results.records import Result
from onnx_conform.support import limits, toml_config
from onnx_conform.support.caching import cached_property
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import check_size, read_text, updating, write_atomically
from onnx_conform.support.ids import DECLARED_SOURCES
from onnx_conform.support.patterns import escape, exact_name, expand, fixed_folder


@dataclass(frozen=True)
class Scope:
    """What a suite can tell of the cases that a pattern matches, here or in any other suite."""

    ids: list[str]
    whole_folders: tuple[str, ...] = ()  # of which the suite holds every case; each ends in `/`

    def is_whole(self, folder: str) -> bool:
        return folder.lower().startswith(self._lower_folders)

    def holds_all(self, pattern: str) -> bool:
        """Whether the pattern means no case that the suite lacks."""
        return all(map(self._holds_all, expand(pattern)))

    def _holds_all(self, glob: str) -> bool:
        if (name := exact_name(glob)) is not None:
            return name in self._names
        is_official = "/" not in glob and glob.startswith("test_")
        return self.is_whole("official/" if is_official else fixed_folder(glob))

    @cached_property
    def _lower_folders(self) -> tuple[str, ...]:
        return tuple(folder.lower() for folder in self.whole_folders)  # --op ignores case

    @cached_property
    def _names(self) -> set[str]:
        """An extended case shares its last part with those of other operators and types."""
        partial = tuple(f"{source}/" for source in DECLARED_SOURCES if not self.is_whole(f"{source}/"))
        own = (case_id for case_id in self.ids if not case_id.startswith(partial))
        return {*self.ids, *(case_id.rpartition("/")[2] for case_id in own)}


@dataclass
class Update:
    path: Path
    scope: Scope
    results: list[Result]
    inherited: Sequence[Expect] = ()  # the entries of the run's earlier config files
    may_remove: bool = True  # not if the run had settings that the file lacks: its entries may still hold without them
    strict: bool = False  # the run was

    def __post_init__(self) -> None:
        ran = (r for r in self.results if r.unexpected or r.out_of_scope or not (r.status == "skipped" or r.despite))
        self._observed = {result.id: result.alone or result for result in ran}  # it will be isolated
        self.removed = 0  # patterns

    def write(self, keys: Mapping[str, str]) -> int:
        """Sets those top-level keys, and returns how many cases changed.

        The old text stays unless the new one is shown to be right.
        """
        with updating(self.path):  # shards may update one file
            old = read_text(self.path, limits.CONFIG_BYTES) if self.path.exists() else ""
            before = self._config(old)
            changed = self._unexpected(before)
            text = self._without_outdated(old, before, changed) if self.may_remove else old
            for key, value in keys.items():
                if getattr(before.settings, key) != value:
                    text = editing.with_setting(text, key, value)
            if (text := editing.with_entries(self._with_additions(text), self._isolations(before), "isolate")) != old:
                self._verify(before, text)
                write_atomically(self.path, text.encode())
        return len({*changed, *(result.id for result in self.results if result.after)})

    def _config(self, text: str) -> Config:
        settings = toml_config.parse(text, Settings, self.path)
        settings.expect[:0], settings.strict = self.inherited, self.strict
        return Config(settings, self.path, provenance=Provenance(transform=self.path))

    def _unexpected(self, config: Config) -> dict[str, Result]:
        return {case_id: result for case_id, result in self._observed.items() if config.judge(result).unexpected}

    def _isolations(self, config: Config) -> list[editing.Fields]:
        """Isolate the earlier case and the later one, since either may use memory that is not its own."""
        victims: dict[str, list[Result]] = defaultdict(list)
        for result in self.results:
            if result.after:
                victims[result.status].append(result)
        entries: list[editing.Fields] = []
        for status, results in sorted(victims.items()):
            ids = {case_id for each in results for case_id in (*each.after, each.id)}
            example = f"{results[0].id} gives {status} after {' and '.join(results[0].after)}"
            if cases := sorted(escape(case_id) for case_id in ids if not config.isolated.get(case_id)):
                entries.append({"reason": f"not yet explained: they disturb each other, as {example}", "cases": cases})
        return entries

    def _needs_no_entry(self, config: Config, case_id: str) -> bool:
        """Whether any pattern may cover the case. One that needs its entry in a strict run must keep that."""
        if case_id not in self._observed or not self._observed[case_id].needs_no_entry:
            return False
        return not config.is_dormant(config.expectations.get(case_id))

    def _without_outdated(self, text: str, config: Config, changed: dict[str, Result]) -> str:
        """Drops the patterns that no case needs any longer, and such names from a pattern that only lists names."""
        lookup, entries = config.expectations, config.settings.expect
        places = [(number, at) for number, entry in enumerate(entries) for at in range(len(entry.patterns))]
        needing: dict[int | None, list[str]] = defaultdict(list)
        for case_id in self.scope.ids:
            if case_id not in changed and not self._needs_no_entry(config, case_id):
                needing[lookup.position(case_id)].append(case_id)
        suspects: set[int] = set()
        for case_id, result in self._observed.items():
            is_left_out = result.needs_no_entry and result.status != "differs"
            for position in lookup.patterns.matching(case_id) if is_left_out or case_id in changed else ():
                entry = entries[places[position][0]]
                if is_left_out:  # what is known of a wrong result or a crash is worth keeping
                    suspects |= {position} if set(entry.statuses) <= {"unsupported", "error"} else set()
                elif entry.accepts(result):
                    needing[position].append(case_id)
                else:
                    suspects.add(position)
        dropped: dict[int, set[int]] = defaultdict(set)
        kept_names: dict[int, list[str]] = defaultdict(list)
        for position in sorted(suspects):
            (number, at), names = places[position], needing[position]
            entry, own = entries[number], number - len(self.inherited)
            if own < 0 or not self.scope.holds_all(entry.patterns[at]):
                continue
            if names and is_list_of_ids(entry.patterns[at]) and isinstance(entry.cases, list):
                kept_names[own] += in_braces(map(escape, names))
            elif names:
                continue
            dropped[own].add(at)
            self.removed += not names
        return editing.without_patterns(editing.with_patterns(text, kept_names), dropped)

    def _with_additions(self, text: str) -> str:
        config = self._config(text)
        groups = grouped(self._unexpected(config).values())
        own = config.settings.expect[len(self.inherited) :]
        extendable = {
            Heading(entry.statuses, entry.kinds, entry.reason): number
            for number, entry in enumerate(own)
            if entry.stage is None and isinstance(entry.cases, list)
        }
        collapser = Collapser((i for i in self.scope.ids if not self._needs_no_entry(config, i)), self.scope.is_whole)
        extended, appended = {}, []
        ordered = sorted(groups, key=lambda each: (each.statuses, each.kinds, -len(groups[each]), each.reason))
        for position, heading in enumerate(ordered):
            ids = groups[heading]
            later = {
                i for other in ordered[position + 1 :] if other.statuses == heading.statuses for i in groups[other]
            }
            # Only a later exact name beats an exact name, and a glob must come last to beat anything.
            named = set(filter(config.expectations.is_named, ids))
            patterns = sorted(
                [*map(escape, named), *collapser.patterns(set(ids) - named, bool(heading.kinds), overruled=later)]
            )
            is_unclaimed = not any(map(config.expectations.get, ids))
            if heading in extendable and not named and (is_unclaimed or all(map(exact_name, patterns))):
                extended[extendable[heading]] = patterns
            else:
                appended.append(_fields(heading, patterns))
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


def _fields(heading: Heading, patterns: list[str]) -> editing.Fields:
    lists = {"status": heading.statuses, "kind": heading.kinds}
    fields = {key: values[0] if len(values) == 1 else values for key, values in lists.items() if values}
    return {**fields, "reason": heading.reason, "cases": patterns}
