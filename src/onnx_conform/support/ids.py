"""A case's id is a path, `SOURCE/NAME`. Whatever else is known of a case is a field of its records."""

from collections.abc import Callable
from itertools import chain, count, filterfalse

DECLARED_SOURCES = ("extended", "large")  # whose names are OPERATOR/VERSION/TYPE/NAME


def source_of(case_id: str) -> str:
    return case_id.partition("/")[0]


def name_of(case_id: str) -> str:
    return case_id.partition("/")[2]


def narrowed_id(case_id: str, half: str) -> str:
    return f"narrow-{half}/{name_of(case_id)}"


def unused_id(wanted: str, is_taken: Callable[[str], bool]) -> str:
    """`wanted`, or else `wanted_2`, `wanted_3` and so on."""
    numbered = (f"{wanted}_{number}" for number in count(2))
    return next(filterfalse(is_taken, chain([wanted], numbered)))


def family_in_first_release(case_id: str) -> str | None:
    """Release 0.1.0 wrote no `family` in manifests and results, but began each extended case's name with it."""
    return source_of(name_of(case_id)) if source_of(case_id) == "extended" else None
