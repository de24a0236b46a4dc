"""Load sources in parallel, and write each case aside or compare it with the suite."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field

from onnx_conform.generate.case import CannotWrite, LeftOut, Source
from onnx_conform.generate.recipes import Recipe
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.suite.records import CaseEntry
from onnx_conform.support.errors import ConformError
from onnx_conform.support.processes import die_with_parent

# Takes a rendered case; returns lines of drift.
Sink = Callable[[CaseFiles], list[str]]


@dataclass
class Built:
    entries: list[CaseEntry] = field(default_factory=list)
    drift: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)

    def add(self, other: "Built") -> None:
        for name, items in vars(other).items():
            getattr(self, name).extend(items)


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
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our processes already fill the cores
    import onnx_conform.generate.render  # noqa: F401  # once, before the workers are forked

    total = Built()
    for built in _in_parallel(recipe, sink, jobs):
        total.add(built)
    total.entries.sort(key=lambda entry: entry.id)
    for entry, following in zip(total.entries, total.entries[1:]):
        if entry.id == following.id:
            raise ConformError(f"two cases have the id {entry.id}")
    return total


def _in_parallel(recipe: Recipe, sink: Sink, jobs: int) -> Iterator[Built]:
    parts = [(at, part) for at, source in enumerate(recipe.sources) for part in source.parts(recipe.selection)]
    context = multiprocessing.get_context("fork")
    others = set(context.active_children())
    with ProcessPoolExecutor(max(1, min(jobs, len(parts))), context, _start, (recipe, sink)) as pool:
        try:
            for future in as_completed([pool.submit(_build_part, *part) for part in parts]):
                yield future.result()
        except BrokenProcessPool:
            raise ConformError("a generating process died; the suite is unchanged") from None
        except BaseException:
            for child in set(context.active_children()) - others:
                child.kill()
            raise


_work: tuple[Recipe, Sink]  # of this forked process


def _start(recipe: Recipe, sink: Sink) -> None:
    global _work
    _work = recipe, sink
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _build_part(source_index: int, part: str) -> Built:
    recipe, sink = _work
    return _build_cases(recipe, recipe.sources[source_index], part, sink)
