"""Cover many attributes with few cases."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import combinations, product
from types import SimpleNamespace
from typing import Any

Row = tuple[int, ...]  # which value each option has


def label(value: Any) -> str:
    """A value as part of an id, which must be a portable path."""
    if isinstance(value, list | tuple):
        return "_".join(map(label, value)) or "none"
    return str(int(value) if isinstance(value, bool) else value).replace("-", "m").replace(".", "p").lower()


def pairwise(valid: Callable[[Any], bool] | None = None, /, **options: Sequence[Any]) -> Iterator[Any]:
    """Settings among which every valid pair of two options' values occurs. Each has a `name` that spells it out."""
    keys = list(options)
    settings = {
        row: SimpleNamespace(**{key: options[key][at] for key, at in zip(keys, row)})
        for row in product(*(range(len(choices)) for choices in options.values()))
    }
    for row in _covering(tuple(row for row, setting in settings.items() if valid is None or valid(setting))):
        setting = settings[row]
        setting.name = "_".join(filter(None, (_part(key, getattr(setting, key)) for key in keys))) or "plain"
        yield setting


@cache  # each type and version asks again
def _covering(valid: tuple[Row, ...]) -> list[Row]:
    rows, chosen = [(row, set(combinations(enumerate(row), min(2, len(row))))) for row in valid], []
    while rows:
        row, covered = max(rows, key=lambda each: len(each[1]))
        rows = [(other, pairs - covered) for other, pairs in rows if not pairs <= covered]
        chosen.append(row)
    return chosen


def _part(key: str, value: Any) -> str:
    if value is None or value is False:
        return ""
    return key if value is True else label(value) if isinstance(value, str) else f"{key}_{label(value)}"
