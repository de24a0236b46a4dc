"""How an operator is declared. All that is known of it is in one `Operator`. See docs/developing.md."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import Flag, auto
from typing import Any, ClassVar, Self

import onnx

from onnx_conform.bounds.rules import Rule
from onnx_conform.bounds.val import Val
from onnx_conform.operators import schemas
from onnx_conform.operators.factors import Part
from onnx_conform.operators.input_roles import ImpliedSizes, Lookup, Role
from onnx_conform.operators.inputs import Input
from onnx_conform.operators.probes import Probe
from onnx_conform.operators.sample import Sample
from onnx_conform.operators.shape_rules import InputShapes, ShapeRule
from onnx_conform.operators.shared_axes import SharedAxes
from onnx_conform.operators.slabs import SlabRule
from onnx_conform.support import op_names
from onnx_conform.support.caching import cached_property
from onnx_conform.values import dtypes, models
from onnx_conform.values.dtypes import DType

_FIRST_WITH_BF16_IN_CONV = 22


class Draft:
    """A case before its inputs are drawn: one node, its inputs in order, and its attributes. None leaves one out.

    core: also generated where a version or type gets only a few cases. So is the first case.
    special: may turn out advisory. Any other case must be settled by the spec or our bounds.
    silent: is advisory, for this reason.
    careful: is held to the nearest result, not to our bound. It must be advisory too.
    outputs: how many the node has, or for each whether it has it.
    """

    def __init__(
        self,
        name: str,
        *inputs: Input | None,
        core: bool = False,
        special: bool = False,
        silent: str | None = None,
        careful: bool = False,
        outputs: int | Sequence[bool] = 1,
        **attributes: Any,
    ) -> None:
        self.name, self.data_sets = name, [inputs]
        kept = range(outputs) if isinstance(outputs, int) else [at for at, is_kept in enumerate(outputs) if is_kept]
        self.outputs, self.kept_outputs = max(kept) + 1, kept
        self.core, self.special, self.silent, self.careful = core, special, silent, careful
        self.attributes = {key: value for key, value in attributes.items() if value is not None}

    def then(self, *inputs: Input | None) -> Self:
        """Run the prepared model again on these. Dimensions that change become symbolic; constants stay."""
        self.data_sets.append(inputs)
        return self

    def run_again(self) -> Self | None:
        """The same case twice on one prepared model, with new values: a stale buffer shows."""
        if all(given is None or given.is_constant for given in self.data_sets[0]):
            return None
        other = copy.copy(self)
        other.name, other.data_sets = "run_again", self.data_sets[:1] * 2
        return other

    def on_special_values(self) -> Self | None:
        """The same case on -0, NaN, infinities and subnormals, if it takes `anything`."""
        if not any(given and given.draw_specials for given in self.data_sets[0]):
            return None
        other = copy.copy(self)
        other.name, other.special = "special_values", True
        other.data_sets = [tuple(x and replace(x, draw=x.draw_specials or x.draw) for x in self.data_sets[0])]
        return other


class Graph(Draft):
    """A case of several nodes, parsed already or as text for `building.parse`. The inputs go by name.

    definition: gives the expected value from the inputs, in place of the graph.
    """

    output_names: Sequence[str] = ()  # if not those of the last node
    keeps_opset = False  # otherwise the model has the lowest at which its nodes are the same
    finishes: Sequence[Callable[[onnx.ModelProto], None]] = ()  # change the model in place, once it is built

    def __init__(
        self,
        name: str,
        nodes: str | Sequence[onnx.NodeProto],
        definition: Callable[..., Val] | None = None,
        /,
        **inputs: Input,
    ) -> None:
        super().__init__(name, *inputs.values())
        self.nodes, self.definition, self.input_names = nodes, definition, list(inputs)


@dataclass(frozen=True)
class Target:
    """The operator, version and type that cases are wanted for. For a family of graphs, the version is an opset."""

    op: str
    version: int
    dtype: DType
    is_lead: bool  # the one type that stands for the rest: float32, where it is allowed
    operator: "Operator | None" = None  # None for graphs

    @property
    def full_name(self) -> str:
        return self.operator.full_name if self.operator else self.op

    @property
    def folder(self) -> str:
        return self.operator.folder if self.operator else self.op

    @property
    def source(self) -> str:
        return self.operator.source if self.operator else Family.source

    @property
    def schema(self) -> onnx.defs.OpSchema:
        assert self.operator, "graphs have no schema"
        return self.operator.history[self.version]

    @property
    def is_newest(self) -> bool:
        return self.operator is not None and self.version == self.operator.versions[-1]

    def types(self, parameter: str | None = None) -> tuple[DType, ...]:
        return schemas.types_of(self.schema, parameter)

    def has(self, name: str) -> bool:
        """Whether this version has an attribute or an input of that name."""
        return name in schemas.names_in(self.schema)


Cases = Callable[[Target], Iterable[Draft]]
# Where an operator only moves elements, these stand for each width and for strings.
WIDTHS = (dtypes.F32, dtypes.BF16, dtypes.I64, dtypes.U8, dtypes.STRING)


@dataclass(frozen=True)
class Drawing:
    """How the fuzzer draws a node on an input of one of these ranks. See `drawing.py`."""

    draft: Callable[[Any], Draft]
    ranks: range


@dataclass(frozen=True)
class Linear:
    """How an operator joins a chain of sums and constant factors, which a backend may regroup.

    through: the inputs in which it is linear, if not all.
    factors: those that it multiplies. It is linear in one only while the others are constants.
    on_magnitudes: gives the total of its terms' magnitudes from those of its inputs, if its oracle does not.
    terms: how many products it adds up for an element, from its inputs and output.
    nonzero_terms: the most of those that are not zero, from the magnitudes of its inputs.
    is_matrix_product: a backend may run it on a matrix kernel, and fold a later factor into its weights.
    """

    through: tuple[int, ...] | None = None
    factors: tuple[int, ...] = ()
    on_magnitudes: Callable[..., Any] | None = None
    terms: Callable[[list[Any], Val], int] = lambda inputs, y: 1
    nonzero_terms: Callable[[Any, list[Any]], int] | None = None
    rounds: bool = True
    is_matrix_product: bool = False


ADDS, MOVES = Linear(), Linear(through=(0,), rounds=False)


class Trait(Flag):
    """What must be known of an operator to follow values from node to node."""

    NONE = 0
    CLAMPS = auto()  # an optimiser may move a later factor in front of it, into a chain of sums
    MAY_DO_NOTHING = auto()  # where it changes no value an optimiser drops it, and a chain of sums goes on
    QUANTISES = auto()  # it ends a fused integer kernel
    DEQUANTISES = auto()  # it starts one, and its second input is the scale
    WEIGHS = auto()  # it multiplies by its second input, and may round its first to 8 bits if the second is quantised
    JOINS_THE_SCALE = auto()  # after dequantising, an optimiser folds it into the scale
    KEEPS_THE_GRID = auto()  # after dequantising, it may run on the integers and round to their grid
    IGNORES_BATCH_AXIS = auto()  # it gives the same elements with a first axis of length 1 as without
    RESHAPES = auto()  # its last input sets its result's shape, and a 0 there copies a size
    DRAWS_CONTINUOUSLY = auto()  # it is random, and two of its draws are hardly ever equal
    ORDERS_STRICTLY = auto()  # it says which of its two inputs is the smaller
    COPIES = auto()  # its result is its input, so even a random one keeps its distribution
    SHAPED_BY_ITS_DATA = auto()  # so a rounding before it may change its result's shape


@dataclass(frozen=True)
class LargeCases:
    """Cases at production sizes. See docs/large.md."""

    cases: Cases
    types: tuple[DType, ...] = (dtypes.F32, dtypes.F16, dtypes.BF16)
    first_opset: int = 18  # which nearly every backend reaches


@dataclass(frozen=True, eq=False)
class Operator:
    """All that is known of one operator.

    schemas: one for each version, where onnx has none.
    typed_by: the type parameter that names a case's type, if not that of the first input.
    changes: versions whose behaviour differs from the one before, although the signature does not.
    thorough: the types that get every case, if not all.
    also: older versions that get as many cases as the newest, because backends mostly stop there.
    drawing: without one, from the operator or its `cases`, the fuzzer varies the cases.
    factors: what can vary in a node, beyond what its schema shows. See `factors.py`.
    input_shapes, shape_rule: the sizes that its inputs must share. See `shape_rules.py`.
    shared_axes: the axes that become empty together. See `shared_axes.py`.
    shape_inputs: the names of the inputs that a static compiler must know, where they are not the usual names of such.
    read_inputs: how many leading inputs have their values read, where the others give only a shape or a type.
    implied_sizes: the sizes that some inputs must have, given the others. `diagnose` draws inputs that fit them.
    lookups, roles: its tables with their indices, and what other inputs stand for. See `input_roles.py`.
    growing_axes: inputs and their axes that mean something else at a fixed size. Pieces and feeds keep them symbolic.
    terms: how many products it adds up for each element of its first output, if it is a product of tensors.
    slabs: how to work it out in parts, where an operand is large. See `slabs.py`.
    probe: inputs on which the bound is narrow. See `probes.py`.
    """

    name: str
    oracle: Callable[..., Any]
    rule: Rule
    cases: Cases
    _: KW_ONLY
    domain: str = ""
    schemas: tuple[onnx.defs.OpSchema, ...] = ()
    typed_by: str | None = None
    changes: tuple[int, ...] = ()
    thorough: tuple[DType, ...] | None = None
    also: tuple[int, ...] = ()
    linear: Linear | None = None
    traits: Trait = Trait.NONE
    drawing: Drawing | None = None
    factors: Sequence[Part] = ()
    input_shapes: InputShapes = ()
    shape_rule: ShapeRule | None = None
    shared_axes: SharedAxes | None = None
    shape_inputs: tuple[str, ...] = ()
    read_inputs: int | None = None
    implied_sizes: ImpliedSizes | None = None
    lookups: tuple[Lookup, ...] = ()
    roles: Mapping[int, Role] = field(default_factory=dict)
    growing_axes: tuple[tuple[int, int], ...] = ()
    terms: Callable[[Sample], float] | None = None
    slabs: SlabRule | None = None
    probe: Probe | None = None
    large: LargeCases | None = None

    def __post_init__(self) -> None:
        for schema in self.schemas:
            if (schema.domain, schema.name) != (self.domain, self.name):
                raise ValueError(
                    f"{self.full_name} is given the schema of {schema.name} in the domain {schema.domain!r}"
                )
        may_be_newer_than_onnx = self.is_standard and schemas.is_onnx_older()
        if not (self.schemas or may_be_newer_than_onnx or onnx.defs.has(self.name, self.domain)):
            raise ValueError(
                f"onnx {onnx.__version__} has no schema for {self.name} in the domain {self.domain!r}; "
                "check the name and `domain=`, or give the declaration `schemas=`"
            )

    @cached_property
    def is_standard(self) -> bool:
        return self.domain in schemas.LAST_OPSETS and not self.schemas

    @property
    def source(self) -> str:
        """That of its cases. A backend that has only the standard never meets `contrib`."""
        return "extended" if self.is_standard else "contrib"

    @cached_property
    def full_name(self) -> str:
        return op_names.full_name(self.domain, self.name)

    @property
    def folder(self) -> str:
        """The name in ids. In their own source, onnxruntime's operators need no domain."""
        return self.name if self.domain == models.CONTRIB_DOMAIN else self.full_name

    @cached_property
    def history(self) -> dict[int, onnx.defs.OpSchema]:
        """The schema of each version that the oracle knows, oldest first. An older onnx may lack them all."""
        known = self.schemas or [
            schema
            for version, schema in schemas.history(self.domain).get(self.name, {}).items()
            if version <= schemas.LAST_OPSETS.get(self.domain, version)
        ]
        return {schema.since_version: schema for schema in sorted(known, key=lambda schema: schema.since_version)}

    @cached_property
    def versions(self) -> list[int]:
        """The versions that are not deprecated."""
        return [version for version, schema in self.history.items() if not schema.deprecated]

    @property
    def newest_schema(self) -> onnx.defs.OpSchema:
        return self.history[self.versions[-1]]

    def schema_at(self, opset: int) -> onnx.defs.OpSchema | None:
        """The schema in force at an opset of its domain, even if the oracle does not know that version."""
        if self.schemas:
            return next((schema for version, schema in reversed(self.history.items()) if version <= opset), None)
        return schemas.in_force(self.domain, self.name, opset)

    @property
    def may_hold_subgraphs(self) -> bool:
        kinds = {about.type for schema in self.history.values() for about in schema.attributes.values()}
        return onnx.defs.OpSchema.AttrType.GRAPH in kinds

    def types(self, version: int) -> tuple[DType, ...]:
        """The types that its cases can have. The first is the lead type."""
        return schemas.types_of(self.history[version], self.typed_by)

    def target(self, version: int, dtype: DType | None = None) -> Target:
        """Without a type, the target has the lead type."""
        lead = self.types(version)[0]
        return Target(self.name, version, dtype or lead, dtype in (None, lead), self)

    def planned(self) -> Iterator[tuple[Target, Draft]]:
        """Backends write a kernel for each version and type, but most versions differ only in the types they allow.

        So a type gets every case at its last version, and few where a later version already tests the same behaviour.
        """
        for version, following in zip(self.versions, [*self.versions[1:], None]):
            for dtype in self.types(version):
                target = self.target(version, dtype)
                is_lead = target.is_lead
                if following is None or dtype not in self.types(following) or version in self.also:
                    wants_all, wants_core = is_lead or self.thorough is None or dtype in self.thorough, True
                elif self._differs(version, following):
                    wants_all, wants_core = is_lead, self.thorough is None or dtype in self.thorough
                else:
                    wants_all, wants_core = False, is_lead
                for position, case in enumerate(self.cases(target) if wants_core else ()):
                    if wants_all or case.core or position == 0:
                        yield target, case
                    if position == 0 and dtype in dtypes.FLOATS and (special := case.on_special_values()):
                        yield target, special
                    if position == 0 and is_lead and wants_all and (again := case.run_again()):
                        yield target, again

    def _differs(self, version: int, following: int) -> bool:
        if following in self.changes:
            return True
        return schemas.signature(self.history[version]) != schemas.signature(self.history[following])

    def large_target(self, dtype: DType) -> Target | None:
        """The target has the version of the first opset, or else the first later one that has the type."""
        assert self.large
        usual = max((version for version in self.history if version <= self.large.first_opset), default=0)
        fitting = [version for version in self.versions if version >= usual and dtype in self.types(version)]
        return Target(self.name, fitting[0], dtype, dtype is self.large.types[0], self) if fitting else None


@dataclass(frozen=True)
class Family:
    """Cases that are graphs, under a name that is no operator's."""

    source: ClassVar[str] = "extended"

    name: str
    opset: int = 18
    types: tuple[DType, ...] = ()
    cases: Callable[[DType], Iterable[Graph]] = lambda dtype: ()
    large: LargeCases | None = None

    @property
    def full_name(self) -> str:
        return self.name

    folder = full_name

    def planned(self) -> Iterator[tuple[Target, Draft]]:
        for dtype in self.types:
            for case in self.cases(dtype):
                yield Target(self.name, self.opset, dtype, dtype is self.types[0]), case

    def large_target(self, dtype: DType) -> Target:
        assert self.large
        opset = _FIRST_WITH_BF16_IN_CONV if dtype is dtypes.BF16 else self.large.first_opset
        return Target(self.name, opset, dtype, dtype is self.large.types[0])


def planned_large(declared: Operator | Family, dtype: DType) -> Iterator[tuple[Target, Draft]]:
    if declared.large and (target := declared.large_target(dtype)):
        yield from ((target, draft) for draft in declared.large.cases(target))
