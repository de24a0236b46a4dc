"""How an operator is declared: its oracle, its accuracy rule and its cases. See docs/developing.md."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from onnx_conform.bounds.rules import Rule
from onnx_conform.bounds.val import Val
from onnx_conform.operators import schemas
from onnx_conform.operators.inputs import Input
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType


class Draft:
    """A case before its inputs are drawn: one node, its inputs in order, and its attributes. None leaves one out.

    core: also generated where a version or type gets only a few cases. So is the first case.
    special: may turn out advisory. Any other case must be settled by the spec or our bounds.
    silent: is advisory, for this reason.
    strict: is held to the nearest result, not to our bound. It must be advisory too.
    outputs: how many the node has, or for each whether it has it.
    """

    def __init__(
        self,
        name: str,
        *inputs: Input | None,
        core: bool = False,
        special: bool = False,
        silent: str | None = None,
        strict: bool = False,
        outputs: int | Sequence[bool] = 1,
        **attributes: Any,
    ) -> None:
        self.name, self.data_sets = name, [inputs]
        kept = range(outputs) if isinstance(outputs, int) else [at for at, is_kept in enumerate(outputs) if is_kept]
        self.outputs, self.kept_outputs = max(kept) + 1, kept
        self.core, self.special, self.silent, self.strict = core, special, silent, strict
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
    """Several nodes in onnx's text syntax, one a line. The last gives the output, and `$T` is the type's code.

    definition: gives the expected value from the inputs, in place of the graph.
    """

    def __init__(self, name: str, text: str, definition: Callable[..., Val] | None = None, /, **inputs: Input) -> None:
        super().__init__(name, *inputs.values())
        self.text, self.definition, self.input_names = text, definition, list(inputs)


@dataclass(frozen=True)
class Target:
    """The operator, version and type that cases are wanted for."""

    op: str
    version: int
    dtype: DType
    is_lead: bool  # the one type that stands for the rest: float32, where it is allowed

    def types(self, parameter: str | None = None) -> tuple[DType, ...]:
        return schemas.tensor_types(self.op, self.version, parameter)

    def has(self, name: str) -> bool:
        """Whether this version has an attribute or an input of that name."""
        schema = schemas.schema(self.op, self.version)
        return name in schema.attributes or any(parameter.name == name for parameter in schema.inputs)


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
    """

    through: tuple[int, ...] | None = None
    factors: tuple[int, ...] = ()
    on_magnitudes: Callable[..., Any] | None = None
    terms: Callable[[list[Any], Val], int] = lambda inputs, y: 1
    rounds: bool = True


ADDS, MOVES = Linear(), Linear(through=(0,), rounds=False)


@dataclass(frozen=True)
class Operator:
    """
    typed_by: the type parameter that names a case's type, if not that of the first input.
    changes: versions whose behaviour differs from the one before, although the signature does not.
    thorough: the types that get every case, if not all.
    also: older versions that get as many cases as the newest, because backends mostly stop there.
    linear: see `Linear`.
    drawing: without one, from the operator or its `cases`, the fuzzer varies the cases.
    """

    name: str
    oracle: Callable[..., Any]
    rule: Rule
    cases: Cases
    typed_by: str | None = None
    changes: tuple[int, ...] = ()
    thorough: tuple[DType, ...] | None = None
    also: tuple[int, ...] = ()
    linear: Linear | None = None
    drawing: Drawing | None = None

    @property
    def domain(self) -> str:
        return schemas.domain_of(self.name)

    def planned(self) -> Iterator[tuple[Target, Draft]]:
        """Backends write a kernel for each version and type, but most versions differ only in the types they allow.

        So a type gets every case at its last version, and few where a later version already tests the same behaviour.
        """
        versions = schemas.live_versions(self.name)
        types = {version: schemas.tensor_types(self.name, version, self.typed_by) for version in versions}
        for version, following in zip(versions, [*versions[1:], None]):
            for dtype in types[version]:
                is_lead = dtype is types[version][0]
                if following is None or dtype not in types[following] or version in self.also:
                    wants_all, wants_core = is_lead or self.thorough is None or dtype in self.thorough, True
                elif self._differs(version, following):
                    wants_all, wants_core = is_lead, self.thorough is None or dtype in self.thorough
                else:
                    wants_all, wants_core = False, is_lead
                target = Target(self.name, version, dtype, is_lead)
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
        return schemas.signature(self.name, version) != schemas.signature(self.name, following)


@dataclass(frozen=True)
class Family:
    """Cases that are graphs, under a name that is no operator's."""

    name: str
    opset: int
    types: tuple[DType, ...]
    cases: Callable[[DType], Iterable[Graph]]

    def planned(self) -> Iterator[tuple[Target, Draft]]:
        for dtype in self.types:
            for case in self.cases(dtype):
                yield Target(self.name, self.opset, dtype, dtype is self.types[0]), case
