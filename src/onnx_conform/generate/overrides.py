"""Per-case overrides: what is true of a case on any backend."""

from collections import defaultdict
from collections.abc import Iterable, Set
from pathlib import Path
from typing import Literal

import msgspec

from onnx_conform.cases.case import Case
from onnx_conform.suite.records import AppliedOverride
from onnx_conform.support import toml_config
from onnx_conform.support.errors import ConformError
from onnx_conform.support.ids import source_of
from onnx_conform.support.patterns import fixed_folder
from onnx_conform.support.toml_config import Entry, Section, Tolerance
from onnx_conform.values import dtypes

# rtol and atol by output. They are set once all are known, since one alone is applied otherwise than both.
_Tolerances = dict[int, dict[str, float]]


class InputOverride(Section, kw_only=True):
    type: str | None = None

    def __post_init__(self) -> None:
        try:
            if self.type is not None:
                dtypes.by_name(self.type)
        except ConformError as error:
            raise ValueError(str(error)) from None


class OutputOverride(InputOverride, kw_only=True):
    rtol: Tolerance | None = None
    atol: Tolerance | None = None


class Override(Entry, kw_only=True):
    rtol: Tolerance | None = None
    atol: Tolerance | None = None
    skip: bool | None = None
    basis: Literal["random", "undefined", "disputed"] | None = None
    inputs: dict[str, InputOverride] = msgspec.field(default_factory=dict)  # by name or position
    outputs: dict[str, OutputOverride] = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.changes:
            raise ValueError("this override changes nothing")

    @property
    def changes(self) -> list[str]:
        settings = {key: getattr(self, key) for key in ("rtol", "atol", "skip", "basis")}
        for side, values in (("inputs", self.inputs), ("outputs", self.outputs)):
            for name, value in values.items():
                settings |= {f"{side}.{name}.{k}": v for k, v in msgspec.structs.asdict(value).items()}
        return [f"{k} = {msgspec.json.encode(v).decode()}" for k, v in settings.items() if v is not None]


class _OverridesFile(Section):
    override: list[Override] = msgspec.field(default_factory=list)


class Overrides:
    """The entries of several files. Later ones win."""

    def __init__(self, paths: Iterable[Path]) -> None:
        found = [(path, entry) for path in paths for entry in toml_config.load(path, _OverridesFile).override]
        self.entries = [entry for _, entry in found]
        self._paths = [path for path, entry in found for _ in entry.patterns]
        self._patterns, self._owners = toml_config.index_entries(self.entries)

    def apply(self, case: Case, prefix: str = "") -> None:
        from onnx_conform.sources.tolerances import set_tolerance

        applied: list[Override] = []
        tolerances: _Tolerances = defaultdict(dict)
        for index in self._patterns.matching(case.id):
            override, pattern = self._owners[index], self._patterns.patterns[index]
            if not pattern.startswith(prefix) or any(override is earlier for earlier in applied):
                continue
            applied.append(override)
            try:
                _apply(override, case, tolerances)
            except ValueError as error:
                raise ConformError(f"{self._paths[index]}: {pattern!r} on {case.id}: {error}") from None
            case.overrides.append(AppliedOverride(pattern=pattern, changes=override.changes, reason=override.reason))
        for position, given in tolerances.items():
            set_tolerance(case, position, given.get("rtol"), given.get("atol"))

    def unmatched(self, case_ids: Iterable[str], unseen_sources: Set[str]) -> list[str]:
        """A line for each pattern that matches nothing, unless it names a source not wholly seen."""
        return [
            f"{self._paths[index]}: {pattern!r} matches no case"
            for index in self._patterns.unmatched(case_ids)
            if source_of(fixed_folder(pattern := self._patterns.patterns[index])) not in unseen_sources
        ]


def _apply(override: Override, case: Case, tolerances: _Tolerances) -> None:
    from onnx_conform.values import models

    graph = case.model.graph
    if override.skip is not None:
        case.skip = override.reason if override.skip else None
    if override.basis:
        case.basis, case.note = override.basis, override.reason
    for position in range(len(graph.output)):
        tolerances[position] |= _given(override)
    sides = (("input", models.fed_inputs(graph), override.inputs), ("output", graph.output, override.outputs))
    for side, values, changes in sides:
        for key, change in changes.items():
            position = _position(side, [value.name for value in values], key)
            dtype = dtypes.by_code(models.element_code(values[position].type))
            if change.type is not None:
                if (bits := dtypes.by_name(change.type).bits) != dtype.bits:
                    raise ValueError(
                        f"{side} {key} is {dtype.name} ({dtype.bits} bits) and cannot be declared "
                        f"{change.type} ({bits} bits): declaring a type never changes the bytes"
                    )
                case.declared[side, position] = change.type
            if isinstance(change, OutputOverride) and _given(change):
                if not dtype.is_inexact:
                    raise ValueError(f"output {key} is {dtype.name}, which is always compared exactly")
                tolerances[position] |= _given(change)


def _given(change: Override | OutputOverride) -> dict[str, float]:
    return {key: value for key, value in (("rtol", change.rtol), ("atol", change.atol)) if value is not None}


def _position(side: str, names: list[str], key: str) -> int:
    if key in names:
        return names.index(key)
    if key.isdecimal() and int(key) < len(names):
        return int(key)
    raise ValueError(f"no {side} {key!r}; the {side}s are {names}")
