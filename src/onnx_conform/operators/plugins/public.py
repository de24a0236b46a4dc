"""What a plugin declares its operators with. `onnx_conform` exports these. They are checked when it is loaded."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import onnx
from numpy.typing import DTypeLike, NDArray


@dataclass(frozen=True)
class Tolerance:
    """An element is right if it is within `atol + rtol * abs(true)` of the true value."""

    rtol: float
    atol: float = 0.0


@dataclass(frozen=True, eq=False)
class NumpyReference:
    """An operator's meaning as Python code.

    function: takes the inputs in order and every attribute by keyword, and gives an array or a tuple of them. Floats
        come as float64, and what a node leaves out comes as None. It must raise `ValueError` for an invalid node.
    tolerances: one for each float type that an output may have, as in `{np.float32: Tolerance(1e-5, 1e-6)}`.
        Integers and booleans must be exact.
    """

    function: Callable[..., NDArray[Any] | tuple[NDArray[Any], ...]]
    tolerances: Mapping[DTypeLike, Tolerance] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Example:
    """One valid node with its inputs. It becomes a case, and one more for each other float type of its first input.

    name: the last part of the cases' ids.
    inputs: numpy arrays, in the schema's order. None leaves an optional one out.
    output_shapes: one for each output that the node has. The reference is checked against them.
    constants: the schema's names of the inputs that are initializers. The others are fed.
    """

    name: str
    inputs: Sequence[NDArray[Any] | None]
    output_shapes: Sequence[Sequence[int]]
    _: KW_ONLY
    attributes: Mapping[str, Any] = field(default_factory=dict)
    constants: Collection[str] = ()


@dataclass(frozen=True, eq=False)
class CustomOperator:
    """An operator from outside the standard. The entry point names one of these, or a list of them.

    schema: its domain, name, version, inputs, outputs, types and attributes.
    reference: what it computes. A function of standard operators gets our error bounds, and needs no tolerance.
    """

    schema: onnx.defs.OpSchema
    reference: onnx.FunctionProto | NumpyReference
    examples: Sequence[Example]
