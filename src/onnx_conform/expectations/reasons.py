"""Sort the outcomes that an update records into few entries, each with a reason that a person can read."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from onnx_conform.results.records import Result
from onnx_conform.results.signature import without_particulars
from onnx_conform.support.text import one_line

_POOLED = {("unsupported",): "refusals", ("error",): "errors"}  # a wrong result or a crash always keeps its reason
_MOST_REASONS = 6  # for each of those statuses, in one update
_REASON_CHARACTERS = 140
_DETAIL = re.compile(
    r"\{[^{}]*\}"  # a structure, printed for debugging
    r"|\b(?i:b?float|u?int|bool|double|string|complex)(?:\d\w*|_t)?\b|\b(?i:b?f|u?i|u)\d+(?:e\d\w*)?\b"  # a type
    r"|#?\d+(?=:? [A-Z\"])"  # the number of a node, or of a cause
)


class Heading(NamedTuple):
    """What the cases of one entry have in common."""

    statuses: tuple[str, ...]
    kinds: tuple[str, ...]
    reason: str


def grouped(results: Iterable[Result]) -> dict[Heading, list[str]]:
    groups: dict[Heading, list[str]] = defaultdict(list)
    for result in results:
        groups[_heading(result)].append(result.id)
    for statuses, noun in _POOLED.items():
        alike = sorted(
            (each for each in groups if each.statuses == statuses), key=lambda each: (-len(groups[each]), each)
        )
        for rare in alike[_MOST_REASONS - 1 :] if len(alike) > _MOST_REASONS else ():
            groups[Heading(statuses, (), f"other {noun}; `run -v` prints the message of each")] += groups.pop(rare)
    return groups


def _heading(result: Result) -> Heading:
    seen = set(result.attempts if result.is_flaky else ()) | {result.status}
    statuses = tuple(sorted({"pass" if status in ("differs", "skipped") else status for status in seen}))
    if statuses == ("pass",):
        return Heading(statuses, (), "passes, unlike the other cases of an earlier pattern")
    if not result.kind:
        return Heading(statuses, (), gist(result) or result.status)
    subject = result.family or (", ".join(result.ops) if len(result.ops) <= 3 else "a graph")
    # A type that is returned as another, or a lack of digits, is seldom one operator's doing.
    place = "" if result.has_right_values or result.status == "imprecise" else f" in {subject}"
    return Heading(statuses, (result.kind,), f"not yet explained: {result.cause}{place}")


def gist(result: Result, limit: int = _REASON_CHARACTERS) -> str:
    """The message without the case's own operators, types, names and numbers."""
    message = re.sub(r"\w+", lambda word: "…" if word[0] in result.ops else word[0], one_line(result.message, 2000))
    return one_line(_without_details(message), limit).removesuffix(": …")


@lru_cache(maxsize=4096)
def _without_details(message: str) -> str:
    while (shorter := _DETAIL.sub("…", message)) != message:
        message = shorter
    return re.sub(r"…(?:[ ,:]*…)+", "…", without_particulars(message))
