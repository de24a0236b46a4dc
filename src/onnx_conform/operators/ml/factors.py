"""What can vary in a node of ai.onnx.ml. Most attributes hold the fitted model, which is data."""

from onnx_conform.operators.factors import (
    Described,
    Factor,
    Part,
    classes,
    count_of,
    flags,
    forbid,
    one_of,
    presence,
    ranks,
    unpaired,
    whether,
)
from onnx_conform.operators.ml.scores import TRANSFORMS
from onnx_conform.operators.ml.trees.encoding import AGGREGATES
from onnx_conform.operators.sample import Sighting

_EXAMPLES = ranks(1, 2)
_TRANSFORM = one_of("post_transform", *TRANSFORMS)
_KERNEL = one_of("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
_LIBSVM = ("coefficients", "kernel_params", "rho", "support_vectors")
_NODES = ("nodes_featureids", "nodes_modes", "nodes_truenodeids", "nodes_falsenodeids")


def _fitted(*names: str) -> Part:
    return unpaired("they hold the fitted model", *names)


def _strings(name: str, *others: str) -> Factor:
    """In place of integers."""
    return whether(name, lambda seen: seen.has(name), *others)


def _in_either_form(name: str) -> Factor:
    return whether(name, lambda seen: seen.has(name) or seen.has(f"{name}_as_tensor"), f"{name}_as_tensor")


def _for_each_feature(*names: str) -> Factor:
    return whether("for_each_feature", lambda seen: any(len(seen.numbers(name)) > 1 for name in names), *names)


def _replaced(seen: Sighting) -> str:
    number = seen.value("replaced_value_float") or seen.value("replaced_value_int64")
    return "zero" if number == 0 else "number" if number == number else "nan"


def _form_of(prefix: str, ending: str = "s") -> Factor:
    names = [f"{prefix}_{kind}{ending}" for kind in ("int64", "float", "string")]
    return whether(f"{prefix}_tensor", lambda seen: seen.has(f"{prefix}_tensor"), *names)


def _by_ids(prefix: str) -> list[Part]:
    votes = (f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights"))
    return [
        ranks(2, 2),
        _TRANSFORM,
        _in_either_form("base_values"),
        _in_either_form("nodes_hitrates"),
        presence("nodes_missing_value_tracks_true"),
        whether("as_tensors", lambda seen: seen.has("nodes_values_as_tensor"), "nodes_values_as_tensor"),
        _fitted(*_NODES, *votes, f"{prefix}_weights_as_tensor", "nodes_treeids", "nodes_nodeids", "nodes_values"),
    ]


def _targets(name: str) -> Factor:
    return classes(name, ("one", "several"), lambda count: "one" if count == 1 else count and "several")


FACTORS: Described = {
    "ArrayFeatureExtractor": [ranks(1), ranks(1, 2, of="Y", name="index_rank")],
    "CastMap": [
        ranks(1, 1),
        one_of("cast_to", "TO_FLOAT", "TO_STRING", "TO_INT64"),
        one_of("map_form", "DENSE", "SPARSE"),
        whether("max_map", lambda seen: seen.value("max_map") != 1),
    ],
    "CategoryMapper": [_EXAMPLES, _fitted("cats_int64s", "cats_strings", "default_int64", "default_string")],
    "DictVectorizer": [ranks(1, 1), _strings("string_vocabulary", "int64_vocabulary")],
    "FeatureVectorizer": [_EXAMPLES, count_of("inputs", lambda seen: len(seen.inputs), "X", "inputdimensions")],
    "Imputer": [
        _EXAMPLES,
        _for_each_feature("imputed_value_floats", "imputed_value_int64s"),
        Factor("replaced", ("zero", "number", "nan"), _replaced, ("replaced_value_float", "replaced_value_int64")),
    ],
    "LabelEncoder": [
        _form_of("keys"),
        _form_of("values"),
        _form_of("default", ending=""),
        forbid("a default matches the values", lambda default_tensor, values_tensor: default_tensor > values_tensor),
    ],
    "LinearClassifier": [
        _EXAMPLES,
        _TRANSFORM,
        flags("multi_class"),
        _strings("classlabels_strings", "classlabels_ints"),
        _fitted("coefficients", "intercepts"),
    ],
    "LinearRegressor": [_EXAMPLES, _TRANSFORM, _targets("targets"), presence("intercepts"), _fitted("coefficients")],
    "Normalizer": [_EXAMPLES, one_of("norm", "MAX", "L1", "L2")],
    "OneHotEncoder": [flags("zeros"), _strings("cats_strings", "cats_int64s")],
    "SVMClassifier": [
        _EXAMPLES,
        _KERNEL,
        _TRANSFORM,
        _strings("classlabels_strings", "classlabels_ints"),
        whether("prob_a", lambda seen: seen.has("prob_a"), "prob_b"),
        _fitted(*_LIBSVM, "vectors_per_class"),
    ],
    "SVMRegressor": [_EXAMPLES, _KERNEL, _TRANSFORM, flags("one_class"), _fitted(*_LIBSVM, "n_supports")],
    "Scaler": [
        _for_each_feature("offset", "scale"),
        forbid(
            "only [N, F] and [F] have features", lambda for_each_feature, rank: for_each_feature and rank not in (1, 2)
        ),
    ],
    "TreeEnsemble": [
        ranks(2, 2),
        one_of("post_transform", *range(len(TRANSFORMS))),
        one_of("aggregate_function", 1, 0, 2, 3),
        _targets("n_targets"),
        [presence(name) for name in ("membership_values", "nodes_hitrates", "nodes_missing_value_tracks_true")],
        _fitted(*_NODES, "nodes_splits", "nodes_trueleafs", "nodes_falseleafs", "tree_roots"),
        _fitted("leaf_targetids", "leaf_weights"),
    ],
    "TreeEnsembleClassifier": [_by_ids("class"), _strings("classlabels_strings", "classlabels_int64s")],
    "TreeEnsembleRegressor": [_by_ids("target"), one_of("aggregate_function", *AGGREGATES), _targets("n_targets")],
    "ZipMap": [_EXAMPLES, _strings("classlabels_strings", "classlabels_int64s")],
}
