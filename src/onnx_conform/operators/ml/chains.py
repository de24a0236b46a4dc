"""Two LabelEncoders in a row, which an optimiser may compose into one table."""

import json
from collections.abc import Iterator
from typing import Any

from onnx_conform.operators.declare import Family, Graph
from onnx_conform.operators.inputs import values
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType

_ITEMS: dict[str, list[Any]] = {"string": list("pqrstu"), "int64": [7, -2, 2**40, 0, 3, 11]}


def _encoder(line: str, keys: tuple[str, list[int]], results: tuple[str, list[int]], default: int | None) -> str:
    """Keys, values and the default are places in `_ITEMS`."""
    tables = {"keys": keys, "values": results}
    spelt = [
        f"{name}_{kind}s={json.dumps([_ITEMS[kind][at] for at in places])}" for name, (kind, places) in tables.items()
    ]
    if default is not None:
        spelt.append(f"default_{results[0]}={json.dumps(_ITEMS[results[0]][default])}")
    return line.replace("Encode", f"ai.onnx.ml.LabelEncoder<{', '.join(spelt)}>")


def two_label_encoders(dtype: DType) -> Iterator[Graph]:
    x = values(_ITEMS[dtype.onnx_name])
    for middle, last in (("string", "int64"), ("int64", "string"), ("int64", "int64")):
        # The second encoder lacks one of the first's values, and has one key that is none of them.
        for name, default in {"default_is_a_key": 5, "default_is_no_key": 4, "built_in_default": None}.items():
            first = _encoder("m = Encode(x)", (dtype.onnx_name, [0, 1, 2]), (middle, [2, 3, 0]), default)
            second = _encoder("y = Encode(m)", (middle, [0, 5, 2]), (last, [1, 2, 3]), 4)
            yield Graph(f"through_{middle}_to_{last}_{name}", f"{first}\n{second}", x=x)
        if middle == last:
            yield Graph("middle_read_twice", f"{first}\n{second}\nz = Concat<axis=0>(m, y)", x=x)


DECLARATIONS = [Family("two_label_encoders", 20, (dtypes.STRING, dtypes.I64), two_label_encoders)]
