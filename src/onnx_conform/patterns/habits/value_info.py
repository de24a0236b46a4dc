"""What a file says of its inner values. All of it is true, since it comes from onnx's inference."""

from onnx import ModelProto

from onnx_conform.graph.declaring import describe_values, new_dimension_names, undeclared_constants
from onnx_conform.values import models


def value_info(model: ModelProto) -> None:
    """Describe every inner value, and the initializers too, as PyTorch does."""
    describe_values(model)
    for graph in models.every_graph(model.graph):
        graph.value_info.extend(undeclared_constants(graph))


def partial_value_info(model: ModelProto) -> None:
    """By turns, a value has no shape, a rank without sizes, no entry, and all but its first size."""
    describe_values(model)
    for graph in models.every_graph(model.graph):
        for at, info in reversed(list(enumerate(graph.value_info))):
            tensor = models.tensor_type(info.type)
            if at % 4 == 2:
                del graph.value_info[at]
            elif at % 4 == 0 and tensor.HasField("shape"):
                tensor.ClearField("shape")
            for dim in tensor.shape.dim[: None if at % 4 == 1 else 1]:
                dim.Clear()


def symbolic_value_info(model: ModelProto) -> None:
    """Each size has a name of its own, as when the inputs of a dynamic model have been fixed afterwards."""
    describe_values(model)
    fresh = new_dimension_names(model, "unk__")
    for graph in models.every_graph(model.graph):
        for dim in (dim for info in graph.value_info for dim in info.type.tensor_type.shape.dim):
            dim.dim_param = next(fresh)
