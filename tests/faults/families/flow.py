"""Faults in control flow, sequences, optionals, strings and random operators."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from faults.call import Call
from faults.declare import fault, sound


def first_call_only(key: str, decide: Callable[[Call], Any]) -> Callable[[Call], Any]:
    return lambda c: c.with_input(0, c.state.setdefault(key, decide(c))).right()


fault("If-remembers-its-first-condition", "If", first_call_only("condition", lambda c: c.x))
fault("If-rank-1-condition-is-false", "If", lambda c: c.right(np.array(False)), lambda c: c.x.ndim)
fault(
    "Loop-runs-at-least-once",
    "Loop",
    lambda c: c.with_input(1, np.array(True)).right(),
    lambda c: c.input(1) is not None,
)
fault("Loop-ignores-the-condition", "Loop", lambda c: c.with_input(1, None).right(), lambda c: c.input(0) is not None)
fault(
    "Loop-heeds-an-absent-condition",
    "Loop",
    lambda c: c.with_input(1, np.array(True)).right(),
    lambda c: c.input(1) is None,
)
fault("Loop-caches-the-trip-count", "Loop", first_call_only("trips", lambda c: c.x))
for attribute in ("scan_input_directions", "scan_output_directions", "scan_output_axes", "directions"):
    fault(f"Scan-ignores-{attribute}", "Scan", (lambda name: lambda c: c.right(**{name: None}))(attribute))
fault(
    "SequenceInsert-negative-off-by-one",
    "SequenceInsert",
    lambda c: c.with_input(2, c.input(2) + len(c.x) + 1).right(),
    lambda c: c.input(2) is not None and c.input(2) < 0,
)
fault("SequenceErase-first-by-default", "SequenceErase", lambda c: c.inputs[0][1:], lambda c: c.input(1) is None)
fault("SequenceAt-negative-is-absolute", "SequenceAt", lambda c: c.x[min(abs(int(c.y)), len(c.x) - 1)])
fault("SequenceConstruct-drops-empty-tensors", "SequenceConstruct", lambda c: [x for x in c.inputs if x.size])
fault(
    "SplitToSequence-drops-the-short-chunk",
    "SplitToSequence",
    lambda c: [x for x in c.right() if x.shape == c.right()[0].shape],
    lambda c: c.input(1) is not None and not c.y.ndim,
)
fault(
    "ConcatFromSequence-negative-new-axis",
    "ConcatFromSequence",
    lambda c: c.right(axis=max(c["axis"] + c.x[0].ndim, 0)),
    lambda c: c["new_axis"] and c["axis"] < 0,
)
fault(
    "OptionalHasElement-empty-is-absent",
    "OptionalHasElement",
    lambda c: np.array(False),
    lambda c: getattr(c.input(0), "size", 1) == 0,
)
fault("StringSplit-ignores-maxsplit-0", "StringSplit", lambda c: c.right(maxsplit=c["maxsplit"] or None))
fault(
    "StringSplit-uses-one-character",
    "StringSplit",
    lambda c: c.right(delimiter=c["delimiter"][0]),
    lambda c: c["delimiter"],
)
fault("RegexFullMatch-matches-a-prefix", "RegexFullMatch", lambda c: c.right(pattern=c["pattern"] + "[\\s\\S]*"))
fault(
    "RegexFullMatch-unicode-classes",
    "RegexFullMatch",
    lambda c: np.reshape([bool(re.fullmatch(c["pattern"], x)) for x in c.x.flat], c.x.shape).astype(bool),
)
fault("StringNormalizer-always-case-sensitive", "StringNormalizer", lambda c: c.right(is_case_sensitive=1))
fault("TfIdf-ignores-ngram_indexes", "TfIdfVectorizer", lambda c: c.right(ngram_indexes=sorted(c["ngram_indexes"])))
fault("TfIdf-IDF-counts", "TfIdfVectorizer", lambda c: c.right(mode="TFIDF"), lambda c: c["mode"] == "IDF")


def drawn(draw: Callable[[Call, Any, tuple[int, ...]], Any]) -> Callable[[Call], Any]:
    def kernel(c: Call) -> Any:
        like = c.right()
        random = c.state.setdefault("random", np.random.default_rng(like.size))
        return np.asarray(draw(c, random, like.shape)).astype(like.dtype)

    return kernel


def classes(c: Call, random: Any, weights: Any) -> Any:
    rows = [random.choice(len(row), c["sample_size"], p=row / row.sum()) for row in weights]
    return np.reshape(rows, (len(weights), c["sample_size"]))


def logits(c: Call) -> Any:
    return c.x.astype(float) - c.x.astype(float).max(axis=1, keepdims=True)


UNIFORM, NORMAL = "RandomUniform RandomUniformLike", "RandomNormal RandomNormalLike"
sound("uniform-by-numpy", UNIFORM, drawn(lambda c, random, shape: random.uniform(c["low"], c["high"], shape)))
sound("normal-by-numpy", NORMAL, drawn(lambda c, random, shape: random.normal(c["mean"], c["scale"], shape)))
sound("bernoulli-by-numpy", "Bernoulli", drawn(lambda c, random, shape: random.random(shape) < c.x.astype(float)))
sound("multinomial-by-numpy", "Multinomial", drawn(lambda c, random, _: classes(c, random, np.exp(logits(c)))))
fault(
    "RandomUniform-high-is-the-width",
    UNIFORM,
    drawn(lambda c, random, shape: c["low"] + c["high"] * random.random(shape)),
)
fault(
    "RandomNormal-scale-is-the-variance",
    NORMAL,
    drawn(lambda c, random, shape: random.normal(c["mean"], c["scale"] ** 0.5, shape)),
)
fault(
    "RandomNormal-is-uniform",
    NORMAL,
    drawn(lambda c, random, shape: c["mean"] + c["scale"] * random.uniform(-1, 1, shape)),
)
fault("Bernoulli-draws-once-for-all", "Bernoulli", drawn(lambda c, random, shape: random.random() < c.x.astype(float)))
fault(
    "Multinomial-logits-as-weights",
    "Multinomial",
    drawn(lambda c, random, _: classes(c, random, abs(c.x.astype(float)) + 1e-9)),
)


def is_training(c: Call) -> bool:
    return c.input(2) is not None and bool(c.input(2))


def dropped(keeps: Callable[[float], float], scale: Callable[[float], float]) -> Callable[[Call], Any]:
    def kernel(c: Call) -> Any:
        rate = 0.5 if c.input(1) is None else float(c.y)
        mask = np.random.default_rng(1).random(c.x.shape) < keeps(rate)
        return (np.where(mask, c.x.astype(float) * scale(rate), 0).astype(c.x.dtype), mask)[: c.output_count]

    return kernel


sound("dropout-by-numpy", "Dropout", dropped(lambda rate: 1 - rate, lambda rate: 1 / (1 - rate)), is_training)
fault("Dropout-does-not-scale", "Dropout", dropped(lambda rate: 1 - rate, lambda rate: 1), is_training)
fault(
    "Dropout-ratio-is-what-stays", "Dropout", dropped(lambda rate: rate or 1, lambda rate: 1 / (1 - rate)), is_training
)
fault("Dropout-never-trains", "Dropout", lambda c: c.right(c.x), is_training)
