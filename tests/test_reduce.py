"""The reducer, the graph layer under it, and the signature by which it knows a failure again."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from msgspec.structs import replace
from onnx import helper, numpy_helper
from support import ROOT, make_suite, write
from test_repro import execute

from onnx_conform.cases.answered import answered
from onnx_conform.cases.case import Case
from onnx_conform.fuzz.causes import cause_of
from onnx_conform.graph.editing import Editor
from onnx_conform.oracle.expect import expect
from onnx_conform.reduce import engine
from onnx_conform.reduce.candidates import Edit, fed_values, recomputed
from onnx_conform.reduce.engine import AnyTwo, Reducer
from onnx_conform.reduce.nodes import inlined
from onnx_conform.reduce.trials import Trial
from onnx_conform.results.records import Result
from onnx_conform.results.signature import Level, fail_alike
from onnx_conform.values.tensors import Tensor

HEADER = '<ir_version: 10, opset_import: ["" : 18, "ai.onnx.ml" : 3]>'
X = np.float32([[0.3, 1.6, 2.2], [3.7, 4.1, 5.9]])


def case_of(text, *inputs):
    model, values = onnx.parser.parse_model(HEADER + text), list(map(Tensor.from_numpy, inputs))
    return answered(Case("official/a", model, [], "specified"), [values], [expect(model, values)])


def without_a_letter(word):
    return (word[:at] + word[at + 1 :] for at in range(len(word)))


def words_reducer(word, cost=1):
    tried = []
    return Reducer(word, lambda _, candidate: (tried.append(candidate) or candidate, cost), str), tried


def test_passes_go_round_until_none_helps_and_nothing_is_attempted_twice():
    reducer, tried = words_reducer("aaBaa")
    reducer.run({"cut": without_a_letter, "lower": lambda word: [word.lower()]}, lambda w: "aB" in w or "b" in w)
    assert (reducer.best, reducer.helped[-2:]) == ("b", ["lower", "cut"])
    assert len(tried) == len(set(tried))


def test_two_passes_that_undo_each_other_end():
    reducer, tried = words_reducer("a")
    reducer.run({"up": lambda word: [word.upper()], "down": lambda word: [word.lower()]}, lambda _: True)
    assert tried == ["A", "a"]


def test_a_pass_that_never_ends_spends_its_own_budget_and_leaves_the_rest():
    reducer, tried = words_reducer("ab", cost=engine.PASS_BUDGET // 4)
    reducer.run({"grow": lambda word: (word * n for n in range(2, 99)), "cut": without_a_letter}, {"a"}.__contains__)
    assert (reducer.best, len(tried)) == ("a", 4 + 3)


@pytest.mark.parametrize(("failing", "best"), [("xz", "x"), ("y", "start")])
def test_a_class_of_candidates_needs_two_that_fail(failing, best):
    reducer, _ = words_reducer("start")
    reducer.step("any", [AnyTwo("xyz")], failing.__contains__)
    assert reducer.best == best


WRONG = Result(id="a", status="wrong", ops=("Abs",), stage="run", kind="value", message="expected 1, got 2")
ERROR = Result(id="a", status="error", ops=("Abs",), stage="prepare", message="Abs: no float16 for input 'p1_m'")
CRASH = Result(id="a", status="crash", ops=("Abs",), stage="run", message="the worker was killed by SIGSEGV")


@pytest.mark.parametrize(
    ("one", "changes", "strictest"),
    [
        (WRONG, {"id": "b", "ops": ("Neg",)}, Level.VALUES),
        (WRONG, {"message": "expected 3, got 4"}, Level.DETAILS),
        (WRONG, {"status": "imprecise"}, Level.SYMPTOM),
        (WRONG, {"kind": "NaN"}, Level.SYMPTOM),
        (WRONG, {"unoptimised": "pass"}, Level.SYMPTOM),
        (WRONG, {"kind": "shape"}, Level.OUTCOME),
        (ERROR, {"message": "Abs: no float16 for input 'x'"}, Level.VALUES),
        (ERROR, {"message": "Neg: no int8 for input 'x'"}, Level.SYMPTOM),
        (ERROR, {"stage": "run"}, Level.SYMPTOM),
        (ERROR, {"message": "Abs: out of memory"}, Level.OUTCOME),
        (ERROR, {"stage": "transform"}, -1),
        (CRASH, {"message": "the worker was killed by SIGABRT"}, Level.SYMPTOM),
        (CRASH, {"status": "timeout"}, -1),
    ],
)
def test_two_failures_are_alike_up_to_one_level(one, changes, strictest):
    assert [fail_alike(one, replace(one, **changes), level) for level in Level] == [x <= strictest for x in Level]


def test_an_errors_id_is_the_one_that_6c28c9f_gave():
    (folder,) = (ROOT / "tests/data/releases/6c28c9f/fuzz_findings/fuzz").glob("*/*/error_*")
    message = "INVALID_ARGUMENT : Invalid model. Node input 'p1_m' is not a graph input, initializer, or output of a"
    case = case_of("g (float[2,3] x) => (float[2,3] y) { m = Cast<to = 1>(x) k = Div(x, x) y = Mul(m, k) }", X)
    del case.model.opset_import[1:]  # as shrinking leaves it
    cause = cause_of(Trial(case, None, None, replace(ERROR, message=f"{message} previous node.")))
    assert folder.as_posix().endswith(cause.case_id)


def test_an_edit_keeps_what_onnx_ir_cannot_hold_or_would_change():
    model = onnx.parser.parse_model(f"""{HEADER} g (map(int64, float) m, float[1, 2] x) => (float[1, 2] y) {{
        a = ai.onnx.ml.DictVectorizer<int64_vocabulary = [1, 2]>(m)
        b, unread = Dropout(a)
        y = Add(b, k)
        dead = Neg(x)
    }}""")
    values, at = (numpy_helper.from_array(x) for x in (np.float32([5]), np.int64([1])))
    sparse = helper.make_sparse_tensor(values, at, [2])
    model.graph.node.insert(0, helper.make_node("Constant", [], ["k"], sparse_value=sparse))
    edited = Editor(model).finished().graph
    del model.graph.node[-1], model.graph.input[-1]
    assert onnx.printer.to_text(edited) == onnx.printer.to_text(model.graph)
    assert edited.node[0].attribute[0].sparse_tensor == sparse


def test_an_edit_that_makes_a_loop_far_longer_is_no_case():
    text = """g (float[2,3] x) => (float[2,3] y) <int64 n = {%d}, bool go = {1}> {
        y = Loop(n, go, x) <body = l (int64 i, bool k, float[2,3] v) => (bool on, float[2,3] w)
        { on = Identity(k) w = Neg(v) }> }"""
    case = case_of(text % 2, X)
    edits = (Edit(onnx.parser.parse_model(HEADER + text % turns), fed_values(case)) for turns in (3, 600))
    assert [bool(recomputed(case, edit)) for edit in edits] == [True, False]


INNOCENT = "a = Transpose(x) b = Abs(a) c = Floor(b) d = Transpose(c) p = Neg(d) q = Exp(x)"
NESTED = {
    "If": f"""y, z = If(go) <then_branch = t () => (float[2,3] p, float[2,3] q) {{ {INNOCENT} }},
        else_branch = e () => (float[2,3] r, float[2,3] s) {{ a = Sin(x) r = Cos(a) s = Tanh(a) }}>""",
    "Loop": f"""y, z = Loop(two, go) <body = l (int64 i, bool k) => (bool on, float[2,3] p, float[2,3] q)
        {{ on = Identity(k) {INNOCENT} }}>""",
}


@pytest.fixture
def floor_fault(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=":")
    return lambda fault: monkeypatch.setenv("FAULT", fault) or ["--backend", "fuzzed_backend"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("holder", NESTED)
def test_a_fault_that_needs_its_subgraph_loses_the_other_nodes_in_there(conform, floor_fault, holder):
    shape = "float[2,3]" if holder == "If" else "float[2,2,3]"
    text = f"g (float[2,3] x) => ({shape} y, {shape} z) <bool go = {{1}}, int64 two = {{2}}> {{ {NESTED[holder]} }}"
    outcome = conform("repro", make_suite([case_of(text, X)]), "a", *floor_fault("in a subgraph"), "--out", "bug.py")
    ops = set(re.findall(r"= ([A-Z]\w+) [(<]", Path("bug.py").read_text()))
    assert ops - {"Identity"} == {holder, "Floor"}, outcome.err
    assert execute().returncode == 1


WRONG_BY_MODE = """import numpy as np
class prepare:
    def __init__(self, model, device): self.given = {each.name for each in model.graph.node[0].attribute}
    def run(self, inputs): return [np.full_like(inputs[0], 7 if "alpha" in self.given else 9)]
"""


@pytest.mark.exhaustive
def test_repro_drops_an_attribute_only_if_the_answer_stays_the_same(conform):
    """Without `alpha` it is wrong too, but that is another bug than the one that was asked for."""
    case = case_of("g (float[2,3] x) => (float[2,3] y) { y = HardSigmoid<alpha = 0.25, beta = 0.5>(x) }", X)
    outcome = conform("repro", make_suite([case]), "a", "--backend", write("chip.py", WRONG_BY_MODE).stem)
    assert "alpha" in outcome.out and "beta" not in outcome.out
    assert "Simplified, with the same failure: attributes." in outcome.err


@pytest.mark.exhaustive
def test_repro_anonymises_on_request(conform, floor_fault):
    text = "g (float[2,3] secret) => (float[2,3] y) <float secret_k = {1.7654321}> "
    suite = make_suite([case_of(text + "{ secret_a = Add(secret, secret_k) y = Floor(secret_a) }", X)])
    flags = [*floor_fault("after Add"), "--no-shrink"]
    assert "secret" in conform("repro", suite, "a", *flags).out
    outcome = conform("repro", suite, "a", *flags, "--anonymise", "--out", "bug.py")
    assert "Anonymised: drawn values." in outcome.err and execute().returncode == 1
    assert not re.search(r"secret|76543|5\.9\b", Path("bug.py").read_text())
    refused = conform("repro", suite, "a", *flags, "--anonymise", "--after", "a")
    assert refused.code == 2 and "cannot be anonymised" in refused.err


def test_inlining_keeps_an_attribute_that_a_call_leaves_to_its_default():
    case = case_of(
        """g (float[2, 3] x) => (float[2, 3] y) { y = local.Leak(x) }
        <domain: "local", opset_import: ["" : 18]>
        Leak <slope: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }""",
        -X,
    )
    case.model.opset_import.add(domain="local", version=1)
    (edit,) = inlined(Trial(case, None, None, None))
    assert helper.get_node_attr_value(edit.model.graph.node[0], "alpha") == 0.5
