"""What can vary in a product."""

from collections.abc import Callable

from onnx_conform.operators.factors import Described, Factor, classes, flags, forbid, ranks, unpaired, whether
from onnx_conform.operators.products.einsum import Equation
from onnx_conform.operators.sample import Sighting


def _of_equation(name: str, test: Callable[[Equation], bool]) -> Factor:
    return whether(name, lambda seen: test(Equation(seen.value("equation"))))


def _ellipses_differ(seen: Sighting) -> bool:
    return len(Equation(seen.value("equation")).hidden_shapes([seen.shape(at) for at in seen.inputs])) > 1


def _bias(seen: Sighting) -> str:
    shape = seen.shape("C")
    if not seen.has("C") or set(shape) <= {1}:
        return "one_element" if seen.has("C") else "absent"
    return "row" if set(shape[:-1]) <= {1} else "column" if shape[-1] == 1 else "full"


def _stretches_batch(seen: Sighting) -> bool:
    return any(a != b for a, b in zip(seen.shape(0)[-3::-1], seen.shape(1)[-3::-1]))


FACTORS: Described = {
    "Det": [ranks(2)],
    "Einsum": [
        unpaired("the equation's classes stand for the ranks", "rank"),
        Factor(
            "ellipsis",
            ("absent", "first", "inner", "last"),
            lambda seen: Equation(seen.value("equation")).ellipsis,
            ("equation",),
        ),
        _of_equation("summed", lambda equation: equation.sums_within_an_operand),
        _of_equation("contracted", lambda equation: equation.contracts),
        _of_equation("batched", lambda equation: equation.has_batch_letter),
        _of_equation("transposed", lambda equation: equation.transposes),
        _of_equation("diagonal", lambda equation: equation.has_diagonal),
        whether("broadcast", _ellipses_differ),
        _of_equation("implicit", lambda equation: equation.is_implicit),
        _of_equation("upper_case", lambda equation: equation.text != equation.text.lower()),
        _of_equation("spaces", lambda equation: " " in equation.text),
        forbid(
            "it takes two operands to share a dimension",
            lambda inputs, contracted, batched, broadcast: inputs == 1 and (contracted or batched or broadcast),
        ),
        forbid("only an ellipsis broadcasts", lambda broadcast, ellipsis: broadcast and ellipsis == "absent"),
        forbid("an implicit output has no repeated letter", lambda implicit, batched: implicit and batched),
        forbid(
            "an implicit output sums just the repeated letters",
            lambda implicit, summed, diagonal, contracted: (
                implicit and (not diagonal if summed else diagonal and not contracted)
            ),
        ),
    ],
    "Gemm": [
        ranks(1),
        flags("transA", "transB"),
        Factor("C", ("absent", "one_element", "row", "column", "full"), _bias),
        classes("beta", ("one", "zero", "other"), lambda beta: {1: "one", 0: "zero"}.get(beta, "other")),
        forbid("a vector's product has one axis", lambda rank, C: rank == 1 and C in ("column", "full")),
    ],
    "GroupedMatMul": [ranks(2, 2), flags("transB")],
    "MatMul": [
        ranks(1),
        ranks(1, of="B", name="b_rank"),
        whether("batch_broadcast", _stretches_batch),
        forbid(
            "it takes two batches to differ",
            lambda rank, b_rank, batch_broadcast: batch_broadcast and min(rank, b_rank) < 3,
        ),
    ],
}
