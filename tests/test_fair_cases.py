"""What onnx's own function body or the spec's literal formula gives is no failure, and a wrong value still is."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import case_files, write
from test_soundness import Judged

from onnx_conform.cases.refusal import grounds_for_refusal
from onnx_conform.oracle import bodies

F16, F32, INF = np.float16, np.float32, np.inf
ILL_TYPED, WELL_TYPED = "extended/CenterCropPad/18/f32/from_3_to_7", "extended/CenterCropPad/18/f32/ordinary"


def model_of(text, opset):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>\n{text}')


@pytest.mark.exhaustive
def test_a_case_with_an_ill_typed_body_may_be_refused_but_not_answered_wrongly(extended_sample, run, conform):
    write("refuses.py", "def prepare(model, device): raise TypeError('mixed types')\n")
    write(
        "adds_one.py",
        "from onnx.reference import ReferenceEvaluator\n"
        "class prepare:\n"
        "    def __init__(self, model, device): self.inner = ReferenceEvaluator(model)\n"
        "    def run(self, inputs): return [self.inner.run(None, dict(zip(self.inner.input_names, inputs)))[0] + 1]\n",
    )
    refused = run(extended_sample, "--backend", "refuses", "-j", 1, "-k", ILL_TYPED, "-k", WELL_TYPED)
    assert (refused["from_3_to_7"]["status"], refused["ordinary"]["status"]) == ("differs", "error")
    assert run(extended_sample, "--backend", "adds_one", "-j", 1, "-k", ILL_TYPED)["from_3_to_7"]["status"] == "wrong"
    assert "may refuse it: onnx's own function body" in conform("show", ILL_TYPED, "--suite", extended_sample).out


@pytest.mark.parametrize(
    ("text", "opset", "is_broken"),
    [
        ("g (bfloat16[2] x, bfloat16 low) => (bfloat16[2] y) { y = Clip(x, low) }", 13, True),
        ("g (bfloat16[2] x, bfloat16 low) => (bfloat16[2] y) { y = Clip(x, low) }", 16, False),  # Where has the type
        ("g (uint8[2] x) => (uint8[2] y) { y = Shrink(x) }", 9, True),  # its body is written in a later opset
        ("g (int8[2] x) => (int8[2] y) { y = Shrink(x) }", 9, False),
        ("g (int32[2,2] x) => (int32[2,2] y) { y = Gemm(x, x) }", 29, True),  # it has none for integers
    ],
)
def test_grounds_for_refusal(text, opset, is_broken):
    assert bool(grounds_for_refusal(model_of(text, opset))) == is_broken


def test_bodies_are_expanded_inside_bodies_and_subgraphs():
    text = """g (bool c, float[2] x) => (float[2] y) { y = If(c) <
        then_branch = yes () => (float[2] a) { a = Mish(x) }, else_branch = no () => (float[2] b) { b = Elu(x) }> }"""
    model = bodies.expanded(model_of(text, 22), 22)
    onnx.checker.check_model(model, full_check=True)
    assert bodies.opsets_to_expand_at(model) == []


@pytest.mark.parametrize(
    "case_id",
    [
        ILL_TYPED,
        "extended/Celu/12/f32/scalar",
        "extended/ReduceL2/18/f64/magnitudes",
        "extended/ReduceL2/18/f64/rounding",
    ],
)
def test_a_backend_of_function_bodies_is_not_accused(extended_sample, case_id):
    from faults import discover
    from faults.judge import Trial

    trial = Trial(case_files(extended_sample, case_id))
    assert [trial.accusation(variant) for variant in discover() if variant.expands] == [None] * 3


def reduced(op, x, opset):
    name = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype)).lower()
    axes, attribute = (", axes", "") if opset >= 18 else ("", ", axes = [1]")
    node = f"y = {op}<keepdims = 0{attribute}>(x{axes})"
    return Judged(f"g ({name}[N,M] x) => ({name}[N] y) <int64[1] axes = {{1}}> {{ {node} }}", f'"" : {opset}', x=x)


def test_a_float64_norm_may_be_a_float32_root_only_where_it_has_that_body():
    x, narrow = np.float64([[1, 1], [1e100, 0]]), float(np.sqrt(F32(2)))
    with_body, without = reduced("ReduceL2", x, 18), reduced("ReduceL2", x, 13)
    assert with_body.accepts([narrow, INF]) and not with_body.accepts([1.41422, 1e100])
    assert without.accepts([2**0.5, 1e100])
    assert not without.accepts([narrow, 1e100]) and not without.accepts([2**0.5, INF])


@pytest.mark.parametrize(("op", "large", "small"), [("ReduceL2", 50_000, 5), ("ReduceLogSum", 2**30, 1)])
def test_an_integer_sum_inside_a_reduction_may_overflow(op, large, small):
    judged = reduced(op, np.int32([[large, large], [3, 4]]), 18)
    assert judged.accepts(np.int32([-7, small])) and not judged.accepts(np.int32([-7, small + 2]))


def test_integer_exponentials_may_be_truncated():
    judged = reduced("ReduceLogSumExp", np.int32([[9] + [8] * 20]), 18)  # 11.1
    assert [y for y in range(20) if judged.accepts(np.int32([y]))] == [8, 9, 10, 11]


def test_log_sum_exp_may_overflow_only_where_no_body_prevents_it():
    x = F32([[120, 0], [0, 0]])
    assert reduced("ReduceLogSumExp", x, 13).accepts(F32([INF, np.log(2)]))
    assert not reduced("ReduceLogSumExp", x, 13).accepts(F32([120, 1]))
    assert not reduced("ReduceLogSumExp", x, 18).accepts(F32([INF, np.log(2)]))


@pytest.mark.parametrize(
    ("name", "dtype", "logit", "binds"),
    [("float", F32, 100, False), ("float", F32, -100, False), ("float", F32, 50, True), ("double", float, 100, True)],
)
def test_multinomial_binds_while_the_exponentials_fit(name, dtype, logit, binds):
    text = f"g ({name}[1,2] x) => (int32[1,4096] y) {{ y = Multinomial<sample_size = 4096>(x) }}"
    assert Judged(text, x=np.full((1, 2), logit, dtype)).binds == binds


def inverse_onesided(real_parts, length):
    text = f"""g (float[1,N,2] x) => (float[1,{length},1] y) <int64 n = {{{length}}}> {{
        y = DFT<inverse = 1, onesided = 1>(x, n) }}"""
    return Judged(text, x=F32([[[part, 0] for part in real_parts]]))


def test_a_one_sided_spectrum_binds_where_both_readings_of_dft_length_agree():
    assert not inverse_onesided([3, 6, 1, 9], 3).binds
    symmetric = inverse_onesided([3, 6, 6, 9], 3)
    assert symmetric.binds and symmetric.accepts(F32([[[5], [-1], [-1]]])) and symmetric.accepts_onnxruntime()
    padded = inverse_onesided([0, 4], 4)
    assert padded.accepts(F32([[[2], [0], [-2], [0]]])) and not padded.accepts(F32([[[1], [0], [-1], [0]]]))


def test_softsign_may_flush_its_result_but_not_a_reciprocal():
    judged = Judged("g (float[2] x) => (float[2] y) { y = Softsign(x) }", x=F32([3e38, 1e-40]))
    assert judged.accepts(F32([1, 0])) and not judged.accepts(F32([0, 0]))


def test_a_division_inside_another_formula_may_flush_the_reciprocal():
    text = "g (bfloat16[2,1] x) => (bfloat16[2,1] y) { y = LpNormalization<p = 1>(x) }"
    judged = Judged(text, '"" : 22', x=np.array([[1e38], [1e37]], ml_dtypes.bfloat16))
    assert judged.accepts(np.array([[0], [1]], ml_dtypes.bfloat16))
    assert not judged.accepts(np.array([[1], [0]], ml_dtypes.bfloat16))


def test_a_tie_that_float32_misses_does_not_bind(extended_sample):
    assert case_files(extended_sample, "extended/Resize/13/f32/tie_of_whole_sizes").record.basis == "silent"
