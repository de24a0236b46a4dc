"""docs/findings.md, and the README's sentence that sums it up."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import get_args

import jinja2
from catalogue import FOLDER, HEADLINE_KINDS, Finding, Kind, cited_by, shipped_configs, worst

from onnx_conform.expectations.config import Config
from onnx_conform.support.ids import source_of
from onnx_conform.support.patterns import expand


def render(findings: Mapping[str, Finding]) -> str:
    official = official_cases()
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"cell": _cell, "command": _command}
    parties = [list(members) for _, members in groupby(findings.values(), lambda finding: finding.party.title)]
    return environment.from_string((FOLDER / "page.md.j2").read_text("utf-8")).render(
        parties=[(members[0].party, _counts(members, official), _by_section(members)) for members in parties],
        total=_counts(list(findings.values()), official),
        worst=worst(findings),
        official=official,
    )


def with_headline(readme: str, findings: Mapping[str, Finding]) -> str:
    total = _counts(list(findings.values()), official_cases())
    for pattern, count in (
        (r"\d+(?= bugs that an exported model could meet)", total["met"]),
        (r"\d+(?= causes of wrong results and crashes)", total["headline"]),
        (r"(?<=official cases miss )\d+", total["missed"]),
    ):
        readme, places = re.subn(pattern.replace(" ", r"\s"), str(count), readme)
        if not places:
            raise SystemExit(f"README.md: nothing matches {pattern}")
    return readme


def official_cases() -> dict[str, str]:
    """By finding, an official case that is expected to fail for that cause. A name is preferred to a glob."""
    by_preference = sorted(_official_citations(), key=lambda pair: ("*" in pair[1], len(pair[1]), pair[1]))
    return dict(reversed(by_preference))


def _official_citations() -> Iterator[tuple[str, str]]:
    for path in shipped_configs():
        for entry in Config.read(path).settings.expect:
            if finding_id := cited_by(entry.reason):
                names = (glob.removeprefix("official/") for pattern in entry.patterns for glob in expand(pattern))
                yield from ((finding_id, name) for name in names if name.startswith("test_"))


def _counts(findings: list[Finding], official: Mapping[str, str]) -> Counter[str]:
    counts = Counter[str](finding.cause.kind for finding in findings)
    headline = [finding for finding in findings if finding.cause.kind in HEADLINE_KINDS]
    counts.update(headline=len(headline), missed=sum(finding.id not in official for finding in headline))
    met = [finding for finding in headline if finding.cause.met_by]
    counts.update(met=len(met), met_missed=sum(finding.id not in official for finding in met))
    counts.update(contrib=sum(source_of(finding.cause.case) == "contrib" for finding in headline))
    return counts


def _by_section(findings: list[Finding]) -> dict[str, list[Finding]]:
    """First come the findings that an exported model could meet, and then the others by kind."""
    sections: dict[str, list[Finding]] = {name: [] for name in ("met", *get_args(Kind))}
    for finding in sorted(findings, key=lambda finding: (finding.cause.operators.lower(), finding.cause.number)):
        sections["met" if finding.cause.met_by else finding.cause.kind].append(finding)
    return {name: members for name, members in sections.items() if members}


def _cell(text: str) -> str:
    """Code in backticks stays code. All else is plain text."""
    parts = re.split(r"(`[^`]*`)", text)
    plain = (part if part.startswith("`") else re.sub(r"[*<\\]|\b_", r"\\\g<0>", part) for part in parts)
    return "".join(plain).replace("|", r"\|")


def _command(finding: Finding) -> str:
    return f"`{shlex.join(['onnx-conform', 'repro', finding.cause.case, *finding.flags])}`"
