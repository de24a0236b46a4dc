"""Attributes that onnx's checker lets pass although they do not fit. The fuzzer must not accuse a backend over them."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnx_conform.oracle.evaluate import CannotEvaluate
from onnx_conform.oracle.expect import expect
from onnx_conform.values.tensors import Tensor

BODY = onnx.parser.parse_graph("body (float[2] item) => (float[2] seen) { seen = Neg(item) }")
SCAN = {"body": BODY, "num_scan_inputs": 1}
GRAMS = {"mode": "TFIDF", "min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0}
GRAMS |= {"pool_int64s": [1, 2, 1, 2], "ngram_counts": [0, 2], "ngram_indexes": [0, 1, 2]}
STUMP = {"n_targets": 1, "nodes_modes": ["LEAF"], "nodes_values": [0.0], "target_weights": [1.0]}
STUMP |= {f"nodes_{name}ids": [0] for name in ("tree", "node", "feature", "truenode", "falsenode")}
STUMP |= {f"target_{name}ids": [0] for name in ("tree", "node", "")}


def answer(op, inputs, opset=25, domain="", **attributes):
    names = [f"x{at}" for at in range(len(inputs))]
    infos = [onnx.ValueInfoProto(name=name) for name in (*names, "y")]
    graph = helper.make_graph(
        [helper.make_node(op, names, ["y"], domain=domain, **attributes)], "g", infos[:-1], infos[-1:]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(domain, opset)])
    return expect(model, [Tensor.from_numpy(x) for x in inputs])


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize("name", ["input_axes", "input_directions", "output_axes", "output_directions"])
def test_scan_takes_one_setting_for_each_input_or_output(name):
    assert answer("Scan", [ones(3, 2)], **SCAN, **{f"scan_{name}": [0]}).outputs[0].value.shape == (3, 2)
    with pytest.raises(CannotEvaluate, match=f"scan_{name} has 2 values, but needs 1"):
        answer("Scan", [ones(3, 2)], **SCAN, **{f"scan_{name}": [0, 1]})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"pool_int64s": [1, 2, 1, 2, 1]}, "whole 2-grams"),
        ({"ngram_counts": [0, 6]}, "whole 2-grams"),
        ({"ngram_indexes": [0, 1]}, "ngram_indexes has 2 values, but needs 3"),
        ({"weights": [1.0] * 4}, "weights has 4 values, but needs 3"),
    ],
)
def test_the_lists_of_n_grams_are_parallel(change, cause):
    words = np.array([1, 2, 1])
    assert answer("TfIdfVectorizer", [words], **GRAMS).outputs[0].value.data.tolist() == [2, 1, 1]
    with pytest.raises(CannotEvaluate, match=cause):
        answer("TfIdfVectorizer", [words], **GRAMS | change)


@pytest.mark.parametrize("count", [1, 2])
def test_a_backend_may_refuse_values_that_nothing_reads(count):
    cell = answer("RNN", [ones(1, 1, 1)] * 3, hidden_size=1, activations=["Elu"], activation_alpha=[1.0] * count)
    tree = answer("TreeEnsembleRegressor", [ones(1, 1)], 3, "ai.onnx.ml", **STUMP, nodes_hitrates=[1.0] * count)
    assert [bool(cell.may_refuse), bool(tree.may_refuse)] == [count > 1] * 2


@pytest.mark.parametrize(("size", "basis"), [(2, None), (3, "undefined")])
def test_nothing_is_filled_with_0_in_a_type_that_has_none(size, basis):
    powers = np.array([2, 4], ml_dtypes.float8_e8m0fnu)
    sparse = helper.make_sparse_tensor(*map(numpy_helper.from_array, (powers, np.arange(2))), [size])
    for each in (answer("Constant", [], sparse_value=sparse), answer("Pad", [powers, np.array([0, size - 2])])):
        (output,) = each.outputs
        assert (output.check.basis, output.value.numbers()[:2].tolist()) == (basis, [2, 4])
