"""Whether a tensor is what a model declares. Each check raises a ValueError that says how it is not."""

import onnx

from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Shape, Tensor, Value, describe


def require_type(held: DType, declared: onnx.TypeProto.Tensor) -> None:
    if held is not (dtype := dtypes.by_code(declared.elem_type)):
        raise ValueError(f"holds {held.name}, but the model declares {dtype.name}")


def require_shape(dtype: DType, shape: Shape, declared: onnx.TypeProto.Tensor) -> None:
    sizes = [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in declared.shape.dim]
    fits = len(sizes) == len(shape) and all(size in (None, actual) for size, actual in zip(sizes, shape))
    if declared.HasField("shape") and not fits:
        names = [dim.dim_param or ("?" if size is None else str(size)) for dim, size in zip(declared.shape.dim, sizes)]
        raise ValueError(f"holds {describe(dtype, shape)}, but the model declares the shape [{', '.join(names)}]")


def require_one_size_a_name(inputs: list[onnx.ValueInfoProto], values: list[Value]) -> None:
    """A backend may rely on two dimensions of one name being equal."""
    seen: dict[str, tuple[int, str]] = {}
    for info, value in zip(inputs, values):
        for dim, size in zip(info.type.tensor_type.shape.dim, value.shape if isinstance(value, Tensor) else ()):
            first, owner = seen.setdefault(dim.dim_param, (size, info.name))
            if dim.dim_param.isidentifier() and size != first:
                raise ValueError(f"the dimension {dim.dim_param} is {first} in {owner!r}, but {size} in {info.name!r}")
