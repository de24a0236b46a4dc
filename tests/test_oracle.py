"""The oracle against answers that it had no part in, and the rounding that it rests on."""

import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper
from support import ROOT

from onnx_conform.bounds import formats, sums
from onnx_conform.bounds.val import Val
from onnx_conform.oracle.expect import expect
from onnx_conform.oracle.grounds import grounds_of
from onnx_conform.values import dtypes, models
from onnx_conform.values.checks import ADVISORY
from onnx_conform.values.compare import compare
from onnx_conform.values.tensors import Tensor

# Model-labelled, from the operators' text; most follow a public bug report, which the id names.
KNOWN = [json.loads(line) for line in (ROOT / "tests/data/known-answers.jsonl").read_text().splitlines()]


def tensor(described):
    dtype = dtypes.by_name(described["dtype"])
    numbers = [float(value) if dtype.is_float else value for value in described["values"]]
    return Val.of(dtype, np.array(numbers, object).reshape(described["shape"])).to_tensor()


def evaluated(op, opset, inputs, outputs=1, **attributes):
    names = [f"x{at}" if value else "" for at, value in enumerate(inputs)]
    node = helper.make_node(op, names, [f"y{at}" for at in range(outputs)], **attributes)
    constants = [models.tensor_proto(name, value) for name, value in zip(names, inputs) if value]
    graph = helper.make_graph([node], "g", [], [helper.make_empty_tensor_value_info(y) for y in node.output], constants)
    answer = expect(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), [])
    grounds = grounds_of([answer])
    return answer.outputs, (grounds.doubt or grounds).basis


@pytest.mark.parametrize("known", KNOWN, ids=lambda known: known["id"])
def test_known_answer(known):
    inputs, answers = ([value and tensor(value) for value in known[side]] for side in ("inputs", "expected"))
    expected, basis = evaluated(known["op"], known["opset"], inputs, len(answers), **known["attributes"])
    mismatch = compare(["y"] * len(answers), expected, answers).mismatch
    if known["spec"] == "settled":
        assert mismatch is None
        for ours, theirs in zip(expected, answers):
            np.testing.assert_allclose(ours.value.numbers(), theirs.numbers(), rtol=2e-7)
        assert "spec_conflict" in known or basis not in ADVISORY
    else:
        assert mismatch is None or basis in ADVISORY


@pytest.mark.exhaustive
def test_oracle_meets_its_expectations_on_the_official_cases(official, run):
    outcome = run(official, "--backend", "oracle")
    assert outcome.code == 0, outcome.out
    assert list(outcome.statuses.values()).count("pass") > 2150


def test_oracle_imports_no_backend():
    script = (
        "import sys, onnx_conform.sources.extended_case;"
        "print([m for m in sys.modules if m.startswith(('onnx.reference', 'onnxruntime', 'onnx_conform.backends'))])"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize(("to", "number", "rounded"), [(dtypes.F16, 2049, 2048), (dtypes.BF16, 257, 256)])
def test_integers_that_half_precision_cannot_hold(to, number, rounded):
    (expected,), _ = evaluated("Cast", 21, [Tensor.from_numpy(np.int32([number]))], to=to.code)
    assert expected.value.numbers().tolist() == [rounded]


def test_wide_integers_are_rounded_once():
    (expected,), _ = evaluated("Cast", 21, [Tensor.from_numpy(np.int64([2**60 + 2**36 + 1]))], to=dtypes.F32.code)
    assert expected.value.numbers().tolist() == [2**60 + 2**37]


def test_float64_keeps_the_sign_of_a_zero_divisor():
    (expected,), _ = evaluated("Div", 14, [Tensor.from_numpy(np.float64([1.5])), Tensor.from_numpy(np.float64([-0.0]))])
    assert expected.value.numbers().tolist() == [-np.inf]


def test_where_the_spec_leaves_the_shape_open_no_shape_binds():
    inputs = [Tensor.from_numpy(np.float32([[1, 2]])), Tensor.from_numpy(np.int64([]))]
    assert evaluated("Squeeze", 21, inputs)[1] == "disputed"


def test_mean_whose_sum_overflows_accuses_nobody():
    assert evaluated("ReduceMean", 18, [Tensor.from_numpy(np.uint32([2**32 - 1, 2, 4]))])[1] == "silent"


@given(
    st.floats(),
    st.sampled_from([(dtypes.F32, np.float32), (dtypes.F16, np.float16), (dtypes.BF16, ml_dtypes.bfloat16)]),
)
def test_rounding_agrees_with_the_libraries(number, types):
    with np.errstate(all="ignore"):
        ours, theirs = formats.round_to(types[0], np.array(number)), np.array(number).astype(types[1])
        np.testing.assert_array_equal(ours, theirs.astype(np.float64))


@given(st.lists(st.floats(-1000, 1000, width=16), min_size=1, max_size=40), st.randoms(use_true_random=False))
def test_bound_of_a_sum_covers_any_order_in_the_native_type(numbers, random):
    with np.errstate(all="ignore"):
        total = sums.total(Val.of(dtypes.F16, numbers))
    random.shuffle(numbers)
    assert abs(float(np.cumsum(np.float16(numbers))[-1]) - total.floats) <= total.error
