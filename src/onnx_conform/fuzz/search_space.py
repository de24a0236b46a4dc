"""The operators, types and opsets from which a campaign draws."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from random import Random as Rng
from typing import NamedTuple

import onnx

from onnx_conform.backends.description import Supports
from onnx_conform.links.drawn import DrawnNode, drawn_nodes
from onnx_conform.links.exported import EXPORTED, Slot, leading_parameter, slots_of
from onnx_conform.operators import DECLARATIONS, OPERATORS, schemas
from onnx_conform.operators.declare import Operator
from onnx_conform.operators.drawing import drawing_of
from onnx_conform.operators.plugins.declaring import PluginOperator
from onnx_conform.operators.plugins.loading import plugins, with_plugins
from onnx_conform.sources.plugin_cases import require_working
from onnx_conform.support import op_names
from onnx_conform.support.caching import cached_property
from onnx_conform.support.errors import ConformError, suggest
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType

_EXPORTERS_OPSETS = (11, 13, 17, 18, 20, 21)
_MODERN_OPSET = 17
_GRAPH_TYPES = {"f32": 78, "f16": 8, "i32": 3, "i64": 3, "bf16": 2, "f64": 2, "u8": 2, "i8": 2, "bool": 1}
_OF_ANOTHER_TYPE = 0.15  # each, on the scale above
_SHARE_OF_A_VARIED_OPERATOR = 0.1  # whose declared cases seldom fit a neighbour
_SHARE_IF_NOT_EXPORTED = 0.25
_NODES_FOR_RANKS = 30
_SHARE_IN_ML = 0.1
_SHARE_IN_WANTED_ML = 6  # where --op names one of its operators


class Reader(NamedTuple):
    """An input of an operator, and the type that the node is drawn in."""

    op: str
    position: int | None  # None: whichever input fits
    dtype: DType
    is_parameter: bool = False
    ranks: frozenset[int] | None = None  # that it may have, where they are known


@cache
def _ranks(operator: Operator, position: int) -> frozenset[int]:
    """The ranks that the operator's drawing gives this input."""
    drawing = drawing_of(operator)
    assert drawing
    operands = (node.operand_at(position) for node in _some_nodes(operator)) if position else ()
    return frozenset([x.value.data.ndim for x in operands if x] or drawing.ranks)


@cache
def _some_nodes(operator: Operator) -> list[DrawnNode]:
    return drawn_nodes(operator.target(operator.versions[-1]), Rng(operator.name), ("x", "y"), _NODES_FOR_RANKS)


@cache
def _drawn_slots(op: str, opset: int) -> list[Slot]:
    """Shape operands need certain values, so they are computed and not drawn."""
    return [slot for slot in slots_of(op, opset) if not slot.is_shape_operand(opset)]


def _asks_for(given: str, operator: Operator) -> bool:
    """`ai.onnx.*` is the standard, whatever else onnxruntime has put in that domain."""
    is_stray = not (operator.is_standard or operator.domain) and op_names.is_whole_domain(given)
    return op_names.is_selected(given, operator.full_name) and not is_stray


@cache
def version_at(operator: Operator, opset: int) -> int | None:
    """The version at an opset of the default domain. None if the oracle or onnx lacks it, or it is deprecated."""
    if not operator.is_standard:
        return operator.versions[-1]
    schema = operator.schema_at(schemas.ml_opset_beside(opset) if operator.domain else opset)
    if schema is None or (not operator.domain and opset > onnx.defs.onnx_opset_version()):
        return None
    return schema.since_version if schema.since_version in operator.versions else None


@dataclass(frozen=True, eq=False)
class SearchSpace:
    supports: Supports
    max_opset: int | None = None  # of the backend's release
    asked: tuple[str, ...] = ()  # as `--op` gives them
    _readers: dict[tuple[DType, int], tuple[list[Reader], list[float]]] = field(default_factory=dict, init=False)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle it without the operators that it has looked up, which are each process's own."""
        return SearchSpace, (self.supports, self.max_opset, self.asked)

    @cached_property
    def opsets(self) -> range:
        limits = (self.supports.max_opset, self.max_opset, schemas.LAST_OPSET, onnx.defs.onnx_opset_version())
        return range(schemas.FIRST_OPSET, min(filter(None, limits)) + 1)

    @cached_property
    def types(self) -> list[DType]:
        return [dtype for dtype in dtypes.ALL if not self.supports.types or dtype.name in self.supports.types]

    @cached_property
    def _declared(self) -> dict[tuple[str, str], Operator]:
        declared = with_plugins() if self.may_name_plugins else OPERATORS.values()
        return dict(sorted(((each.domain, each.name), each) for each in declared))

    @property
    def may_name_plugins(self) -> bool:
        return bool(self.asked or self.supports.operators)

    @cached_property
    def operators(self) -> dict[str, Operator]:
        """The operators to draw, by full name. One outside the standard must be named by `--op` or [supports]."""
        return {
            operator.full_name: operator
            for operator in self._declared.values()
            if (operator.is_standard or self._is_named(operator))
            and self.supports.has_operator(operator.full_name)
            and any(self.types_for(operator, at) for at in self.opsets)
        }

    def _is_named(self, operator: Operator) -> bool:
        listed = (self.supports.operators or ()) if self.supports.lists(operator.full_name) else ()
        return any(_asks_for(given, operator) for given in (*self.asked, *listed))

    @cached_property
    def wanted(self) -> frozenset[str]:
        """Every case has one of these operators."""
        return frozenset(
            name for name, each in self.operators.items() if any(_asks_for(given, each) for given in self.asked)
        )

    def operator_of(self, node: onnx.NodeProto) -> Operator | None:
        """The node's operator, if that is among those that may be drawn."""
        operator = self._declared.get((node.domain, node.op_type))
        return operator if operator and operator.full_name in self.operators else None

    def opsets_beside(self, opset: int) -> dict[str, int]:
        """Each domain's opset in a model with this one of the default domain. Outside the standard, the newest."""
        return self._newest_opsets | {"": opset, schemas.ML: schemas.ml_opset_beside(opset)}

    @cached_property
    def _newest_opsets(self) -> dict[str, int]:
        oldest_first = sorted(self.operators.values(), key=lambda operator: operator.versions[-1])
        return {operator.domain: operator.versions[-1] for operator in oldest_first}

    def version_of(self, operator: Operator, opset: int) -> int | None:
        """The same as `version_at`, but an operator from outside the standard comes only at a modern opset."""
        is_too_old = not operator.is_standard and opset < min(_MODERN_OPSET, self.opsets[-1])
        return None if is_too_old else version_at(operator, opset)

    def require_something(self) -> None:
        if self.may_name_plugins:
            self._require_working_plugins()
        for given in self.asked:
            if not any(_asks_for(given, operator) for operator in self._declared.values()):
                names = (each.full_name if "." in given else each.name for each in self._declared.values())
                raise ConformError(
                    f"--op {given}: the oracle has no such operator{suggest(given, names)}{plugins().hint}"
                )
            if not any(_asks_for(given, operator) for operator in self.operators.values()):
                raise ConformError(f"--op {given}: it is outside [supports], or past the backend's opset")
        if not self.operators:
            raise ConformError(f"[supports] leaves nothing to draw; the fuzzer starts at opset {schemas.FIRST_OPSET}")

    def _require_working_plugins(self) -> None:
        for name in plugins().broken.keys() - DECLARATIONS.keys():
            is_named = self.supports.lists(name) or any(op_names.is_selected(given, name) for given in self.asked)
            if is_named and self.supports.has_operator(name):
                plugins().require_whole(name)
        for operator in self.operators.values():
            if isinstance(operator, PluginOperator):
                require_working(operator)

    def types_for(self, operator: Operator, opset: int) -> list[DType]:
        version = self.version_of(operator, opset)
        return [dtype for dtype in operator.types(version) if dtype in self.types] if version else []

    def opset(self, rng: Rng, op: str | None = None) -> int:
        opsets = [opset for opset in self.opsets if op is None or self.version_of(self.operators[op], opset)]
        usual = [opset for opset in opsets if opset in _EXPORTERS_OPSETS]
        return rng.choice(rng.choice([opsets, opsets[-5:], usual or opsets, usual[-4:] or opsets]))

    def graph_type(self, rng: Rng) -> DType:
        return rng.choices(self.types, [_GRAPH_TYPES.get(dtype.name, _OF_ANOTHER_TYPE) for dtype in self.types])[0]

    @cached_property
    def shares(self) -> dict[str, float]:
        """Each operator's share of the effort. Those that exporters emit get the most."""
        return {op: self._share_of(op) for op in self.operators}

    def _share_of(self, op: str) -> float:
        if op in EXPORTED or op in self.wanted:
            return self._share_of_domain(op)
        share = _SHARE_OF_A_VARIED_OPERATOR if op in self._varied else _SHARE_IF_NOT_EXPORTED
        return share * self._share_of_domain(op)

    def _share_of_domain(self, op: str) -> float:
        """Few networks have a node of ai.onnx.ml, but one that has such a node is mostly made of them."""
        if self.operators[op].domain != schemas.ML:
            return 1
        is_wanted = any(self.operators[name].domain == schemas.ML for name in self.wanted)
        return _SHARE_IN_WANTED_ML if is_wanted else _SHARE_IN_ML

    @cached_property
    def _varied(self) -> set[str]:
        return {name for name, operator in self.operators.items() if drawing_of(operator) is None}

    def readers_of(self, rng: Rng, dtype: DType, opset: int, count: int) -> list[Reader]:
        """Draw some inputs of operators that take this type."""
        readers, cumulative = self._readers.get((dtype, opset)) or self._list_readers(dtype, opset)
        return rng.choices(readers, cum_weights=cumulative, k=count) if readers else []

    def _list_readers(self, dtype: DType, opset: int) -> tuple[list[Reader], list[float]]:
        readers = [reader for name in self.operators for reader in self._readers_in(name, dtype, opset)]
        weights = (self.shares[each.op] for each in readers)
        return self._readers.setdefault((dtype, opset), (readers, list(accumulate(weights))))

    def _readers_in(self, op: str, dtype: DType, opset: int) -> Iterator[Reader]:
        operator, own_types = self.operators[op], self.types_for(self.operators[op], opset)
        if not (operator.is_standard and drawing_of(operator) and not operator.domain):
            yield from [Reader(op, None, dtype)] * (dtype in own_types)
            return
        slots = _drawn_slots(op, opset) if own_types else []
        if not slots and dtype in own_types:  # it can only start a graph
            yield Reader(op, None, dtype)
        for slot in slots:
            if dtype in slot.types(opset):
                is_leading = slot.type_parameter(opset) == leading_parameter(op, opset)
                leading = dtype if is_leading else own_types[0]
                yield Reader(op, slot.position, leading, not slot.takes_data, _ranks(operator, slot.position))
