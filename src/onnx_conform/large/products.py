"""Matrix products."""

import math
from collections.abc import Iterator

from onnx_conform.large.data import dense, held, summable, ways_to_hold
from onnx_conform.large.declare import AtSize
from onnx_conform.large.sizes import FEW, each_in_turn, named
from onnx_conform.operators.declare import Draft, Graph, Target
from onnx_conform.operators.inputs import signed, values

# Rows, terms and columns.
LAYERS = {
    "projection": (128, 384, 384),
    "feed_forward_up": (64, 256, 1024),
    "feed_forward_down": (64, 1024, 256),
    "decoding_step": (1, 768, 768),
    "decoding_step_deep": (1, 4096, 128),
    "decoding_step_ragged": (1, 4099, 131),
    "vocabulary": (1, 32, 30_522),
    "few_tokens": (4, 1025, 513),
    "one_column": (1025, 513, 1),
}
TOGETHER = [
    (63, 63, 63),
    (65, 65, 65),
    (127, 129, 131),
    (255, 255, 255),
    (257, 257, 257),
    (131, 1031, 521),
    (521, 67, 263),
]
_BATCHED = {
    "attention_scores": ((2, 3, 129, 64), (2, 3, 64, 129)),
    "attention_values": ((3, 17, 2053), (3, 2053, 64)),
    "many_small": ((257, 8, 17), (257, 17, 9)),
    "batch_past_65535": ((65_539, 1, 2), (65_539, 2, 2)),
    "shared_weights": ((3, 67, 257), (257, 129)),
    "broadcast_heads": ((2, 1, 65, 129), (5, 129, 33)),
    "vectors": ((65_539,), (65_539,)),
}


def product_shapes() -> Iterator[tuple[str, tuple[int, ...]]]:
    yield from LAYERS.items()
    yield from ((named(shape), shape) for shape in (*TOGETHER, *each_in_turn((20, 24, 40))))


def _elements(left: tuple[int, ...], right: tuple[int, ...]) -> int:
    return math.prod(left) + math.prod(right) + math.prod(left[:-1]) * right[-1]


def matmul(t: Target) -> Iterator[Draft]:
    shapes = {name: ((m, k), (k, n)) for name, (m, k, n) in product_shapes()} | _BATCHED
    for number, (name, (left, right)) in enumerate(shapes.items()):
        a, b = dense(t.dtype, *left), summable(t.dtype, right, [-min(2, len(right))])
        for is_constant in ways_to_hold(
            number, has_both=t.is_lead and (name in LAYERS or _elements(left, right) < 2**16)
        ):
            how, weights = held(b, is_constant)
            yield Draft(f"{name}_{how}", a, weights)
    if t.is_lead:  # whole numbers would not show a kernel that drops digits
        for name, (m, k, n) in (("square", (257, 257, 257)), ("deep", (33, 4099, 65)), ("one_row", (1, 2053, 257))):
            for how, weights in (held(signed(0.25, 2, k, n), each) for each in (True, False)):
                yield Draft(f"rounding_{name}_{how}", signed(0.25, 2, m, k), weights)
        yield Draft("rounding_one_sign", signed(0.25, 2, 33, 1031).changed(abs), signed(0.25, 2, 1031, 65).changed(abs))


def gemm(t: Target) -> Iterator[Draft]:
    shapes = {"classifier": (1, 1024, 1000), **{named(x): x for x in (*TOGETHER, *each_in_turn((20, 24, 40), FEW))}}
    for number, (name, (m, k, n)) in enumerate(shapes.items()):
        for turned_b in (0, 1) if t.is_lead and _elements((m, k), (k, n)) < 2**17 else (1 - number % 2,):
            turned_a, bias = number % 3 == 2, [(n,), (m, n), (m, 1)][(number + turned_b) % 4 % 3]
            b = summable(t.dtype, (n, k) if turned_b else (k, n), [turned_b])
            how, b = held(b, (number // 2 + turned_b) % 3 > 0)
            a, c = dense(t.dtype, *((k, m) if turned_a else (m, k))), dense(t.dtype, *bias).constant(b.is_constant)
            turned = f"{'t' if turned_a else 'n'}{'t' if turned_b else 'n'}"
            yield Draft(f"{name}_{turned}_{how}", a, b, c, transA=int(turned_a), transB=turned_b)
    a, b = dense(t.dtype, 67, 521), summable(t.dtype, (521, 131), [0], 60)
    yield Draft("alpha_and_beta", a, b, dense(t.dtype, 131), alpha=0.5, beta=2)


def einsum(t: Target) -> Iterator[Draft]:
    equations = {
        "scores": ("bhqd,bhkd->bhqk", (1, 4, 129, 65), (1, 4, 131, 65), [3]),
        "values": ("bhqk,bkhd->bqhd", (1, 4, 33, 1025), (1, 1025, 4, 64), [1]),
        "projection": ("bsd,dhk->bshk", (2, 67, 257), (257, 6, 33), [0]),
        "two_axes": ("bshk,hkd->bsd", (1, 67, 12, 65), (12, 65, 129), [0, 1]),
        "row_products": ("ij,ij->i", (37, 4097), (37, 4097), [1]),
    }
    for name, (equation, left, right, axes) in equations.items():
        yield Draft(name, dense(t.dtype, *left), summable(t.dtype, right, axes), equation=equation)


def linear_layer(t: Target) -> Iterator[Draft]:
    """A bias, a factor and an activation are applied as each tile is stored."""
    for m, k, n in ((64, 384, 384), (1, 1025, 131), (67, 521, 131)):
        x, w = dense(t.dtype, 1, m, k), summable(t.dtype, (k, n), [0], 60).constant()
        bias, text = dense(t.dtype, n).constant(), "p = MatMul(x, w)\ns = Add(p, b)\n"
        yield Graph(f"relu_{m}x{k}x{n}", f"{text}y = Relu(s)", x=x, w=w, b=bias)
        yield Graph(f"residual_{m}x{k}x{n}", f"{text}y = Add(s, r)", x=x, w=w, b=bias, r=dense(t.dtype, 1, m, n))
        keys, half = summable(t.dtype, (n, k), [1], 60), values(0.5).constant()
        yield Graph(
            f"scaled_scores_{m}x{k}x{n}", "t = Transpose(k)\np = MatMul(x, t)\ny = Mul(p, h)", x=x, k=keys, h=half
        )


LARGE = [AtSize("MatMul", matmul), AtSize("Gemm", gemm), AtSize("Einsum", einsum), AtSize("linear_layer", linear_layer)]
