"""Say which stage a diagnosis is in, and how far."""

import time
from dataclasses import dataclass, field

from onnx_conform.support.status_line import StatusLine


@dataclass
class Stages:
    line: StatusLine = field(default_factory=StatusLine)
    _started: float = field(default_factory=time.monotonic)
    _stage: str = ""
    _done: int = 0
    _total: int = 0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def begin(self, stage: str, total: int = 0) -> None:
        self._stage, self._done, self._total = stage, -1, total
        self.advance()

    def advance(self) -> None:
        self._done += 1
        if self.line.is_due:
            count = f", {self._done} of {self._total}" if self._total else ""
            self.line.show(f"{self.seconds:.0f} s: {self._stage}{count}")
