"""How many seeded backend bugs each source of cases catches, and whether any sound variant is accused."""

import argparse
import random
import sys
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import faults_path  # noqa: F401
from faults import discover
from faults.declare import Variant
from faults.judge import Trial

from onnx_conform.suite.reader import Suite

SOURCES = ("official", "extended")
REQUIRED_SHARE = 0.98


@dataclass
class Findings:
    catches: dict[tuple[str, str], str] = field(default_factory=dict)  # by source and fault
    accusations: list[tuple[str, str]] = field(default_factory=list)  # source and message
    broken: dict[str, str] = field(default_factory=dict)  # variants whose own code raised


def examine(suite: Suite, variants: list[Variant]) -> Findings:
    @cache
    def variants_for(ops: frozenset[str]) -> list[Variant]:
        return [variant for variant in variants if variant.suits(ops)]

    findings = Findings()
    entries = list(suite.manifest.cases)
    random.Random(0).shuffle(entries)  # neighbours are alike, so this finds a catch sooner
    for entry in entries:
        source = entry.id.split("/")[0]
        pending = [v for v in variants_for(frozenset(entry.ops)) if (source, v.name) not in findings.catches]
        if not pending:
            continue
        trial = Trial(suite.case(entry))
        for variant in pending:
            try:
                message = trial.accusation(variant)
            except Exception as error:
                findings.broken.setdefault(variant.name, f"{entry.id}: {error!r}")
                continue
            if message and variant.is_sound:
                findings.accusations.append((source, f"{variant.name}: {entry.id}: {message}"))
            elif message:
                findings.catches[source, variant.name] = f"{entry.id}: {message}"
    return findings


def report(findings: Findings, variants: list[Variant], show_catches: bool) -> bool:
    """Prints the findings and says whether they are good enough."""
    faults = [variant.name for variant in variants if not variant.is_sound]
    missed = {source: [name for name in faults if (source, name) not in findings.catches] for source in SOURCES}
    if show_catches:
        for (source, name), message in sorted(findings.catches.items()):
            print(f"caught by {source}: {name}: {message}")
    for source, names in missed.items():
        if names:
            print(f"missed by {source}: {', '.join(names)}")
    for _, accusation in sorted(findings.accusations):
        print(f"accused: {accusation}")
    for name, message in findings.broken.items():
        print(f"broken: {name}: {message}")
    shares = {source: 1 - len(names) / max(len(faults), 1) for source, names in missed.items()}
    for source in SOURCES if faults else ():
        print(f"{source} catches {len(faults) - len(missed[source])} of {len(faults)} faults ({shares[source]:.1%})")
    for source in SOURCES:
        count = sum(accuser == source for accuser, _ in findings.accusations)
        print(f"{source} makes {count} accusations against {len(variants) - len(faults)} sound variants")
    # A few official cases ask on purpose for more accuracy than our bounds do.
    is_fair = all(accuser != "extended" for accuser, _ in findings.accusations)
    # A fault's own code may raise on an official case that it was not written for. That counts as a miss there.
    is_whole = all(message.startswith("official/") for message in findings.broken.values())
    return shares["extended"] >= REQUIRED_SHARE and is_fair and is_whole


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("-k", default="*", metavar="GLOB", help="only faults and sound variants with such a name")
    parser.add_argument("-v", action="store_true", help="show the case that catches each fault")
    arguments = parser.parse_args()
    variants = [variant for variant in discover() if fnmatchcase(variant.name, arguments.k)]
    if not variants:
        parser.error(f"no name matches {arguments.k!r}")
    findings = examine(Suite(arguments.suite), variants)
    return 0 if report(findings, variants, arguments.v) else 1


if __name__ == "__main__":
    sys.exit(main())
