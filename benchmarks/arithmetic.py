"""Under each declared arithmetic: whether sound backends are accused, and how many seeded faults are still caught."""

import argparse
import random
import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import faults_path  # noqa: F401
from faults import discover
from faults.declare import Variant
from faults.judge import Trial
from faults.machines import MACHINES

from onnx_conform.suite.reader import Suite
from onnx_conform.suite.records import CaseEntry
from onnx_conform.suite.selection import Selection
from onnx_conform.values.checks import Arithmetic

REQUIRED_SHARE = 0.9
# The faults that are nothing but 16-bit arithmetic. Every other counts as one of structure.
_LOSES_DIGITS = re.compile(r"-(in|through)-float16|16-(good-)?bits|sixteen_bits")
_VARIANTS_ON_A_MACHINE = 1  # for each case, besides the oracle's own kernels


def soundness(suite: Suite, entries: Iterable[CaseEntry], variants: list[Variant]) -> bool:
    """A case counts only for a backend that passes it in plain arithmetic."""
    undeclared, accused = Counter[Arithmetic](), Counter[Arithmetic]()
    for entry in entries:
        case = suite.case(entry)
        plain, declared = Trial(case), {machine.arithmetic: Trial(case, (machine.arithmetic,)) for machine in MACHINES}
        suited = [variant for variant in variants if variant.suits(frozenset(entry.ops))]
        for machine in MACHINES:
            if not entry.has_f32 and machine.arithmetic in ("f16", "bf16", "tf32"):
                continue
            chosen = random.Random(entry.id + machine.name).sample(suited, min(len(suited), _VARIANTS_ON_A_MACHINE))
            for variant in (None, *chosen):
                hosted = machine.hosting(variant)
                if not _accusation(plain, hosted) or (variant and _accusation(plain, variant)):
                    continue
                undeclared[machine.arithmetic] += 1
                if message := _accusation(declared[machine.arithmetic], hosted):
                    accused[machine.arithmetic] += 1
                    print(f"accused: {hosted.name}: {entry.id}: {message}", flush=True)
    for arithmetic, count in undeclared.items():
        print(f"{arithmetic}: {count} accusations while it is not declared, and {accused[arithmetic]} once it is")
    return bool(undeclared) and not accused


def _accusation(trial: Trial, variant: Variant) -> str | None:
    try:
        return trial.accusation(variant)
    except Exception:  # rounding may make a node invalid, and an error is not for a bound to excuse
        return None


def teeth(suite: Suite, entries: list[CaseEntry], faults: list[Variant], arithmetics: list[Arithmetic]) -> bool:
    """Only on float32 cases, since the others would catch a fault whatever is declared."""
    caught: dict[Arithmetic | None, set[str]] = {arithmetic: set() for arithmetic in (None, *arithmetics)}
    for entry in random.Random(0).sample(entries, len(entries)):
        pending = [f for f in faults if any(f.name not in names for names in caught.values())]
        if not (entry.has_f32 and (pending := [f for f in pending if f.suits(frozenset(entry.ops))])):
            continue
        case = suite.case(entry)
        plain, declared = Trial(case), {arithmetic: Trial(case, (arithmetic,)) for arithmetic in arithmetics}
        for fault in (fault for fault in pending if _accusation(plain, fault)):
            caught[None].add(fault.name)
            for arithmetic, trial in declared.items():
                if fault.name not in caught[arithmetic] and _accusation(trial, fault):
                    caught[arithmetic].add(fault.name)
    for arithmetic in arithmetics:
        print(f"missed under {arithmetic}: {', '.join(sorted(caught[None] - caught[arithmetic])) or 'none'}")
        print(f"{arithmetic}: {len(caught[arithmetic])} of the {len(caught[None])} faults that float32 cases catch")
    return all(len(caught[arithmetic]) >= REQUIRED_SHARE * len(caught[None]) > 0 for arithmetic in arithmetics)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("what", choices=("soundness", "teeth"))
    parser.add_argument("-k", action="append", default=[], metavar="GLOB", help="only these cases")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="one case in N")
    arguments = parser.parse_args()
    suite, variants = Suite(arguments.suite), [variant for variant in discover() if not variant.is_contrib]
    selected = Selection(tuple(arguments.k)).of(suite.manifest.cases, suite.path)
    entries = [entry for entry in selected if zlib.crc32(entry.id.encode()) % arguments.every == 0]
    if arguments.what == "teeth":
        faults = [variant for variant in variants if not (variant.is_sound or _LOSES_DIGITS.search(variant.name))]
        return not teeth(suite, entries, faults, ["f16", "tf32"])
    return not soundness(suite, entries, [variant for variant in variants if variant.is_sound and not variant.expands])


if __name__ == "__main__":
    sys.exit(main())
