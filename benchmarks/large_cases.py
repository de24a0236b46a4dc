"""Measure the large cases: the planted faults that they catch, the sound variants that they accuse, and their cost."""

import argparse
import math
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import faults_path  # noqa: F401
import numpy as np
from faults import discover, sound_tiles, tiles
from faults.declare import Variant
from faults.judge import Trial
from measure import CONFORM, cost, prepare

from onnx_conform.suite.reader import Suite
from onnx_conform.suite.records import CaseEntry
from onnx_conform.values.tensors import leaves

_REQUIRED_SHARE = 0.95


def cases_of(suite: Suite, op: str | None = None) -> list[CaseEntry]:
    large = [entry for entry in suite.manifest.cases if entry.id.startswith("large/")]
    return [entry for entry in large if op is None or op in entry.ops]


def types_that_catch(path: Path, number: int) -> dict[str, bool]:
    """Of the types in which some case meets the fault's condition."""
    suite, fault, found = Suite(path), tiles.FAULTS[number], dict[str, bool]()
    for entry in cases_of(suite):
        if entry.op in fault.ops and not found.get(entry.dtype):
            trial = Trial(suite.case(entry))
            if trial.reaches(fault):
                # A wrong shape or type would be a slip in the fault's own code.
                found[entry.dtype] = (trial.accusation(fault) or "").startswith(("[value]", "[NaN]", "[infinity]"))
    return found


def faults(arguments: argparse.Namespace) -> bool:
    with ProcessPoolExecutor() as pool:
        found = list(pool.map(partial(types_that_catch, arguments.suite), range(len(tiles.FAULTS))))
    for fault, types in zip(tiles.FAULTS, found):
        if not (types and all(types.values())):
            print(f"{fault.name}: missed in {', '.join(name for name in types if not types[name]) or 'all'}")
    caught = sum(any(types.values()) for types in found)
    print(f"Caught {caught} of {len(found)}; {sum(bool(x) and all(x.values()) for x in found)} in every type.")
    for name, met in Counter(name for types in found for name in types).items():
        print(f"  {name}: {sum(types.get(name, False) for types in found)} of {met}")
    return caught >= _REQUIRED_SHARE * len(found)


def work_of(trial: Trial) -> float:
    """Roughly, the number of products. Many variants hold them all at once."""
    sizes = [x.data.size for x in leaves([*trial.sets[0].inputs, *(y.value for y in trial.sets[0].outputs)])]
    sizes += [math.prod(weight.dims) for weight in trial.model.graph.initializer]
    return math.sqrt(math.prod(sorted(sizes)[-3:]))


def accusations(path: Path, most_work: float, entry: CaseEntry) -> tuple[int, list[str]]:
    """And the number of variants that were tried."""
    trial, found = Trial(Suite(path).case(entry)), []
    variants: list[Variant] = [
        each for each in (*discover(), *sound_tiles.SOUND) if each.is_sound and each.suits(frozenset(entry.ops))
    ]
    if work_of(trial) > most_work:
        return 0, []
    for variant in variants:
        try:
            with np.errstate(all="ignore"):
                message = trial.accusation(variant)
        except Exception as error:
            message = f"its own code raised {error!r}"
        found += [f"{variant.name}: {entry.id}: {message}"] if message else []
    return sum(map(trial.reaches, variants)), found


def sound(arguments: argparse.Namespace) -> bool:
    entries, runs, accused = cases_of(Suite(arguments.suite), arguments.op)[:: arguments.every], [], 0
    with ProcessPoolExecutor() as pool:
        for tried, found in pool.map(partial(accusations, arguments.suite, arguments.most_work), entries):
            runs.append(tried)
            accused += len(found)
            print(*found, sep="\n", end="\n" * bool(found), flush=True)
    print(
        f"{accused} accusations in {sum(runs)} runs of sound variants, on {sum(map(bool, runs))} of {len(runs)} cases"
    )
    return not accused


def speed(arguments: argparse.Namespace) -> bool:
    prepare()
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        for source in ("extended", "large"):
            print(f"generate {source:<10}{cost([*CONFORM, 'generate', '--source', source, '--out', source], work)}")
            print(f"run      {source:<10}{cost([*CONFORM, 'run', source], work)}")
            blocks = sum(path.stat().st_blocks for path in (work / source).rglob("*"))
            print(f"{len(Suite(work / source).manifest.cases)} cases, {blocks * 512 / 1e6:.0f} MB on disk", flush=True)
    return True


if __name__ == "__main__":
    measures = {each.__name__: each for each in (faults, sound, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("suite", type=Path, nargs="?", default=Path("tests_generated"))
    parser.add_argument("--op", help="sound variants get only the cases with this operator")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="and only one case in N")
    parser.add_argument("--most-work", type=float, default=1.5e8, help="and none with more products")
    given = parser.parse_args()
    sys.exit(0 if measures[given.measure](given) else 1)
