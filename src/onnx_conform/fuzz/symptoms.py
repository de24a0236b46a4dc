"""How a case fails, without the particulars of that case."""

import re
from typing import NamedTuple

from msgspec import structs

from onnx_conform.expectations.reasons import gist
from onnx_conform.operators import OPERATORS
from onnx_conform.results.records import Result
from onnx_conform.values.checks import KINDS_OF_ELEMENTS

_VALUE_NAME = re.compile(r"(?<= )\((?:[a-z]\w*)?\)|\b[vxkp]\d\w*")  # in brackets, or as we name those that we draw


class Symptom(NamedTuple):
    word: str
    detail: str = ""
    is_mismatch: bool = False


def symptom_of(result: Result) -> Symptom:
    if result.kind:
        return Symptom("wrong" if result.kind in KINDS_OF_ELEMENTS else f"wrong_{result.kind}", is_mismatch=True)
    if result.status != "error":
        return Symptom(result.status)
    # onnx's shape inference has the same words for every operator, and goes on to what follows from the first error.
    head, *inferred = result.message.split("(op_type:")
    message = _VALUE_NAME.sub("", head + "".join(each.partition("):")[2] for each in inferred[:1]))
    first = structs.replace(result, message=message, ops=tuple(name for _, name in OPERATORS))
    detail = re.sub(r"\d+", "", gist(first, 400))
    return Symptom("error", detail)
