"""Standard streams that are closed, full or of a narrow encoding."""

import io
import os
import sys
from contextlib import suppress
from typing import TextIO

from onnx_conform.support.system import this_process


def prepare() -> None:
    """A closed stream discards. Left closed, its number would go to the next file that we open."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)  # it takes the lowest free number
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:
            setattr(sys, name, open(os.devnull, "w", errors="backslashreplace"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    this_process.prepare_the_console()


def print_file(text: str) -> None:
    """Print a file's text as UTF-8, which is what Python and TOML readers will take it for."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode())
    else:
        print(text, end="")


def last_words(message: str) -> None:
    """Leaves nothing in a buffer that cannot be written: Python would fail on that as it exits."""
    with suppress(OSError):
        print(message, end="", file=sys.stderr)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            _discard(stream)


def _discard(stream: TextIO) -> None:
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
