"""The causes that we have found, as `causes/*.toml` holds them: one file for each party at fault."""

import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from onnx_conform.results.records import Status

FOLDER = Path(__file__).resolve().parent
ROOT = FOLDER.parent

Kind = Literal["wrong", "crash", "error", "arguable"]
STATUSES_OF: dict[Kind, tuple[Status, ...]] = {
    "wrong": ("wrong",),
    "crash": ("crash", "timeout"),
    "error": ("error",),
    "arguable": ("wrong", "imprecise", "error", "crash", "timeout"),
}
HEADLINE_KINDS: tuple[Kind, ...] = ("wrong", "crash")

_CITATION = re.compile(r"\[([a-z][a-z0-9-]*-\d+)\]$")


class Cause(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    number: int  # never reused, since users' results cite it
    kind: Kind
    operators: str
    fault: str
    spec: str
    case: str
    met_by: str = ""  # the exported models that get this wrong result or crash, by the criterion in page.md.j2
    doubt: str = ""  # of an arguable one: what its maintainer could answer
    run: str = ""  # the flags that show it, where those of its file do not
    needs_flag: str = ""  # one of the backend's that we pass and it does not default to, without which it does not show
    varies: bool = False  # from run to run, as with uninitialised memory
    needs: tuple[str, ...] = ()  # features of the processor, without which it does not show
    hidden_by: tuple[str, ...] = ()  # likewise, with which it does not

    def __post_init__(self) -> None:
        if (self.kind == "arguable") != bool(self.doubt):
            raise ValueError(f"cause {self.number}: an arguable one needs a `doubt`, and no other has one")
        if self.met_by and self.kind not in HEADLINE_KINDS:
            raise ValueError(f"cause {self.number}: only a wrong result or a crash has a `met_by`")


class Party(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    title: str
    position: int  # on the page
    run: str  # flags of `run` and `repro`; a path in them starts at the repository's root
    own_defaults: str = ""  # the flags that undo each setting in which we depart from the backend's own
    tested_on: str
    remark: str = ""
    cause: list[Cause]


@dataclass(frozen=True)
class Finding:
    id: str
    party: Party
    cause: Cause

    @property
    def reason(self) -> str:
        return f"{self.cause.operators}: {self.cause.fault} [{self.id}]"

    @property
    def flags(self) -> tuple[str, ...]:
        return tuple(shlex.split(self.cause.run or self.party.run))

    @property
    def flags_at_own_defaults(self) -> tuple[str, ...]:
        """What the row itself sets comes last, and so stays."""
        undoing = () if self.cause.needs_flag else shlex.split(self.party.own_defaults)
        return (*self.flags[:2], *undoing, *self.flags[2:])

    @property
    def config(self) -> Path | None:
        """The shipped expectations of what it is run on. They hold only for default options."""
        role, name, *options = self.flags
        if options:
            return None
        if role == "--config":
            return ROOT / name if ROOT / name in shipped_configs() else None
        return ROOT / "config" / f"{role.removeprefix('--')}s" / f"{name}.toml"


def findings() -> dict[str, Finding]:
    found: dict[str, Finding] = {}
    for name, party in sorted(_parties(), key=lambda named: named[1].position):
        for cause in party.cause:
            finding = Finding(f"{name}-{cause.number}", party, cause)
            if found.setdefault(finding.id, finding) is not finding:
                raise SystemExit(f"findings/causes/{name}.toml: two causes have the number {cause.number}")
    return found


def _parties() -> Iterator[tuple[str, Party]]:
    for path in (FOLDER / "causes").glob("*.toml"):
        try:
            yield path.stem, msgspec.toml.decode(path.read_bytes(), type=Party)
        except msgspec.DecodeError as error:
            raise SystemExit(f"{path}: {error}") from None


def worst(found: Mapping[str, Finding]) -> list[Finding]:
    """The findings that lead the page, in the order of worst.toml."""
    ids = tomllib.loads((FOLDER / "worst.toml").read_text("utf-8"))["ids"]
    if unmarked := [each for each in ids if each not in found or not found[each].cause.met_by]:
        raise SystemExit(f"findings/worst.toml: {unmarked[0]} is not a cause that has a `met_by`")
    return [found[each] for each in ids]


def cited_by(reason: str) -> str | None:
    """The id of the finding that an expectation's reason ends in."""
    return citation[1] if (citation := _CITATION.search(reason)) else None


def shipped_configs() -> list[Path]:
    return sorted((ROOT / "config").glob("*/*.toml"))
