"""What a backend may gain or lose by regrouping a chain of sums and constant factors.

Optimisers turn (x + a) + b into x + (a + b), and (x + a) * k into x * k + a * k. Where terms cancel, that rounds at the
size of the terms and not of the result. So a chain's bound gains one rounding of its terms' total magnitude a step.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from onnx_conform.bounds import arithmetic, formats, long_sums, sums, tf32, values_only
from onnx_conform.bounds.arrays import every, finite
from onnx_conform.bounds.val import Item, Val, widened
from onnx_conform.operators.declare import Linear, Operator, Trait
from onnx_conform.operators.node import Node
from onnx_conform.oracle import in_slabs
from onnx_conform.support.caching import cached_property
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array

_ROUNDINGS_OF_A_MOVED_FACTOR = 2  # of the factor itself, and of its product with a term
# Whole weights fit TF32, but no longer once a factor is folded into them.
_CUTS_OF_FOLDED_WEIGHTS = 2


@dataclass
class Chain:
    """A linear node, and the linear nodes behind it. Nothing is worked out until a second step asks."""

    operator: Operator
    node: Node
    inputs: list[Item]
    behind: "dict[int, Chain]"  # by the position of the input that each gave
    result: Val

    @property
    def _linear(self) -> Linear:
        assert self.operator.linear
        return self.operator.linear

    @cached_property
    def roundings(self) -> int:
        own = self._linear.terms(self.inputs, self.result) if self._linear.rounds else 0
        if self._linear.nonzero_terms and self.result.dtype.bits == 16 and long_sums.applies_to(own):
            own = min(own, self._linear.nonzero_terms(self.node, self._inputs_at_their_largest()) + 1)  # and a bias
        distinct = {id(chain): chain.roundings for chain in self.behind.values()}
        return own + min(sum(distinct.values()), max(distinct.values(), default=0) + self.steps)

    @cached_property
    def steps(self) -> int:
        return self._linear.rounds + max((chain.steps for chain in self.behind.values()), default=0)

    @cached_property
    def has_product(self) -> bool:
        return self._linear.is_matrix_product or any(chain.has_product for chain in self.behind.values())

    @cached_property
    def magnitude(self) -> Array:
        inputs = self._inputs_at_their_largest()
        if slabs := in_slabs.slabs_of(self.operator, self.node, inputs):
            parts = [self._on_magnitudes(*slab) for slab in in_slabs.each_slab(slabs, self.node, inputs)]
            return np.concatenate(parts, slabs.axis)
        return self._on_magnitudes(replace(self.node, gaps=[]), inputs)

    def _inputs_at_their_largest(self) -> list[Item]:
        """One that comes from the chain counts as the magnitude of its terms."""
        behind = {at: Val(dtypes.F32, chain.magnitude) for at, chain in self.behind.items()}
        return [behind.get(at) or x for at, x in enumerate(self.inputs)]

    def _on_magnitudes(self, node: Node, inputs: list[Item]) -> Array:
        # The type only says that float64 arithmetic is precise enough.
        operands = [Val(dtypes.F32, _size_of(x)) if isinstance(x, Val) and x.dtype.is_float else x for x in inputs]
        with values_only.in_force():
            return _size_of((self._linear.on_magnitudes or self.operator.oracle)(node, *operands))

    @cached_property
    def grain(self) -> float:
        """Every term and partial sum, in any grouping, is a multiple of this; or 0."""
        floats = [(at, x) for at, x in enumerate(self.inputs) if isinstance(x, Val) and x.dtype.is_float]
        grains = [self.behind[at].grain if at in self.behind else sums.grain_of(x) for at, x in floats]
        return min(math.prod(grains), sums.grain_of(self.result))

    def settle(self) -> None:
        """Work it all out now, so that a long chain needs no deep recursion later."""
        self.roundings, self.steps, self.magnitude, self.grain, self.has_product  # noqa: B018

    @cached_property
    def regrouped(self) -> Val:
        """The result, with a bound that holds for any grouping."""
        return self.result if self.steps < 2 else self._with_slack(self.roundings)

    @cached_property
    def before_a_clamp(self) -> Val:
        """A factor behind the clamp may be moved into the chain: Clip(x + 3, 0, 6) / 6 is run as x / 6 + 0.5."""
        return self._with_slack(self.roundings * (self.steps > 1) + _ROUNDINGS_OF_A_MOVED_FACTOR)

    def _with_slack(self, roundings: int) -> Val:
        y = self.result
        is_exact = self.magnitude <= self.grain * 2**y.dtype.precision
        unit = formats.unit_roundoff(y.dtype)
        if long_sums.applies_to(roundings):
            result = finite(np.abs(y.floats), 0)
            slack = unit * long_sums.regrouping_in_roundings(roundings, self.magnitude, result)
        else:
            slack = roundings * unit * self.magnitude
        slack = np.where(is_exact, 0, slack)
        if arithmetic.multiplies_in_tf32(y.dtype) and self.has_product and self.steps > 1:
            slack = slack + tf32.error(self.magnitude, _CUTS_OF_FOLDED_WEIGHTS)
        return widened(y, slack)


def _size_of(x: Val) -> Array:
    """NaN and infinities count as 0."""
    return finite(np.abs(x.floats), 0)


def continued(operator: Operator, chains: list[Chain | None], constants: list[bool]) -> dict[int, Chain]:
    """The inputs' chains that go on through a node of this operator."""
    if (linear := operator.linear) is None:
        return {}

    def is_linear_in(position: int) -> bool:
        others = [factor for factor in linear.factors if factor != position] if position in linear.factors else []
        return (linear.through is None or position in linear.through) and all(constants[at] for at in others)

    return {position: chain for position, chain in enumerate(chains) if chain and is_linear_in(position)}


def chain_of(operator: Operator, node: Node, inputs: list[Item], behind: dict[int, Chain], y: Item) -> Chain | None:
    linear = operator.linear
    if linear is None or values_only.is_in_force() or node.outputs > 1 or not (isinstance(y, Val) and y.dtype.is_float):
        return None
    if not behind and (not linear.rounds or all(map(_is_mask, inputs))):
        return None
    for chain in behind.values():
        chain.settle()
    return Chain(operator, node, inputs, behind, y)


def is_idle(operator: Operator, x: Item, y: Item) -> bool:
    """Whether an optimiser drops the node, so that the chain before it goes on."""
    if Trait.MAY_DO_NOTHING not in operator.traits or not (isinstance(x, Val) and isinstance(y, Val)):
        return False
    return (
        x.dtype is y.dtype
        and not y.is_sample
        and np.array_equal(x.floats, y.floats)
        and np.array_equal(x.spread, y.spread)
    )


def _is_mask(x: Item) -> bool:
    """Sums of 0 and 1 stay exact under any factor, and a rounding of (1 - mask) * -1e38 would hide all else."""
    if not isinstance(x, Val):
        return True
    return _are_signs(x.first_floats) and x.is_exact and _are_signs(x.floats)


def _are_signs(numbers: Array) -> bool:
    return every((numbers == 0) | (np.abs(numbers) == 1))
