"""What a failing result says of its case, so that a report needs no suite."""

from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import case_files, identity, make_suite, write_backend

from onnx_conform.run.outline import outline_of
from onnx_conform.suite.reader import Suite

MODEL = """<ir_version: 10, opset_import: ["": 21]>
g (float[N, 3] x, bool c, seq(int8[2]) s) => (float[?, 3] y) <int64[2] axes = {0, -1}> {
    a = LeakyRelu <alpha = 0.1> (x)
    b = Transpose <perm = [1, 0]> (a)
    y = If (c) <
        then_branch = t () => (float[] p) { q = Neg(a)  p = Abs(q) },
        else_branch = e () => (float[] r) { r = Neg(b) }
    >
}"""


def test_an_outline_has_types_attributes_constants_and_what_branches_read():
    outline = outline_of(onnx.parser.parse_model(MODEL).SerializeToString())
    types = [value.type for value in (*outline.inputs, *outline.constants, *outline.outputs)]
    assert types == ["f32[N, 3]", "bool[]", "sequence of i8[2]", "i64[2] {0, -1}", "f32[?, 3]"]
    assert [node.attributes for node in outline.nodes[:2]] == [{"alpha": "0.1"}, {"perm": "[1, 0]"}]
    branching = outline.nodes[2]
    assert (branching.attributes["then_branch"], branching.captures) == ("a graph of 2 nodes: Neg, Abs", ("a", "b"))


def test_an_outline_has_the_bodies_of_subgraphs_and_functions():
    function = '<domain: "local", opset_import: ["": 21]> f <k> (p, q) => (r) { r = Gemm <alpha: float = @k> (q, p) }'
    bodies = outline_of(onnx.parser.parse_model(MODEL + function).SerializeToString()).bodies
    assert {title: [(node.op, *node.inputs) for node in body.nodes] for title, body in bodies.items()} == {
        "then_branch of the If that makes y": [("Neg", "a"), ("Abs", "q")],
        "else_branch of the If that makes y": [("Neg", "b")],
        "function f": [("Gemm", "q", "p")],
    }
    assert bodies["function f"].nodes[0].attributes == {"alpha": "the call's k"}


@pytest.mark.parametrize("name", ["FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "INT4", "INT8", "INT64", "FLOAT8E5M2"])
def test_a_constant_reads_alike_from_raw_and_typed_fields(name):
    typed = helper.make_tensor("k", getattr(TensorProto, name), [3], [1, -2, 3])
    graph = helper.make_graph([], "g", [], [], [typed, numpy_helper.from_array(numpy_helper.to_array(typed))])
    shown = [each.type for each in outline_of(helper.make_model(graph).SerializeToString()).constants]
    assert [text.partition(" ")[2].replace(".0", "") for text in shown] == ["{1, -2, 3}"] * 2


def test_outlines_agree_with_onnx_on_the_official_models(official):
    for entry in Suite(official).manifest.cases[::7]:
        data = (official / entry.id / "model.onnx").read_bytes()
        outline, nodes = outline_of(data), onnx.load_from_string(data).graph.node
        assert len(outline.nodes) + outline.nodes_left_out == len(nodes)
        for brief, node in zip(outline.nodes, nodes):
            assert brief.op.endswith(node.op_type) and list(brief.attributes) == [a.name for a in node.attribute]


def test_long_names_are_shortened_and_stay_distinct():
    names = ["x", *(f"Function_of_a_case_with_a_long_name_{end}" for end in ("sum", "a" + "z" * 40, "b" + "z" * 40))]
    nodes = [helper.make_node("Neg", [read], [made]) for read, made in pairwise(names)]
    first, second, third = outline_of(
        helper.make_model(helper.make_graph(nodes, "g", [], [])).SerializeToString()
    ).nodes
    assert first.outputs == second.inputs == ("…sum",) and second.outputs == third.inputs != third.outputs


def test_what_is_no_model_has_no_outline():
    assert outline_of(b"\xff\xff") is None


@pytest.mark.exhaustive
@pytest.mark.parametrize(("body", "status"), [("os._exit(3)", "crash"), ("raise ValueError('no')", "error")])
def test_a_crash_or_an_error_has_its_model_and_inputs(run, body, status):
    suite = make_suite([identity("one", np.float32([1.5, 2]))])
    write_backend("broken.py", body)
    result = run(suite, "--backend", "broken", "-j", 1)["one"]
    assert (result["status"], result["opset"]) == (status, case_files(suite, "one").record.opset)
    assert result["model"]["nodes"] == [{"op": "Identity", "inputs": ["x0"], "outputs": ["y0"]}]
    assert [(each["type"], each["elements"]) for each in result["excerpts"]] == [("f32[2]", ["1.5", "2.0"])]
