"""FusedGemm and FusedMatMul."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from onnx_conform.bounds.choices import maximum
from onnx_conform.bounds.rules import CARRIED, SUMMED
from onnx_conform.bounds.val import Val
from onnx_conform.operators.contrib.adapting import adapted
from onnx_conform.operators.contrib.declaring import contrib
from onnx_conform.operators.contrib.fused.activations import OF_GEMM, activated, parameters_of
from onnx_conform.operators.declare import Draft, LargeCases, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import Factor, Part, flags, forbid, ranks, whether
from onnx_conform.operators.inputs import Input, signed, small
from onnx_conform.operators.large import dense, held, scaled, summable
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import covering, label
from onnx_conform.operators.products.declaring import matrix_product
from onnx_conform.operators.products.matrix_products import (
    BETA_FACTOR,
    C_FACTOR,
    LARGE_BATCHES,
    SHAPES,
    gemm_axes,
    gemm_drawing,
    paired_gemm_case,
    scaled_product,
)
from onnx_conform.operators.sample import Sample
from onnx_conform.values.dtypes import F16, F32
from onnx_conform.values.tensors import Shape

GEMM_OF_MATRICES = 13  # the last version that takes no other rank
_TURNS = ("transA", "transB", "transBatchA", "transBatchB")


def require_matrices(a: Val, b: Val) -> None:
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"A and B must be matrices, but have the shapes {list(a.shape)} and {list(b.shape)}")


def fused_gemm(node: Node, a: Val, b: Val, c: Val | None = None) -> Val:
    require_matrices(a, b)
    parameters = {name: node.get(f"activation_{name}") for name in parameters_of(node, OF_GEMM)}
    if lacking := [name for name, value in parameters.items() if value is None]:
        raise ValueError(f"{node.activation} needs activation_{lacking[0]}")
    if node.activation is None:
        node.may_be_refused("it does not say that the activation may be left out")
    attributes = {name: node.get(name) for name in ("alpha", "beta", "transA", "transB")}
    y: Val = node.standard("Gemm", a, b, c, version=GEMM_OF_MATRICES, **attributes)
    if y.dtype.is_float:
        return activated(node, y, parameters)
    node.not_known(f"{node.activation} on integers", node.activation not in (None, "Relu"))
    return maximum(y, 0) if node.activation else y


def _activation(name: str) -> dict[str, Any]:
    return {"activation": name} | {f"activation_{key}": value for key, value in OF_GEMM[name].items()}


def _in_quarters(a: Input, b: Input, *c: Input) -> list[Input]:
    """Scale the operands down, so that the sums lie where the activations bend."""
    return [scaled(a, 1 / 4), scaled(b, 1 / 4), *(scaled(each, 1 / 4) for each in c)]


def fused_gemm_cases(t: Target) -> Iterator[Draft]:
    relu = _activation("Relu")
    a, b, c = small(5, 7), small(19, 7).constant(), small(19).constant()
    yield Draft("linear_layer", a, b, c, transB=1, **relu)
    yield Draft("scaled_square", small(4, 4), small(4, 4), small(4, 1), transA=1, alpha=2, beta=3, **relu)
    if not t.dtype.is_float:
        return
    for name in OF_GEMM:
        yield Draft(label(name), *_in_quarters(a, b, c), transB=1, **_activation(name))
        if t.is_lead and name != "Relu":
            may_overflow = name.endswith("Softplus")
            yield Draft(
                f"{label(name)}_far_from_zero", scaled(a, 8), b, c, transB=1, special=may_overflow, **_activation(name)
            )
    rounding = signed(0.25, 4, 9, 3), signed(0.25, 4, 3, 7), signed(0.25, 4, 7)
    yield Draft("rounding", *rounding, alpha=0.3, beta=-1.7, **_activation("LeakyRelu"))
    yield Draft("no_activation", a, b, c, transB=1)
    if not t.is_lead:
        return
    # The activation is due even where there is no product to store.
    yield Draft("inner_0", small(3, 0), small(0, 5), small(3, 5), **_activation("Sigmoid"))
    yield Draft("inner_0_without_c", small(3, 0), small(0, 5), **_activation("Sigmoid"))
    yield Draft("alpha_0", small(3, 4), small(4, 5), small(3, 5), alpha=0, **relu)
    yield Draft("one_row", small(1, 9), small(9, 19).constant(), small(19), **relu)
    yield Draft("one_column", small(19, 9), small(9, 1), small(1), **relu)
    yield Draft("leakyrelu_steep", a, b, c, transB=1, activation="LeakyRelu", activation_alpha=2.5)
    yield Draft("reshaped", small(2, 3), small(3, 4), small(4), **relu).then(small(5, 17), small(17, 2), small(2))
    for s in covering(t):
        yield adapted(paired_gemm_case(s), _in_quarters, **_activation(s.activation))


@for_ranks(2, 2)
def fused_gemm_drawing(d: Draw) -> Draft:
    return adapted(gemm_drawing.draft(d), **_activation(d.pick(*OF_GEMM) if d.dtype.is_float else "Relu"))


def large_fused_gemm(t: Target) -> Iterator[Draft]:
    sizes = {"classifier": (1, 512, 1000), "ragged": (127, 129, 131), "deep": (20, 4097, 24), "tall": (4097, 9, 17)}
    for number, (name, (m, k, n)) in enumerate(list(sizes.items())[:: 1 if t.is_lead else 2]):
        is_turned = 1 - number % 2
        how, b = held(summable(t.dtype, (n, k) if is_turned else (k, n), [is_turned]), number < 3)
        activation = _activation("LeakyRelu" if is_turned else "Relu")
        yield Draft(f"{name}_{how}", dense(t.dtype, m, k), b, dense(t.dtype, n), transB=is_turned, **activation)


def _order(rank: int, is_turned: Any, is_batch_turned: Any) -> list[int]:
    """The stored axes, in the order in which MatMul takes them. A vector stays as it is."""
    order = list(range(rank))
    if is_batch_turned and rank > 2:
        order = [*order[1:-1], 0, order[-1]]
    return [*order[:-2], *order[-2:][::-1]] if is_turned else order


def fused_matmul(node: Node, a: Val, b: Val) -> Val:
    if not (a.ndim and b.ndim):
        raise ValueError("it cannot multiply a scalar")
    if (node.transBatchA or node.transBatchB) and not a.ndim == b.ndim > 2:
        node.may_be_refused("it does not say that transBatch takes matrices, or inputs of different ranks")
    node.by_convention(
        "transBatch comes before trans", (node.transA and node.transBatchA) or (node.transB and node.transBatchB)
    )
    node.by_convention("a vector is not transposed", (node.transA and a.ndim == 1) or (node.transB and b.ndim == 1))
    a = a.transpose(*_order(a.ndim, node.transA, node.transBatchA))
    return scaled_product(a, b.transpose(*_order(b.ndim, node.transB, node.transBatchB)), node.alpha)


def _stored_orders(a_rank: int, b_rank: int, attributes: dict[str, Any]) -> list[list[int]]:
    """For A and B, which of MatMul's axes each stored one is."""
    return [
        np.argsort(_order(rank, attributes.get(f"trans{side}"), attributes.get(f"transBatch{side}"))).tolist()
        for side, rank in (("A", a_rank), ("B", b_rank))
    ]


def _stored_shapes(a: Shape, b: Shape, attributes: dict[str, Any]) -> list[Shape]:
    orders = _stored_orders(len(a), len(b), attributes)
    return [tuple(shape[at] for at in order) for shape, order in zip((a, b), orders)]


def _turned(name: str, a: Shape, b: Shape, is_constant: bool = False, **attributes: Any) -> Draft:
    """The shapes are those that MatMul would take."""
    left, right = _stored_shapes(a, b, attributes)
    return Draft(name, small(*left), small(*right).constant(is_constant), **attributes)


def _paired_matmul_case(s: Any) -> Draft:
    a, b = [2, 3, 2, 5, 4][-s.rank :], [2, 3, 2, 4, 3][-s.b_rank :] if s.b_rank > 1 else [4]
    if s.batch_broadcast:
        (b if s.b_rank >= s.rank else a)[-3] = 1
    attributes: dict[str, Any] = {name: getattr(s, name) or None for name in _TURNS}
    return _turned(s.name, tuple(a), tuple(b), alpha=-0.5 if s.alpha else None, **attributes)


def _is_rarely_run(rank: int, b_rank: int, transBatchA: int, transBatchB: int) -> bool:
    return bool(transBatchA or transBatchB) and rank != b_rank


def _turns_a_vector(rank: int, b_rank: int, transA: int, transB: int) -> bool:
    return bool((transA and rank == 1) or (transB and b_rank == 1))


def fused_matmul_cases(t: Target) -> Iterator[Draft]:
    yield _turned("scaled_scores", (2, 3, 5, 4), (2, 3, 4, 5), transB=1, alpha=0.125)
    yield Draft("rounding_scaled", signed(0.25, 4, 3, 9), signed(0.25, 4, 3, 7), transA=1, alpha=0.3)
    if t.dtype.bits == 16:  # the reason to have alpha in the kernel, but nothing says where it applies
        a, b = scaled(small(3, 4), 64), scaled(small(4, 5), 64)
        yield Draft("product_beyond_f16", a, b, alpha=2.0**-8, special=True)
    for number in range(1, 2 ** len(_TURNS)):
        turns: dict[str, Any] = {name: 1 for at, name in enumerate(_TURNS) if number >> at & 1}
        if t.is_lead or number % 3 == 0 or len(turns) == 1:
            # Where all sizes are equal, a wrong axis gives wrong values and no error.
            yield _turned(f"cubes_{label(list(turns))}", (3, 3, 3, 3), (3, 3, 3, 3), **turns)
        if number < 4:
            yield _turned(f"constant_{label(list(turns))}", (2, 5, 17), (17, 19), True, alpha=2, **turns)
            yield _turned(f"one_row_{label(list(turns))}", (1, 9), (9, 19), alpha=2, **turns)
    yield _turned("alpha_0", (3, 4), (4, 5), alpha=0)
    if t.is_lead:
        yield from (_turned(name, a, b, alpha=-0.5) for name, (a, b) in SHAPES.items())
        yield Draft("reshaped", small(3, 2), small(3, 4), transA=1).then(small(17, 5), small(17, 2))
        yield _turned("trans_2", (4, 4), (4, 4), transA=2, transB=2)
        yield _turned("constant_batch_transb", (2, 3, 4), (2, 4, 5), True, transB=1)
    yield from map(_paired_matmul_case, covering(t, _is_rarely_run, _turns_a_vector))


@for_ranks(1, 5)
def fused_matmul_drawing(d: Draw) -> Draft:
    turns = {name: d.maybe(name, 0, 1) for name in _TURNS[: 4 if d.rank > 2 and d.chance(0.4) else 2]}
    a = [d.shape[at] for at in _order(d.rank, turns["transA"], turns.get("transBatchA"))]
    batch = [d.pick(size, size, 1) for size in a[:-2]] if len(turns) > 2 or d.chance(0.5) else []
    b = _stored_shapes(tuple(a), (*batch, a[-1], d.size()), turns)[1]
    attributes: dict[str, Any] = turns | {"alpha": d.maybe("alpha", 0.5, 2, -1, 0.3)}
    return Draft("", d.x, d.weights(*b) if d.chance(0.6) else d.operand(*b), **attributes)


def _matmul_words(sample: Sample) -> list[list[str]]:
    """The name of each stored axis of A and B. A batch axis is named by its distance from the matrices."""
    ranks = [len(sample.shape(at)) for at in (0, 1)]
    named = [
        [*(f"batch_{at}" for at in range(rank - 2, 0, -1)), *matrix] if rank > 1 else ["inner"]
        for rank, matrix in zip(ranks, (("rows", "inner"), ("inner", "columns")))
    ]
    orders = _stored_orders(ranks[0], ranks[1], sample.attributes)
    return [[words[at] for at in order] for words, order in zip(named, orders)]


def _matmul_axes(sample: Sample) -> str:
    return ", ".join(map(" ".join, _matmul_words(sample)))


def _stretches_batch(sample: Sample) -> bool:
    a, b = (dict(zip(words, sample.shape(at))) for at, words in enumerate(_matmul_words(sample)))
    return any(a[word] != b[word] for word in a.keys() & b.keys())


def large_fused_matmul(t: Target) -> Iterator[Draft]:
    layouts: list[tuple[str, tuple[Shape, Shape], tuple[str, ...]]] = [
        ("attention_scores", LARGE_BATCHES["attention_scores"], ("transB",)),
        ("heads_last", ((6, 65, 33), (6, 33, 67)), ("transB", "transBatchA", "transBatchB")),
        ("shared_weights", LARGE_BATCHES["shared_weights"], ("transB",)),
        ("gradient", ((65, 1031), (1031, 131)), ("transA",)),
        ("decoding_step", ((1, 1025), (1025, 257)), ("transA", "transB")),
        ("many_small", LARGE_BATCHES["many_small"], ("transA", "transBatchA")),
    ]
    for name, (a, b), names in layouts[: None if t.is_lead else 2]:
        turns: dict[str, Any] = dict.fromkeys(names, 1)
        left, right = _stored_shapes(a, b, turns)
        inner = _stored_orders(len(a), len(b), turns)[1].index(len(b) - 2)
        how, weights = held(summable(t.dtype, right, [inner]), len(b) == 2 and name != "gradient")
        yield Draft(f"{name}_{how}", dense(t.dtype, *left), weights, alpha=0.5, **turns)


_PARAMETERS = ("activation_alpha", "activation_beta", "activation_gamma")
_GEMM_FACTORS: list[Part] = [
    ranks(2, 2),
    flags("transA", "transB"),
    C_FACTOR,
    BETA_FACTOR,
    Factor("activation", tuple(OF_GEMM), lambda sample: sample.value("activation"), _PARAMETERS),
]
_MATMUL_FACTORS: list[Part] = [
    ranks(1),
    ranks(1, of="B", name="b_rank"),
    flags(*_TURNS),
    whether("batch_broadcast", _stretches_batch),
    forbid(
        "it takes two batches to differ",
        lambda rank, b_rank, batch_broadcast: batch_broadcast and min(rank, b_rank) < 3,
    ),
    forbid("A has no batch", lambda rank, transBatchA: transBatchA and rank < 3),
    forbid("B has no batch", lambda b_rank, transBatchB: transBatchB and b_rank < 3),
]

DECLARATIONS = [
    contrib(
        "FusedGemm",
        fused_gemm,
        CARRIED,
        fused_gemm_cases,
        drawing=fused_gemm_drawing,
        factors=_GEMM_FACTORS,
        **matrix_product(gemm_axes),
        large=LargeCases(large_fused_gemm, (F32, F16)),
    ),
    contrib(
        "FusedMatMul",
        fused_matmul,
        SUMMED,
        fused_matmul_cases,
        drawing=fused_matmul_drawing,
        factors=_MATMUL_FACTORS,
        **matrix_product(_matmul_axes),
        large=LargeCases(large_fused_matmul),
    ),
]
