"""Whether a tensor is what a model declares. Each check raises a ValueError that says how it is not."""

from collections.abc import Sequence

import onnx

from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Shape, Tensor, Value, describe

DeclaredShape = Sequence[int | str] | None  # None if not even the rank is declared


def shape_of(declared: onnx.TypeProto.Tensor) -> DeclaredShape:
    """A dimension without a size is given by its name, or else as "?"."""
    sizes = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param or "?" for dim in declared.shape.dim]
    return sizes if declared.HasField("shape") else None


def conflict(one: DeclaredShape, other: DeclaredShape) -> bool:
    """Whether they differ in rank, or in a size that both fix."""
    if one is None or other is None:
        return False
    return len(one) != len(other) or any(
        isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(one, other)
    )


def require_type(held: DType, declared: onnx.TypeProto.Tensor) -> None:
    if held is not (dtype := dtypes.by_code(declared.elem_type)):
        raise ValueError(f"holds {held.name}, but the model declares {dtype.name}")


def require_shape(dtype: DType, shape: Shape, declared: onnx.TypeProto.Tensor) -> None:
    if (sizes := shape_of(declared)) is not None and conflict(sizes, shape):
        raise ValueError(
            f"holds {describe(dtype, shape)}, but the model declares the shape [{', '.join(map(str, sizes))}]"
        )


def require_one_size_a_name(inputs: list[onnx.ValueInfoProto], values: list[Value]) -> None:
    """A backend may rely on two dimensions of one name being equal."""
    seen: dict[str, tuple[int, str]] = {}
    for info, value in zip(inputs, values):
        for dim, size in zip(info.type.tensor_type.shape.dim, value.shape if isinstance(value, Tensor) else ()):
            first, owner = seen.setdefault(dim.dim_param, (size, info.name))
            if dim.dim_param.isidentifier() and size != first:
                raise ValueError(f"the dimension {dim.dim_param} is {first} in {owner!r}, but {size} in {info.name!r}")
