"""Which axes of a node's inputs are one dimension, and so become empty together.

An operator's `shared_axes` has a part for each input, with `|` between choices by rank. In a part:

    batch     an axis. It goes with every axis of that name, even one of another size, as a group's channels are
    depth?    the spec neither allows nor forbids that it is empty, so a backend may refuse that
    window!   nor does it say what the result then is, as of a mean of nothing
    _, *_     an axis, or the remaining ones, never emptied
    *, *name  the remaining axes. They broadcast against those of the same name, and are named by their position
    [...]     the input is a list of sizes, and its entries are the axes

An operator needs none if only its first input holds data, or if all its inputs are one variadic list.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from onnx_conform.operators.sample import Sample

SharedAxes = str | Callable[[Sample], str]
BROADCAST_AXES = "*, *, *"
IMAGE_AXES = "batch channels? *space!"


@dataclass(frozen=True)
class InputAxis:
    input: int
    position: int
    size: int
    is_listed: bool  # it is an entry of the input, not one of its axes


@dataclass(frozen=True)
class Dimension:
    name: str
    axes: tuple[InputAxis, ...]
    kind: str  # the name of those like it, for which it stands beside a setting
    mark: str = ""  # `?` or `!`

    @property
    def may_be_refused(self) -> bool:
        return bool(self.mark)

    @property
    def leaves_result_open(self) -> bool:
        return self.mark == "!"


def dimensions(form: SharedAxes | None, sample: Sample) -> list[Dimension]:
    """The dimensions of the node that can be emptied."""
    named: dict[str, list[InputAxis]] = defaultdict(list)
    starred: dict[tuple[str, int, int], list[tuple[InputAxis, str]]] = defaultdict(list)
    for at, part in _parts(form, sample):
        for word, axes in _words(part, at, sample):
            if word.lstrip("*") == "_":
                continue
            if word.startswith("*"):
                for count, axis in enumerate(axes):
                    starred[word, len(axes) - count, axis.size].append((axis, _position_name(count, len(axes))))
            else:
                named[word] += axes
    return [
        *(_named(word, axes) for word, axes in named.items()),
        *(_starred(sample, word, holders) for (word, _, _), holders in starred.items()),
    ]


def _parts(form: SharedAxes | None, sample: Sample) -> Iterable[tuple[int, str]]:
    """Each input's position and part."""
    if form is None:
        return [(at, "*") for at in sample.inputs if sample.input_name(at) == sample.input_name(0)]
    return enumerate((form if isinstance(form, str) else form(sample)).split(","))


def _unmarked(word: str) -> tuple[str, str]:
    return word.strip("*?!"), word[-1] if word[-1] in "?!" else ""


def _named(word: str, axes: list[InputAxis]) -> Dimension:
    name, mark = _unmarked(word)
    return Dimension(name, tuple(axes), re.sub(r"_\d+", "", name), mark)


def _starred(sample: Sample, word: str, holders: list[tuple[InputAxis, str]]) -> Dimension:
    first, position = holders[0]
    given, mark = _unmarked(word)
    stem = given or sample.input_name(first.input).lower()
    name = f"{stem}_{position}" + "_shared" * (len(holders) > 1 and not given)
    kind = given or f"{stem}_{position}"
    if first.input == 0 and not first.is_listed and sample.axes:
        side = "on" if first.position in sample.axes else "before" if first.position < max(sample.axes) else "after"
        kind = f"{stem}_{side}_axis"
    return Dimension(name, tuple(axis for axis, _ in holders), kind, mark)


def _position_name(position: int, count: int) -> str:
    return "last" if position == count - 1 else "first" if position == 0 else "middle"


def _words(part: str, at: int, sample: Sample) -> Iterator[tuple[str, list[InputAxis]]]:
    """Each word with its axes, by the first choice that has the input's rank."""
    if (x := sample.tensor(at)) is None:
        return
    is_listed = "[" in part
    sizes = x.numbers().ravel().tolist() if is_listed else x.shape
    axes = [InputAxis(at, position, size, is_listed) for position, size in enumerate(sizes)]
    for words in map(str.split, part.strip(" []").split("|")):
        spare = len(axes) - sum(not word.startswith("*") for word in words)
        if spare == 0 or (spare > 0 and any(word.startswith("*") for word in words)):
            for word in words:
                count = spare if word.startswith("*") else 1
                yield word, axes[:count]
                axes = axes[count:]
            return


def counted_axes(sample: Sample) -> str:
    """The shared axes where the second input gives the length along the axis, or those of its parts."""
    (axis,), rank = sample.axes, len(sample.shape(0))
    words = ["before_axis"] * axis + ["on_axis"] + ["after_axis"] * (rank - axis - 1)
    words = [word if at == axis else f"{word}_{at}" for at, word in enumerate(words)]
    return f"{' '.join(words)}, [{'on_axis ' * math.prod(sample.shape(1))}]"
