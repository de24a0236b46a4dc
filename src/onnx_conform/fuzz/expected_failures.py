"""The cases of the fixed suite of which a config expects a failure. They are built only when one may be needed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from onnx_conform.cases.case import Case
from onnx_conform.cases.subject import leading_type
from onnx_conform.expectations.config import Config
from onnx_conform.fuzz.causes import Cause
from onnx_conform.operators import DECLARATIONS
from onnx_conform.operators.declare import Family, Operator
from onnx_conform.operators.plugins.loading import find
from onnx_conform.patterns.library import PATTERNS
from onnx_conform.patterns.mutations import ADDED_OPERATORS
from onnx_conform.patterns.plan import slots
from onnx_conform.patterns.sketch import INVALID
from onnx_conform.sources import extended_case, link_cases, pattern_cases
from onnx_conform.sources.empty_cases import empty_cases
from onnx_conform.sources.habit_cases import habit_cases
from onnx_conform.sources.official import Official
from onnx_conform.sources.pattern_cases import DRAWS_IF_DECLARED
from onnx_conform.suite.selection import Selection
from onnx_conform.support.caching import cached_property
from onnx_conform.support.patterns import expand, fixed_folder, fixed_head
from onnx_conform.values import models

_MOST_FROM_A_SOURCE = 60
_SLASHES = 4  # in an extended case's id


@dataclass(frozen=True)
class _Listed:
    id: str
    ops: frozenset[str]
    dtype: str
    attributes: frozenset[str]
    build: Callable[[], Case | None]
    is_wrapped: bool = False  # in a subgraph or a function, whose nodes `ops` lacks

    def shares(self, cause: Cause) -> int:
        ops = self.ops | ADDED_OPERATORS if self.is_wrapped and cause.is_nested else self.ops
        return len(ops.intersection(cause.telling_ops))

    def distance_from(self, cause: Cause) -> tuple[object, ...]:
        words = [*(attribute.partition("=")[2].lower() for attribute in cause.attributes), *cause.types[1:]]
        looks_empty = "empty" in self.id or "_0" in self.id
        unnamed = sum(word not in self.id for word in words) + (cause.is_empty != looks_empty)
        return (
            self.is_wrapped != cause.is_nested,
            len({each.partition("=")[0] for each in cause.attributes} - self.attributes) + unnamed,
            self.dtype != cause.types[0],
            len(self.ops),
            len(self.attributes),
        )


@dataclass
class ExpectedFailures:
    config: Config
    _by_family: dict[str, list[_Listed]] = field(default_factory=dict)

    def like(self, cause: Cause) -> Iterator[Iterator[Case]]:
        """Give the cases that may have this cause, source by source, the likeliest first."""
        if not self.config.settings.expect:
            return
        ops = cause.telling_ops
        families = (*DECLARATIONS, *PATTERNS, *link_cases.FOLDERS)
        of_graphs = [name for name in families if not isinstance(DECLARATIONS.get(name), Operator)]
        own = (each for op in sorted(filter(_declaration, ops)) for each in self._family(op, ops))
        nodes = self._nearest(cause, own, 1)
        graphs = self._nearest(cause, (each for name in of_graphs for each in self._family(name, ops)), len(ops))
        yield from (graphs, nodes) if cause.is_graph else (nodes, graphs)
        yield self._nearest(cause, (each for op in sorted(ops) for each in self._official(op)), 1)

    def _nearest(self, cause: Cause, listed: Iterable[_Listed], shared_ops: int) -> Iterator[Case]:
        statuses = {"wrong", "imprecise"} if cause.symptom.is_mismatch else {cause.symptom.outcome}
        near = [each for each in listed if each.shares(cause) >= shared_ops and statuses & self._expected(each.id)]
        near.sort(key=lambda each: (each.distance_from(cause), each.id))
        for each in near[:_MOST_FROM_A_SOURCE]:
            with suppress(*INVALID, extended_case.Flawed):  # then the suite lacks it too
                yield from filter(None, [each.build()])

    def _expected(self, case_id: str) -> set[str]:
        entry = self.config.expectations.get(case_id)
        return set[str](entry.statuses if entry else ()) - {"pass", "unsupported"}

    def _family(self, name: str, ops: set[str]) -> list[_Listed]:
        """A pattern's mutants are listed only once one of them may have these operators."""
        if name not in self._by_family:
            if not self._may_expect(name):
                self._by_family[name] = []
            elif name in link_cases.FOLDERS:
                self._by_family[name] = list(self._of_links(name))
            elif name not in PATTERNS:
                self._by_family[name] = list(self._declared(name))
            elif ops and ops <= PATTERNS[name].operators() | ADDED_OPERATORS:
                self._by_family[name] = list(self._of_pattern(name))
        return self._by_family.get(name, [])

    def _may_expect(self, family: str) -> bool:
        declared = _declaration(family)
        folder = f"{declared.source}/{declared.folder}/" if declared else f"extended/{family}/"
        return bool(self._failing.globs) and self._failing.may_take_under(folder)

    @cached_property
    def _failing(self) -> Selection:
        entries = (entry for entry in self.config.settings.expect if entry.statuses != ("unsupported",))
        return Selection(tuple(pattern for entry in entries for pattern in entry.patterns))

    def _heads_of_names(self, folder: str) -> set[str]:
        """The last part of each failing id in the folder starts with one of these."""
        globs = (glob for head, glob in self._globs if head.startswith(folder) or folder.startswith(head))
        # Where a glob lacks a slash, a wildcard stands for it, and may stand for the start of the last part too.
        return {fixed_head(glob.rpartition("/")[2]) if glob.count("/") == _SLASHES else "" for glob in globs}

    @cached_property
    def _globs(self) -> list[tuple[str, str]]:
        """The globs of the failing cases, each paired with the folders that it spells out."""
        return [(fixed_folder(glob), glob) for pattern in self._failing.globs for glob in expand(pattern)]

    def _declared(self, name: str) -> Iterator[_Listed]:
        declared = _declaration(name)
        for target, draft in declared.planned() if declared else ():
            if self._expected(case_id := extended_case.case_id(target, draft)):
                ops, build = extended_case.operators_of(target, draft), partial(extended_case.build_case, target, draft)
                yield _Listed(case_id, frozenset(ops), target.dtype.name, frozenset(draft.attributes), build)
        if isinstance(operator := DECLARATIONS.get(name), Operator):
            yield from (_listed(case) for case in empty_cases(operator, self._failing) if self._expected(case.id))

    def _of_pattern(self, name: str) -> Iterator[_Listed]:
        heads = self._heads_of_names(f"extended/{name}/")
        planned = slots(PATTERNS[name], lambda start: any(x.startswith(start) or start.startswith(x) for x in heads))
        for mutant, sketch in (candidate for slot in planned for candidate in slot.candidates):
            if self._expected(case_id := pattern_cases.case_id(PATTERNS[name], mutant, sketch)):
                nodes = list(models.walk(sketch.nodes))
                attributes = frozenset(attribute.name for node in nodes for attribute in node.attribute)
                build = partial(pattern_cases.build_case, case_id, sketch, DRAWS_IF_DECLARED)
                yield _Listed(
                    case_id,
                    frozenset(node.op_type for node in nodes),
                    sketch.dtype.name,
                    attributes,
                    build,
                    bool(sketch.finishes),
                )
        written = habit_cases(PATTERNS[name], self._failing)
        yield from (_listed(case) for case in written if self._expected(case.id))

    def _of_links(self, folder: str) -> Iterator[_Listed]:
        for each in (each for part in link_cases.parts() for each in link_cases.planned_in(part)):
            if each.folder == folder and self._expected(each.id):
                yield _Listed(each.id, each.ops, each.dtype.name, frozenset(), each.build)

    def _official(self, op: str) -> list[_Listed]:
        if (key := f"official/{op}") not in self._by_family:
            source, everything = Official(), Selection()
            parts = [part for part in source.parts(everything) if op.lower().startswith(part.replace("_", ""))]
            cases = (case for part in parts for case in source.load(part, everything) if self._expected(case.id))
            self._by_family[key] = [_listed(case) for case in cases]
        return self._by_family[key]


def _declaration(name: str) -> Operator | Family | None:
    domain, _, op = name.rpartition(".")
    return DECLARATIONS.get(name) or find(domain, op)


def _listed(case: Case) -> _Listed:
    attributes = frozenset(attribute.name for node in case.model.graph.node for attribute in node.attribute)
    return _Listed(
        case.id, frozenset(models.operators(case.model)), leading_type(case.model.graph), attributes, lambda: case
    )
