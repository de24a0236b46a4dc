"""What binds at the edges of casting, quantising and unpacking, and what does not."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from test_oracle import evaluated

from onnx_conform.bounds.val import Val
from onnx_conform.operators import DECLARATIONS
from onnx_conform.operators.quantised.gguf_blocks import FORMATS
from onnx_conform.sources.extended_case import build_case
from onnx_conform.values import dtypes
from onnx_conform.values.compare import compare

INF, NAN = np.inf, np.nan


def tensor(dtype, numbers):
    return Val.of(dtypes.by_name(dtype), numbers).to_tensor()


def verdict(expected, dtype, numbers):
    mismatch = compare(["y"], expected, [tensor(dtype, numbers)]).mismatch
    return "pass" if mismatch is None else "differs" if mismatch.is_advisory else "wrong"


@pytest.mark.parametrize(
    ("source", "given", "to", "right", "other", "earns"),
    [
        ("f32", 7, "f4e2m1", 6, 4, "wrong"),
        ("f32", -INF, "f4e2m1", -6, 6, "wrong"),
        ("f32", 2.5, "f4e2m1", 2, 3, "wrong"),
        ("f32", -0.0, "f4e2m1", -0.0, 0.0, "wrong"),
        ("f32", NAN, "f4e2m1", 6, -0.0, "differs"),
        ("i32", 25, "f6e2m3", 7.5, 7, "wrong"),
        ("string", "1e-310", "f64", 1e-310, 1e-309, "wrong"),
        ("string", "1e-310", "f64", 1e-310, 0, "pass"),
        ("string", "0.1", "f64", 0.1, np.nextafter(0.1, 0), "pass"),
        ("string", "0.1", "f64", 0.1, np.nextafter(0.1, 1), "wrong"),
        ("string", "1e-400", "f32", 0, 1e-30, "wrong"),
        ("string", "1e39", "f32", INF, 3e38, "differs"),
        ("string", "iNf", "f16", INF, 65504, "wrong"),
        ("string", "010", "i8", 10, 8, "wrong"),
        ("string", "128", "i8", -128, 127, "differs"),
    ],
)
def test_cast(source, given, to, right, other, earns):
    one = "1" if source == "string" else 1
    expected, _ = evaluated("Cast", 28, [tensor(source, [given, one])], to=dtypes.by_name(to).code)
    assert [verdict(expected, to, [result, 1]) for result in (right, other)] == ["pass", earns]


def test_quantising_saturates_an_infinity_even_beside_nan():
    expected, _ = evaluated("QuantizeLinear", 21, [tensor("f32", [INF, -INF, NAN]), tensor("f32", 2), tensor("i8", 3)])
    assert verdict(expected, "i8", [127, -128, 77]) == "differs"
    assert verdict(expected, "i8", [-128, -128, 3]) == "wrong"


def test_a_scale_for_each_row_meets_a_vector():
    a = tensor("i8", [[1, 2], [3, 4]]), tensor("f32", [1, 2]), tensor("i8", [0, 0])
    scalars = tensor("f32", 1), tensor("i8", 0)
    expected, _ = evaluated("QLinearMatMul", 21, [*a, tensor("i8", [1, 10]), *scalars, *scalars])
    assert expected[0].value.numbers().tolist() == [21, 86]


@pytest.mark.parametrize("form", FORMATS)
def test_packed_formats_agree_with_the_decoder_in_onnx(form):
    name = f"{form.removeprefix('gguf:')}_to_f32"
    case = build_case(*next(pair for pair in DECLARATIONS["DequantizePacked"].planned() if pair[1].name == name))
    (x,), (y,) = case.data_sets[0].inputs, case.data_sets[0].outputs
    assert np.array_equal(ReferenceEvaluator(case.model).run(None, {"x": x.data})[0], y.value.data)
