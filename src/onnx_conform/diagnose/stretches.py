"""A model that is too large to hand over, as stretches of its nodes that can be run one after the other."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx

from onnx_conform.diagnose.pieces import CannotCut, cut_out, outputs_of
from onnx_conform.diagnose.regions import Region
from onnx_conform.diagnose.true_values import Dependence
from onnx_conform.graph.declaring import forget_sizes
from onnx_conform.graph.editing import Editor
from onnx_conform.support import limits
from onnx_conform.support.caching import cached_property

_WEIGHT_BYTES = 192 * limits.MIB  # of a stretch. A backend may need six times as much


@dataclass(frozen=True)
class Stretches:
    model: onnx.ModelProto
    region: Region  # its main graph

    @cached_property
    def _computing(self) -> list[int]:
        """What follows from shapes alone is exact, and the true values rest on our draws, so both are given."""
        region, origins = self.region, self.region.values.origins
        return [
            at
            for at, node in enumerate(region.nodes)
            if at not in region.random
            and any(name in region.outputs or origins.get(name) is Dependence.INPUTS for name in node.output)
        ]

    @cached_property
    def too_large(self) -> list[int]:
        """The nodes whose weights fit in no stretch. Their true values are used."""
        return [at for at in self._computing if sum(self._weights(at).values()) > limits.PIECE_BYTES]

    @cached_property
    def every(self) -> list[list[int]]:
        found, weights = list[list[int]](), dict[str, int]()
        for at in (at for at in self._computing if at not in self.too_large):
            own = self._weights(at)
            is_news = own.keys() - weights.keys()
            if not found or (is_news and weights and sum((weights | own).values()) > _WEIGHT_BYTES):
                found.append([])
                weights = {}
            found[-1].append(at)
            weights |= own
        return found

    @cached_property
    def obstacle(self) -> str | None:
        """Why they cannot be run."""
        region = self.region
        for at, node in enumerate(region.nodes):
            if not all(name in region.values for name in node.output if name):
                return f"there are no values to go on from at {region.describe(at)}"
        try:
            for nodes in self.every:
                self.cut(nodes)
        except CannotCut as cause:
            return f"it cannot be cut up: {cause}"
        return None if self.every else "so is each of its nodes"

    def cut(self, nodes: list[int], up_to: Sequence[str] = ()) -> onnx.ModelProto:
        """A model of the whole stretch, or of what these tensors need of it."""
        region, prepared = self.region, sorted({each for at in nodes for each in self._prepared(at)})
        cut = cut_out(self.model, region, prepared, up_to or outputs_of(region, nodes))
        cut.declare_outputs([region.values[info.name] for info in cut.model.graph.output])
        for info in cut.model.graph.output:
            if not region.values.certainties[info.name].has_settled_shape:
                forget_sizes(info)
        return Editor(cut.model).finished() if up_to else cut.model

    def _prepared(self, at: int) -> set[int]:
        """The node, and those that dequantise or transpose its weights, which a backend may fuse with it."""
        region, origins = self.region, self.region.values.origins
        return {at} | region.behind(region.operands[at], lambda name: origins[name] is Dependence.WEIGHTS)

    def _weights(self, at: int) -> dict[str, int]:
        """The bytes of each that it reads."""
        region, values = self.region, self.region.values
        names = (name for each in self._prepared(at) for name in region.operands[each] if name not in region.makers)
        return {name: values.bytes(name) for name in names if values.origins[name] is Dependence.WEIGHTS}
