"""Ask the oracle about a caller's model, and say how much of its answer binds."""

import threading
from dataclasses import dataclass

import numpy as np
import onnx

from onnx_conform.api.arguments import Inputs, Model, model_of, values_of
from onnx_conform.bounds import long_sums
from onnx_conform.oracle.evaluate import CannotEvaluate
from onnx_conform.oracle.expect import Answer
from onnx_conform.sources.own_case import checked_answer, gaps_in
from onnx_conform.support.errors import ConformError, Unsupported
from onnx_conform.support.system import this_process
from onnx_conform.support.text import one_line
from onnx_conform.values import models
from onnx_conform.values.expected import UNCHECKED
from onnx_conform.values.tensors import Value, leaves

_oracle = threading.RLock()  # mpmath changes its precision as it works


def _free_the_oracle() -> None:
    """The thread that held it is not in a forked process."""
    global _oracle
    _oracle = threading.RLock()


this_process.after_each_fork(_free_the_oracle)


@dataclass(frozen=True)
class Answered:
    model: onnx.ModelProto
    inputs: list[Value]
    answer: Answer

    @property
    def gaps(self) -> dict[int, str]:
        """Say for each output what is not checked in it, and why."""
        return gaps_in([info.name for info in self.model.graph.output], self.answer)

    def binds(self, position: int) -> bool:
        """Whether some wrong value in this output would fail a backend."""
        output = self.answer.outputs[position]
        if output.check.basis or position in self.answer.too_wide:
            return False
        return output.interval is None or not np.all(output.interval.flags & UNCHECKED)

    @property
    def checks_something(self) -> bool:
        """An empty output counts only where all are empty, and so have nothing but their shapes."""
        outputs = self.answer.outputs
        filled = [at for at, y in enumerate(outputs) if any(x.data.size for x in leaves(y.value))]
        return any(map(self.binds, filled or range(len(outputs))))


def ask_the_oracle(given: Model, inputs: Inputs | None) -> Answered:
    model = model_of(given)
    long_sums.ask_for(model)
    values = values_of(inputs, model.graph)
    try:
        with _oracle:
            return Answered(model, values, checked_answer(model, values))
    except (Unsupported, CannotEvaluate, ValueError, *models.CHECKER_ERRORS) as error:
        raise ConformError(one_line(str(error), 1000)) from None
