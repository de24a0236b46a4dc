"""Read results files as whole runs, merging shards."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from onnx_conform.results.reading import read_lines
from onnx_conform.results.records import FORMAT, End, Result, Start
from onnx_conform.results.score import Score
from onnx_conform.support.caching import cached_property
from onnx_conform.support.errors import ConformError
from onnx_conform.support.text import one_line, warn

_OF_THE_CONFIG = ("skips", "tolerances", "expectations", "declines")


@dataclass
class Run:
    start: Start
    results: dict[str, Result]  # by id
    seconds: float
    is_complete: bool
    path: Path
    title: str = ""  # tells it from the other runs of a report

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(result.status for result in self.results.values())

    @cached_property
    def score(self) -> Score:
        return Score.of(self.results.values())

    @cached_property
    def unexpected(self) -> int:
        return sum(result.unexpected for result in self.results.values())


def read_file(path: Path) -> Run:
    start: Start | None = None
    end: End | None = None
    results: dict[str, Result] = {}
    seconds = 0.0
    for line in read_lines(path):
        if isinstance(line, Result):
            if results.setdefault(line.id, line) is not line:
                raise ConformError(f"{path}: doubled: {one_line(line.id)} has two results")
            end = None
        elif isinstance(line, End):
            end, seconds = line, seconds + line.seconds  # a resumed run has several
        elif start is None:
            start = line
        else:
            raise ConformError(f"{path}: holds more than one run; give each run's own file")
    if start is None and not results:
        raise ConformError(f"{path}: holds no results")
    is_complete = start is None or (end is not None and len(results) >= start.cases)
    return Run(start or Start(format=FORMAT, backend=path.stem, version=""), results, seconds, is_complete, path)


def read_runs(paths: Sequence[Path]) -> list[Run]:
    """One run for each backend. A folder stands for the results files in it."""
    files = [found for path in paths for found in (sorted(path.glob("*.jsonl")) or [path] if path.is_dir() else [path])]
    together: dict[object, list[Run]] = defaultdict(list)
    for run in map(read_file, files):
        start = run.start
        # Unsharded runs of one backend may differ in version, config or options, to be shown side by side.
        described = msgspec.json.encode([start.options, start.hidden, start.supports, start.arithmetic])
        whole = (start.title, start.config, described, run.path if not start.suite else None)
        together[start.backend, start.variant, whole if start.shard[1] == 1 else None].append(run)
    runs = [_merged(parts) for parts in together.values()]
    titles = [one_line(run.start.title, 160) for run in runs]
    for run, title in zip(runs, told_apart(titles, runs, "{} ({})")):
        run.title = title
    return runs


def told_apart(names: list[str], runs: list[Run], form: str) -> list[str]:
    """Each name that is there twice gains the first thing in which its runs differ."""
    told = list(names)
    for name in set(names):
        alike = [at for at, other in enumerate(names) if other == name]
        details = [(runs[at].path.stem, runs[at].start.config, runs[at].path.parent.name, str(at + 1)) for at in alike]
        distinct = next(column for column in zip(*details) if len({one_line(d, 80) for d in column}) == len(alike))
        for at, detail in zip(alike, distinct) if len(alike) > 1 else ():
            told[at] = form.format(name, one_line(detail, 80))
    return told


def _merged(parts: list[Run]) -> Run:
    first = parts[0]
    total = first.start.shard[1]
    by_number: dict[int, Run] = {}
    for part in parts:
        _require_same_run(first, part)
        number = part.start.shard[0]
        if (other := by_number.setdefault(number, part)) is not part:
            raise ConformError(f"{part.path}: doubled: shard {number}/{total} is also in {other.path}")
        progress = f"cut short, after {len(part.results)} of {part.start.cases} cases"
        if not part.is_complete and total > 1:
            raise ConformError(f"{part.path}: shard {number}/{total} is {progress}; finish it with `run --resume`")
        if not part.is_complete:
            warn(f"{part.path}: the run is {progress}")
        if others := [
            name for name in _OF_THE_CONFIG if part.start.decided_by.get(name) != first.start.decided_by.get(name)
        ]:
            warn(f"{part.path}: was judged with other {' and '.join(others)} than {first.path}")
    if len(by_number) < total:
        missing = [f"{number}/{total}" for number in range(1, min(total, 1000) + 1) if number not in by_number]
        raise ConformError(f"{first.path}: missing shard {one_line(', '.join(missing))} of {first.start.backend}")
    # Shards of `fuzz` may each have the same finding.
    results = dict(sorted({key: result for part in parts for key, result in part.results.items()}.items()))
    start = msgspec.structs.replace(
        first.start,
        shard=(1, 1),
        cases=sum(part.start.cases for part in parts),
        started=min(part.start.started for part in parts),
    )
    return Run(start, results, max(part.seconds for part in parts), first.is_complete, first.path)


def _require_same_run(first: Run, part: Run) -> None:
    if cause := difference(first.start, part.start):
        raise ConformError(f"{part.path}: {cause} than {first.path}")


def difference(one: Start, other: Start) -> str | None:
    """Why two files cannot be parts of one run."""
    if one.suite != other.suite:
        return "from another suite or selection"
    has_the_same_options = one.options == other.options and one.hidden == other.hidden
    if (one.backend, one.version) != (other.backend, other.version) or not has_the_same_options:
        return "from another backend, version or set of options"
    if (one.variant, one.transform_version) != (other.variant, other.transform_version):
        return "from another feed, transform or version of it"
    if one.lossy != other.lossy:
        return "from another setting of `lossy`"
    if (one.supports, one.arithmetic) != (other.supports, other.arithmetic):
        return "from another [supports] or arithmetic"
    if one.strict != other.strict:
        return "from another setting of strict"
    return "split into another number of shards" if one.shard[1] != other.shard[1] else None
