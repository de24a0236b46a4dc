"""Some operators of ai.onnx.ml may give one example as [1, C] or as [C]. These say what can still follow from that."""

import numpy as np
import onnx

from onnx_conform.bounds.val import Item, Val
from onnx_conform.values import models


def is_one(item: Item) -> bool:
    return isinstance(item, Val) and item.ndim > 1 and item.shape[0] == 1


def is_immaterial(node: onnx.NodeProto, inputs: list[Item]) -> bool:
    """Whether the node gives the same elements with the axis as without."""
    if node.op_type == "Reshape":  # unless it copies a size
        return isinstance(sizes := inputs[-1], Val) and sizes.ndim == 1 and bool(np.all(sizes.data != 0))
    return node.domain == models.ML_DOMAIN or node.op_type in ("Cast", "Identity")
