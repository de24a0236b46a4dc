"""Choose small overlapping subgraphs, so that whatever a backend fuses lies whole inside one of them."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

from onnx_conform.diagnose.probes import is_short, working_type
from onnx_conform.diagnose.regions import Region
from onnx_conform.diagnose.true_values import Dependence
from onnx_conform.support.caching import cached_property
from onnx_conform.values import models
from onnx_conform.values.checks import Arithmetic

MOST_NODES = 10
_LARGE = 1 << 23  # elements. Only weights may have more, and only those of one node
# Each product in a window widens the bounds behind it a hundredfold.
_MOST_PRODUCTS, _MOST_SIBLING_PRODUCTS = 2, 3


@dataclass
class Subgraphs:
    region: Region
    left_out: Set[int]  # wrong alone, so that every window with them would be
    arithmetic: Sequence[Arithmetic] = ()

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        every = (window for at in sorted(self._joinable) for window in self._ending_at(at))
        return (window for window in dict.fromkeys(tuple(sorted(each)) for each in every) if len(window) > 1)

    def with_neighbours(self, nodes: Sequence[int]) -> tuple[int, ...]:
        """These nodes, and the nodes that make their operands or read their results."""
        region = self.region
        makers = {region.makers.get(name) for at in nodes for name in region.operands[at]}
        neighbours = self._joinable & makers.union(*map(region.readers_of, nodes))
        return tuple(sorted({*nodes, *region.with_quantisers(neighbours)}))

    def _ending_at(self, last: int) -> Iterator[set[int]]:
        if self._origin(last) is Dependence.INPUTS:
            cones = [self._cone(last, Dependence.INPUTS, products) for products in range(_MOST_PRODUCTS + 1)]
            yield from cones
            if self._is_short(last):
                yield from (window for cone in cones for window in self._for_probes(cone))
            yield self._cone(last, Dependence.SHAPES, 0)
            yield self._with_readers(last)
            if last in self._large:  # the cheapest in which its weights stay quantised
                yield self.region.with_quantisers([last])

    def _for_probes(self, cone: set[int]) -> Iterator[set[int]]:
        """In 16 bits a sum is judged well only on a probe, for which its first input must be at the edge."""
        region = self.region
        for at in (at for at in sorted(cone) if (operator := region.operator(at)) and operator.probe):
            needed, before = set(region.operands[at][:1]), set[int]()
            for earlier in sorted(cone, reverse=True):
                if needed.intersection(region.nodes[earlier].output):
                    before.add(earlier)
                    needed.update(region.operands[earlier])
            if region.with_quantisers(window := cone - before) == window:
                yield window

    def _cone(self, last: int, through: Dependence, most_products: int) -> set[int]:
        """Grow a window backwards from a node, first over values that nothing else reads, as fusions follow those."""
        window = [last]
        while True:
            is_full = sum(map(self._is_product, window)) >= most_products
            makers = [at for reader in window for at in self._makers(reader, through) if at not in window]
            makers = [at for at in makers if self._fit([*window, at]) and not (is_full and self._is_product(at))]
            if not makers:
                return self.region.with_quantisers(window)
            window.append(next((at for at in makers if self.region.readers_of(at) <= set(window)), makers[0]))

    def _with_readers(self, maker: int) -> set[int]:
        """A node with its readers, to catch fusions of siblings, and a buffer that one reader overwrites."""
        readers = sorted(self.region.readers_of(maker) & self._joinable)
        products = [at for at in readers if self._is_product(at)][:_MOST_SIBLING_PRODUCTS]
        window = [maker]
        for at in readers:
            if (at in products or not self._is_product(at)) and self._fit([*window, at]):
                window.append(at)
        return self.region.with_quantisers(window) if len(window) > 2 else set()

    def _fit(self, nodes: list[int]) -> bool:
        """One node with its quantisers may be more, as a Concat of many inputs is."""
        return len(self.region.with_quantisers(nodes)) <= MOST_NODES and len(self._large.intersection(nodes)) <= 1

    def _makers(self, reader: int, through: Dependence) -> Iterator[int]:
        for name in self.region.operands[reader]:
            at = self.region.makers.get(name)
            if at is not None and at in self._joinable and self._origin(at) is through:
                yield at

    def _origin(self, at: int) -> Dependence:
        return self.region.values.origins[next(filter(None, self.region.nodes[at].output))]

    def _is_product(self, at: int) -> bool:
        return at in self._products

    def _is_short(self, at: int) -> bool:
        dtype = self.region.values.dtype(next(filter(None, self.region.nodes[at].output)))
        return is_short(dtype and working_type(dtype, self.arithmetic))

    @cached_property
    def _products(self) -> set[int]:
        return {at for at in self._joinable if (operator := self.region.operator(at)) and operator.terms}

    @cached_property
    def _large(self) -> set[int]:
        values, operands = self.region.values, self.region.operands
        return {at for at in self._joinable if any(values.elements(name) > _LARGE for name in operands[at])}

    @cached_property
    def _joinable(self) -> set[int]:
        region, values = self.region, self.region.values
        usable = {
            at
            for at, node in enumerate(region.nodes)
            if not (at in region.unjudged or at in region.random or at in self.left_out or any(models.subgraphs(node)))
            and any(node.output)
            and all(
                values.elements(name) <= _LARGE or values.origins[name] is Dependence.WEIGHTS
                for name in filter(None, (*region.operands[at], *node.output))
            )
        }
        return {at for at in usable if region.quantisers(at) <= usable}
