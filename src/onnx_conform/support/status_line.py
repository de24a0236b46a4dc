"""One line that is rewritten on a terminal, and a new one now and then in a log."""

import sys
import time
from dataclasses import dataclass, field


@dataclass
class StatusLine:
    _is_terminal: bool = field(default_factory=lambda: sys.stdout.isatty())
    _last: float = field(default_factory=time.monotonic)

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._last > (0.2 if self._is_terminal else 10)

    def show(self, status: str) -> None:
        self._last = time.monotonic()
        print(f"\r{status}\x1b[K" if self._is_terminal else status, end="" if self._is_terminal else "\n", flush=True)

    def say(self, line: str) -> None:
        """A line that stays."""
        print(f"\r\x1b[K{line}" if self._is_terminal else line, flush=True)

    def clear(self) -> None:
        print("\r\x1b[K" if self._is_terminal else "", end="", flush=True)


@dataclass
class Stages:
    """Says which stage a long job is in, and how far."""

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
