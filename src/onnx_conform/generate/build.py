"""Load sources in parallel, and write each case aside or compare it with the suite."""

from collections.abc import Callable, Iterator
from concurrent.futures import as_completed
from dataclasses import dataclass, field
from itertools import pairwise

from onnx_conform.generate.case import CannotWrite, LeftOut, Source
from onnx_conform.generate.recipes import Recipe
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.suite.records import CaseEntry
from onnx_conform.support.errors import ConformError
from onnx_conform.support.forking import forked, inherited
from onnx_conform.support.processes import use_one_blas_thread

# Takes a rendered case; returns lines of drift.
Sink = Callable[[CaseFiles], list[str]]


@dataclass
class Built:
    entries: list[CaseEntry] = field(default_factory=list)
    drift: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)

    def add(self, other: "Built") -> None:
        self.entries += other.entries
        self.drift += other.drift
        self.left_out += other.left_out


def _build_cases(recipe: Recipe, source: Source, part: str, sink: Sink) -> Built:
    from onnx_conform.generate.render import manifest_entry

    built = Built()
    for case in source.load(part, recipe.selection):
        if isinstance(case, LeftOut):
            built.left_out.append(case)
        elif recipe.takes(case):
            try:
                written, files = recipe.render(case, built.left_out)
            except CannotWrite as cause:
                built.left_out.append(LeftOut(case.id, f"left out: {cause}"))
            else:
                built.entries.append(manifest_entry(written, files, source.origin))
                built.drift += sink(files)
    return built


def build(recipe: Recipe, sink: Sink, jobs: int) -> Built:
    use_one_blas_thread()
    import onnx_conform.generate.render  # noqa: F401  # once, before the workers are forked

    total = Built()
    for built in _in_parallel(recipe, sink, jobs):
        total.add(built)
    total.entries.sort(key=lambda entry: entry.id)
    for entry, following in pairwise(total.entries):
        if entry.id == following.id:
            raise ConformError(f"two cases have the id {entry.id}")
    return total


def _in_parallel(recipe: Recipe, sink: Sink, jobs: int) -> Iterator[Built]:
    parts = [(at, part) for at, source in enumerate(recipe.sources) for part in source.parts(recipe.selection)]
    if_one_dies = "a generating process died; the suite is unchanged"
    with forked(max(1, min(jobs, len(parts))), (recipe, sink), if_one_dies) as pool:
        for future in as_completed([pool.submit(_build_part, *part) for part in parts]):
            yield future.result()


def _build_part(source_index: int, part: str) -> Built:
    recipe, sink = inherited()
    return _build_cases(recipe, recipe.sources[source_index], part, sink)
