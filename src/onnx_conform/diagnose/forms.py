"""Layers repeat. Pieces of one form differ only in their values, so a few of them stand for the rest."""

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from onnx_conform.diagnose.pieces import outputs_of
from onnx_conform.diagnose.regions import Piece, Region
from onnx_conform.diagnose.true_values import Dependence, TrueValues
from onnx_conform.values.tensors import leaves

_SAMPLE = 3
_SETTING_ELEMENTS = 16
_BITS_OF_A_ROUND_NUMBER = 4


@dataclass
class Forms:
    regions: list[Region]
    _numbers: dict[Hashable, int] = field(default_factory=dict)
    _of_nodes: dict[tuple[int, int], int] = field(default_factory=dict)

    def grouped(self, pieces: Iterable[Piece]) -> list[list[Piece]]:
        """Group pieces by their form. Each group keeps the order given."""
        groups: dict[Hashable, list[Piece]] = {}
        for piece in pieces:
            groups.setdefault(self._of(piece), []).append(piece)
        return list(groups.values())

    def _of(self, piece: Piece) -> Hashable:
        """Its nodes' forms, how they are wired, and which values leave it."""
        region, numbers = self.regions[piece.region], dict[str, int]()
        names = [name for at in piece.nodes for name in (*region.operands[at], *region.nodes[at].output)]
        wiring = tuple(numbers.setdefault(x, len(numbers)) for x in (*names, *outputs_of(region, piece.nodes)))
        return tuple(self._of_a_node(piece.region, at) for at in piece.nodes), wiring

    def _of_a_node(self, number: int, at: int) -> int:
        if (number, at) not in self._of_nodes:
            node, values = self.regions[number].nodes[at], self.regions[number].values
            attributes = tuple(sorted(each.SerializeToString(deterministic=True) for each in node.attribute))
            operands = tuple(name and _of_a_value(values, name) for name in node.input)
            form = node.domain, node.op_type, node.overload, attributes, operands, tuple(map(bool, node.output))
            self._of_nodes[number, at] = self._numbers.setdefault(form, len(self._numbers))
        return self._of_nodes[number, at]

    def sample_of(self, alike: list[Piece]) -> list[Piece]:
        """The piece with the largest values, that with the smallest, and the first of the others."""
        peaks = {piece: sorted(self._peaks(piece)) for piece in alike}
        extremes = max(alike, key=lambda piece: peaks[piece][::-1]), min(alike, key=peaks.__getitem__)
        return list(dict.fromkeys([*extremes, *alike[:_SAMPLE]]))[:_SAMPLE]

    def _peaks(self, piece: Piece) -> Iterator[float]:
        region = self.regions[piece.region]
        names = (name for at in piece.nodes for name in (*region.operands[at], *region.nodes[at].output))
        return (region.values.peaks[name] for name in names if name in region.values.peaks)


def _of_a_value(values: TrueValues, name: str) -> Hashable:
    if not values.is_tensor(name):
        return tuple((x.dtype.name, x.shape) for x in leaves(values[name]))
    dtype = values.dtype(name)
    return dtype and dtype.name, values.shape(name), values.origins[name], _setting(values, name)


def _setting(values: TrueValues, name: str) -> Hashable:
    """Axes and exponents choose a kernel as attributes do. Scales and zero points differ from layer to layer."""
    if values.origins[name] is Dependence.INPUTS or values.elements(name) > _SETTING_ELEMENTS:
        return None
    (x,) = leaves(values[name])
    numbers = tuple(x.numbers().ravel().tolist())
    if x.dtype.is_float:
        return (
            numbers
            if all((math.frexp(each)[0] * 2**_BITS_OF_A_ROUND_NUMBER).is_integer() for each in numbers)
            else None
        )
    return numbers if x.dtype.bits > 16 or x.dtype.kind == "bool" else None
