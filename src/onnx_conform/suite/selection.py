"""Which cases a command is about."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace

from onnx_conform.suite.likeness import Likeness
from onnx_conform.suite.records import CaseEntry
from onnx_conform.support import op_names
from onnx_conform.support.caching import cached_property
from onnx_conform.support.errors import ConformError, suggest
from onnx_conform.support.ids import DECLARED_SOURCES
from onnx_conform.support.patterns import Patterns, expand, fixed_folder, fixed_head
from onnx_conform.support.text import one_line, warn
from onnx_conform.values import dtypes


@dataclass(frozen=True)
class Selection:
    """A case is selected if it matches one of each kind that is given, and none of `excluded`."""

    globs: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    max_opset: int | None = None
    excluded: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    like: Likeness | None = None

    @cached_property
    def is_everything(self) -> bool:
        return self == Selection()

    @property
    def only_excludes(self) -> bool:
        return self == Selection(excluded=self.excluded)

    @property
    def goes_by_ops(self) -> bool:
        """Otherwise nobody need find out a case's operators."""
        return bool(self.ops or self.like)

    @cached_property
    def _patterns(self) -> Patterns:
        return Patterns(self.globs)

    @cached_property
    def _exclusions(self) -> Patterns:
        return Patterns(self.excluded)

    def takes_id(self, case_id: str) -> bool:
        if self.excluded and self._exclusions.matching(case_id):
            return False
        return not self.globs or bool(self._patterns.matching(case_id))

    def takes_type(self, name: str, data_type: str | None = None) -> bool:
        return not self.types or name in self.types or data_type in self.types

    def may_take_under(self, folder: str) -> bool:
        """False only if no id in the folder, which ends in `/`, can match."""
        return not self._heads or any(head.startswith(folder) or folder.startswith(head) for head in self._heads)

    def stays_under(self, folders: list[str]) -> bool:
        """True only if no id outside these folders can match."""
        return bool(self._heads) and all(head.startswith(tuple(folders)) for head in self._heads)

    @cached_property
    def _fixed_heads(self) -> set[str]:
        return {fixed_head(glob) for pattern in self.globs for glob in expand(pattern)}

    @cached_property
    def _heads(self) -> set[str]:
        """A glob that starts without a folder may match the last part of any id."""
        return {head if "/" in head else "" for head in self._fixed_heads}

    def whole_folders(self, source: str) -> list[str]:
        """Those of the source in which every case is taken. An operator's folder holds only cases that have it."""
        if self.max_opset is not None or self.excluded or self.types or self.like or (self.globs and self.ops):
            return []
        globs = [glob for pattern in self.globs for glob in expand(pattern)]
        folders = [f"{source}/{op}/" for op in self.ops if source in DECLARED_SOURCES]
        folders += [g[:-1] for g in globs if g == f"{fixed_folder(g)}*"]
        return [folder for folder in folders if folder.startswith(f"{source}/")]

    def takes_ops(self, ops: Iterable[str]) -> bool:
        """The full names of those of a case, or of all that some cases may have."""
        if self.like and self.like.uses.keys().isdisjoint(ops := list(ops)):
            return False
        return not self.ops or any(op_names.is_selected(given, op) for op in ops for given in self.ops)

    def takes_opset(self, opset: int | None) -> bool:
        return self.max_opset is None or (opset or 0) <= self.max_opset

    def takes(self, entry: CaseEntry) -> bool:
        fits = self.takes_ops(entry.ops) and self.takes_type(entry.dtype, entry.data_type)
        return (
            fits
            and self.takes_opset(entry.opset)
            and self.takes_id(entry.id)
            and (not self.like or self.like.takes(entry))
        )

    def of_originals(self, half: str | None) -> "Selection":
        """A glob on narrowed ids, such as `narrow-f16/*`, selects the cases that they are made from."""
        prefix = f"narrow-{half}/"
        globs, excluded = (
            tuple(f"*/{glob.removeprefix(prefix)}" if glob.startswith(prefix) else glob for glob in some)
            for some in (self.globs, self.excluded)
        )
        types = tuple("f32" if name == half else name for name in self.types)
        like = self.like.before_narrowing(half) if self.like and half else self.like
        return replace(self, globs=globs, excluded=excluded, types=types, like=like)

    def __str__(self) -> str:
        words = [*(f"-k {glob!r}" for glob in self.globs), *(f"--op {shlex.quote(op)}" for op in self.ops)]
        words += [*(f"--type {name}" for name in self.types), *(f"--exclude {glob!r}" for glob in self.excluded)]
        words += [f"--like {self.like.model}"] if self.like else []
        return " ".join(words + ([] if self.max_opset is None else [f"--max-opset {self.max_opset}"]))

    def of(self, entries: list[CaseEntry], where: object) -> list[CaseEntry]:
        """The selected entries. Selecting nothing is an error: it would look like a clean run."""
        selected = entries if self.is_everything else list(filter(self.takes, self._candidates(entries)))
        if not selected:
            raise ConformError(f"{where}: {self._why_empty(entries)}")
        if self.like and (uncovered := self.like.uncovered(entries)):
            message = f"{where} has no case for these of the model's operators: {one_line(', '.join(uncovered), 1000)}"
            if not any(entry.source == "extended" for entry in entries):
                message += f"; `onnx-conform generate --source extended --like {self.like.model}` adds more"
            warn(message)
        return selected

    def _candidates(self, entries: list[CaseEntry]) -> list[CaseEntry]:
        """A quick look at each, since `takes` needs microseconds."""
        if self.globs:
            holds_a_head = re.compile("|".join(map(re.escape, self._fixed_heads))).search
            entries = [entry for entry in entries if holds_a_head(entry.id)]
        if self.goes_by_ops:
            taken = set(filter(self.takes_ops, {entry.ops for entry in entries}))
            entries = [entry for entry in entries if entry.ops in taken]
        return entries

    def _why_empty(self, entries: list[CaseEntry]) -> str:
        if self.is_everything:
            return "no case selected: the suite is empty"
        message = f"no case selected by {self}"
        if self.ops:
            names = {op for entry in entries for op in entry.ops}
            return message + suggest(self.ops[0], names if "." in self.ops[0] else set(map(op_names.bare, names)))
        if self.globs and any(self.globs[0] in entry.id for entry in entries):
            return f"{message} (a glob must match a whole name: try '*{self.globs[0]}*')"
        return message


def type_name(text: str) -> str:
    """A case's type as `CaseEntry.dtype` spells it."""
    return text.lower() if text.lower() in ("sequence", "map", "optional") else dtypes.by_name(text).name


def share(entries: list[CaseEntry], shard: tuple[int, int]) -> list[CaseEntry]:
    """Dealt out in turn, in order of id: neighbours cost about the same, so the shards do too."""
    number, total = shard
    return sorted(entries, key=lambda entry: entry.id)[number - 1 :: total]


def find_case(entries: list[CaseEntry], name: str, where: object) -> CaseEntry:
    """The one case with this id, last part or glob."""
    found = [entry for entry in entries if entry.id == name] or list(filter(Selection((name,)).takes, entries))
    if not found:
        names = (entry.id if "/" in name else entry.id.rpartition("/")[2] for entry in entries)
        raise ConformError(f"{where}: no case {name!r}{suggest(name, set(names))}")
    if len(found) > 1:
        raise ConformError(f"{where}: {name!r} names {len(found)} cases, such as {found[0].id} and {found[1].id}")
    return found[0]
