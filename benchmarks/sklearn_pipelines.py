"""Does the oracle agree with scikit-learn on real pipelines, as skl2onnx converts them?

    pip install -e ".[sklearn]"
    python benchmarks/sklearn_pipelines.py [--keep DIR]

Each pipeline is fitted to seeded data and asked about rows that it has not seen. Every label must be the oracle's, and
every number inside the oracle's bound. `--keep` writes each model with scikit-learn's own answers, as a folder that
`run` and `diagnose` take. tests/data/sklearn was written so.

No random forest here meets a missing value: skl2onnx 1.20 drops the direction that it takes.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import skl2onnx
from skl2onnx.common import data_types
from sklearn import (
    compose,
    datasets,
    ensemble,
    feature_extraction,
    feature_selection,
    impute,
    linear_model,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline

from onnx_conform.oracle.expect import expect
from onnx_conform.sources.protos import value_proto
from onnx_conform.values import models
from onnx_conform.values.compare import compare
from onnx_conform.values.expected import UNCHECKED, Expected
from onnx_conform.values.tensors import Tensor, Value, converted, from_python

_FITTED, _ASKED, _FEATURES = 120, 24, 5
_NAMES = np.array(["pear", "apple", "fig", "lime"])
_WORDS = np.array(["red", "green", "blue", "grey", "pink"])
_FEW: dict[str, Any] = {"n_estimators": 5, "max_depth": 3, "random_state": 0}
_ROUNDS: dict[str, Any] = {"max_iter": 5, "max_depth": 3, "min_samples_leaf": 5}


@dataclass
class Pipeline:
    name: str
    estimator: Any
    classes: int = 0
    targets: int = 1
    data: str = "floats"  # or "missing", "integers", "strings", "dict"
    has_names: bool = False  # for its classes
    has_zipmap: bool = False


def pipelines() -> list[Pipeline]:
    scaler, logistic = preprocessing.StandardScaler, linear_model.LogisticRegression
    columns = compose.ColumnTransformer(
        [("a", scaler(), [0, 3]), ("b", preprocessing.Binarizer(threshold=0.5), [1, 4])]
    )
    return [
        Pipeline("tree", tree.DecisionTreeClassifier(max_depth=4, random_state=0), 3, has_zipmap=True),
        Pipeline("tree_regressor", tree.DecisionTreeRegressor(max_depth=4, random_state=0)),
        Pipeline("tree_of_integers", tree.DecisionTreeClassifier(max_depth=4, random_state=0), 3, data="integers"),
        Pipeline("forest_binary", ensemble.RandomForestClassifier(**_FEW), 2, has_zipmap=True),
        Pipeline("forest_named", ensemble.RandomForestClassifier(**_FEW), 4, has_names=True, has_zipmap=True),
        Pipeline("forest_regressor", ensemble.RandomForestRegressor(**_FEW)),
        Pipeline("extra_trees", make_pipeline(scaler(), ensemble.ExtraTreesClassifier(**_FEW)), 3),
        Pipeline("boosting_binary", ensemble.GradientBoostingClassifier(**_FEW), 2, has_names=True),
        Pipeline("boosting", ensemble.GradientBoostingClassifier(**_FEW), 3),
        Pipeline("boosting_regressor", ensemble.GradientBoostingRegressor(**_FEW)),
        Pipeline("histogram_missing", ensemble.HistGradientBoostingClassifier(**_ROUNDS), 2, data="missing"),
        Pipeline("histogram_regressor", ensemble.HistGradientBoostingRegressor(**_ROUNDS), data="missing"),
        Pipeline("logistic_binary", make_pipeline(scaler(), logistic()), 2, has_zipmap=True),
        Pipeline("logistic_imputed", make_pipeline(impute.SimpleImputer(), logistic()), 3, data="missing"),
        Pipeline("logistic_by_column", make_pipeline(columns, logistic()), 3, has_names=True),
        Pipeline("ridge", make_pipeline(preprocessing.Normalizer(), linear_model.Ridge()), targets=3),
        Pipeline(
            "selected",
            make_pipeline(feature_selection.SelectKBest(k=3), logistic()),
            3,
        ),
        Pipeline("svc_rbf", make_pipeline(scaler(), svm.SVC()), 3),
        Pipeline("svc_binary", svm.SVC(kernel="linear"), 2),
        Pipeline("svc_probabilities", svm.SVC(probability=True, random_state=0), 4, has_names=True, has_zipmap=True),
        Pipeline("svc_binary_probabilities", svm.SVC(kernel="poly", coef0=1, probability=True, random_state=0), 2),
        Pipeline("svr", make_pipeline(preprocessing.RobustScaler(), svm.SVR())),
        Pipeline("svr_sigmoid", svm.NuSVR(kernel="sigmoid", gamma=0.05, coef0=0.2)),
        Pipeline("one_class", svm.OneClassSVM()),
        Pipeline("one_hot", make_pipeline(preprocessing.OneHotEncoder(), logistic()), 3, data="strings"),
        Pipeline("ordinal", make_pipeline(preprocessing.OrdinalEncoder(), linear_model.Ridge()), data="strings"),
        Pipeline("dict", make_pipeline(feature_extraction.DictVectorizer(), linear_model.Ridge()), data="dict"),
    ]


def data_for(pipeline: Pipeline) -> tuple[Any, Any]:
    rows = _FITTED + _ASKED
    if pipeline.classes:
        shape = {"n_informative": 4, "n_redundant": 0, "n_classes": pipeline.classes, "n_clusters_per_class": 1}
        x, y = datasets.make_classification(rows, _FEATURES, class_sep=1.5, random_state=1, **shape)
        y = _NAMES[y] if pipeline.has_names else y
    else:
        x, y = datasets.make_regression(rows, _FEATURES, n_targets=pipeline.targets, random_state=1)
        y = y / y.std()
    x = x.astype(np.float32)
    forms: dict[str, Callable[[], Any]] = {
        "floats": lambda: x,
        "missing": lambda: np.where(np.random.RandomState(0).uniform(size=x.shape) < 0.15, np.nan, x),
        "integers": lambda: (x * 10).astype(np.int64),
        "strings": lambda: _WORDS[np.digitize(x, [-0.8, -0.2, 0.2, 0.8])].astype(object),
        "dict": lambda: [{str(word): each for word, each in zip(_WORDS, row) if each > -0.5} for row in x],
    }
    return forms[pipeline.data](), y


def converted_model(pipeline: Pipeline, x: Any) -> onnx.ModelProto:
    options = {"zipmap": pipeline.has_zipmap} if pipeline.classes else None
    if pipeline.data == "dict":
        declared = data_types.DictionaryType(data_types.StringTensorType([]), data_types.FloatTensorType([]))
    else:
        kinds = {"strings": data_types.StringTensorType, "integers": data_types.Int64TensorType}
        declared = kinds.get(pipeline.data, data_types.FloatTensorType)([None, x.shape[1]])
    opsets = {"": 18, "ai.onnx.ml": 3}
    return skl2onnx.convert_sklearn(
        pipeline.estimator, pipeline.name, [("x", declared)], options=options, target_opset=opsets
    )


def predictions(pipeline: Pipeline, x: Any) -> list[Any]:
    """What scikit-learn has for each of the model's first outputs."""
    estimator = pipeline.estimator
    found = [estimator.predict(x)]
    if hasattr(estimator, "predict_proba"):
        rows = estimator.predict_proba(x)
        found.append(
            [dict(zip(estimator.classes_.tolist(), row.tolist())) for row in rows] if pipeline.has_zipmap else rows
        )
    return found


def in_form_of(expected: Value, prediction: Any) -> Value:
    """scikit-learn gives float64, and drops an axis of length 1."""
    value = from_python(prediction)
    if isinstance(expected, Tensor) and isinstance(value, Tensor):
        value = converted(value, expected.dtype) or value
        return Tensor(value.dtype, value.data.reshape(expected.shape))
    return value


def share_that_binds(output: Expected) -> float:
    if output.check.basis:
        return 0
    return float(np.mean(output.interval.flags & UNCHECKED == 0)) if output.interval else 1


def keep(folder: Path, model: onnx.ModelProto, inputs: list[Value], outputs: list[Value]) -> None:
    del model.graph.output[len(outputs) :]
    (folder / "test_data_set_0").mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    for side, infos, values in (("input", model.graph.input, inputs), ("output", model.graph.output, outputs)):
        for at, (info, value) in enumerate(zip(infos, values)):
            proto = value_proto(info.name, value, info.type)
            (folder / f"test_data_set_0/{side}_{at}.pb").write_bytes(proto.SerializeToString())


def agrees(pipeline: Pipeline, kept: Path | None) -> bool:
    x, y = data_for(pipeline)
    pipeline.estimator.fit(x[:_FITTED], y[:_FITTED])
    model = converted_model(pipeline, x)
    asked = x[_FITTED : _FITTED + (1 if pipeline.data == "dict" else _ASKED)]  # a map is one example
    inputs = [from_python(asked[0] if pipeline.data == "dict" else asked)]
    answer = expect(model, inputs)
    predicted = [
        in_form_of(*pair) for pair in zip((each.value for each in answer.outputs), predictions(pipeline, asked))
    ]
    expected = answer.outputs[: len(predicted)]
    mismatch = compare([info.name for info in model.graph.output], expected, predicted).mismatch  # advisory ones too
    binding = ", ".join(f"{share_that_binds(each):.0%}" for each in expected)
    ml = [op for op in models.operators(model) if onnx.defs.has(op, models.ML_DOMAIN)]
    print(f"{pipeline.name:25} {'DISAGREES' if mismatch else 'agrees':9} binding: {binding:11} {' '.join(ml)}")
    if mismatch:
        print(f"    {mismatch.message}")
    if kept:
        keep(kept / pipeline.name, model, inputs, predicted)
    return mismatch is None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path, metavar="DIR")
    kept = parser.parse_args().keep
    warnings.simplefilter("ignore", FutureWarning)
    verdicts = [agrees(pipeline, kept) for pipeline in pipelines()]
    print(f"{sum(verdicts)} of {len(verdicts)} pipelines agree")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
