"""Say a set of case ids in few patterns."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from itertools import product

from onnx_conform.expectations.collapse_flat import in_braces, with_wildcards
from onnx_conform.support.ids import DECLARED_SOURCES
from onnx_conform.support.patterns import escape

Parts = tuple[str, ...]
_LONGEST_CHOICE = 70
_CONSUMER = re.compile(r"_into_[A-Z]\w*?_\d(?:(_)|$)")  # of a link, which may fail whatever the producer is
_FEW = 6  # official ids, which read best as they are


class Collapser:
    """Gives patterns that match the wanted ids, and no other of `case_ids`.

    Ids get wildcards only where `is_whole` says that `case_ids` leaves out nothing of their folder.
    """

    def __init__(self, case_ids: Iterable[str], is_whole: Callable[[str], bool]) -> None:
        self._is_whole = is_whole
        self._families: dict[Parts, list[Parts]] = defaultdict(list)
        self._official: list[str] = []
        for parts in map(_parts, case_ids):
            self._families[parts[:2]].append(parts)
            self._official += ["/".join(parts)] if _is_official(parts) else []
        self._matches: Counter[Parts] = Counter()

    def patterns(
        self, wanted: Iterable[str], is_mismatch: bool = False, overruled: Set[str] = frozenset()
    ) -> list[str]:
        """`overruled` are official ids that may be matched too, since a later entry takes them.

        A mismatch gets no wildcard on official names, which would also excuse whatever a later onnx adds.
        """
        ids = set(map(_parts, wanted))
        deep = set(filter(_is_deep, ids))
        chosen = _fewest(self._covers(deep))
        for position in (-2, -3, -1):
            chosen = _merge(chosen, position)
        official = set(filter(_is_official, ids))
        names = ["/".join(parts) for parts in official]
        if len(names) > _FEW:
            others = set(self._official).difference(names, overruled)
            may_match_more = self._is_whole("official/") and not is_mismatch
            names = in_braces(with_wildcards(names, others) if may_match_more else names)
        return sorted([*names, *("/".join(parts) for parts in (*(ids - deep - official), *chosen))])

    def _covers(self, wanted: set[Parts]) -> dict[Parts, set[Parts]]:
        """Each pattern that matches only wanted ids, and those ids."""
        covers: dict[Parts, set[Parts]] = defaultdict(set)
        for parts in wanted:
            family = self._families.pop(parts[:2], ())  # counted once, when first needed
            self._matches.update(wider for member in family for wider in _generalisations(member))
            for wider in _generalisations(parts) if self._is_whole(f"{parts[0]}/{parts[1]}/") else [parts]:
                covers[wider].add(parts)
        return {wider: ids for wider, ids in covers.items() if len(ids) == self._matches[wider]}


def _fewest(covers: dict[Parts, set[Parts]]) -> list[Parts]:
    """Choose patterns greedily. Of two that cover the same, the narrower says less about future cases."""
    queue = [(-len(ids), "".join(wider).count("*"), -len("".join(wider)), wider) for wider, ids in covers.items()]
    heapq.heapify(queue)
    chosen, done = [], set[Parts]()
    while queue:
        negated_count, stars, negated_length, wider = heapq.heappop(queue)
        if len(new := covers[wider] - done) == -negated_count:
            chosen.append(wider)
            done |= new
        elif new:
            heapq.heappush(queue, (-len(new), stars, negated_length, wider))
    return chosen


def _parts(case_id: str) -> Parts:
    return tuple(escape(case_id).split("/"))


def _is_official(parts: Parts) -> bool:
    return len(parts) == 2 and parts[0] == "official"


def _is_deep(parts: Parts) -> bool:
    return len(parts) == 5 and parts[0] in DECLARED_SOURCES


def _generalisations(parts: Parts) -> Iterator[Parts]:
    if _is_deep(parts):
        name = parts[-1]
        names = [name, "*", *(name[: at + 1] + "*" for at, letter in enumerate(name) if letter == "_")]
        if link := _CONSUMER.search(name):
            names.append(f"*{link[0]}*" if link[1] else f"*{link[0]}")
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
