"""The run's side of a keeper, which starts one worker after another."""

import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress

assert sys.platform != "win32"

from onnx_conform.support.resources import python_calling
from onnx_conform.support.system.posix import keeper
from onnx_conform.support.system.posix.processes import kill_group

_CLEAN_UP_SECONDS = 5


class Keeper:
    def __init__(self, entry: str, environment: Mapping[str, str], output: int) -> None:
        self._line, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                python_calling(keeper.__name__, entry, str(theirs.fileno())),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env=environment,
                start_new_session=True,
            )
        self._report = select.poll()
        self._report.register(self._line, select.POLLIN)
        self._code: int | None = 0  # of the latest worker. There is none yet to wait for

    @property
    def can_start_another(self) -> bool:
        return self._process.poll() is None

    def start_worker(self, scratch: str, tasks: int, messages: int, output: int, inherited: Iterable[str]) -> None:
        """`inherited` names modules that the keeper may import once for all its workers."""
        request = os.fsencode("\0".join([scratch, *inherited]))
        self._code = None
        with suppress(ConnectionError):  # it died, and the worker seems to have
            socket.send_fds(self._line, [request], [tasks, messages, output])

    def exit_code(self, seconds: float = 0) -> int | None:
        """The worker's code, once what it started has ended too. A keeper that does not stay ends with that code."""
        if self._code is None and self._report.poll(seconds * 1000):
            with suppress(ConnectionError):
                if report := self._line.recv(keeper.CODE_BYTES):
                    self._code = int.from_bytes(report, signed=True)
                    return self._code
            with suppress(subprocess.TimeoutExpired):
                self._code = self._process.wait(_CLEAN_UP_SECONDS)
        return self._code

    def end_worker(self) -> None:
        """One that has started. Unless that takes too long, the keeper may then start another."""
        if self.exit_code() is None:
            self._process.send_signal(keeper.END_THE_WORKER)
            if self.exit_code(_CLEAN_UP_SECONDS) is None:
                self._kill()

    def close(self) -> None:
        self._process.send_signal(signal.SIGTERM)
        self.exit_code(_CLEAN_UP_SECONDS)
        self._kill()
        self._line.close()

    def _kill(self) -> None:
        kill_group(self._process.pid)
        self._process.wait()
        self.exit_code()
