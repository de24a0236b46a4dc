"""Keep count of a prepared model's runs, and judge each answer once however often it is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from onnx_conform.results.records import Leniency, Result
from onnx_conform.values.compare import Comparison
from onnx_conform.values.tensors import Value
from onnx_conform.workers.outputs_file import as_plain

Judged = tuple[Comparison, Leniency | None]


@dataclass
class Repeats:
    wanted: int
    begun: int = 0
    _failed: set[int] = field(default_factory=set)
    _last: dict[int, tuple[Any, Judged]] = field(default_factory=dict)  # by data set

    def judged(self, number: int, actual: list[Value], judge: Callable[[], Judged]) -> Judged:
        if self.wanted == 1:
            return judge()
        content = as_plain(actual)  # the backend may write into the same buffer next time
        if number not in self._last or self._last[number][0] != content:
            self._last[number] = content, judge()
        return self._last[number][1]

    def fail(self) -> None:
        self._failed.add(self.begun)

    def add_to(self, result: Result) -> None:
        if self.wanted == 1 or not self.begun:
            return
        result.runs, result.failed_runs = self.begun, len(self._failed)
        if self._failed and result.kind:
            result.message = f"in {result.failed_runs} of {result.runs} runs, {result.message}"
        if result.fails_now_and_then:
            result.attempts = (result.status, "pass")
