"""Say many flat ids, such as `official/test_cast_FLOAT_to_INT4`, in few patterns."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from onnx_conform.support.patterns import exact_name, expand

_LONGEST = 112  # characters, so that a pattern fits a line
_FEWEST_FOR_A_WILDCARD, _WORDS_AT_THE_END = 3, 2
_FIRST_WORD = re.compile(r"[^_]*_[^_]*_")  # with `test_` before it


def with_wildcards(wanted: Iterable[str], others: Iterable[str]) -> list[str]:
    """Put `start_*` or `start_*_end` in place of the ids that it matches, where it matches none of `others`."""
    left = set(wanted)
    starts = {name[: found.end()] for name in left if (found := _FIRST_WORD.match(name))}
    neighbours = [name for name in others if (found := _FIRST_WORD.match(name)) and name[: found.end()] in starts]
    barred = {glob for name in neighbours for glob in _globs(name)}
    covers: dict[str, set[str]] = defaultdict(set)
    for name in left:
        for glob in set(_globs(name)) - barred:
            covers[glob].add(name)
    chosen = []
    # Of two that cover the same, the one without an end reads better, and the longer says less about future cases.
    for glob in sorted(covers, key=lambda glob: (-len(covers[glob]), not glob.endswith("*"), -len(glob), glob)):
        if len(covers[glob] & left) >= _FEWEST_FOR_A_WILDCARD:
            chosen.append(glob)
            left -= covers[glob]
    return sorted([*chosen, *left])


def _globs(name: str) -> Iterator[str]:
    """The globs that match the name, and whose start and end are whole words."""
    breaks = [found.start() for found in re.finditer("_", name)][1:]
    for start in breaks:
        yield f"{name[:start]}_*"
        yield from (f"{name[:start]}_*{name[end:]}" for end in breaks[-_WORDS_AT_THE_END:] if end > start)


def in_braces(patterns: Iterable[str]) -> list[str]:
    """Neighbours share their start: `test_sce_{mean,none,sum}`."""
    patterns = sorted(patterns)
    plain = [pattern for pattern in patterns if not re.search(r"[\[{},]", pattern)]
    return sorted([*map(_joined, _runs(plain)), *set(patterns).difference(plain)])


def _runs(patterns: list[str]) -> Iterator[list[str]]:
    run: list[str] = []
    for pattern in patterns:
        if run and len(_joined([*run, pattern])) > _LONGEST:
            yield run
            run = []
        run.append(pattern)
    if run:
        yield run


def _joined(run: list[str]) -> str:
    if len(run) == 1:
        return run[0]
    starts = (run[0][: found.end()] for found in re.finditer("[_/]", run[0]))
    start = max((start for start in starts if all(each.startswith(start) for each in run)), key=len, default="")
    return start + "{" + ",".join(each.removeprefix(start) for each in run) + "}"


def is_list_of_ids(pattern: str) -> bool:
    """Whether it spells out several official ids, and has no wildcard."""
    names = expand(pattern)
    return pattern.startswith("official/") and len(names) > 1 and all(map(exact_name, names))
