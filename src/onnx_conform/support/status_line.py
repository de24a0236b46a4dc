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
