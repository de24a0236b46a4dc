"""How the fuzzer draws matrix products."""

from typing import Any

from onnx_conform.operators.declare import Draft
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.inputs import Input


def _factor(d: Draw, *shape: int) -> Input:
    return d.weights(*shape) if d.chance(0.6) else d.operand(*shape)


@for_ranks(1, 5)
def matmul(d: Draw) -> Draft:
    batch = d.pick((), (), d.shape[:-2], tuple(d.pick(size, 1) for size in d.shape[:-2]), (2,) * (d.rank <= 2))
    is_vector = d.chance(0.12)
    if d.chance(0.75):
        return Draft("", d.x, _factor(d, d.shape[-1]) if is_vector else _factor(d, *batch, d.shape[-1], d.size()))
    inner = d.shape[-2:][0]
    return Draft("", _factor(d, inner) if is_vector else _factor(d, *batch, d.size(), inner), d.x)


@for_ranks(2, 2)
def gemm(d: Draw) -> Draft:
    flips_a, flips_b, other = d.maybe("transA", 0, 1), d.maybe("transB", 0, 1, 1), d.size()
    order_a, order_b = (-1 if flips else 1 for flips in (flips_a, flips_b))
    if d.chance(0.75):
        (rows, inner), columns = d.shape[::order_a], other
        a, b = d.x, _factor(d, *(inner, columns)[::order_b])
    else:
        rows, (inner, columns) = other, d.shape[::order_b]
        a, b = _factor(d, *(rows, inner)[::order_a]), d.x
    c = d.operand(*d.pick((columns,), (columns,), (rows, columns), (rows, 1), (1, columns), (), (1,)))
    factors: dict[str, Any] = {
        name: d.maybe(name, 0.5, 2, -1, 1) if d.dtype.is_float else None for name in ("alpha", "beta")
    }
    return Draft(
        "", a, b, c if d.target.version < 11 or d.chance(0.7) else None, transA=flips_a, transB=flips_b, **factors
    )


@for_ranks(1, 4)
def einsum(d: Draw) -> Draft:
    sizes = dict(zip("abcd", d.shape)) | {"m": d.size(), "n": d.size()}
    terms = ["abcd"[: d.rank]]
    terms += ["".join(d.dice.sample(list(sizes), d.between(1, 3))) for _ in range(d.pick(0, 1, 1, 1, 2))]
    letters = sorted(set("".join(terms)))
    result = "".join(d.dice.sample(letters, d.between(0, min(len(letters), 4))))
    equation = ",".join(terms) + (f"->{result}" if d.chance(0.85) else "")
    if "a" in result[:1] and all("a" not in term[1:] for term in terms) and d.chance(0.5):
        equation = equation.replace("a", "...")
    return Draft("", d.x, *(_factor(d, *(sizes[letter] for letter in term)) for term in terms[1:]), equation=equation)
