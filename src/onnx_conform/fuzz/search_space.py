"""The operators, types and opsets from which a campaign draws."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import accumulate
from random import Random as Rng

import onnx

from onnx_conform.backends.description import Supports
from onnx_conform.operators import OPERATORS, schemas
from onnx_conform.operators.declare import Drawing, Operator
from onnx_conform.support.errors import ConformError, suggest
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType

_EXPORTERS_OPSETS = (11, 13, 17, 18, 20, 21)
_GRAPH_TYPES = {"f32": 78, "f16": 8, "i32": 3, "i64": 3, "bf16": 2, "f64": 2, "u8": 2, "i8": 2, "bool": 1}
_OF_ANOTHER_TYPE = 0.15  # each, on the scale above
_SHARE_OF_A_VARIED_OPERATOR = 0.2
_SHARE_IN_ANOTHER_DOMAIN = 0.1
_SHARE_IN_A_WANTED_DOMAIN = 6  # where --op names one of its operators


def drawing_of(operator: Operator) -> Drawing | None:
    return operator.drawing or getattr(operator.cases, "drawing", None)


def _weight(drawing: Drawing | None) -> float:
    """An operator's weight in a graph. Declared cases seldom fit a neighbour, and few ranks need more tries to."""
    if drawing is None:
        return _SHARE_OF_A_VARIED_OPERATOR
    return 2 if drawing.ranks.start >= 2 else 1


def operators_named(names: Iterable[str]) -> frozenset[str]:
    known = {operator.full_name.lower(): operator.full_name for operator in OPERATORS.values()}
    for name in names:
        if name.lower() not in known:
            raise ConformError(f"--op {name}: the oracle has no such operator{suggest(name, known.values())}")
    return frozenset(known[name.lower()] for name in names)


@cache
def opset_beside(domain: str, opset: int) -> int:
    """The domain's opset in a model with this opset of the default domain. Outside the standard it is the newest."""
    if domain not in schemas.LAST_OPSETS:
        return max(max(operator.history) for operator in OPERATORS.values() if operator.domain == domain)
    return schemas.ml_opset_beside(opset) if domain else opset


@cache
def version_at(operator: Operator, opset: int) -> int | None:
    """The version at an opset of the default domain. None if the oracle or onnx lacks it, or it is deprecated."""
    schema = operator.schema_at(opset_beside(operator.domain, opset))
    if schema is None or (not operator.domain and opset > onnx.defs.onnx_opset_version()):
        return None
    return schema.since_version if schema.since_version in operator.versions else None


@dataclass(frozen=True, eq=False)
class SearchSpace:
    supports: Supports
    max_opset: int | None = None  # of the backend's release
    wanted: frozenset[str] = frozenset()  # every case has one of these operators, which go by their full names
    _readers: dict[tuple[DType, int], tuple[list[str], list[float]]] = field(default_factory=dict, init=False)

    @cached_property
    def opsets(self) -> range:
        limits = (self.supports.max_opset, self.max_opset, schemas.LAST_OPSET, onnx.defs.onnx_opset_version())
        return range(schemas.FIRST_OPSET, min(filter(None, limits)) + 1)

    @cached_property
    def types(self) -> list[DType]:
        return [dtype for dtype in dtypes.ALL if not self.supports.types or dtype.name in self.supports.types]

    @cached_property
    def operators(self) -> dict[str, Operator]:
        return {
            operator.full_name: operator
            for _, operator in sorted(OPERATORS.items())
            if self.supports.has_operator(operator.name) and any(self.types_for(operator, at) for at in self.opsets)
        }

    def operator_of(self, node: onnx.NodeProto) -> Operator | None:
        """The node's operator, if that is among those that may be drawn."""
        operator = OPERATORS.get((node.domain, node.op_type))
        return operator if operator and operator.full_name in self.operators else None

    @cached_property
    def domains(self) -> list[str]:
        return sorted({"", *(operator.domain for operator in self.operators.values())})

    def require_something(self) -> None:
        if outside := sorted(self.wanted - self.operators.keys()):
            raise ConformError(f"--op {outside[0]}: it is outside [supports], or past the backend's opset")
        if not self.operators:
            raise ConformError(f"[supports] leaves nothing to draw; the fuzzer starts at opset {schemas.FIRST_OPSET}")

    def types_for(self, operator: Operator, opset: int) -> list[DType]:
        version = version_at(operator, opset)
        return [dtype for dtype in operator.types(version) if dtype in self.types] if version else []

    def opset(self, rng: Rng, op: str | None = None) -> int:
        opsets = [opset for opset in self.opsets if op is None or version_at(self.operators[op], opset)]
        usual = [opset for opset in opsets if opset in _EXPORTERS_OPSETS]
        return rng.choice(rng.choice([opsets, opsets[-5:], usual or opsets, usual[-4:] or opsets]))

    def graph_type(self, rng: Rng) -> DType:
        return rng.choices(self.types, [_GRAPH_TYPES.get(dtype.name, _OF_ANOTHER_TYPE) for dtype in self.types])[0]

    def share_of(self, op: str) -> float:
        return (_SHARE_OF_A_VARIED_OPERATOR if op in self._varied else 1) * self._share_of_domain(op)

    def _share_of_domain(self, op: str) -> float:
        """Few networks have a node of another domain, but one that has such a node is mostly made of them."""
        if not (domain := self.operators[op].domain):
            return 1
        is_wanted = any(self.operators[name].domain == domain for name in self.wanted)
        return _SHARE_IN_A_WANTED_DOMAIN if is_wanted else _SHARE_IN_ANOTHER_DOMAIN

    @cached_property
    def _varied(self) -> set[str]:
        return {name for name, operator in self.operators.items() if drawing_of(operator) is None}

    def readers_of(self, rng: Rng, dtype: DType, opset: int, count: int) -> list[str]:
        """Operators that take this type."""
        names, cumulative = self._readers.get((dtype, opset)) or self._list_readers(dtype, opset)
        return rng.choices(names, cum_weights=cumulative, k=count) if names else []

    def _list_readers(self, dtype: DType, opset: int) -> tuple[list[str], list[float]]:
        names = [name for name, operator in self.operators.items() if dtype in self.types_for(operator, opset)]
        weights = (_weight(drawing_of(self.operators[name])) * self._share_of_domain(name) for name in names)
        return self._readers.setdefault((dtype, opset), (names, list(accumulate(weights))))
