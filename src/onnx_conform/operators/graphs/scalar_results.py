"""Statistics and losses that frameworks have and ONNX lacks, as small graphs with 0-D results.

Each expected value comes from the function's definition. The graph gives only the bound.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby, product
from typing import Any

import numpy as np

from onnx_conform.bounds.functions import exp, log, sqrt
from onnx_conform.bounds.sums import mean, total
from onnx_conform.bounds.val import Val, stack, where
from onnx_conform.operators.declare import Family, Graph
from onnx_conform.operators.inputs import Input, Random, ints, signed, small, uniform, values
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType

_OPSET = 18
_SHAPES = {"scalar": (), "one": (1,), "vector": (7,), "rank_3": (2, 1, 3)}
_ENDINGS = {"none": "", "sum": "y = ReduceSum<keepdims=0>(loss)", "mean": "y = ReduceMean<keepdims=0>(loss)"}
_REDUCTIONS: dict[str, Callable[[Val], Val]] = {"none": lambda loss: loss, "sum": total, "mean": mean}


def constant(number: Any) -> Input:
    return values(number).constant()


def loss_cases(name: str, text: str, loss: Callable[..., Val], **inputs: Input) -> Iterator[Graph]:
    for reduction, ending in _ENDINGS.items():
        yield Graph(f"{name}_{reduction}", f"{text}\n{ending}".strip(), partial(_reduced, reduction, loss), **inputs)


def _reduced(reduction: str, loss: Callable[..., Val], **inputs: Val) -> Val:
    return _REDUCTIONS[reduction](loss(**inputs))


def plain(text: str, definition: Callable[[Val], Val]) -> Callable[[DType], Iterator[Graph]]:
    def cases(dtype: DType) -> Iterator[Graph]:
        for name, shape in _SHAPES.items():
            yield Graph(name, text, lambda x: definition(x), x=uniform(0.5, 4, *shape))
        yield Graph("tail", text, lambda x: definition(x), x=small(67, limit=2))

    return cases


def variance(x: Val, correction: int) -> Val:
    """The variance from the squared differences of all pairs, which is not how the graph does it."""
    differences = x.reshape(-1, 1) - x.reshape(1, -1)
    return total(differences * differences) / (2 * x.size * (x.size - correction))


def spread_cases(ending: str, finish: Callable[[Val], Val]) -> Callable[[DType], Iterator[Graph]]:
    text = f"""centre = ReduceMean<keepdims=0>(x)
        deviation = Sub(x, centre)
        square = Mul(deviation, deviation)
        squares = ReduceSum<keepdims=0>(square)
        variance = Div(squares, divisor){ending}"""
    # On small integers both sums are exact, which leaves a bound narrow enough for 16 bits.
    from_moments = f"""squares = ReduceSumSquare<keepdims=0>(x)
        sum = ReduceSum<keepdims=0>(x)
        centre = ReduceMean<keepdims=0>(x)
        offset = Mul(sum, centre)
        centred = Sub(squares, offset)
        variance = Div(centred, divisor){ending}"""

    def cases(dtype: DType) -> Iterator[Graph]:
        data = {"pair": signed(1, 4, 2), "vector": signed(1, 4, 7), "rank_3": signed(1, 4, 2, 1, 3)}
        data |= {"large_mean": uniform(1000, 1008, 7)} if dtype.bits > 16 else {}
        for (name, x), correction in product(data.items(), (0, 1)):
            divisor = {"pair": 2, "rank_3": 6}.get(name, 7) - correction
            definition = partial(lambda c, x, divisor: finish(variance(x, c)), correction)
            yield Graph(
                f"{name}_{('population', 'sample')[correction]}", text, definition, x=x, divisor=constant(divisor)
            )
        whole = values([10, -6, 9, -5])
        yield Graph(
            "from_moments", from_moments, lambda x, divisor: finish(variance(x, 0)), x=whole, divisor=constant(4)
        )

    return cases


def without_nan_cases(is_mean: bool) -> Callable[[DType], Iterator[Graph]]:
    text = """missing = IsNaN(x)
        kept = Where(missing, zero, x)
        sum = ReduceSum<keepdims=0>(kept)"""
    if is_mean:
        text += """
        present = Not(missing)
        ones = Cast<to=$T>(present)
        count = ReduceSum<keepdims=0>(ones)
        y = Div(sum, count)"""

    def definition(x: Val, zero: Val) -> Val:
        return (mean if is_mean else total)(x[~np.isnan(x.floats)])

    def cases(dtype: DType) -> Iterator[Graph]:
        nan = np.nan
        data = {"no_nan": [1.1, 2.3], "vector": [nan, 1.1, 2.3, nan, 4.7], "matrix": [[1.1, nan], [nan, nan], [2.3, 5]]}
        for name, numbers in (data | {"scalar": 1.1} | ({} if is_mean else {"only_nan": [nan, nan]})).items():
            yield Graph(name, text, definition, x=values(numbers), zero=constant(0))

    return cases


def mse_cases(dtype: DType) -> Iterator[Graph]:
    text = "difference = Sub(x, target)\nloss = Mul(difference, difference)"
    for name, shape in _SHAPES.items():
        operands = {"x": uniform(1, 3, *shape), "target": uniform(-2, 0, *shape)}
        yield from loss_cases(name, text, lambda x, target: (x - target) * (x - target), **operands)


def smooth_l1(x: Val, target: Val, beta: Val, half: Val) -> Val:
    distance = abs(x - target)
    return where(distance.data < beta.data, distance * distance / (2 * beta), distance - beta / 2)


def smooth_l1_cases(dtype: DType) -> Iterator[Graph]:
    text = """difference = Sub(x, target)
        distance = Abs(difference)
        inner = Min(distance, beta)
        square = Mul(inner, inner)
        halved = Mul(square, half)
        curved = Div(halved, beta)
        straight = Sub(distance, inner)
        loss = Add(curved, straight)"""
    for (name, shape), beta in zip(_SHAPES.items(), (1, 4, 2.5, 1.5)):
        operands = {"x": uniform(1, 3, *shape), "target": uniform(-2, 0.5, *shape)}
        yield from loss_cases(name, text, smooth_l1, **operands, beta=constant(beta), half=constant(0.5))
    if dtype.bits == 16:  # few terms, and alike, so that a lost one is outside the sum's bound
        operands = {"x": uniform(12, 14, 2), "target": uniform(-2, 0.5, 2)}
        yield from loss_cases("two_far", text, smooth_l1, **operands, beta=constant(1), half=constant(0.5))


def kl_divergence_cases(dtype: DType) -> Iterator[Graph]:
    """`x` holds log-probabilities and `target` probabilities."""
    text = "logarithm = Log(target)\nratio = Sub(logarithm, x)\nloss = Mul(target, ratio)"

    def pointwise(x: Val, target: Val) -> Val:
        return target * log(target / exp(x))

    for name, shape in _SHAPES.items():
        yield from loss_cases(name, text, pointwise, x=uniform(-4, -2, *shape), target=uniform(0.3, 0.9, *shape))
    yield Graph(
        "batchmean",
        f"{text}\nsum = ReduceSum<keepdims=0>(loss)\ny = Div(sum, batch)",
        lambda x, target, batch: total(pointwise(x, target)) / batch,
        x=uniform(-4, -2, 3, 2),
        target=uniform(0.3, 0.9, 3, 2),
        batch=constant(3),
    )


def n_pair(anchors: Val, positives: Val, **_: Val) -> Val:
    """log(1 + the sum over j other than i of exp(a_i . p_j - a_i . p_i))."""
    similarity = total(anchors * positives, 2)
    return log(total(exp(similarity - similarity.moved(np.diagonal)[:, None]), 1))


def n_pair_cases(dtype: DType) -> Iterator[Graph]:
    text = """products = Mul(anchors, positives)
        similarity = ReduceSum<keepdims=0>(products, last_axis)
        loss = SoftmaxCrossEntropyLoss<reduction="none">(similarity, labels)"""
    for batch in (2, 5):
        operands = {"anchors": signed(0.25, 1, batch, 1, 3), "positives": signed(0.25, 1, batch, 3)}
        yield from loss_cases(
            f"batch_{batch}", text, n_pair, **operands, labels=ints(range(batch)), last_axis=ints([2])
        )
    # A large loss, beside which the error of a 16-bit logarithm is small.
    operands = {"anchors": values([[[2, 1]], [[-1, -2]]]), "positives": values([[-2, -1], [1, 2]])}
    yield from loss_cases("far_apart", text, n_pair, **operands, labels=ints([0, 1]), last_axis=ints([2]))


def ctc(targets: list[list[int]], log_probs: Val, **_: Val) -> Val:
    """Minus the log of the total probability of every path that collapses to the target. Class 0 is the blank."""
    frames, _batch, classes = log_probs.shape
    losses = []
    for sample, target in enumerate(targets):
        every_path = product(range(classes), repeat=frames)
        paths = [path for path in every_path if [label for label, _ in groupby(path) if label] == target]
        losses.append(-log(total(exp(total(log_probs[np.arange(frames), sample, np.array(paths)], 1)))))
    return stack(losses)


def _ctc_recursion(frames: int) -> str:
    """The forward recursion, unrolled."""
    lines = ["probs = Exp(log_probs)", "by_sample = Transpose<perm=[1, 0, 2]>(probs)"]
    lines.append("emitted = GatherElements<axis=2>(by_sample, states)")
    lines += [f"frame{t} = GatherElements<axis=1>(emitted, at{t})" for t in range(frames)]
    lines.append("alpha0 = Mul(frame0, starts)")
    for t in range(1, frames):
        lines.append(f"moved{t} = MatMul(alpha{t - 1}, moves)")
        lines.append(f"alpha{t} = Mul(moved{t}, frame{t})")
    lines += [f"ended = Mul(alpha{frames - 1}, ends)", "likelihood = ReduceSum<keepdims=0>(ended, inner_axes)"]
    lines += ["logarithm = Log(likelihood)", "loss = Neg(logarithm)"]
    return "\n".join(lines)


def _ctc_moves(states: list[int]) -> list[list[bool]]:
    """The moves between states. A path stays, goes on, or skips the blank between two different labels."""
    places = range(len(states))
    return [
        [to - at in (0, 1) or (to - at == 2 and states[to] not in (0, states[at])) for to in places] for at in places
    ]


def ctc_cases(dtype: DType) -> Iterator[Graph]:
    """A state is a label of the target, or a blank around one."""

    def log_probabilities(frames: int, batch: int) -> Input:
        def draw(random: Random, dtype: DType) -> Any:
            weights = random.uniform(1, 3, (frames, batch, 3))
            return np.log(weights / weights.sum(axis=2, keepdims=True))

        return Input(draw)

    labels = {"one_label": [[2]], "repeated_label": [[1, 1]], "batch": [[1, 2], [2, 2]]}
    # A large loss, beside which bf16's errors are small. Its likelihood is out of f16's range.
    labels |= {"unlikely": [[2]]} if dtype is not dtypes.F16 else {}
    for name, targets in labels.items():
        frames = 1 if name == "unlikely" else 4
        states = [[0, *(state for label in target for state in (label, 0))] for target in targets]
        size = len(states[0])
        yield from loss_cases(
            name,
            _ctc_recursion(frames),
            partial(ctc, targets),
            log_probs=values([[[-14, 0, -14.5]]]) if name == "unlikely" else log_probabilities(frames, len(targets)),
            states=ints([[row] * frames for row in states]),
            **{f"at{t}": ints(np.full((len(targets), 1, size), t)) for t in range(frames)},
            starts=constant([at < 2 for at in range(size)]),
            ends=constant([at >= size - 2 for at in range(size)]),
            moves=constant(list(map(_ctc_moves, states))),
            inner_axes=ints([1, 2]),
        )


def _family(name: str, cases: Callable[[DType], Iterator[Graph]]) -> Family:
    return Family(name, _OPSET, dtypes.FLOATS, cases)


DECLARATIONS = [
    _family("total_sum", plain("y = ReduceSum<keepdims=0>(x)", total)),
    _family("total_mean", plain("y = ReduceMean<keepdims=0>(x)", mean)),
    _family("var", spread_cases("", lambda variance: variance)),
    _family("std", spread_cases("\ny = Sqrt(variance)", sqrt)),
    _family("nansum", without_nan_cases(False)),
    _family("nanmean", without_nan_cases(True)),
    _family("mse_loss", mse_cases),
    _family("smooth_l1_loss", smooth_l1_cases),
    _family("kl_divergence", kl_divergence_cases),
    _family("n_pair_loss", n_pair_cases),
    _family("ctc_loss", ctc_cases),
]
