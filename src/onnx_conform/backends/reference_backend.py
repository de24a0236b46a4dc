"""onnx.reference, the Python evaluator that ships with onnx."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from onnx_conform.backends.base import Inference, Job, Origin
from onnx_conform.backends.description import Implied
from onnx_conform.backends.module_backend import declining, outputs_of
from onnx_conform.suite.records import ValueRecord
from onnx_conform.support.errors import Unsupported, with_causes
from onnx_conform.support.toml_config import Section
from onnx_conform.values.tensors import Tensor, Value

# It says so with every kind of exception. Python's own "unsupported operand" and "not supported between" are faults.
_DECLINED = re.compile(
    r"does not support (?!item )|(?:is|are) not (?:supported|implemented)|Not implemented for"
    r"|No implementation for operator|Unknown activation function|Invalid coordinate_transformation_mode"
)


class Options(Section):
    pass


class Adapter:
    optimises = False

    def __init__(self, options: Options, origin: Origin) -> None:
        self.version = onnx.__version__
        self.settings: dict[str, Any] = {}
        self.files: list[str] = []
        self.implied = Implied(max_opset=onnx.defs.onnx_opset_version())
        warnings.simplefilter("ignore")
        np.seterr(all="ignore")

    def prepare(self, job: Job) -> Inference:
        with _refusals():
            evaluator = ReferenceEvaluator(onnx.load_from_string(job.model))
        record = job.case.record.data_sets[0]
        names = [str(value.name) for value in record.inputs]

        def run(inputs: list[Value], _: int) -> list[Value]:
            with _refusals(), _root_cause():
                outputs = outputs_of(evaluator.run(None, dict(zip(names, job.as_python(inputs)))))
            return [_unwrapped(output, about) for output, about in zip(outputs, record.outputs, strict=True)]

        return run


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        with declining():
            yield
    except (ImportError, AssertionError, RuntimeError, TypeError, ValueError) as error:
        if isinstance(error, ImportError) or _DECLINED.search(str(error)):  # such as Pillow, for ImageDecoder
            raise Unsupported(with_causes(error)) from None
        raise


@contextmanager
def _root_cause() -> Iterator[None]:
    """The evaluator wraps what went wrong in a TypeError that lists only the argument types."""
    try:
        yield
    except TypeError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise cause from None


def _unwrapped(value: Value, about: ValueRecord) -> Value:
    """The evaluator's Optional operator spells its result as a list of one."""
    if about.optional and isinstance(value, list) and len(value) == 1:
        is_the_sequence_itself = about.kind == "sequence" and isinstance(value[0], Tensor)
        return value if is_the_sequence_itself else value[0]
    return value
