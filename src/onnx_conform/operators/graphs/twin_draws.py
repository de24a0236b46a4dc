"""Random nodes that look alike, which an optimiser may take for a common subexpression."""

from collections.abc import Iterator

from onnx_conform.operators.declare import Family, Graph
from onnx_conform.operators.general.randomness import DRAWS
from onnx_conform.operators.inputs import distinct
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType


def _twins(node: str) -> str:
    return f"a = {node}\nb = {node}\ny = Less(a, b)"


def cases(dtype: DType) -> Iterator[Graph]:
    for name in ("Uniform", "Normal"):
        yield Graph(name.lower(), _twins(f"Random{name}<shape=[{DRAWS}], dtype=$T>()"))
        yield Graph(f"{name.lower()}_like", _twins(f"Random{name}Like(x)"), x=distinct(DRAWS))


DECLARATIONS = [Family("twin_draws", 18, (dtypes.F32,), cases)]
