"""The cases that are like a model: they have only its operators, in its versions and types."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace

from onnx_conform.suite.records import CaseEntry

_IN_ANY_MODEL = frozenset({"i64", "bool"})  # as shapes, axes and conditions
_AS_GOOD_AS_A_WEIGHT = "Constant"


@dataclass(frozen=True)
class Use:
    """How a model uses one operator."""

    opsets: range | None  # those that have its version; None outside the default domain
    first_types: Set[str]  # of its first input. Empty where onnx cannot infer one


@dataclass(frozen=True)
class Likeness:
    model: str
    uses: Mapping[str, Use]
    types: Set[str]  # of all its values

    def has_all(self, ops: Iterable[str]) -> bool:
        return all(op in self.uses or op == _AS_GOOD_AS_A_WEIGHT for op in ops)

    def takes(self, entry: CaseEntry) -> bool:
        uses = [self.uses[op] for op in entry.ops if op in self.uses]
        if not (uses and self.has_all(entry.ops) and all(_has_the_version(entry, use) for use in uses)):
            return False
        first_types = uses[0].first_types if entry.op else None
        return entry.dtype in (first_types or self.types) and {*entry.other_types} <= self.types | _IN_ANY_MODEL

    def before_narrowing(self, half: str) -> "Likeness":
        def widened(types: Set[str]) -> Set[str]:
            return {"f32" if name == half else name for name in types}

        uses = {op: replace(use, first_types=widened(use.first_types)) for op, use in self.uses.items()}
        return Likeness(self.model, uses, widened(self.types))

    def uncovered(self, entries: Iterable[CaseEntry]) -> list[str]:
        """Each operator, with its types, that no case tests alone."""
        covered = {(entry.op, entry.dtype) for entry in entries if entry.op and self.takes(entry)}
        ops, missing = {op for op, _ in covered}, []
        for op, use in sorted(self.uses.items()):
            types = sorted(name for name in use.first_types if (op, name) not in covered)
            if types or op not in ops:
                missing.append(f"{op} in {' and '.join(types)}" if types else op)
        return missing


def _has_the_version(entry: CaseEntry, use: Use) -> bool:
    """Whether the case has the model's version of the operator, or means the same when it is lowered to that."""
    if use.opsets is None or entry.opset is None:
        return True
    return (entry.lowest_opset or entry.opset) < use.opsets.stop and entry.opset >= use.opsets.start
