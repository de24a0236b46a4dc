"""One backend's config file: options, skips, tolerances and expected outcomes."""

import re
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, get_args

import msgspec
from msgspec.structs import replace

from onnx_conform.backends.description import Supports
from onnx_conform.backends.transforms import KNOWN, require_well_named
from onnx_conform.results.records import Fault, Feed, Result, Stage, Status
from onnx_conform.suite.records import CaseEntry
from onnx_conform.support import toml_config
from onnx_conform.support.errors import ConformError
from onnx_conform.support.ids import source_of
from onnx_conform.support.patterns import exact_name, fixed_folder
from onnx_conform.support.resources import resource
from onnx_conform.support.text import warn
from onnx_conform.support.toml_config import Entry, EntryT, Seconds, Section, Tolerance
from onnx_conform.values.checks import Allowance, Arithmetic, Kind
from onnx_conform.workers.protocol import Task

DEFAULT_TIMEOUT = 60.0

Expectable = Literal["pass", "wrong", "imprecise", "differs", "unsupported", "error", "crash", "timeout"]


class Skip(Entry, kw_only=True):
    stage: Literal["compile", "run"] = "compile"  # "run": compile the case, then stop


class Isolate(Entry, kw_only=True):
    """These cases harm later ones in the same process, or suffer from earlier ones. Each gets a worker of its own."""


class AllowanceEntry(Entry, kw_only=True):
    rtol: Tolerance = 0.0
    atol: Tolerance = 0.0

    @property
    def allowance(self) -> Allowance:
        return Allowance(self.rtol, self.atol, self.reason)


class Expect(Entry, kw_only=True):
    status: Expectable | list[Expectable]
    kind: Kind | list[Kind] | None = None  # of mismatch; None for any
    stage: Literal["compile", "run"] | None = None  # "compile" is any stage before "run"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.status:
            raise ValueError("`status` is empty")
        if self.kind is not None and not (self.kind and {"wrong", "imprecise", "differs"} & set(self.statuses)):
            raise ValueError("`kind` needs a kind of mismatch, and a `status` of wrong, imprecise or differs")

    @property
    def statuses(self) -> tuple[Status, ...]:
        return (self.status,) if isinstance(self.status, str) else tuple(self.status)

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (self.kind,) if isinstance(self.kind, str) else tuple(self.kind or ())

    def accepts(self, result: Result) -> bool:
        if self._names_other_kinds(result):
            return False
        if result.status == "pass" or self.stage is None:
            return result.status in self.statuses
        return result.status in self.statuses and (self.stage == "run") == (result.stage == "run")

    def _names_other_kinds(self, result: Result) -> bool:
        return bool(self.kind and result.kind and result.kind not in self.kinds)


class LooseExpect(Expect, kw_only=True):
    """Recorded with the case presented in another way. The failure may be gone now, or have become a refusal."""

    def accepts(self, result: Result) -> bool:
        statuses = set[str](self.statuses)
        if statuses != {"pass"}:
            statuses |= {"pass", "unsupported", *(["error"] if "unsupported" in statuses else [])}
        return result.status in statuses and not self._names_other_kinds(result)


class Settings(Section, kw_only=True):
    extends: str | None = None
    backend: str | None = None
    version: str | None = None  # of the backend, when the expectations were recorded
    processor: str | None = None  # on which they were
    feed: Feed | None = None
    transform: str | None = None
    transform_version: str | None = None
    lossy: bool | None = None  # the transform may change values
    arithmetic: list[Arithmetic] | None = None
    strict: bool | None = None
    declines: list[str] = msgspec.field(default_factory=list)
    supports: Supports = msgspec.field(default_factory=Supports)
    options: dict[str, Any] = msgspec.field(default_factory=dict)
    timeouts: dict[Stage, Seconds] = msgspec.field(default_factory=dict)
    skip: list[Skip] = msgspec.field(default_factory=list)
    isolate: list[Isolate] = msgspec.field(default_factory=list)
    tolerance: list[AllowanceEntry] = msgspec.field(default_factory=list)
    expect: list[Expect] = msgspec.field(default_factory=list)

    def __post_init__(self) -> None:
        if self.transform is not None:
            require_well_named(self.transform)
        for wording in self.declines:
            try:
                takes_anything = re.search(wording, "")
            except (re.error, RecursionError, OverflowError) as error:
                raise ValueError(f"`declines`: {wording!r} is not a regular expression: {error}") from None
            if takes_anything:
                raise ValueError(f"`declines`: {wording!r} matches every error, and so would hide real ones")


@dataclass
class Provenance:
    """Which file said what."""

    name: str = ""  # of the user's files, to tell this run from others of the backend
    paths: Sequence[Path] = ()  # that the command line names
    assignments: Sequence[str] = ()  # of --set
    transform: Path | None = None  # the last file that was recorded with the run's transform
    keys: dict[str, Path] = field(default_factory=dict)
    options: dict[str, Path] = field(default_factory=dict)
    users_entries: dict[Path, list[Entry]] = field(default_factory=dict)  # ours may match no case of a suite

    def note(self, path: Path, settings: Settings, is_shipped: bool, applies: bool) -> None:
        """applies: its expectations were recorded with the run's transform, or lack of one."""
        self.keys |= {key: path for key in ("backend", "version", "processor", "lossy") if getattr(settings, key)}
        self.keys |= {f"supports.{key}": path for key in settings.supports.given}
        self.options |= dict.fromkeys(settings.options, path)
        if not is_shipped:
            self.users_entries[path] = [*settings.skip, *settings.isolate, *settings.tolerance]
            self.users_entries[path] += settings.expect if applies else ()


class Lookup(Generic[EntryT]):
    """Finds a case's entry: an exact name beats a glob, and otherwise the last one wins."""

    def __init__(self, entries: Iterable[EntryT]) -> None:
        self.patterns, self._owners = toml_config.index_entries(entries)
        self._is_exact = [exact_name(pattern) is not None for pattern in self.patterns.patterns]
        self._positions: dict[str, int | None] = {}  # a run asks of each case several times

    def position(self, case_id: str) -> int | None:
        if case_id not in self._positions:
            found = self.patterns.matching(case_id)
            self._positions[case_id] = max(found, key=lambda at: (self._is_exact[at], at), default=None)
        return self._positions[case_id]

    def is_named(self, case_id: str) -> bool:
        """Whether an entry names the case exactly, so that no glob can take it."""
        return any(self._is_exact[at] for at in self.patterns.matching(case_id))

    def get(self, case_id: str) -> EntryT | None:
        position = self.position(case_id) if self._owners else None
        return None if position is None else self._owners[position]


def shipped_path(folder: str, name: str) -> Path | None:
    path = resource("config") / folder / f"{name}.toml"
    return path if re.fullmatch(r"[\w=-]{1,80}", name) and path.is_file() else None


class Config:
    def __init__(
        self,
        settings: Settings,
        path: Path | None = None,
        backends_own: Sequence[Expect] = (),
        provenance: Provenance | None = None,
    ) -> None:
        """With a transform, `settings.expect` has what was recorded with it, and `backends_own` what was without."""
        self.settings, self.path, self.backends_own = settings, path, backends_own
        self.provenance = provenance or Provenance()
        try:
            self.skips = Lookup(settings.skip)
            self.isolated = Lookup(settings.isolate)
            self.tolerances = Lookup(settings.tolerance)
            self.expectations = Lookup(settings.expect)
            self._backends_own = Lookup(backends_own)
        except ConformError as error:
            raise ConformError(f"{path}: {error}") from None

    @classmethod
    def read(cls, path: Path) -> "Config":
        return cls(toml_config.load(path, Settings), path)

    @property
    def feed(self) -> Feed:
        return self.settings.feed or "inputs"

    @property
    def is_lossy(self) -> bool:
        """The value of the key `lossy`, or else what the transform implies."""
        known = KNOWN.get(self.settings.transform or "")
        return bool(known and known.is_lossy) if self.settings.lossy is None else self.settings.lossy

    @property
    def is_strict(self) -> bool:
        return bool(self.settings.strict)

    def drop_strict(self, command: str) -> None:
        """Turn `strict` off, for a command that looks only for results that break the spec or our bounds."""
        if self.is_strict:
            warn(f"strict has no effect on {command}, which reports only results that bind")
            self.settings.strict = False

    def is_dormant(self, entry: Expect | None) -> bool:
        """An entry for `differs` waits for a strict run. No other can tell whether it still holds."""
        return entry is not None and "differs" in entry.statuses and not self.is_strict

    def timeouts(self, for_every_stage: float | None) -> dict[Stage, float]:
        configured = self.settings.timeouts
        stages = [stage for stage in get_args(Stage) if stage != "transform" or self.settings.transform]
        return {stage: for_every_stage or configured.get(stage, DEFAULT_TIMEOUT) for stage in stages}

    def plan(self, entry: CaseEntry, run_skipped: bool = False) -> Task | Result:
        """What a worker should do with the case, or its result if that is nothing."""
        task = Task(entry, run_skipped=run_skipped, is_isolated=bool(self.isolated.get(entry.id)))
        if not run_skipped and (skip := self.skips.get(entry.id)):
            if skip.stage == "compile":
                return task.result("skipped", message=skip.reason)
            task.skip_run = skip.reason
        if listed := self.tolerances.get(entry.id):
            task.allowance = listed.allowance
        return task

    def expects_a_crash(self, case_id: str) -> bool:
        entry = self.expectations.get(case_id) or self._backends_own.get(case_id)
        return entry is not None and entry.statuses == ("crash",)

    def surprises(self, failure: Result) -> bool:
        """Whether the failure would be unexpected, whoever turns out to be at fault."""
        suspects: tuple[Fault, ...] = ("transform",) if failure.stage == "transform" else ("transform", "backend")
        return all(self.judge(replace(failure, fault=fault)).unexpected for fault in suspects)

    def judge(self, result: Result) -> Result:
        """Fill in what was expected, and whether that is what happened."""
        expect = self._entry_for(result)
        result.expected, result.reason = (expect.statuses, expect.reason) if expect else ((), "")
        result.isolated = result.reached_backend and bool(self.isolated.get(result.id))
        result.expected_kinds = expect.kinds if expect else ()
        if result.status != "skipped" and (skip := self.skips.get(result.id)):
            # Under `stage = "run"`, a failure before that stage is no more excused than on any other day.
            result.despite = skip.reason if skip.stage == "compile" or result.stage in (None, "run") else result.despite
        if result.needs_no_entry:
            result.unexpected = False
        elif result.status == "skipped":
            # One that was compiled shows that an expected compile failure is gone.
            result.unexpected = bool(
                result.stage and expect and expect.stage == "compile" and "pass" not in expect.statuses
            )
        elif result.despite or self._is_no_breakage(result) or (result.status == "pass" and self.is_dormant(expect)):
            result.unexpected = False
        else:
            result.unexpected = not (expect.accepts(result) if expect else result.status == "pass")
        return result

    def _entry_for(self, result: Result) -> Expect | None:
        """What is expected of the backend never excuses the transform."""
        entry = self.expectations.get(result.id)
        if result.fault != "backend" or (entry and entry.accepts(result)):
            return entry
        return self._backends_own.get(result.id) or entry

    def _is_no_breakage(self, result: Result) -> bool:
        """A run with a transform is about what that breaks. Only a config that was recorded with it lists refusals."""
        is_refusal = result.stage == "transform" and result.status == "unsupported"
        return result.fault == "backend-on-rewrite" or (is_refusal and not self.provenance.transform)

    def unmatched(self, case_ids: list[str], partial_sources: Set[str]) -> list[tuple[Path, str]]:
        """The user's patterns that match no case of the suite, except those for sources that it has only part of."""
        return [
            (path, pattern)
            for path, entries in self.provenance.users_entries.items()
            if (patterns := toml_config.index_entries(entries)[0]).patterns
            for pattern in (patterns.patterns[at] for at in patterns.unmatched(case_ids))
            if source_of(fixed_folder(pattern)) not in partial_sources
        ]
