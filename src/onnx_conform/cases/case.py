"""A case between its source and the disk, and what a source is."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from onnx_conform.suite.records import AppliedOverride
from onnx_conform.suite.selection import Selection
from onnx_conform.values.checks import Basis, Doubt

if TYPE_CHECKING:
    import onnx

    from onnx_conform.values.expected import DataSet


@dataclass
class Case:
    id: str
    model: "onnx.ModelProto"
    data_sets: "list[DataSet]"
    basis: Basis
    note: str | None = None
    skip: str | None = None
    doubt: Doubt | None = None  # why part of it does not bind
    may_refuse: str | None = None  # why raising an error is no failure, although a wrong value is
    trades: frozenset[str] = frozenset()  # for which its outputs may have a wider bound
    family: str | None = None
    no_flag_file: str | None = None  # why, where it is not for its values
    declared: dict[tuple[str, int], str] = field(default_factory=dict)  # by ("input" | "output", position)
    more_files: dict[str, bytes] = field(default_factory=dict)
    overrides: list[AppliedOverride] = field(default_factory=list)


@dataclass(frozen=True)
class LeftOut:
    id: str
    reason: str
    is_error: bool = False


class CannotWrite(Exception):
    """A sound case that has no form in the precision or layout asked for."""


class Source(Protocol):
    """Where cases come from. Making one imports nothing heavy: an unchanged suite never loads it."""

    name: str  # the first part of its cases' ids
    origin: str  # tells its cases from others under the same name
    is_fixed: bool  # its cases depend only on library versions and our code

    def parts(self, selection: Selection) -> list[str]:
        """Names for pieces of work that can be loaded in separate processes, the slowest first."""

    def load(self, part: str, selection: Selection) -> Iterator[Case | LeftOut]:
        """Give the part's selected cases, and perhaps others."""
