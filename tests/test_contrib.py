"""onnxruntime's own operators: known answers, what the oracle declines, and the trade of rounding activations."""

import json
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import ROOT, write

import onnx_conform
from onnx_conform.backends.onnxruntime_errors import classified
from onnx_conform.cases.case import Case
from onnx_conform.cases.feed import fed as fed_as
from onnx_conform.cases.substitute import why_invalid
from onnx_conform.support.errors import Unsupported
from onnx_conform.values.expected import DataSet
from onnx_conform.values.tensors import Tensor

HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>\n'
RANDOM = np.random.default_rng(0)


def model_of(op, inputs, outputs=1, constants=(), **attributes):
    """And what it is fed. The inputs are numpy arrays or None."""
    names = [f"x{at}" if x is not None else "" for at, x in enumerate(inputs)]
    given = {name: x for name, x in zip(names, inputs) if name}
    stored = [onnx.numpy_helper.from_array(given.pop(f"x{at}"), f"x{at}") for at in constants]
    infos = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in given.items()
    ]
    results = [onnx.helper.make_tensor_value_info(f"y{at}", onnx.TensorProto.FLOAT, None) for at in range(outputs)]
    node = onnx.helper.make_node(op, names, [y.name for y in results], domain="com.microsoft", **attributes)
    imports = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
    graph = onnx.helper.make_graph([node], "g", infos, results, stored)
    return onnx.helper.make_model(graph, opset_imports=imports, ir_version=10), given


def value_of(op, *inputs, **attributes):
    return onnx_conform.expect(*model_of(op, inputs, **attributes))[0].value.tolist()


def four_bit_layer(depth=576, width=64, **attributes):
    x = RANDOM.standard_normal((1, 8, depth), np.float32)
    codes = RANDOM.integers(0, 256, (width, depth // 32, 16), np.uint8)
    scales = RANDOM.uniform(0.01, 0.02, (width, depth // 32)).astype(np.float32)
    return model_of("MatMulNBits", [x, codes, scales], constants=(1, 2), K=depth, N=width, block_size=32, **attributes)


def off_by(factor):
    """A backend that scales onnxruntime's results."""
    backend = f"""import onnxruntime
class prepare:
    def __init__(self, model, device):
        self.session = onnxruntime.InferenceSession(model.SerializeToString())
    def run(self, inputs):
        fed = dict(zip((each.name for each in self.session.get_inputs()), inputs))
        return [y * y.dtype.type({factor}) for y in self.session.run(None, fed)]
"""
    return write("off.py", backend).stem


def test_codes_and_zero_points_start_in_the_low_bits():
    a = np.zeros((1, 18), np.float32)
    a[0, [0, 1, 16]] = 1, 100, 10_000
    codes = np.zeros((1, 2, 8), np.uint8)
    codes[0, :, 0] = 0x53, 0xF7  # 3 and 5; then 7, and 15 beside an activation of 0
    scales, sizes = np.float32([[1, 2]]), {"K": 18, "N": 1, "block_size": 16}
    assert value_of("MatMulNBits", a, codes, scales, **sizes) == [[-5 - 300 - 20_000]]
    zeros = np.uint8([[0x41]])
    assert value_of("MatMulNBits", a, codes, scales, zeros, **sizes) == [[2 + 400 + 60_000]]
    all_in_the_second = np.ones(18, np.int32)
    assert value_of("MatMulNBits", a, codes, scales, zeros, all_in_the_second, **sizes) == [[-2 + 200 + 60_000]]


def test_a_table_gives_zeros_for_an_index_out_of_range():
    table, scales = np.full((2, 8), 0xA7, np.uint8), np.float32([[1], [3]])
    rows = value_of("GatherBlockQuantized", table, np.int64([-1, 2]), scales, block_size=16)
    assert rows == [[-3, 6] * 8, [0] * 16]


def test_experts_are_weighed_by_the_softmax_of_their_logits():
    x, logits = np.float32([[1]]), np.log(np.float32([[1, 5, 2]]))
    first, second = np.ones((3, 1, 1), np.float32), np.float32([1000, 8, 80]).reshape(3, 1, 1)
    given = "MoE", x, logits, first, None, second
    assert value_of(*given, k=2) == [[pytest.approx(5 + 20)]]
    assert value_of(*given, k=2, normalize_routing_weights=1) == [[pytest.approx((40 + 160) / 7)]]


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"weight_prepacked": 1}, "does not know MatMulNBits with weights in a provider's own layout"),
        ({"of_a_later_release": 1}, "does not know MatMulNBits with the attribute 'of_a_later_release'"),
        ({"bits": 8}, r"its B has the shape \[64, 18, 16\], but needs \[64, 18, 32\]"),
    ],
)
def test_the_oracle_gives_no_answer_for_a_form_that_it_does_not_know(attributes, words):
    with pytest.raises(onnx_conform.ConformError, match=words):
        onnx_conform.expect(*four_bit_layer(**attributes))


def test_activations_may_be_rounded_only_where_the_accuracy_level_asks():
    model, fed = four_bit_layer()
    blocks = fed["x0"].reshape(-1, 32)
    step = np.abs(blocks).max(-1, keepdims=True) / 127
    (rounded,) = onnx_conform.expect(model, {"x0": (np.rint(blocks / step) * step).reshape(fed["x0"].shape)})
    with pytest.raises(AssertionError, match="elements differ"):
        onnx_conform.expect(model, fed)[0].assert_accepts(rounded.value)
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("accuracy_level", 4))
    (y,) = onnx_conform.expect(model, fed)
    y.assert_accepts(rounded.value)
    with pytest.raises(AssertionError, match="elements differ"):
        y.assert_accepts(y.value * np.float32(1.05))


@pytest.mark.exhaustive
def test_a_fusion_that_rounds_activations_unasked_is_imprecise_in_run_and_in_diagnose(conform, run):
    name = "extended/four_bit_matmul/21/f32/plain_activations"
    assert conform("generate", "--source", "extended", "-k", name, "--out", "suite").code == 0
    assert list(run("suite", "-j", 1).statuses.values()) == ["imprecise"]
    outcome = conform("diagnose", Path("suite", name, "model.onnx"), "-j", 1)
    assert "IMPRECISE: DequantizeLinear + MatMul" in outcome.out and "WRONG" not in outcome.out


@pytest.mark.exhaustive
@pytest.mark.parametrize(("factor", "code"), [(1, 0), (1.01, 1)])
def test_diagnose_rejects_one_percent_although_activations_may_be_rounded(conform, factor, code):
    onnx.save(four_bit_layer(accuracy_level=4)[0], "m.onnx")
    outcome = conform("diagnose", "m.onnx", "--backend", off_by(factor), "-j", 1)
    assert (outcome.code, "1 (100%) with a bound that rejects an error of 1%" in outcome.out) == (code, True)


CACHED = """g (float[1, 16, 128] qkv, float[1, 1, past, width] k, float[1, 1, past, width] v) => (float[1, 16, 64] y)
    <int32[1] last = {19}, int32 total = {20}> {
    y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(qkv, "", "", k, v, last, total)
}"""


@pytest.mark.exhaustive
def test_diagnose_draws_a_cache_that_fits_and_saves_none_of_its_values(conform):
    outcome = conform("diagnose", write("m.onnxtxt", HEADER + CACHED), "--backend", off_by(1.01), "-j", 1)
    assert "width = 32" in outcome.out and "WRONG: com.microsoft.GroupQueryAttention" in outcome.out
    assert "; drawn values)." in outcome.out


def test_a_cache_that_grows_does_not_become_a_constant():
    model = onnx.parser.parse_model(HEADER + CACHED)
    inputs = [Tensor.from_numpy(np.zeros(shape, np.float32)) for shape in ((1, 16, 128), (1, 1, 4, 32), (1, 1, 4, 32))]
    (case,) = fed_as(Case("imported/a", model, [DataSet(inputs, [])], "specified"), "constants")
    assert [info.name for info in case.model.graph.input] == ["k", "v"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda node: node.attribute.append(onnx.helper.make_attribute("later", 1)), "has no attribute 'later'"),
        (lambda node: node.input.extend(["x0"] * 20), "at most"),
    ],
)
def test_a_release_that_lacks_an_attribute_or_input_declines(change, words):
    import onnxruntime

    model, _ = four_bit_layer()
    change(model.graph.node[0])
    with pytest.raises(Exception) as raised:
        onnxruntime.InferenceSession(model.SerializeToString())
    assert isinstance(refusal := classified(raised.value), Unsupported) and words in str(refusal)


def test_the_stored_schemas_are_those_of_their_release():
    tool = runpy.run_path(str(ROOT / "tools/contrib_schemas.py"))
    stored, installed = json.loads(tool["STORED"].read_bytes()), tool["installed"]()
    if installed["onnxruntime"] != stored["onnxruntime"]:
        pytest.skip("another onnxruntime is installed")
    assert installed == stored


def test_a_quantised_product_near_a_tie_may_be_summed_in_float32():
    """The exact result is 143.49996, and a sum of 384 dequantised products is further off than that."""
    a, b = np.full((1, 384), 100, np.uint8), np.full((384, 1), 3, np.uint8)
    scale, one, zero = np.float32(143.49996 / (384 * 300)), np.float32(1), np.uint8(0)
    graph = """g (uint8[1, 384] a, uint8[384, 1] b, float s, float one, uint8 z) => (uint8[1, 1] y) {
        y = QLinearMatMul(a, s, z, b, one, z, one, z) }"""
    fed = {"a": a, "b": b, "s": scale, "one": one, "z": zero}
    (y,) = onnx_conform.expect(onnx.parser.parse_model(HEADER + graph), fed)
    assert (y.low.item(), y.value.item(), y.high.item()) == (143, 143, 144)


def test_a_layer_norm_before_the_standard_had_it_is_judged_but_no_transform_may_write_one():
    text = """<ir_version: 8, opset_import: ["" : 11]>
        g (float[1, 2] x) => (float[1, 2] y) <float[2] k = {3, 3}> { y = LayerNormalization<epsilon = 0.0>(x, k) }"""
    model, fed = onnx.parser.parse_model(text), {"x": np.float32([[1, 5]])}
    assert onnx_conform.expect(model, fed)[0].value.tolist() == [[-3, 3]]
    assert onnx_conform.check(model, fed).status == "pass"
    assert "No Op registered for LayerNormalization" in why_invalid(model)


def test_attention_on_huge_scores_still_binds():
    """Each query's score for a later key is by far its largest, and may itself be more than 1 off."""
    x, weights = np.float32([[[300.1], [700.3]]]), np.float32([[9.1, 8.7, 1]])
    (y,) = onnx_conform.expect(*model_of("Attention", [x, weights], num_heads=1, unidirectional=1))
    assert y.checked.all() and np.all(y.high - y.low < 0.1) and y.value.tolist() == x.tolist()
