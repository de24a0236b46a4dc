"""What `diagnose` holds against a backend, and what it does not."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import ROOT, read_jsonl, write

HEADER = '<ir_version: 10, opset_import: ["" : 18, "com.microsoft": 1, "acme": 1]>\n'
# onnxruntime, with `ops` and `outputs` at hand for a fault.
BACKEND = """import os, numpy as np, onnxruntime as ort
class prepare:
    def __init__(self, model, device):
        self.ops = [node.op_type for node in model.graph.node]
        self.ops += [node.op_type for function in model.functions for node in function.node]
        self.session = ort.InferenceSession(model.SerializeToString())
    def run(self, inputs):
        ops, names = self.ops, [info.name for info in self.session.get_inputs()]
        outputs = self.session.run(None, dict(zip(names, inputs)))
        return {}
"""
CHAIN = " ".join(f"t{n + 1} = Neg(t{n})" for n in range(11))


@pytest.fixture
def diagnose(conform):
    def call(graph, fault=None, *more):
        backend = ["--backend", write("chip.py", BACKEND.format(fault)).stem] if fault else []
        return conform("diagnose", write("m.onnxtxt", HEADER + graph), "-j", 1, "--results", "r.jsonl", *backend, *more)

    return call


def test_only_outputs_with_true_values_are_measured(diagnose):
    nodes = "{ a = com.microsoft.SampleOp(x) b = Mul(a, k) y = Neg(b) z = Exp(x) }"
    graph = f"g (float[8] x) => (float[8] y, float[8] z) <float k = {{1e9}}> {nodes}"
    outcome = diagnose(graph, None, "--set", "arithmetic=f16")
    assert "NOT JUDGED: each output that follows a node that has no true value: y." in outcome.out
    assert "In its other outputs, the model is near" in outcome.out and "  y: " not in outcome.out
    assert "  b, from" not in outcome.out  # it overflows float16 only by the backend's values
    assert read_jsonl("r.jsonl")[1]["status"] == "differs"


@pytest.mark.exhaustive
def test_a_whole_model_may_be_refused_where_its_node_may_be(conform):
    write("picky.py", "def prepare(model, device):\n    raise ValueError('cannot import it')\n")
    outcome = conform("diagnose", ROOT / "docs/skip_norm.onnxtxt", "--backend", "picky", "--results", "r.jsonl")
    assert "Not held against the backend: a backend may refuse" in outcome.out
    assert read_jsonl("r.jsonl")[1]["status"] == "skipped"


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("[]", "expected 1 output, got 0"),
        pytest.param("[outputs[0][:1]]", "expected shape [16, 4], got shape [1, 4]", marks=pytest.mark.exhaustive),
        pytest.param("[np.float64(outputs[0])]", "expected type f32, got f64", marks=pytest.mark.exhaustive),
    ],
)
def test_a_whole_model_with_other_outputs_is_wrong(diagnose, conform, fault, words):
    outcome = diagnose(
        f"g (float[seq, 4] t0) => (float[?, ?] t11) {{ {CHAIN} }}", f"{fault} if len(ops) > 10 else outputs"
    )
    assert (outcome.code, words in outcome.out, conform("report", "r.jsonl").code) == (1, True, 1)


@pytest.mark.exhaustive
def test_a_shape_that_rounding_decides_is_not_held_against_it(diagnose):
    graph = f"g (float[8] t0) => (int64[1, ?] y) {{ {CHAIN} r = Relu(t11) y = NonZero(r) }}"
    outcome = diagnose(graph, "[outputs[0][:, 1:]] if len(ops) > 10 else outputs")
    assert (outcome.code, "FAR OFF" in outcome.out) == (0, True)


@pytest.mark.exhaustive
@pytest.mark.parametrize("called", ["Twice", "Outer"])
def test_a_backends_own_kernel_for_a_local_function_is_judged(diagnose, called):
    functions = """<domain: "acme", opset_import: ["" : 18]> Twice (u) => (v) { [sum] v = Add(u, u) }
    <domain: "acme", opset_import: ["" : 18, "acme": 1]> Outer (p) => (r) { q = acme.Twice(p) r = acme.Twice(q) }"""
    graph = f"g (float[4] x) => (float[4] y) {{ a = Abs(x) b = acme.{called}(a) y = Neg(b) }} {functions}"
    outcome = diagnose(graph, "[outputs[0] * -3] if 'Twice' in ops else outputs")
    assert outcome.code == 1 and "WRONG: Twice in f32" in outcome.out and "\n1 problem; " in outcome.out
    assert "drawn values, with your model's names" in outcome.out


def test_a_quantised_product_is_not_cut_off_its_input(conform):
    constants = "<float xs = {0.03}, int8 xz = {3}, float ws = {0.002}, int8 z = {0}, float ys = {0.04}>"
    nodes = """xq = QuantizeLinear(x, xs, xz) xd = DequantizeLinear(xq, xs, xz) wd = DequantizeLinear(w, ws, z)
        p = MatMul(xd, wd) yq = QuantizeLinear(p, ys, z) y = DequantizeLinear(yq, ys, z)"""
    model = onnx.parser.parse_model(f"{HEADER} g (float[1,12,64] x) => (float[1,12,32] y) {constants} {{ {nodes} }}")
    model.graph.initializer.append(
        numpy_helper.from_array(np.random.default_rng(0).integers(-60, 60, (64, 32), "i1"), "w")
    )
    onnx.save(model, "m.onnx")
    outcome = conform("diagnose", "m.onnx", "-j", 1)
    assert (outcome.code, "Fails when cut out" in outcome.out) == (0, False)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("last", "code"), [("Neg", 0), ("Sign", 1)])
def test_a_fault_that_only_the_cut_brings_is_no_accusation_unless_a_neighbour_could_hide_it(diagnose, last, code):
    graph = f"g (float[8] x) => (float[8] y) {{ a = Abs(x) b = Exp(a) y = {last}(b) }}"
    outcome = diagnose(graph, "[outputs[0] * 2] if ops == ['Abs', 'Exp'] else outputs")
    assert (outcome.code, "Fails when cut out, but not among its neighbours" in outcome.out) == (code, not code)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        ("g (int64[8] a, int64[8] b) => (int64[8] y) { d = Sub(a, b) y = Div(a, d) }", "division by zero undefined"),
        ("g (int64[1] i) => (float[1] y) <float[1] t = {1}> { j = Abs(i) y = Gather(t, j) }", "range undefined"),
        ("g (float[2] x) => (float[2] y) { [n] a = Relu(x) [n] y = Neg(a) }", "2 nodes of one graph have the name 'n'"),
        (
            "g (float[2, 4] x) => (float[2, ?] y) <float[3] k = {1, 1, 1}> { y = SimplifiedLayerNormalization(x, k) }",
            "y (SimplifiedLayerNormalization) cannot run",
        ),
        (
            "g (float[2, n] x) => (float[2, ?] y) <float[1, 3] k = {1, 1, 1}> { y = com.microsoft.CDist(x, k) }",
            "the inputs may not fit: at y (com.microsoft.CDist)",
        ),
    ],
)
def test_the_backend_is_not_blamed_for_the_inputs_or_the_model(diagnose, graph, cause):
    outcome = diagnose(graph)
    assert (outcome.code, cause in outcome.err, "ERROR" in outcome.out) == (2, True, False), outcome.out + outcome.err
    assert not any(line.get("unexpected") for line in read_jsonl("r.jsonl"))


@pytest.mark.exhaustive
def test_a_piece_that_fails_only_after_another_fails_the_run_and_its_report(diagnose, conform):
    harm = "(ops == ['Abs'] and setattr(np, 'harmed', True))"
    fault = f"os.abort() if ops == ['Exp'] and hasattr(np, 'harmed') else {harm} or outputs"
    outcome = diagnose("g (float[8] x) => (float[8] y) { a = Abs(x) n = Neg(a) y = Exp(n) }", fault)
    assert outcome.code == 1 and "y (crash, only after diagnose/m/pieces/Abs/a-1-" in outcome.out
    assert conform("report", "r.jsonl").code == 1


@pytest.mark.exhaustive
def test_a_diagnosis_replaces_only_its_own_case_and_never_an_edited_script(conform):
    def saved(folder, op="Neg", size=2):
        write(f"{folder}/m.onnxtxt", f"{HEADER} g (float[{size}] x) => (float[{size}] y) {{ y = {op}(x) }}")
        out = conform("diagnose", f"{folder}/m.onnxtxt", "-j", 1, "--backend", "chip").out
        return Path(out.partition("Saved as ")[2].split()[0])

    write("chip.py", BACKEND.format("[outputs[0] + 1]"))
    first = saved("a")
    assert (saved("b").parent.name, saved("a", size="1, 2")) == ("wrong_2", first)
    write(first, first.read_text() + "# my notes")
    assert saved("a").parent.name == "wrong_3" and first.read_text().endswith("# my notes")
