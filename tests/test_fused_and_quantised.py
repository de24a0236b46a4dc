"""The operators that onnxruntime's optimisers and quantisers write: as those write them, and where they are invalid."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime import quantization

from onnx_conform.oracle.evaluate import CannotEvaluate
from onnx_conform.oracle.expect import expect
from onnx_conform.support.errors import Unsupported
from onnx_conform.values.compare import compare
from onnx_conform.values.tensors import from_python

F32, U8, I8, I32 = np.float32, np.uint8, np.int8, np.int32
OPSETS = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
LEVELS = onnxruntime.GraphOptimizationLevel


def answer(op, inputs, **attributes):
    names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
    given = [numpy_helper.from_array(np.asarray(x), name) for name, x in zip(names, inputs) if name]
    node = helper.make_node(op, names, ["y"], domain="com.microsoft", **attributes)
    graph = helper.make_graph([node], "g", [], [onnx.ValueInfoProto(name="y")], given)
    return expect(helper.make_model(graph, opset_imports=OPSETS), [])


def verdict(answer, y):
    mismatch = compare(["y"], answer.outputs, [from_python(np.asarray(y))]).mismatch
    if mismatch is None:
        return "pass"
    return "differs" if mismatch.is_advisory else "imprecise" if mismatch.is_in_bound else "wrong"


NETWORK = """<ir_version: 8, opset_import: ["" : 17]> g (float[2,3,6,6] x) => (float[2,5] y, float[2,5] z) {
    c = Conv<pads = [1, 1, 1, 1]>(x, filters, bias)
    l = LeakyRelu<alpha = 0.2>(c)
    p = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(l)
    a = Add(p, l)
    j = Concat<axis = 1>(a, l)
    m = GlobalAveragePool(j)
    f = Flatten(m)
    g = Gemm<transB = 1>(f, weights, shift)
    t = Tanh(g)
    s = Sigmoid(t)
    q = Mul(t, s)
    y = MatMul(q, square)
    z = Softmax(y)
}"""


def network(folder):
    model, random = onnx.parser.parse_model(NETWORK), np.random.RandomState(0)
    shapes = {"filters": (4, 3, 3, 3), "bias": (4,), "weights": (5, 8), "shift": (5,), "square": (5, 5)}
    for name, shape in shapes.items():
        model.graph.initializer.append(numpy_helper.from_array(F32(random.uniform(-0.5, 0.5, shape)), name))
    onnx.save(model, folder / "float.onnx")
    return folder / "float.onnx", {"x": F32(random.uniform(-2, 2, (2, 3, 6, 6)))}


def session(model, level=LEVELS.ORT_DISABLE_ALL, saved=""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath, options.log_severity_level = level, saved, 3
    return onnxruntime.InferenceSession(model, options)


def optimised(path, feed):
    session(path, LEVELS.ORT_ENABLE_EXTENDED, saved=str(path.with_name("optimised.onnx")))
    return path.with_name("optimised.onnx")


def dynamic(path, feed):
    only = ["MatMul"]
    quantization.quantize_dynamic(path, path.with_name("dynamic.onnx"), only, per_channel=True, reduce_range=True)
    return optimised(path.with_name("dynamic.onnx"), feed)


def static(path, feed):
    class Reader(quantization.CalibrationDataReader):
        feeds = iter([feed])

        def get_next(self):
            return next(self.feeds, None)

    unsigned, form = quantization.QuantType.QUInt8, quantization.QuantFormat.QOperator
    options = {"per_channel": True, "reduce_range": True, "activation_type": unsigned}
    quantization.quantize_static(path, path.with_name("static.onnx"), Reader(), quant_format=form, **options)
    return path.with_name("static.onnx")


@pytest.mark.parametrize(
    ("tool", "written"),
    [
        (optimised, "FusedConv FusedGemm QuickGelu"),
        (dynamic, "DynamicQuantizeMatMul"),
        (static, "QGemm QLinearAdd QLinearAveragePool QLinearConcat QLinearLeakyRelu QLinearMul QLinearSoftmax"),
    ],
)
def test_each_node_that_onnxruntimes_tools_write_is_judged(tmp_path, tool, written):
    path, feed = network(tmp_path)
    model = onnx.load(tool(path, feed))
    names = [node.output[0] for node in model.graph.node]
    model.graph.ClearField("output")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    known = feed | {x.name: numpy_helper.to_array(x) for x in model.graph.initializer}
    known |= zip(names, session(model.SerializeToString()).run(None, feed))
    nodes = [node for node in model.graph.node if node.domain]
    assert {node.op_type for node in nodes} >= set(written.split())
    for node in nodes:
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        judged, y = answer(node.op_type, [known.get(name) for name in node.input], **attributes), known[node.output[0]]
        assert verdict(judged, y) == "pass", node.op_type
        assert verdict(judged, y * F32(1.1) if y.dtype == F32 else y ^ 4) == "wrong", node.op_type


def test_a_sum_at_a_tie_goes_either_way_and_one_step_off_is_imprecise():
    judged = answer("QLinearAdd", [U8([5, 6]), F32(0.5), U8(0), U8([0, 0]), F32(1), U8(0), F32(1), U8(1)])
    results = [3, 4], [4, 4], [3, 5], [3, 6]
    assert [verdict(judged, U8(y)) for y in results] == ["pass", "pass", "imprecise", "wrong"]


def test_both_sets_of_constants_pass_for_fast_gelu():
    x = np.linspace(-4, 4, 81)
    judged = answer("FastGelu", [x])
    for a, b, wanted in (
        (0.797885, 0.035677, "pass"),
        (np.sqrt(2 / np.pi), 0.044715 * np.sqrt(2 / np.pi), "pass"),
        (0.7979, 0.0357, "wrong"),
    ):
        assert verdict(judged, x / 2 * (1 + np.tanh(a * x + b * x**3))) == wanted


def test_a_dynamic_product_that_does_not_round_a_is_only_imprecise():
    a, b = F32([[-100, 155], [20.3, 30.4]]), I8([[1], [2]])
    judged = answer("DynamicQuantizeMatMul", [a, b, F32(1)])
    results = [[210], [80]], a @ b, [[210], [84]]
    assert [verdict(judged, F32(y)) for y in results] == ["pass", "imprecise", "wrong"]


def test_the_scale_of_a_quantised_mask_leaves_softmax_binding():
    judged = answer("QLinearSoftmax", [U8([255, 255, 0]), F32(1.3e36), U8(255), F32(1 / 256), U8(0)], opset=13)
    assert [verdict(judged, U8(y)) for y in ([128, 128, 0], [131, 125, 0])] == ["pass", "wrong"]


def test_a_bias_that_may_overflow_leaves_only_its_own_filter_open():
    grid = F32(1), U8(0)
    inputs = [U8([[[7]]]), *grid, U8([[[1]], [[1]]]), *grid, *grid, I32([2**31 - 1, 2])]
    judged = answer("QLinearConv", inputs, channels_last=1)
    assert [verdict(judged, U8([[y]])) for y in ([255, 9], [0, 9], [255, 12])] == ["pass", "differs", "wrong"]


IMAGE, MATRIX = np.ones((1, 2, 3, 3), F32), np.ones((2, 2), F32)
GRID = F32(1), U8(0)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("BiasGelu", [MATRIX, F32([1, 2, 3])], {}, "as long as the last axis"),
        ("FusedConv", [IMAGE, IMAGE, None, IMAGE], {}, "Z has the shape"),
        ("FusedConv", [IMAGE, IMAGE], {"activation": "Clip"}, "needs 2 activation_params"),
        ("FusedConv", [IMAGE, IMAGE], {"strides": [1]}, "strides has 1 values"),
        ("FusedConv", [IMAGE, IMAGE], {"pads": [0, 0, -1, 0]}, "too low"),
        ("FusedConv", [IMAGE, IMAGE[0]], {}, "one rank"),
        ("FusedGemm", [IMAGE, MATRIX], {"activation": "Relu"}, "must be matrices"),
        ("FusedGemm", [MATRIX, MATRIX], {"activation": "Elu"}, "needs activation_alpha"),
        ("FusedMatMul", [F32(1), MATRIX], {}, "scalar"),
        ("DynamicQuantizeMatMul", [MATRIX, I8(MATRIX), F32([1, 2, 3])], {}, "does not fit"),
        ("QGemm", [U8(MATRIX), *GRID, U8(MATRIX), *GRID, None, F32(1)], {}, "needs both y_scale and y_zero_point"),
        ("QLinearSigmoid", [U8(MATRIX), F32([1, 2]), U8(0), *GRID], {}, "must be a scalar"),
        ("QLinearConcat", [*GRID, U8(MATRIX), F32(1)], {"axis": 0}, "followed by its scale"),
        ("QLinearGlobalAveragePool", [U8(MATRIX), *GRID, *GRID], {}, "at least 3"),
        ("QLinearReduceMean", [U8(MATRIX), *GRID, *GRID], {"axes": [1, -1], "keepdims": 1}, "twice"),
        ("QuantizeLinear", [MATRIX, F32([1, 2])], {}, "needs an axis"),
        ("DequantizeLinear", [U8(IMAGE), F32([1, 2])], {"axis": 2}, r"shape \[3\]"),
    ],
)
def test_an_invalid_node_is_refused_with_its_cause(op, inputs, attributes, cause):
    with pytest.raises(CannotEvaluate, match=cause):
        answer(op, inputs, **attributes)


def test_an_activation_that_no_cpu_kernel_has_is_declined():
    with pytest.raises(Unsupported, match="activation 'Mish'"):
        answer("FusedConv", [IMAGE, IMAGE], activation="Mish")


def test_a_mask_that_reaches_the_largest_float_binds():
    hidden = F32(np.finfo(F32).max / 255), U8(255)
    judged = answer("QLinearMul", [U8([0, 255]), F32(1 / 255), U8(0), U8(0), *hidden, *hidden])
    assert [verdict(judged, U8(y)) for y in ([255, 0], [255, 255], [0, 0])] == ["pass", "wrong", "wrong"]
