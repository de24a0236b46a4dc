"""One backend's config file: options, skips, tolerances and expected outcomes."""

from collections.abc import Iterable, Set
from pathlib import Path
from typing import Any, Generic, Literal, get_args

import msgspec

from onnx_conform.results.records import Result, Stage, Status
from onnx_conform.suite.records import CaseEntry
from onnx_conform.support import toml_config
from onnx_conform.support.errors import ConformError
from onnx_conform.support.ids import source_of
from onnx_conform.support.patterns import exact_name, fixed_folder
from onnx_conform.support.resources import resource
from onnx_conform.support.toml_config import Entry, EntryT, Seconds, Section, Tolerance
from onnx_conform.values.checks import Allowance, Kind
from onnx_conform.workers.protocol import Task

DEFAULT_TIMEOUT = 60.0

Expectable = Literal["pass", "wrong", "imprecise", "unsupported", "error", "crash", "timeout"]


class Skip(Entry, kw_only=True):
    stage: Literal["compile", "run"] = "compile"  # "run": compile the case, then stop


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
        if self.kind is not None and not (self.kind and {"wrong", "imprecise"} & set(self.statuses)):
            raise ValueError("`kind` needs a kind of mismatch, and a `status` of wrong or imprecise")

    @property
    def statuses(self) -> tuple[Status, ...]:
        return (self.status,) if isinstance(self.status, str) else tuple(self.status)

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (self.kind,) if isinstance(self.kind, str) else tuple(self.kind or ())

    def accepts(self, result: Result) -> bool:
        if self.kind and result.kind and result.kind not in self.kinds:
            return False
        if result.status == "pass" or self.stage is None:
            return result.status in self.statuses
        return result.status in self.statuses and (self.stage == "run") == (result.stage == "run")


class Settings(Section, kw_only=True):
    backend: str | None = None
    version: str | None = None  # of the backend, when the expectations were recorded
    options: dict[str, Any] = msgspec.field(default_factory=dict)
    timeouts: dict[Stage, Seconds] = msgspec.field(default_factory=dict)
    skip: list[Skip] = msgspec.field(default_factory=list)
    tolerance: list[AllowanceEntry] = msgspec.field(default_factory=list)
    expect: list[Expect] = msgspec.field(default_factory=list)


class Lookup(Generic[EntryT]):
    """Finds a case's entry: an exact name beats a glob, and otherwise the last one wins."""

    def __init__(self, entries: Iterable[EntryT]) -> None:
        self.patterns, self._owners = toml_config.index_entries(entries)
        self._is_exact = [exact_name(pattern) is not None for pattern in self.patterns.patterns]

    def position(self, case_id: str) -> int | None:
        return max(self.patterns.matching(case_id), key=lambda at: (self._is_exact[at], at), default=None)

    def is_named(self, case_id: str) -> bool:
        """Exactly, so that no glob can take it."""
        return any(self._is_exact[at] for at in self.patterns.matching(case_id))

    def get(self, case_id: str) -> EntryT | None:
        position = self.position(case_id) if self._owners else None
        return None if position is None else self._owners[position]


class Config:
    def __init__(self, settings: Settings, path: Path | None = None, is_shipped: bool = False, name: str = "") -> None:
        self.name = name  # of the user's files, to tell this run from others of the backend
        self.settings, self.path, self.is_shipped = settings, path, is_shipped
        try:
            self.skips = Lookup(settings.skip)
            self.tolerances = Lookup(settings.tolerance)
            self.expectations = Lookup(settings.expect)
        except ConformError as error:
            raise ConformError(f"{path}: {error}") from None

    @classmethod
    def read(cls, path: Path) -> "Config":
        return cls(toml_config.load(path, Settings), path)

    @classmethod
    def shipped(cls, backend: str) -> "Config":
        path = resource("config/backends") / f"{backend}.toml"
        if not (backend.isidentifier() and path.is_file()):
            return cls(Settings())
        return cls(toml_config.load(path, Settings), path, is_shipped=True)

    def timeouts(self, for_every_stage: float | None) -> dict[Stage, float]:
        configured = self.settings.timeouts
        return {stage: for_every_stage or configured.get(stage, DEFAULT_TIMEOUT) for stage in get_args(Stage)}

    def plan(self, entry: CaseEntry, run_skipped: bool = False) -> Task | Result:
        """What a worker should do with the case, or its result if that is nothing."""
        task = Task(entry, run_skipped=run_skipped)
        if not run_skipped and (skip := self.skips.get(entry.id)):
            if skip.stage == "compile":
                return task.result("skipped", message=skip.reason)
            task.skip_run = skip.reason
        if listed := self.tolerances.get(entry.id):
            task.allowance = listed.allowance
        return task

    def judge(self, result: Result) -> Result:
        """Fill in what was expected, and whether that is what happened."""
        expect = self.expectations.get(result.id)
        result.expected, result.reason = (expect.statuses, expect.reason) if expect else ((), "")
        result.expected_kinds = expect.kinds if expect else ()
        if result.status != "skipped" and (skip := self.skips.get(result.id)):
            # Under `stage = "run"`, a failure before that stage is no more excused than on any other day.
            result.despite = skip.reason if skip.stage == "compile" or result.stage in (None, "run") else result.despite
        if result.status == "skipped":
            # One that was compiled shows that an expected compile failure is gone.
            result.unexpected = bool(
                result.stage and expect and expect.stage == "compile" and "pass" not in expect.statuses
            )
        elif result.status == "differs" or result.despite:
            result.unexpected = False
        else:
            result.unexpected = not (expect.accepts(result) if expect else result.status == "pass")
        return result

    def unmatched(self, case_ids: list[str], partial_sources: Set[str]) -> list[str]:
        """The patterns that match no case of the suite, except those for sources that it has only part of."""
        return [
            pattern
            for lookup in (self.skips, self.tolerances, self.expectations)
            for pattern in (lookup.patterns.patterns[at] for at in lookup.patterns.unmatched(case_ids))
            if source_of(fixed_folder(pattern)) not in partial_sources
        ]
