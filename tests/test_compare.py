import ml_dtypes
import numpy as np
import pytest

from onnx_conform.values.checks import Allowance, Check
from onnx_conform.values.compare import compare
from onnx_conform.values.expected import NAN_ACCEPTED, UNCHECKED, ZERO_ACCEPTED, ZERO_SIGN_CHECKED, Expected, Interval
from onnx_conform.values.tensors import from_python

TOLERANCE = Check(rule="tolerance", rtol=1e-3, atol=1e-7)
nan, inf = np.nan, np.inf


def f32(*items):
    return np.array(items, np.float32)


def mismatch(want, got, check=TOLERANCE, interval=None, allowance=None):
    expected = Expected(from_python(want), check, interval)
    return compare(["y"], [expected], [from_python(got)], allowance).mismatch


@pytest.mark.parametrize(
    ("want", "got", "kind"),
    [
        (np.float32(1), f32(1), "shape"),
        (np.zeros((0, 3), np.float32), np.zeros((3, 0), np.float32), "shape"),
        (f32(1), np.array([1.0]), "dtype"),
        (np.array([1], ml_dtypes.bfloat16), np.array([0x3F80], np.uint16), "dtype"),
        (np.array([10**9]), np.array([10**9 + 1]), "value"),
        (np.array([2**64 - 1], np.uint64), np.array([2**64 - 2], np.uint64), "value"),
        (f32(nan), f32(1), "NaN"),
        (f32(1), f32(nan), "NaN"),
        (f32(inf), f32(-inf), "infinity"),
        (f32(inf), f32(3.4e38), "infinity"),
        (f32(1), f32(1.002), "value"),
        (np.array([1 + 1j], np.complex64), np.array([1 - 1j], np.complex64), "value"),
        (np.array([True]), np.array([False]), "value"),
        (np.array(["a"], object), np.array(["a "], object), "value"),
        ([f32(1)], [], "length"),
        ([f32(1)], [f32(1), f32(1)], "length"),
        ([f32(1), f32(2)], [f32(1), f32(3)], "value"),
        ([f32(1)], f32(1), "kind"),
        (None, f32(), "kind"),
        ([], None, "kind"),
    ],
)
def test_rejects(want, got, kind):
    assert mismatch(want, got).kind == kind


@pytest.mark.parametrize(
    ("want", "got"),
    [
        (f32(1, nan, inf, -inf, 0), f32(1.0005, -nan, inf, -inf, -0.0)),
        (None, None),
        ([np.float32(1), f32(1, 2)], [np.float32(1), f32(1, 2)]),
        (np.array(["é"], object), np.array(["é".encode()], object)),
        (np.array([[1, 2], [3, 4]]), np.asfortranarray([[1, 2], [3, 4]])),
        (f32(1, 2), f32(1, 2).astype(">f4")),
    ],
)
def test_accepts(want, got):
    assert mismatch(want, got) is None


def test_counts_outputs():
    assert compare(["y"], [Expected(None, TOLERANCE)], []).mismatch.message == "expected 1 output, got 0"


def test_says_where_and_shows_bf16_as_numbers():
    want, got = (np.array(rows, ml_dtypes.bfloat16) for rows in ([[1, 2], [3, 4]], [[1, 2.5], [9, 4]]))
    assert mismatch(want, got).message == (
        "y: 2 of 4 elements differ; worst at [1, 0]: expected 3.0, got 9.0 (bound: +/-0.003)"
    )


def test_0d_message_says_just_that():
    assert mismatch(np.float32(1), f32(1)).message == "y: expected a 0-D tensor, got shape [1]"


def test_allowance_widens_only_finite_floats():
    wide = Allowance(1e30, 1e30)
    assert mismatch(f32(1), f32(5), allowance=wide) is None
    assert mismatch(f32(1), f32(inf), allowance=wide)
    assert mismatch(np.array([1]), np.array([2]), allowance=wide)


def test_only_the_bits_rule_sees_the_sign_of_zero():
    assert mismatch(f32(-0.0), f32(0), Check(rule="bits")).kind == "sign of zero"
    assert mismatch(f32(-0.0), f32(0), Check(rule="value")) is None
    assert mismatch(f32(nan), f32(-nan), Check(rule="bits")) is None


@pytest.mark.parametrize(
    ("want", "low", "high", "flags", "good", "bad"),
    [
        (2, 1, 3, 0, [1, 3], [0, 0.999, 3.001, nan, inf]),
        (2, 1, 3, NAN_ACCEPTED, [nan, 2], [4]),
        (2, 1, 3, ZERO_ACCEPTED, [0, -0.0], [0.5]),
        (-0.0, 0, 0, ZERO_SIGN_CHECKED, [-0.0], [0.0]),
        (nan, nan, nan, NAN_ACCEPTED, [-nan], [0, inf]),
        (2, 2, 2, UNCHECKED, [7, nan], []),
    ],
)
def test_interval(want, low, high, flags, good, bad):
    interval = Interval(from_python(f32(low)), from_python(f32(high)), np.array([flags], np.uint8))
    verdicts = [mismatch(f32(want), f32(got), Check(rule="interval"), interval) is None for got in good + bad]
    assert verdicts == [True] * len(good) + [False] * len(bad)
