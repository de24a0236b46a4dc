"""Cover many attributes with few cases."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, product
from types import SimpleNamespace
from typing import Any


def label(value: Any) -> str:
    """A value as part of an id, which must be a portable path."""
    if isinstance(value, list | tuple):
        return "_".join(map(label, value)) or "none"
    return str(int(value) if isinstance(value, bool) else value).replace("-", "m").replace(".", "p").lower()


def pairwise(valid: Callable[[Any], bool] | None = None, /, **options: Sequence[Any]) -> Iterator[Any]:
    """Settings among which every valid pair of two options' values occurs. Each has a `name` that spells it out."""
    keys = list(options)
    rows = []
    for row in product(*(range(len(choices)) for choices in options.values())):
        setting = SimpleNamespace(**{key: options[key][at] for key, at in zip(keys, row)})
        if valid is None or valid(setting):
            rows.append((setting, set(combinations(enumerate(row), min(2, len(keys))))))
    while rows:
        setting, covered = max(rows, key=lambda row: len(row[1]))
        rows = [(other, pairs - covered) for other, pairs in rows if not pairs <= covered]
        setting.name = "_".join(filter(None, (_part(key, getattr(setting, key)) for key in keys))) or "plain"
        yield setting


def _part(key: str, value: Any) -> str:
    if value is None or value is False:
        return ""
    return key if value is True else label(value) if isinstance(value, str) else f"{key}_{label(value)}"
