"""The inputs that say how long others are: masks, positions and lengths."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np

from onnx_conform.diagnose.inputs.decoding import Decoding
from onnx_conform.diagnose.inputs.formulas import value_of
from onnx_conform.diagnose.inputs.signature import CACHES, Parameter
from onnx_conform.operators.input_roles import Role
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array, Shape

_HIDDEN = -10_000  # added to a score. Unlike minus infinity, it gives no NaN


@dataclass(frozen=True)
class Lengths:
    signature: list[Parameter]
    decoding: Decoding | None
    sizes: Mapping[str, int]

    def shape_of(self, parameter: Parameter) -> Shape:
        return tuple(value_of(size, self.sizes) for size in parameter.axes)

    def numbers(self, parameter: Parameter) -> Array | None:
        """The elements of a mask, a position or a length. None for an input that holds data."""
        row = self._row(parameter)
        return None if row is None else np.broadcast_to(row, self.shape_of(parameter))

    def _row(self, parameter: Parameter) -> Array | int | None:
        step, shape = self.decoding, self.shape_of(parameter)
        past = value_of(step.past, self.sizes) if step else 0
        if parameter.is_named("use_cache") and not parameter.dtype.is_float:
            return past > 0
        match parameter.role:
            case None:
                return None
            case role if role in CACHES:
                return None
            case Role.MASK | Role.BIAS:
                return self._mask(parameter, past)
            case Role.POSITIONS:
                return past + np.arange(shape[-1]) if shape else past
            case Role.PAST_LENGTH:
                return past
            case Role.LENGTHS:
                return self._length_of_its_owner(parameter)
        new = value_of(step.new, self.sizes) if step else self._length_of_its_owner(parameter)
        return {Role.NEW_LENGTH: new, Role.TOTAL_LENGTH: past + new, Role.LAST_POSITION: past + new - 1}[parameter.role]

    def _mask(self, mask: Parameter, past: int) -> Array:
        """Every token counts. Only the free rows of a buffer do not."""
        counts, step = np.array(True), self.decoding
        if step and step.is_buffer and mask in step.masks:
            counts = np.arange(self.shape_of(mask)[-1]) < past + value_of(step.new, self.sizes)
        if mask.role is Role.BIAS:
            return np.where(counts, 0, _HIDDEN)
        marks_the_padding = mask.dtype is dtypes.BOOL and mask.is_named("padding_mask")  # as PyTorch has it
        return counts != marks_the_padding

    def _length_of_its_owner(self, lengths: Parameter) -> int:
        """The length of the input that one node reads with it, or else of the input whose name is most like its own."""
        beside = [reader.node for reader in lengths.readers if reader.role]

        def nearness(other: Parameter) -> tuple[bool, bool, float]:
            is_read_with_it = any(reader.node is node for reader in other.readers for node in beside)
            likeness = SequenceMatcher(None, other.name, lengths.name).ratio()
            return is_read_with_it, len(other.axes) > 1, likeness

        data = [each for each in self.signature if each.role is None and each.axes]
        if (owner := max(data, key=nearness, default=None)) is None:
            return 1
        axes = list(owner.axes)
        if len(axes) > 1:
            axes.remove(lengths.axes[0] if lengths.axes and lengths.axes[0] in axes else axes[0])  # the batch
        # Among several the shortest is safe: padding may follow it.
        return min(value_of(size, self.sizes) for size in [size for size in axes if isinstance(size, str)] or axes)
