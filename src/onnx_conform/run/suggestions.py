"""After a run with many refusals: the lines of config that would explain them."""

import json
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import starmap

import onnx

from onnx_conform.backends.description import FEATURES, Supports
from onnx_conform.results.messages import gist
from onnx_conform.results.records import Lowering, Result
from onnx_conform.run.session import Session
from onnx_conform.suite.records import MODEL
from onnx_conform.support import limits
from onnx_conform.support.text import plural
from onnx_conform.values import dtypes
from onnx_conform.values.needs import Needs, needs_of

_REFUSAL = re.compile(
    r"(?i)\bun(?:implemented|supported)|\bnot (?:yet |currently )?(?:implemented|supported)|\bdoes ?n[o']t support"
    r"|\bonly supports?\b|\bno (?:kernel|implementation|converter)\b|\bunknown op\w*"
)
_WANTS_A_CONSTANT = re.compile(r"(?i)\b(?:be|as|expects?|requires?|non|not)[ -](?:an? )?const(?:ant)?\b")
_PHRASE_WORDS, _MOST_PHRASES, _FEWEST_ERRORS = range(2, 7), 8, 3
_SHORTEST_PHRASE = 15  # characters: "to be" would match anything
_MOSTLY = 0.9


def suggestions(session: Session, answered: dict[str, Lowering | None], refused: list[Result]) -> str:
    """`answered` are the cases that gave values, if only when lowered. No suggestion puts one of them out of scope."""

    def opset_given(case_id: str, lowering: Lowering | None) -> int:
        return (lowering and lowering.opset) or session.entries_by_id[case_id].opset or 0

    needs = {result.id: _needs(session, result.id) for result in refused}
    scope = _Scope([_needs(session, case_id) for case_id in answered], dict(needs))
    supports = session.config.settings.supports
    scope.try_opset(
        max(starmap(opset_given, answered.items()), default=0),
        {result.id: opset_given(result.id, result.lowering_of_status) for result in refused},
    )
    keys = scope.keys(supports) if answered else {}
    outside = needs.keys() - scope.unexplained.keys()
    phrases = list(_phrases([result for result in refused if result.status == "error"], outside))
    declined = {result.id for result in refused if any(phrase in result.message for phrase, _ in phrases)}
    versions = _declined_versions([result for result in refused if result.id not in outside])
    if not (keys or phrases):
        return "\n".join(versions)
    share = f"{len(outside | declined)} of the {len(refused)} unexpected errors and refusals"
    lines = [f"These lines of config would explain {share}. Keep those that are true of the backend:", ""]
    wanting_constants = sum(bool(_WANTS_A_CONSTANT.search(result.message)) for result in refused)
    if wanting_constants >= _FEWEST_ERRORS and session.config.feed == "inputs":
        lines += [
            f'feed = "constant-shapes"  # {wanting_constants} ask for a constant: try this first, then look again'
        ]
    if phrases:
        lines += [
            "declines = [",
            *(f"    {json.dumps(phrase)},  # {count} errors" for phrase, count in phrases),
            "]",
            "",
        ]
    if keys:
        lines += [
            "[supports]  # no case that needs more gave an answer",
            *(_line(key, *about) for key, about in keys.items()),
            "",
        ]
    return "\n".join(lines + versions)


def _declined_versions(refused: list[Result]) -> list[str]:
    """These are comments. No key leaves out one version, since its cases still test the kernel of an earlier one."""
    by_opsets: dict[tuple[int, int], list[str]] = {}
    for result in refused:
        if result.is_sound_lowered and result.op and (lowered := result.lowered):
            by_opsets.setdefault((lowered.declined or 0, lowered.opset or 0), []).append(result.op)
    if not by_opsets:
        return []
    lines = ["# It has an earlier version of these operators, so keep them in scope, and record the refusals:"]
    for (declined, taken), ops in sorted(by_opsets.items()):
        names = ", ".join(f"{op}-{declined}" for op in sorted(set(ops)))
        line = f"{names}: declined, but run at opset {taken} ({plural(len(ops), 'case')})"
        lines += textwrap.wrap(line, 120, initial_indent="#   ", subsequent_indent="#     ", break_on_hyphens=False)
    return [*lines, ""]


def _needs(session: Session, case_id: str) -> Needs:
    return needs_of(onnx.load_from_string(session.suite.read(f"{case_id}/{MODEL}", limits.MODEL_BYTES)))


def _line(key: str, value: object, count: int) -> str:
    line = f"{key} = {json.dumps(value)}  # {count} cases"
    if len(line) <= 120:
        return line
    items = textwrap.fill(json.dumps(value)[1:-1], 120, initial_indent=" " * 4, subsequent_indent=" " * 4)
    return f"{key} = [  # {count} cases\n{items},\n]"


@dataclass
class _Scope:
    """Each limit is credited only with the cases that the ones before it have left."""

    answered: list[Needs]
    unexplained: dict[str, Needs]
    found: dict[str, tuple[object, int]] = field(default_factory=dict)

    def try_opset(self, limit: int, given: dict[str, int]) -> None:
        """`limit` is the highest opset that got an answer. Under it, a later case is lowered or left out."""
        later = [case_id for case_id in self.unexplained if given[case_id] > limit > 0]
        self._credit("max_opset", limit, later)

    def keys(self, so_far: Supports) -> dict[str, tuple[object, int]]:
        """The value of each key of [supports], and how many cases it explains."""
        types = {name for needs in self.answered for name in needs.types}
        self._try("types", [dtype.name for dtype in dtypes.ALL if dtype.name in types])
        for feature in FEATURES:
            self._try(feature, any(getattr(needs, feature) for needs in self.answered))
        operators = {name for needs in self.answered for name in needs.operators}
        missing = self._to_blame(operators) | set(so_far.except_operators or ())
        if len(missing) > len(operators) > 0 and "max_opset" not in self.found:  # which may be all that others need
            self._try("operators", sorted(operators))
        else:
            self._try("except_operators", sorted(missing))
        return self.found

    def _try(self, key: str, value: object) -> None:
        limit = Supports(**{key: value})  # type: ignore[arg-type]
        outside = [case_id for case_id, needs in self.unexplained.items() if limit.lacks(needs, None)]
        self._credit(key, value, outside)

    def _credit(self, key: str, value: object, outside: list[str]) -> None:
        for case_id in outside:
            del self.unexplained[case_id]
        if outside:
            self.found[key] = value, len(outside)

    def _to_blame(self, answered: set[str]) -> set[str]:
        """The fewest that explain their cases. An operator that only stands beside a missing one may be there."""
        suspects, blamed = [needs.operators - answered for needs in self.unexplained.values()], set[str]()
        while suspects := [names for names in suspects if names and not names & blamed]:
            alone = {name for names in suspects if len(names) == 1 for name in names}
            blamed |= alone or {Counter(name for names in suspects for name in sorted(names)).most_common(1)[0][0]}
        return blamed


def _phrases(errors: list[Result], outside: set[str]) -> Iterator[tuple[str, int]]:
    """Phrases that sound like a refusal; then those that come almost only with the cases `outside` the scope."""
    wordings = {result.id: set(_REFUSAL.findall(result.message)) for result in errors}
    for is_usual in (True, False):
        for _ in range(_MOST_PHRASES):
            cases: dict[str, set[str]] = {}
            for result in errors:
                for phrase in wordings[result.id] if is_usual else _runs_of_words(result):
                    cases.setdefault(phrase, set()).add(result.id)
            credible = [p for p, ids in cases.items() if is_usual or len(ids & outside) >= _MOSTLY * len(ids)]
            best = max(credible, key=lambda phrase: (len(cases[phrase]), len(phrase), phrase), default=None)
            if best is None or len(cases[best]) < _FEWEST_ERRORS:
                break
            yield best, len(cases[best])
            errors = [result for result in errors if best not in result.message]


def _runs_of_words(result: Result) -> set[str]:
    """Phrases from the end of the message: what comes before is mostly where it happened."""
    message = gist(result.message, result.ops, 2000)
    runs = [run.split() for run in re.findall(r"\b[A-Za-z]+(?: [A-Za-z]+)+\b", message)][-1:]
    phrases = {
        " ".join(run[at : at + size]) for run in runs for size in _PHRASE_WORDS for at in range(len(run) - size + 1)
    }
    return {phrase for phrase in phrases if len(phrase) >= _SHORTEST_PHRASE and phrase in result.message}
