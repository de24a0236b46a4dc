"""The exceptions that cross module boundaries."""

import difflib
from collections.abc import Iterable


class ConformError(Exception):
    """The job cannot be done. The message names the file and the cause; the command exits 2."""


class Unsupported(Exception):
    """Raised by a backend to decline an operator, type or opset. Never counts as a pass."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A " (did you mean ...?)" to append to a message, or nothing."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""
