"""The values that a fitted model of ai.onnx.ml tells apart, for each column of its inputs.

Normal noise would be in no category, and would take the same few paths through a tree fitted to real units.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from onnx_conform.graph.nodes import attributes_of
from onnx_conform.values import models

Column = tuple[str, int]  # an input, and a place on its last axis
_KEEP_COLUMNS = ("Cast", "Flatten", "Identity", "Imputer", "Reshape", "Squeeze", "Unsqueeze")
_CATEGORIES = ("cats_", "keys_", "classes_strings")
_DEVIATIONS = np.linspace(-2, 2, 41)


def is_fitted(graph: onnx.GraphProto) -> bool:
    return any(node.domain == models.ML_DOMAIN for node in graph.node)


def telling_values(graph: onnx.GraphProto) -> dict[Column, list[Any]]:
    """The values that the model tells apart, for each column that reaches a fitted node unchanged."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    columns = {info.name: [(info.name, at) for at in range(_width(info))] for info in models.fed_inputs(graph)}
    found: dict[Column, list[Any]] = defaultdict(list)
    for node in graph.node:
        if not (node.input and node.input[0] in columns):
            continue
        read, attributes = columns[node.input[0]], attributes_of(node)
        for at, values in _told_apart(node, attributes, len(read)) if node.domain == models.ML_DOMAIN else ():
            if 0 <= at < len(read):
                found[read[at]] += values
        picks_columns = node.op_type == "ArrayFeatureExtractor" or attributes.get("axis") in (1, -1)
        if node.op_type in _KEEP_COLUMNS:
            columns[node.output[0]] = read
        elif node.op_type in ("ArrayFeatureExtractor", "Gather") and picks_columns and node.input[1] in constants:
            places = numpy_helper.to_array(constants[node.input[1]]).ravel()
            columns[node.output[0]] = [read[at] for at in places if -len(read) <= at < len(read)]
        elif node.op_type == "Concat" and picks_columns and all(name in columns for name in node.input):
            columns[node.output[0]] = [column for name in node.input for column in columns[name]]
    return {column: values for column, values in found.items() if values}


def _width(info: onnx.ValueInfoProto) -> int:
    sizes = info.type.tensor_type.shape.dim
    return sizes[-1].dim_value if len(sizes) > 1 else 1


def _told_apart(node: onnx.NodeProto, attributes: dict[str, Any], width: int) -> Iterator[tuple[int, list[Any]]]:
    if node.op_type.startswith("TreeEnsemble"):
        yield from _around_thresholds(attributes)
    elif node.op_type == "Scaler":
        offsets, scales = (np.resize(attributes.get(name) or [0], width) for name in ("offset", "scale"))
        yield from ((at, list(offsets[at] + _DEVIATIONS / scales[at])) for at in range(width) if scales[at])
    elif node.op_type in ("CategoryMapper", "LabelEncoder", "OneHotEncoder"):
        categories = [each for name, x in attributes.items() if name.startswith(_CATEGORIES) for each in _as_list(x)]
        yield from ((at, categories) for at in range(width))


def _around_thresholds(attributes: dict[str, Any]) -> Iterator[tuple[int, list[Any]]]:
    names = ("nodes_values", "nodes_values_as_tensor", "nodes_splits")
    thresholds = _as_list(next((attributes[name] for name in names if name in attributes), []))
    takes_nan = attributes.get("nodes_missing_value_tracks_true") or [0] * len(thresholds)
    modes = _as_list(attributes.get("nodes_modes", []))
    nodes = zip(modes, attributes.get("nodes_featureids", []), thresholds, takes_nan)
    for mode, feature, threshold, may_be_nan in nodes:
        if mode != "LEAF":
            step = max(abs(threshold), 1) / 8
            yield feature, [threshold - step, threshold, threshold + step, *([np.nan] if may_be_nan else [])]


def _as_list(value: Any) -> list[Any]:
    """Later versions hold some of these lists as tensors."""
    return list(numpy_helper.to_array(value).tolist() if isinstance(value, onnx.TensorProto) else value)


def map_keys(graph: onnx.GraphProto, name: str) -> list[Any]:
    """The keys of the vocabulary that reads the input, or else the first keys that fit a CastMap."""
    attributes = next((attributes_of(node) for node in graph.node if name in node.input), {})
    vocabulary = attributes.get("string_vocabulary") or attributes.get("int64_vocabulary")
    return list(dict.fromkeys(vocabulary or range(attributes.get("max_map", 1))))
