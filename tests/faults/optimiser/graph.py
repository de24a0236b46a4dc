"""A model's main graph, and what an optimiser knows of it before it runs. Each fact is worked out when first asked."""

import copy
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import numpy_helper

from faults.backend import NEWEST, version_and_attributes
from faults.optimiser import names
from onnx_conform.oracle import nodes
from onnx_conform.values import models
from onnx_conform.values.tensors import Array

Shape: TypeAlias = tuple[int | str, ...]  # equal strings are equal sizes
_NUMBER_ATTRIBUTES = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}


@dataclass(eq=False)
class Step:
    proto: onnx.NodeProto
    opsets: nodes.Opsets

    def __post_init__(self) -> None:
        is_standard = self.proto.domain in (*models.DEFAULT_DOMAINS, NEWEST)
        self.op = self.proto.op_type if is_standard else f"{self.proto.domain}.{self.proto.op_type}"
        self.inputs, self.outputs = list(self.proto.input), list(self.proto.output)

    def __getitem__(self, attribute: str) -> Any:
        """With the schema's default."""
        return self._version_and_attributes[1].get(attribute)

    def input(self, position: int) -> str:
        return self.inputs[position] if position < len(self.inputs) else ""

    @property
    def x(self) -> str:
        return self.inputs[0]

    @property
    def y(self) -> str:
        return self.outputs[0]

    @property
    def version(self) -> int:
        return self._version_and_attributes[0]

    @cached_property
    def captured(self) -> set[str]:
        return names.captured_by(self.proto)

    @cached_property
    def _version_and_attributes(self) -> tuple[int, dict[str, Any]]:
        return version_and_attributes(self.proto, self.opsets)


class Source:
    """The model as it was given. No sound rule changes a value's type, so these facts outlive the edits."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, self.opsets = model, nodes.opsets_of(model)
        self.steps = [Step(node, self.opsets) for node in model.graph.node]
        self.outputs = {output.name for output in model.graph.output}

    @cached_property
    def constants(self) -> dict[str, Array]:
        """An initializer that is also an input is only a default."""
        graph = self.model.graph
        inputs = {value.name for value in graph.input}
        constants = {x.name: numpy_helper.to_array(x) for x in graph.initializer if x.name not in inputs}
        for step in self.steps:
            for given in step.proto.attribute if step.op == "Constant" else ():
                if given.name == "value":
                    constants[step.y] = numpy_helper.to_array(given.t)
                elif given.name in _NUMBER_ATTRIBUTES:
                    constants[step.y] = np.array(step[given.name], _NUMBER_ATTRIBUTES[given.name])
        return constants

    @cached_property
    def types(self) -> dict[str, onnx.TypeProto.Tensor]:
        graph = self.model.graph
        with suppress(onnx.shape_inference.InferenceError):
            graph = onnx.shape_inference.infer_shapes(self.model).graph
        return {value.name: value.type.tensor_type for value in (*graph.value_info, *graph.output, *graph.input)}


@dataclass
class Graph:
    source: Source
    steps: list[Step]
    written: dict[str, Array] = field(default_factory=dict)  # constants that rules have made or overwritten
    edits: int = 0

    @cached_property
    def constants(self) -> dict[str, Array]:
        return self.source.constants | self.written

    @cached_property
    def producers(self) -> dict[str, Step]:
        return {name: step for step in self.steps for name in step.outputs if name}

    @cached_property
    def readers(self) -> defaultdict[str, set[Step]]:
        readers = defaultdict(set)
        for step in self.steps:
            for name in step.inputs:
                readers[name].add(step)
        return readers

    @cached_property
    def captured(self) -> set[str]:
        return {name for step in self.steps for name in step.captured}

    def is_used(self, name: str) -> bool:
        return bool(name and (self.readers[name] or name in self.captured or name in self.source.outputs))

    def model(self) -> onnx.ModelProto:
        model = copy.deepcopy(self.source.model)
        kept = [x for x in self.source.model.graph.initializer if x.name not in self.written]
        del model.graph.node[:], model.graph.initializer[:]
        model.graph.node.extend(x.proto for x in self.steps if not (x.op == "Constant" and x.y in self.written))
        model.graph.initializer.extend([*kept, *(numpy_helper.from_array(x, name) for name, x in self.written.items())])
        return model
