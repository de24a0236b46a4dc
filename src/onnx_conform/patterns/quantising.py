"""Put QuantizeLinear and DequantizeLinear around a pattern's nodes, as quantising tools do."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from onnx import NodeProto

from onnx_conform.bounds import formats
from onnx_conform.graph.nodes import rewired
from onnx_conform.operators.building import parse
from onnx_conform.patterns.operands import Operand, number, numbers, whole
from onnx_conform.patterns.pattern import Mutant
from onnx_conform.patterns.sketch import Sketch
from onnx_conform.values import dtypes, models
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import ceil_div

WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_FIRST_OPSET, _FIRST_OPSET_WITH_MORE_TYPES = 10, 21
_ONLY_FIRST_INPUT = {"Resize", "Clip", "Pad", "Pow", "BatchNormalization", "Dropout"}  # the others are settings
_OTHER_SIGN = {"u": "i", "i": "u"}
# Eight-bit weights keep to seven bits, as tools advise: two full products saturate a common x86 instruction.
_WEIGHT_RANGES = {"i8": (-63, 63), "u8": (0, 255), "i16": (-9999, 9999), "i4": (-8, 7)}


@dataclass(frozen=True)
class Grid:
    """How a graph is quantised.

    result: the grid of what a node makes, beside that of its first input.
    edges: "integer" feeds and returns the integers. "dequantise" quantises no result, and "quantise" no input.
    """

    type: str = "u8"
    scale: Literal["fitted", "power_of_two", "negative", "f16"] = "fitted"
    zero: Literal["odd", "zero", "absent", "lowest", "highest"] = "odd"
    result: Literal["same", "fitted", "other_zero", "other_type", "saturating"] = "fitted"
    per: Literal["tensor", "axis", "block"] = "tensor"
    edges: Literal["float", "integer", "dequantise", "quantise"] = "float"
    weights: Literal["i8", "u8", "i16", "i4", "per_channel", "along_inputs", "float"] = "i8"
    bias: Literal["product", "own_scale", "float", "absent"] = "product"

    @property
    def is_basic(self) -> bool:
        """Whether opset 13 can spell it. There, only a zero point can ask for another type than uint8."""
        needs_attribute = self.zero == "absent" and (self.type != "u8" or self.result == "other_type")
        is_bytes = self.type in ("u8", "i8", "i32") and self.weights not in ("i16", "i4")
        return is_bytes and self.per != "block" and not needs_attribute


@dataclass(frozen=True)
class _Steps:
    """One tensor's grid. Its constants are named after `owner`, so that tensors on the same grid share them."""

    owner: str
    dtype: DType
    scale: float
    zero: int | None


def quantised_form(sketch: Sketch) -> Iterator[Mutant]:
    is_plain = not any(node.op_type.endswith("uantizeLinear") or any(models.subgraphs(node)) for node in sketch.nodes)
    if is_plain and sketch.opset >= _FIRST_OPSET and sketch.sample:
        for name, grid in {"quantised_u8": Grid(), "quantised_i8": Grid("i8", weights="per_channel")}.items():
            if len((mutant := quantised(sketch, grid)).nodes) > len(sketch.nodes):
                yield name, mutant


def quantised(sketch: Sketch, grid: Grid) -> Sketch:
    return _Quantiser(sketch, grid).result()


@dataclass
class _Quantiser:
    sketch: Sketch
    grid: Grid
    nodes: list[NodeProto] = field(default_factory=list)
    operands: dict[str, Operand] = field(default_factory=dict)
    steps: dict[str, _Steps] = field(default_factory=dict)  # by the tensor's name
    weight_scales: dict[str, Operand] = field(default_factory=dict)
    stand_ins: dict[str, str] = field(default_factory=dict)  # what readers take in place of a tensor

    def result(self) -> Sketch:
        sketch, grid = self.sketch, self.grid
        for node in sketch.nodes:
            if grid.bias == "absent" and node.op_type in WEIGHTED:
                node = rewired(node, node.input[:2])
            taken = node.input[:1] if node.op_type in _ONLY_FIRST_INPUT else node.input
            for at, name in enumerate(taken):
                if name in sketch.operands and name not in self.stand_ins and self._is_float(name):
                    self._operand(node, at, name)
            self.nodes.append(rewired(node, [self.stand_ins.get(name, name) for name in node.input]))
            for name in node.output if grid.edges != "dequantise" else ():
                if self._is_float(name):
                    self._pair(name, self._result_steps(node, name))
        outputs = [
            f"{y}_q" if grid.edges == "integer" and y in self.steps else self.stand_ins.get(y, y)
            for y in sketch.outputs
        ]
        dtype = dtypes.F16 if grid.scale == "f16" else sketch.dtype
        opset = max(sketch.opset, 0 if grid.is_basic and dtype is dtypes.F32 else _FIRST_OPSET_WITH_MORE_TYPES)
        blank = replace(sketch, nodes=(), outputs=(), opset=opset, dtype=dtype)
        return blank.changed(*self.nodes, outputs=outputs, operands=self.operands)

    def _is_float(self, name: str) -> bool:
        return name in self.sketch.sample and self.sketch.sample[name].dtype.is_float

    def _operand(self, node: NodeProto, at: int, name: str) -> None:
        x = self.sketch.operands[name]
        if not x.recipe:
            return
        if x.is_constant and node.op_type in WEIGHTED and at:
            (self._weights if at == 1 else self._bias)(node, name, x)
        elif self.grid.edges != "quantise":
            steps = self._fitted(name)
            if self.grid.result == "same":
                steps = next(iter(self.steps.values()), steps)
            self._pair(name, steps)
            if steps.dtype.is_integer and (x.is_constant or self.grid.edges in ("integer", "dequantise")):
                low, high = _levels(steps.dtype)
                stored = whole(low, high, " ".join(x.dims), steps.dtype)
                self.operands[f"{name}_q"] = replace(stored, is_constant=x.is_constant)

    def _reach(self, name: str) -> float:
        values = np.abs(self.sketch.sample[name].numbers())
        return float(values[values < 1e4].max(initial=0)) or 1.0  # not an attention mask's

    def _fitted(self, name: str) -> _Steps:
        dtype = dtypes.by_name(self.grid.type)
        low, high = _levels(dtype)
        scale = float(f"{2 * self._reach(name) / (high - low):.1e}")  # two digits, which no machine's rounding changes
        if self.grid.scale in ("power_of_two", "f16"):
            scale = 2.0 ** np.ceil(np.log2(scale))
        odd = (low + high) // 2 - (high - low) // 16 | 1
        zero = {"odd": odd, "zero": 0, "absent": None, "lowest": low, "highest": high}[self.grid.zero]
        if dtype.is_float or dtype is dtypes.I32:  # the spec gives these no other zero point
            zero = zero and 0
        return _Steps(name, dtype, -scale if self.grid.scale == "negative" else scale, zero)

    def _result_steps(self, node: NodeProto, name: str) -> _Steps:
        own = self._fitted(name)
        before = next((self.steps[each] for each in node.input if each in self.steps), own)
        match self.grid.result:
            case "same":
                return before
            case "other_zero":
                return replace(before, owner=name, zero=_levels(own.dtype)[1] // 3 * own.dtype.is_integer)
            case "other_type":
                other = dtypes.by_name(
                    _OTHER_SIGN[own.dtype.name[0]] + own.dtype.name[1:] if own.dtype.is_integer else "i8"
                )
                return replace(own, dtype=other, zero=own.zero and sum(_levels(other)) // 2)
            case "saturating":
                return replace(own, scale=own.scale / 4)
        return own

    def _pair(self, name: str, steps: _Steps) -> None:
        self.steps[name], self.stand_ins[name] = steps, f"{name}_dq"
        owner, shape = steps.owner if self.grid.per == "tensor" else name, self.sketch.sample[name].shape
        dims, attributes = "", []
        if self.grid.per == "axis" and len(shape) > 1:
            dims, attributes = str(shape[1]), ["axis=1"]
        elif self.grid.per == "block" and len(shape) > 1:
            dims, attributes = " ".join(map(str, (*shape[:-1], ceil_div(shape[-1], 2)))), ["axis=-1", "block_size=2"]
        self.operands[f"{owner}_scale"] = numbers(dims, *(steps.scale * n for n in ((1, 2, 1.5) if dims else (1,))))
        settings = f"{owner}_scale"
        if steps.zero is not None:
            self.operands[f"{owner}_zero"] = number(steps.zero, dims).of(steps.dtype)
            settings += f", {owner}_zero"
        typed = [f"output_dtype={steps.dtype.code}"] if steps.zero is None and steps.dtype is not dtypes.U8 else []
        self.nodes += parse(
            f"{name}_q = QuantizeLinear{_spelt(attributes + typed)}({name}, {settings});"
            f"{name}_dq = DequantizeLinear{_spelt(attributes)}({name}_q, {settings})"
        )

    def _weights(self, node: NodeProto, name: str, x: Operand) -> None:
        kind = self.grid.weights
        if kind == "float":
            return
        stored = kind if kind in _WEIGHT_RANGES else "i8"
        low, high = _WEIGHT_RANGES[stored]
        step = float(f"{2 * self._reach(name) / (high - low):.1e}")
        scale, axis = number(step), None
        if kind not in _WEIGHT_RANGES and len(x.dims) > 1:
            outputs, inputs = {"Conv": (0, 1), "ConvTranspose": (1, 0)}.get(node.op_type, (-1, -2))
            axis = (outputs if kind == "per_channel" else inputs) % len(x.dims)
            scale = numbers(x.dims[axis], step, step / 2, step * 0.75)
        self.weight_scales[name] = scale
        zero = number(121 if stored == "u8" else 0).shaped(*scale.dims)
        self._stored(name, whole(low, high, " ".join(x.dims), dtypes.by_name(stored)), scale, zero, axis)

    def _bias(self, node: NodeProto, name: str, x: Operand) -> None:
        before, scale = self.steps.get(node.input[0]), self.weight_scales.get(node.input[1])
        if before is None or scale is None or self.grid.bias == "float" or self.grid.scale == "f16":
            return
        if self.grid.weights == "along_inputs" or x.dims[-1:] != scale.dims:
            scale = number(float(scale.numbers[0]))
        factor = np.float32(before.scale * (3 if self.grid.bias == "own_scale" else 1))
        scale = scale.holding(*(float(factor * np.float32(each)) for each in scale.numbers))
        most = min(int(self._reach(name) / abs(float(scale.numbers[0]))), 2**23)
        stored = whole(-most, most, " ".join(x.dims), dtypes.I32)
        self._stored(name, stored, scale, number(0).shaped(*scale.dims), len(x.dims) - 1 if scale.dims else None)

    def _stored(self, name: str, integers: Operand, scale: Operand, zero: Operand, axis: int | None) -> None:
        self.stand_ins[name] = f"{name}_dq"
        self.operands |= {
            f"{name}_q": integers.constant(),
            f"{name}_scale": scale,
            f"{name}_zero": zero.of(integers.dtype),
        }
        along = _spelt([] if axis is None else [f"axis={axis}"])
        self.nodes += parse(f"{name}_dq = DequantizeLinear{along}({name}_q, {name}_scale, {name}_zero)")


def _levels(dtype: DType) -> tuple[int, int]:
    """The range that is used. float32 holds every integer of it."""
    low, high = formats.extremes(dtype)
    return max(int(low), -(2**20)), min(int(high), 2**20)


def _spelt(attributes: list[str]) -> str:
    return f"<{', '.join(attributes)}>" if attributes else ""
