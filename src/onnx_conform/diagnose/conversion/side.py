"""One of the two models: what its tensors stand for, and what its nodes give on other values."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx

from onnx_conform.bounds import formats
from onnx_conform.diagnose.conversion.grids import Grid, grid_at, scale_and_zero
from onnx_conform.diagnose.regions import Region
from onnx_conform.diagnose.true_values import Dependence
from onnx_conform.operators.declare import Trait
from onnx_conform.oracle import nodes
from onnx_conform.oracle.evaluate import CannotEvaluate, results_of, to_value
from onnx_conform.support.caching import cached_property
from onnx_conform.support.errors import Unsupported
from onnx_conform.values import dtypes, models
from onnx_conform.values.size_operators import READ_SIZES
from onnx_conform.values.tensors import Array, Shape, Tensor, Value

_CHANGE_ONLY_THE_TYPE = ("Cast", "CastLike", "Identity")


class CannotRerun(Exception):
    """A node does not take the values that it was given in place of its true ones."""


class Segment(NamedTuple):
    """The nodes that compute one tensor from some earlier ones."""

    nodes: list[int]  # in order
    edge: list[str]  # those earlier ones


@dataclass(eq=False)
class Side:
    model: onnx.ModelProto
    region: Region  # the main graph

    @cached_property
    def inputs(self) -> list[str]:
        return [info.name for info in models.fed_inputs(self.region.graph)]

    @cached_property
    def outputs(self) -> list[str]:
        return list(dict.fromkeys(info.name for info in self.region.graph.output))

    def varies(self, name: str) -> bool:
        return name in self.region.values and self.region.values.origins[name] is not Dependence.WEIGHTS

    def has_numbers(self, name: str) -> bool:
        """Whether it is a tensor of real numbers, and they are true ones."""
        dtype = self.region.values.dtype(name) if self.region.values.is_true(name) else None
        return dtype is not None and dtype.kind not in ("string", "complex")

    def tensor(self, name: str) -> Tensor:
        value = self.region.values[name]
        assert isinstance(value, Tensor)
        return value

    def dtype(self, name: str) -> dtypes.DType:
        dtype = self.region.values.dtype(name)
        assert dtype
        return dtype

    def shape(self, name: str) -> Shape:
        shape = self.region.values.shape(name)
        assert shape is not None
        return shape

    def has(self, at: int, trait: Trait) -> bool:
        operator = self.region.operator(at)
        return operator is not None and trait in operator.traits

    def is_wrapper(self, at: int) -> bool:
        """Whether the node only stores its first input in another way, as the nodes do that converters add."""
        return self.region.op(at) in _CHANGE_ONLY_THE_TYPE or bool(models.quantiser_kind(self.region.op(at)))

    def grid_in(self, at: int, name: str, run: Mapping[str, Value] | None = None) -> Grid | None:
        """The grid with which a node reads or writes a tensor. A scale that varies counts only if `run` has it."""
        node, run = self.region.nodes[at], run or {}
        scale, zero = scale_and_zero(node, name)
        if not scale or not all(self.has_numbers(x) and (x in run or not self.varies(x)) for x in (scale, zero) if x):
            return None
        return grid_at(node, self.dtype(name), self.shape(name), scale, zero, lambda x: self.as_stored(x, run.get(x)))

    def grid(self, name: str) -> Grid | None:
        """The grid of a quantised tensor, or of one that has just been dequantised."""
        at = self.region.makers.get(name)
        if at is not None and self.has(at, Trait.DEQUANTISES):
            return self.grid_in(at, self.region.nodes[at].input[0])
        if not self.may_hold_codes(name):
            return None
        if name in self._writers:
            return self.grid_in(*self._writers[name])
        return next(filter(None, (self.grid_in(reader, name) for reader in self.region.readers.get(name, ()))), None)

    def may_hold_codes(self, name: str) -> bool:
        dtype = self.region.values.dtype(name) if name in self.region.values else None
        return dtype is not None and dtype.bits <= (16 if dtype.is_integer else 8 if dtype.is_float else 0)

    def is_quantised_anew(self, name: str) -> bool:
        return name in self._writers and self._writers[name][1] == name

    @cached_property
    def _writers(self) -> dict[str, tuple[int, str]]:
        """For each tensor of codes, the node that quantised them and its output. Others have only moved them."""
        writers: dict[str, tuple[int, str]] = {}
        for at, node in enumerate(self.region.nodes):
            for name in filter(self.may_hold_codes, node.output):
                if scale := scale_and_zero(node, name)[0]:
                    writers[name] = at, name
                elif node.input and (first := writers.get(node.input[0])) and self.dtype(first[1]) is self.dtype(name):
                    scale = scale_and_zero(self.region.nodes[first[0]], first[1])[0]
                    writers |= {name: first} if scale and self.region.values.elements(scale) == 1 else {}
        return writers

    def as_stored(self, name: str, value: Value = None) -> Array:
        """The elements of its true value, or of another, in float64."""
        return np.asarray((value if isinstance(value, Tensor) else self.tensor(name)).numbers(), np.float64)

    def numbers(self, name: str, value: Value = None) -> Array:
        """The real numbers that the tensor's true value, or another value of it, stands for."""
        grid = self.grid(name) if self.may_hold_codes(name) else None
        return grid.numbers(self.as_stored(name, value)) if grid else self.as_stored(name, value)

    def holding(self, name: str, numbers: Array, on_its_grid: bool = True) -> Tensor:
        """The nearest to these numbers that the tensor can hold."""
        dtype, holds_codes = self.dtype(name), self.may_hold_codes(name)
        if (on_its_grid or holds_codes) and (grid := self.grid(name)):
            numbers = grid.codes(numbers) if holds_codes else grid.numbers(grid.codes(numbers))
        if dtype.is_float:
            return formats.encode(dtype, np.asarray(formats.round_to(dtype, numbers)))
        whole = np.clip(np.rint(np.nan_to_num(numbers)), *formats.integer_range(dtype))
        return formats.encode(dtype, np.asarray(whole).astype(np.int64))

    def segment(self, name: str, is_edge: Callable[[str], bool], most: int) -> Segment | None:
        """The nodes that compute a tensor from the edge, or None if they are more than `most`."""
        region, found, edge, waiting = self.region, set[int](), dict[str, None](), [name]
        while waiting and len(found) <= most:
            at = region.makers.get(waiting.pop())
            if at is not None and at not in found and self.can_rerun(at):
                found.add(at)
                for operand in filter(self.varies, region.operands[at]):
                    if is_edge(operand):
                        edge[operand] = None
                    else:
                        waiting.append(operand)
        return Segment(sorted(found), list(edge)) if len(found) <= most else None

    def can_rerun(self, at: int) -> bool:
        """Any other keeps its true outputs: other values change no shape, and must change no draw."""
        region = self.region
        return not (at in region.random or at in region.unjudged or region.op(at) in READ_SIZES)

    def run(
        self, positions: Sequence[int], given: Mapping[str, Value], kept: Collection[str] | None = None
    ) -> dict[str, Value]:
        """What these nodes give if some tensors have other values. With `kept`, the rest is dropped after use."""
        region, held = self.region, dict(given)
        last_readers = {name: at for at in positions for name in region.operands[at]}
        for at in positions:
            operands = {name: held[name] if name in held else region.values[name] for name in region.operands[at]}
            held |= self.outputs_of(at, operands)
            if kept is not None:
                for name in (*operands, *region.nodes[at].output):
                    if name not in kept and last_readers.get(name, at) == at:
                        held.pop(name, None)
        return held

    def outputs_of(self, at: int, operands: Mapping[str, Value]) -> dict[str, Value]:
        opsets, functions = nodes.opsets_of(self.model), models.functions_of(self.model)
        try:
            results = results_of(self.region.nodes[at], operands, opsets, functions)
        except (CannotEvaluate, Unsupported) as error:
            raise CannotRerun(str(error)) from None
        return {name: to_value(y) for name, y in results.items()}
