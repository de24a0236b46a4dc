"""The oracle gives no answer for operands that do not fit each other, so nothing is shrunk or mutated into them."""

import numpy as np
import onnx
import pytest

from onnx_conform.oracle.evaluate import CannotEvaluate
from onnx_conform.oracle.expect import expect
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Tensor

# A node, its opset, and its inputs. `2>1` is a size that fits, and one that numpy would broadcast but the spec forbids.
NODES = [
    ("Attention", 23, "f32:2,2,3,4 f32:2,2,3,4 f32:2>1,2,3,4"),
    ("BatchNormalization", 15, "f32:2,3,2 f32:3 f32:3 f32:3>1 f32:3"),
    ("Conv", 18, "f32:1,2,4 f32:3,2,2 f32:3>1"),
    ("Conv<kernel_shape=[2]>", 18, "f32:1,2,4 f32:3,2,2>1"),
    ("ConvTranspose<group=2>", 18, "f32:1,2,4 f32:2,1,2 f32:2>1"),
    ("DeformConv", 19, "f32:1,1,2,2 f32:2,1,2,2 f32:1,8,1,1 f32:2>1"),
    ("DequantizeLinear<block_size=2>", 21, "u8:3,4 f32:3>1,2"),
    ("GatherND<batch_dims=1>", 18, "f32:2,3 i64:2>1,1"),
    ("Gemm<beta=0.0>", 13, "f32:2>1,3 f32:3,4 f32:2,4"),
    ("GroupNormalization<num_groups=2>", 21, "f32:1,4,2 f32:4>1 f32:4"),
    ("InstanceNormalization", 18, "f32:1,3,2 f32:3 f32:3>1"),
    ("MatMulInteger", 18, "u8:2,3,4 u8:2,4,3 u8: u8:2>1,1,3"),
    ("Max", 7, "f32:3 f32:3>1"),
    ("NonMaxSuppression", 18, "f32:2,3,4 f32:2>1,1,3"),
    ("QuantizeLinear", 18, "f32:2,3 f32:3 u8:3>1"),
    ("RNN<hidden_size=2>", 18, "f32:1,3,2 f32:1,2,2 f32:1,2,2 f32:1,4 i32:3>1"),
    ("ReverseSequence", 18, "f32:2,3>1 i64:3"),
    ("RotaryEmbedding", 23, "f32:1,1,2,4 f32:3,2 f32:3,2 i64:1,2>1"),
    ("ScatterElements", 18, "f32:3,2 i64:1,2>1 f32:1,2"),
    ("ScatterND", 18, "f32:3,2>1 i64:1,1 f32:1,2"),
    ("SoftmaxCrossEntropyLoss", 18, "f32:2,3 i64:2>1"),
]


def answer(node, opset, operands, choice):
    inputs = []
    for dtype, sizes in (operand.split(":") for operand in operands.split()):
        shape = [int(size.split(">")[choice]) for size in sizes.split(",") if size]
        inputs.append(Tensor.from_numpy(np.ones(shape, dtypes.by_name(dtype).numpy_name)))
    names = ", ".join(f"x{at}" for at in range(len(inputs)))
    text = f'<ir_version: 10, opset_import: ["": {opset}]> g ({names}) => (y) {{ y = {node}({names}) }}'
    return expect(onnx.parser.parse_model(text), inputs)


@pytest.mark.parametrize(("node", "opset", "operands"), NODES, ids=[node for node, _, _ in NODES])
def test_a_size_of_1_does_not_stand_in_for_a_tied_size(node, opset, operands):
    assert len(answer(node, opset, operands, 0).outputs) == 1
    with pytest.raises(CannotEvaluate, match="has the shape"):
        answer(node, opset, operands, -1)
