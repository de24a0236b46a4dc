"""NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from onnx_conform.bounds import sums
from onnx_conform.bounds.rules import CARRIED
from onnx_conform.bounds.softmax import log_softmax
from onnx_conform.bounds.val import Val, where
from onnx_conform.operators.declare import Draft, LargeCases, Operator, Target
from onnx_conform.operators.factors import Factor, Part, one_of, ranks
from onnx_conform.operators.inputs import Input, Random, integers, ints, uniform, values
from onnx_conform.operators.large import PAST_16_BITS, logits
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import covering, pairwise
from onnx_conform.operators.sample import Sample
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import I64

_CLASSES = 4


def likelihood_loss(node: Node, scores: Val, target: Val, weight: Val | None = None) -> Val:
    target = node.exact(target)
    counts = np.asarray(target.data != node.ignore_index, bool)
    classes = np.where(counts, target.data, 0).astype(np.int64)
    node.undefined("a class out of range", (classes < 0) | (classes >= scores.shape[1]))
    classes = classes.clip(0, max(scores.shape[1] - 1, 0))
    picked = scores.moved(lambda array: np.take_along_axis(array, classes[:, None], 1)[:, 0])
    weights = Val.of(scores.dtype, counts) if weight is None else where(counts, weight[classes], 0)
    loss = where(counts, -picked * weights, 0)
    if node.reduction == "none":
        return loss
    # The function body leaves ignored targets out of the divisor, as the attribute's text has it.
    return sums.total(loss) / sums.total(weights) if node.reduction == "mean" else sums.total(loss)


def cross_entropy_loss(node: Node, scores: Val, labels: Val, weights: Val | None = None) -> tuple[Val, Val]:
    log_probabilities = log_softmax(scores, 1)
    return likelihood_loss(node, log_probabilities, labels, weights), log_probabilities


def _labels(shape: tuple[int, ...], ignored: int | None) -> Input:
    def draw(random: Random, dtype: Any) -> Any:
        labels = random.choice([label for label in range(_CLASSES) if label != ignored], shape)
        if ignored is not None:
            labels.flat[1::3] = ignored
        return labels

    return Input(draw, dtypes.I64)


def cases(t: Target) -> Iterator[Draft]:
    has_softmax = t.op == "SoftmaxCrossEntropyLoss"
    is_exact = t.dtype is dtypes.BF16 and not has_softmax  # there a rounded sum may be 5% off

    def scores(batch: int, *rest: int) -> Input:
        if is_exact:
            return integers(-7, -1, batch, _CLASSES, *rest)
        return uniform(-2, 2 if has_softmax else -0.25, batch, _CLASSES, *rest)

    by_class = values([1, 0.5, 3, 2]) if is_exact else uniform(0.25, 3, _CLASSES)
    yield Draft("default", scores(3), _labels((3,), None))
    settings = pairwise(
        reduction=("none", "sum", "mean"),
        rank=(2, 3, 4),
        weights=(None, "weights", "constant_weights"),
        ignore=(None, 0, 2, -1, -100, 7),
        i32=(False, True),
        log_prob=(False, True) if has_softmax else (False,),
    )
    for s in settings:
        shape = {2: (5,), 3: (2, 3), 4: (2, 1, 3)}[s.rank]
        labels = _labels(shape, s.ignore).of(dtypes.I32 if s.i32 else dtypes.I64)
        weights = [by_class.constant(s.weights != "weights")] if s.weights else []
        options = {"reduction": s.reduction, "ignore_index": s.ignore, "outputs": 1 + s.log_prob}
        yield Draft(s.name, scores(*shape), labels, *weights, **options)
    for s in covering(t):
        shape = (3, 2, 1, 2)[: s.rank - 1]
        ignored = {"a_class": 1, "no_class": -1}.get(s.ignore_index)
        weights = [by_class] * (s.weights if has_softmax else s.weight)
        options = {"reduction": s.reduction, "ignore_index": ignored, "outputs": 1 + (has_softmax and s.log_prob)}
        yield Draft(s.name, scores(*shape), _labels(shape, ignored), *weights, **options)
    for reduction in ("none", "sum", "mean"):
        yield Draft(f"{reduction}_of_one", scores(1), _labels((1,), None), reduction=reduction)
        yield Draft(
            f"{reduction}_all_ignored", scores(2), ints([1, 1]).fed(), reduction=reduction, ignore_index=1, special=True
        )
    if t.dtype.bits == 16:  # few and large terms, so that the bound of a weighted mean is narrow
        far_apart = values([[-15, 0], [0, -14]])
        yield Draft("mean_of_two", far_apart, ints([0, 1]).fed(), values([1, 3]), core=True)
    yield Draft("reshaped", scores(2), _labels((2,), None)).then(scores(5), _labels((5,), None))
    large = np.array([[96], [-96], [120]]) * (1 if t.dtype.bits == 16 else 100) + np.array([0, 1, 2, -200])
    yield Draft("large_logits", values(large), ints([0, 1, 3]).fed(), reduction="none", core=True)


def _ignored(sample: Sample) -> str:
    index = sample.value("ignore_index")
    return "absent" if index is None else "a_class" if 0 <= index < sample.shape()[1] else "no_class"


_LOSS_FACTORS: list[Part] = [
    ranks(2),
    one_of("reduction", "mean", "sum", "none"),
    Factor("ignore_index", ("absent", "a_class", "no_class"), _ignored),
]

_LOSS_SHAPES = ("N C *D", "N *D", "C")

_LOSS_AXES = "batch classes? *space, batch *space, classes?"


def large_cross_entropy(t: Target) -> Iterator[Draft]:
    for rows, classes in ((24, 4097), (3, PAST_16_BITS), (1025, 37)):
        labels = integers(0, classes - 1, rows).of(I64)
        yield Draft(f"{rows}x{classes}", logits(t.dtype, (rows, classes), (1,)), labels, reduction="none")


_loss = partial(Operator, factors=_LOSS_FACTORS, input_shapes=_LOSS_SHAPES, shared_axes=_LOSS_AXES)

DECLARATIONS = [
    _loss("NegativeLogLikelihoodLoss", likelihood_loss, CARRIED, cases),
    _loss("SoftmaxCrossEntropyLoss", cross_entropy_loss, CARRIED, cases, large=LargeCases(large_cross_entropy)),
]
