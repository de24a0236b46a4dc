"""A long-lived program: ask it one thing at a time, and keep what it prints meanwhile."""

import math
import os
import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx_conform.backends.programs import Finished, abridged, start_program
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import write_to_pipe
from onnx_conform.support.system import pipes, processes
from onnx_conform.support.text import clean, decode_log

_TICK_SECONDS = 0.05
_RELAY_SECONDS = 0.25
_RELAYED_BYTES = 4000
LONGEST_MESSAGE = 1 << 13  # bytes; the rest of its line is dropped
_LONGEST_OPENING = 48  # a ticket, a word and the space after it


@dataclass(frozen=True)
class Reply:
    ticket: str
    word: str
    message: str


class ReplyReader:
    """Issues tickets that no chatter holds by chance, and finds them again however the stream is cut into pieces."""

    def __init__(self) -> None:
        self._stem, self._issued = f"@{os.urandom(6).hex()}-", 0
        # Not only at the start of a line: a library may have left its last one unfinished.
        self._opening = re.compile(rf"({self._stem}\d{{1,12}}) (ok|unsupported|error|crash)(?=\s)".encode())
        self.unfinished = b""  # what may yet become a reply

    def new_ticket(self) -> str:
        self._issued += 1
        return f"{self._stem}{self._issued}"

    def feed(self, data: bytes) -> tuple[list[Reply], bytes]:
        """The replies that are now complete, and the bytes that are certainly part of none."""
        replies: list[Reply] = []
        unread, chatter = self.unfinished + data, b""
        while found := self._opening.search(unread):
            chatter += unread[: found.start()]
            message, line_end, following = unread[found.end() :].partition(b"\n")
            message = message[:LONGEST_MESSAGE]
            if not line_end:
                self.unfinished = found[0] + message
                return replies, chatter
            replies.append(Reply(found[1].decode(), found[2].decode(), message.decode("utf-8", "replace").strip()))
            unread = following
        start = unread.rfind(b"@", -_LONGEST_OPENING)
        self.unfinished = unread[start:] if start >= 0 and b"\n" not in unread[start:] else b""
        return replies, chatter + unread.removesuffix(self.unfinished)


class Server:
    def __init__(self, arguments: Sequence[str], folder: Path, environment: Mapping[str, str]) -> None:
        # stderr is kept apart, so that it can neither break a reply in two nor, under `set -x`, foretell one.
        self._process = start_program(arguments, folder, environment, subprocess.PIPE, subprocess.PIPE)
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self.name, self.group = os.path.basename(arguments[0]), self._process.group
        self._requests, self._stdout = self._process.stdin.fileno(), self._process.stdout.fileno()
        self._pipes = pipes.Selector()
        for pipe in (self._process.stdout, self._process.stderr):
            self._pipes.register(pipe.fileno())
        self._reader = ReplyReader()
        self._log = self._unrelayed = b""

    @property
    def log(self) -> str:
        return decode_log(self._log + self._reader.unfinished)

    def begin_case(self) -> None:
        """What it has printed so far is not this case's."""
        self._read(0)
        self._log = self._unrelayed = self._reader.unfinished = b""
        self._process.reap_orphans()

    def await_start(self, seconds: float, config: str) -> None:
        """A program that cannot start is the machine's fault or the config's, not each case's."""
        match self.ask("start", seconds=seconds):
            case Reply(word="ok"):
                return
            case Reply(message=message):
                cause = f"it replied: {message or 'no cause'}"
            case Finished(code=code):
                cause = f"it {processes.describe_exit(code)}"
            case None:
                cause = (
                    f"no reply to `start TICKET` in {seconds:g} s. It must print the line `TICKET ok` and flush "
                    "stdout; if it is only slow, raise options.start_timeout"
                )
        self.stop()
        raise ConformError(f"{config}: cannot start {self.name}: {cause}\n{clean(self.log, 3000)}".strip())

    def ask(self, verb: str, folder: Path | None = None, seconds: float = math.inf) -> Reply | Finished | None:
        """Give the reply, or how the server ended, or None when time is up. The run sets a case's timeout."""
        ticket = self._reader.new_ticket()
        write_to_pipe(self._requests, os.fsencode(f"{verb} {ticket} {folder}\n" if folder else f"{verb} {ticket}\n"))
        asked = relayed = time.monotonic()
        while (now := time.monotonic()) - asked < seconds:
            code = self._process.poll()  # not the end of its output: a child of its may hold the pipes open
            for reply in self._read(_TICK_SECONDS if code is None else 0):
                if reply.ticket == ticket:
                    self._read(0)  # all that it wrote to stderr before it replied
                    return reply
            if code is not None:
                return Finished(self.name, code, self.log)
            if folder and now - relayed > _RELAY_SECONDS:
                # If the run kills this worker for a timeout, the worker's own output is all the log there is.
                os.write(2, self._unrelayed)
                self._unrelayed, relayed = b"", now
        return None

    def _read(self, seconds: float) -> list[Reply]:
        """One read of each pipe, which empties it, so that a flood cannot hold us here."""
        replies: list[Reply] = []
        for pipe, _ in self._pipes.select(seconds):
            if not (data := pipes.read_now(pipe.fd, 1 << 20) or b""):
                self._pipes.unregister(pipe.fd)
            elif pipe.fd == self._stdout:
                replies, data = self._reader.feed(data)
            self._log = abridged(self._log + data)
            self._unrelayed = (self._unrelayed + data)[-_RELAYED_BYTES:]
        return replies

    def stop(self) -> None:
        with self._process:
            self._process.end_all()
