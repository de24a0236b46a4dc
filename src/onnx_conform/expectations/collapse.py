"""Say a set of case ids in few patterns."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product

from onnx_conform.support.patterns import escape

Parts = tuple[str, ...]
_LONGEST_CHOICE = 70


def collapse(wanted: Iterable[str], forbidden: Iterable[str]) -> list[str]:
    """Patterns that match every wanted id and no forbidden one.

    Only ids with folders of their own (`extended/Op/13/f32/name`) get wildcards. Flat names stay
    exact, because a glob on them would also take in whatever a later onnx adds.
    """
    ids = {tuple(escape(case_id).split("/")) for case_id in wanted}
    flat = {parts for parts in ids if not _is_deep(parts)}
    heads = {parts[:2] for parts in ids - flat}
    others = (tuple(escape(case_id).split("/")) for case_id in forbidden)
    unsafe = {wider for parts in others if parts[:2] in heads for wider in _generalisations(parts)}
    covers: dict[Parts, set[Parts]] = defaultdict(set)
    for parts in ids - flat:
        for wider in _generalisations(parts):
            if wider not in unsafe:
                covers[wider].add(parts)
    chosen, left = [], ids - flat
    while left:
        # Of two that cover the same, the narrower says less about cases that do not exist yet.
        best = max(covers, key=lambda wider: (len(covers[wider]), len("".join(wider)), wider))
        chosen.append(best)
        left -= (done := covers.pop(best))
        covers = {wider: rest for wider, parts in covers.items() if (rest := parts - done)}
    for position in (-2, -3, -1):
        chosen = _merge(chosen, position)
    return sorted("/".join(parts) for parts in (*flat, *chosen))


def _is_deep(parts: Parts) -> bool:
    return len(parts) == 5 and parts[0] == "extended"


def _generalisations(parts: Parts) -> Iterator[Parts]:
    if _is_deep(parts):
        name = parts[-1]
        names = [name, "*", *(name[: at + 1] + "*" for at, letter in enumerate(name) if letter == "_")]
        for rest in product((parts[2], "*"), (parts[3], "*"), names):
            yield (*parts[:2], *rest)


def _merge(patterns: list[Parts], position: int) -> list[Parts]:
    """Join patterns that differ only at `position` with `{a,b}`."""
    choices: dict[tuple[Parts, Parts], list[list[str]]] = defaultdict(lambda: [[]])
    for parts in sorted(patterns):
        rows = choices[parts[:position], parts[position:][1:]]
        if len(",".join(rows[-1])) > _LONGEST_CHOICE:
            rows.append([])
        rows[-1].append(parts[position])
    return [
        (*before, row[0] if len(row) == 1 else "{" + ",".join(row) + "}", *after)
        for (before, after), rows in choices.items()
        for row in rows
    ]
