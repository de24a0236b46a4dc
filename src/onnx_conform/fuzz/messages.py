"""What a campaign and its fuzzers tell each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onnx_conform.fuzz.experience import Lesson
from onnx_conform.fuzz.menu import Menu
from onnx_conform.fuzz.reach import Coverage
from onnx_conform.fuzz.store import Store
from onnx_conform.fuzz.triage import Known, Verdict
from onnx_conform.results.records import Result
from onnx_conform.run.session import Session
from onnx_conform.suite.reader import CaseFiles


@dataclass(frozen=True)
class Setup:
    session: Session
    menu: Menu
    store: Store
    held: list[CaseFiles]
    keeps_results: bool


@dataclass
class Request:
    case_ids: Sequence[str] = ()
    leftover: Path | None = None  # a failure that an earlier campaign did not triage
    deadline: float = float("inf")
    lessons: list[Lesson] = field(default_factory=list)  # those that this fuzzer has not had
    known: Known = field(default_factory=dict)


@dataclass
class Triaged:
    result: Result  # of the case as it was drawn
    verdict: Verdict
    noted_in: Path | None = None


@dataclass
class Batch:
    """All of a request but its failures, which are sent as they come."""

    lesson: Lesson = field(default_factory=Lesson)
    coverage: Coverage = field(default_factory=Coverage)
    results: list[Result] = field(default_factory=list)
