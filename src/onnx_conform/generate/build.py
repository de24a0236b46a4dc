"""Load sources in parallel, and write each case aside or compare it with the suite."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field

from onnx_conform.errors import ConformError, Unsupported
from onnx_conform.generate.case import Source
from onnx_conform.generate.overrides import Overrides
from onnx_conform.iree_import import to_mlir
from onnx_conform.processes import die_with_parent
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.suite.records import CaseEntry
from onnx_conform.suite.selection import Selection
from onnx_conform.text import one_line

# Takes a rendered case; returns lines of drift.
Sink = Callable[[CaseFiles], list[str]]


@dataclass
class Built:
    entries: list[CaseEntry] = field(default_factory=list)
    drift: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # what was left out, and why

    def add(self, other: "Built") -> None:
        for name, items in vars(other).items():
            getattr(self, name).extend(items)


@dataclass(frozen=True)
class Recipe:
    sources: list[Source]
    overrides: Overrides
    selection: Selection
    mlir: bool = False

    def build_part(self, source: Source, part: str, sink: Sink) -> Built:
        from onnx_conform import models
        from onnx_conform.generate.render import manifest_entry, render

        built = Built()
        for case in source.load(part, self.selection):
            if not (self.selection.takes_id(case.id) and self.selection.takes_ops(models.operators(case.model))):
                continue
            self.overrides.apply(case)
            if self.mlir:
                try:
                    case.more_files["model.mlir"] = to_mlir(case.model.SerializeToString())
                except Unsupported as refusal:
                    built.notices.append(f"{case.id}: no model.mlir: {one_line(str(refusal))}")
            rendered = render(case)
            built.entries.append(manifest_entry(case, rendered))
            built.drift += sink(rendered)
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
    return recipe.build_part(recipe.sources[source_index], part, sink)
