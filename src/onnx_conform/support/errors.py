"""The exceptions that cross module boundaries."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from onnx_conform.support.text import one_line

_LONGEST_CHAIN = 8
# As Rust, Python, C++ libraries and JavaScript print one: a heading and indented frames, or the frames alone.
_BACKTRACE = re.compile(
    r"^[ \t]*(?i:stack (?:back)?trace|backtrace|traceback)(?: \(most recent call \w+\))?:[ \t]*(?:\n[ \t].*)+\n?"
    r"|(?:^[ \t]+at \S.*\n?)+",
    re.MULTILINE,
)


class ConformError(Exception):
    """The job cannot be done. The message names the file and the cause; the command exits 2."""


class BadCase(ConformError):
    """One case cannot be written, or our own code fails on it. A command that draws its own cases can go on."""


class LostDevice(ConformError):
    """The backend has stopped working, whatever the case."""


class BrokenPlugin(ConformError):
    """A package that adds operators is at fault, and no backend."""

    @classmethod
    def of(cls, plugin: str, cause: str) -> "BrokenPlugin":
        return cls(f"{plugin} is broken: {one_line(cause, 700)}")


class Unsupported(Exception):
    """Raised by a backend to decline an operator, type or opset. Never counts as a pass."""


class PastLimit(ValueError):
    """The input is valid, but more than the oracle takes on."""


def suggest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A " (did you mean ...?)" to append to a message, or nothing."""
    import difflib

    close = difflib.get_close_matches(word, list(choices), n=1, cutoff=cutoff)
    return f" (did you mean {close[0]!r}?)" if close else ""


def causes_of(error: BaseException) -> list[BaseException]:
    """The exception and each one that led to it, the earliest last."""
    chain: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and not any(cause is seen for seen in chain):
        chain.append(cause)
        cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
    return chain


def with_type(error: BaseException) -> str:
    return f"{type(error).__name__}: {message_of(error)}".removesuffix(": ")


def with_causes(error: BaseException) -> str:
    """`Type: message`, and the same for each exception that led to it."""
    return "; caused by ".join(map(with_type, causes_of(error)[:_LONGEST_CHAIN]))


def without_backtrace(message: str) -> tuple[str, str]:
    """What the message says, and the backtraces that were in it."""
    return _BACKTRACE.sub("", message).strip() or message, "".join(_BACKTRACE.findall(message))


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # a native library's text may not be UTF-8
        return "(its message cannot be read)"


@contextmanager
def blaming(path: Path | str) -> Iterator[None]:
    """Blame a user's file for whatever goes wrong while the block reads it."""
    try:
        yield
    except Exception as error:  # protobuf, numpy and onnx each have their own
        raise ConformError(f"{path}: {one_line(str(error).removeprefix(f'{path}: '), 800)}") from None
