"""Evaluate a graph while it is being built, so that each node is worked out once."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace

import onnx

from onnx_conform.oracle.evaluate import Evaluation, Held
from onnx_conform.oracle.expect import Answer, answer_from
from onnx_conform.values.tensors import Value


@dataclass(frozen=True)
class Tentative:
    evaluation: Evaluation
    values: dict[str, Held]  # the node's new operands and its results


class Stepwise:
    """Call it inside `np.errstate(all="ignore")`."""

    def __init__(self, opsets: Mapping[str, int]) -> None:
        self._evaluation, self._opsets = Evaluation({}, is_reading=False), opsets
        self.values: dict[str, Held] = {}

    def attempt(self, node: onnx.NodeProto, operands: Mapping[str, Held]) -> Tentative:
        """It leaves no trace until it is accepted. Raises `CannotEvaluate`."""
        evaluation, values = replace(self._evaluation, rules_used=dict(self._evaluation.rules_used)), dict(operands)
        evaluation.run_nodes([node], ChainMap(values, self.values), self._opsets)
        return Tentative(evaluation, values)

    def accept(self, step: Tentative) -> None:
        self._evaluation = step.evaluation
        self.values |= step.values

    def answer(self, model: onnx.ModelProto, inputs: list[Value]) -> Answer:
        """What `expect` would give for the model of the accepted nodes."""
        outputs = [self.values[info.name] for info in model.graph.output]
        return answer_from(replace(self._evaluation, outputs=outputs), model, inputs)
