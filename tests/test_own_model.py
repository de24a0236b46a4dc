"""A user's own model, with expected values from the oracle."""

import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import snapshot, write

HEADER = '<ir_version: 10, opset_import: ["" : 21]>\n'
HEAD = """head (float[N,2] x, float[N,2] b) => (float[N,2] p, int64[N] label) {
    logits = Add(x, b)
    p = Softmax(logits)
    label = ArgMax<axis = 1, keepdims = 0>(p)
}"""
X, B = np.float32([[0, 1], [3, 1]]), np.float32([[0, 0], [0, 0]])
OFF_AT_THE_END = """import onnxruntime.backend as ort
class prepare:
    def __init__(self, model, device): self.inner = ort.prepare(model, device)
    def run(self, inputs):
        outputs = self.inner.run(inputs)
        outputs[0].flat[{at}] = 0.2
        return outputs
"""


@pytest.fixture
def generate(conform):
    def call(graph=HEAD, *more, **arrays):
        write("m.onnxtxt", HEADER.replace("]", ', "vendor" : 1]' if "vendor" in graph else "]") + graph)
        np.savez("d.npz", **arrays or {"x": X, "b": B})
        return conform("generate", "--source", "m.onnxtxt", "--data", "d.npz", "--out", "suite", *more)

    return call


def backend_that_is_off(at):
    return write(f"off_at_{at}.py", OFF_AT_THE_END.format(at=at)).stem


def test_the_oracle_supplies_values_bounds_and_basis(generate, run):
    assert generate().code == 0
    np.testing.assert_allclose(
        np.fromfile("suite/imported/m/output_0.bin", "f4"), [0.26894142, 0.7310586, 0.8807971, 0.11920292]
    )
    assert np.fromfile("suite/imported/m/output_1.bin", "i8").tolist() == [1, 0]
    assert json.loads(Path("suite/imported/m/case.json").read_text())["basis"] == "policy"
    assert run("suite").statuses == {"m": "pass"}
    assert run("suite", "--backend", backend_that_is_off(3)).statuses == {"m": "wrong"}


def binary_model(path):
    write(path, onnx.parser.parse_model(HEADER + HEAD).SerializeToString())


def npy_files(folder, names=("x", "b")):
    Path(folder).mkdir(parents=True, exist_ok=True)
    np.save(f"{folder}/{names[0]}", np.asfortranarray(X))
    np.save(f"{folder}/{names[1]}", B.astype(">f4"))


def bare_with_npy():
    binary_model("m.onnx")
    npy_files("arrays")
    return "m.onnx", "--data", "arrays"


def text_as_notepad_saves_it():
    write("m.onnxtxt", "\ufeff" + (HEADER + HEAD).replace("\n", "\r\n"))
    np.savez_compressed("d.npz", b=B, x=X)
    return "m.onnxtxt", "--data", "d.npz"


def folder_with_pb():
    binary_model("m/model.onnx")
    for at, array in enumerate((X, B)):
        write(f"m/test_data_set_0/input_{at}.pb", numpy_helper.from_array(array).SerializeToString())
    return ("m",)


def folder_with_npy():
    binary_model("m/model.onnx")
    npy_files("m/test_data_set_0", ("input_0", "input_1"))
    return ("m",)


def flat_folder():
    write("cases/m/model.onnxtxt", HEADER + HEAD)
    npy_files("cases/m")
    return ("cases",)


@pytest.mark.parametrize(
    "form", [bare_with_npy, text_as_notepad_saves_it, folder_with_pb, folder_with_npy, flat_folder]
)
def test_every_form_gives_the_same_case(generate, conform, form):
    generate()
    assert conform("generate", "--source", *form(), "--out", "other").code == 0
    assert snapshot("other/imported") == snapshot("suite/imported")


def test_each_data_file_is_a_data_set(generate, run):
    np.savez("second.npz", x=X[:1], b=B[:1])
    assert generate(HEAD, "--data", "second.npz").code == 0
    assert np.fromfile("suite/imported/m/data_set_1/output_1.bin", "i8").tolist() == [1]
    assert run("suite").statuses == {"m": "pass"}


def test_types_that_numpy_lacks(generate):
    graph = "g (bfloat16[2] x, string[1] s) => (bfloat16[2] y, string[1] t) { y = Neg(x)\n t = StringConcat(s, s) }"
    assert generate(graph, x=np.array([1, -2.5], ml_dtypes.bfloat16), s=np.array(["é"])).code == 0
    assert np.fromfile("suite/imported/m/output_0.bin", ml_dtypes.bfloat16).tolist() == [-1, 2.5]
    assert Path("suite/imported/m/output_1.bin").read_bytes()[4:].decode() == "éé"


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"xx": X, "b": B}, "d.npz: xx: the model has no input 'xx' (did you mean 'x'?); its inputs are ['x', 'b']"),
        ({"x": X}, "d.npz: has no array for the input 'b'"),
        ({"x": X, "b": B, "p": B}, "'p' is an output"),
        ({"x": X, "b": B, "input_1": B}, "the input 'b' is given twice"),
        ({"x": X.astype(float), "b": B}, "d.npz: x: holds f64, but the model declares f32"),
        ({"x": X[0], "b": B}, "d.npz: x: holds f32[2], but the model declares the shape [N, 2]"),
        ({"x": X[:1], "b": B}, "the dimension N is 1 in 'x', but 2 in 'b'"),
    ],
)
def test_data_that_does_not_fit(generate, arrays, message):
    outcome = generate(**arrays)
    assert (outcome.code, message in outcome.err) == (2, True), outcome.err


DEEP = (
    "g (float16[2] x) => (float16 y) <float16 k = {24528}> {"  # the bits of 500
    "a = Add(x, k)\n b = Tanh(x)\n c = Mul(b, k)\n d = Sub(c, c)\n e = Add(d, x)\n r = Sqrt(e)\n y = MatMul(r, a) }"
)
WIDE = "g (float16[4000] x) => (float16 y) { y = MatMul(x, x) }"


@pytest.mark.parametrize(
    ("graph", "x", "message"),
    [
        ("g (float[2] x) => (float[2] y) { y = vendor.Fast(x) }", X[0], "does not know the operator: 'vendor.Fast'"),
        ("g (float[2] x) => (float[2] y) { y = Rellu(x) }", X[0], "Rellu"),
        ("g (float[2] x) => (float[2] y) { y = Relu(x }", X[0], "line: 2"),
        ("g (float[2] x) => (int64[2] y) { y = Relu(x) }", X[0], "elem type"),
        ("g (float[N] x) => (float[3] y) { y = Relu(x) }", X[0], "differ in dimension 0"),
        (
            "g (int64[2] x) => (float[M,N] y) { y = ConstantOfShape(x) }",
            np.int64([10**6] * 2),
            "past the oracle's limit",
        ),
        (DEEP, np.float16([0.9, 1.1]), "too wide to check anything: y: no bound holds from the Sqrt node 'r' on"),
        (WIDE, np.linspace(0.1, 1, 4000, dtype="f2"), "too wide to check anything"),
    ],
)
def test_a_model_that_cannot_be_judged(generate, graph, x, message):
    outcome = generate(graph, x=x)
    assert outcome.code == 2 and "m.onnxtxt: " in outcome.err and message in outcome.err, outcome.err


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_pickles_are_refused(generate, conform):
    assert "pickled" in generate(x=np.array([Touches()]), b=B).err
    write("plain.npz", pickle.dumps(Touches()))
    with zipfile.ZipFile("zipped.npz", "w") as archive:
        archive.writestr("x.npy", pickle.dumps(Touches()))
    for name in ("plain.npz", "zipped.npz"):
        outcome = conform("generate", "--source", "m.onnxtxt", "--data", name)
        assert outcome.code == 2 and name in outcome.err
    assert not Path("unpickled").exists()


def test_model_and_data_need_each_other(generate, conform):
    generate()
    assert "give its inputs ['x', 'b'] with --data" in conform("generate", "--source", "m.onnxtxt").err
    assert "add --source MODEL" in conform("generate", "--data", "d.npz").err


def test_a_failed_import_keeps_the_last_good_case(generate):
    generate()
    before = snapshot("suite")
    assert generate(x=X).code == 2 and snapshot("suite") == before


LOG = "g (float[2] x) => (float[2] y) { y = Log(x) }"


@pytest.mark.parametrize("overrides", ["", '[[override]]\ncases = "imported/m"\nrtol = 0.01\nreason = "ours"\n'])
def test_what_the_spec_leaves_open_is_named_and_cannot_fail(generate, conform, run, overrides):
    outcome = generate(LOG, "--overrides", write("o.toml", overrides), x=np.float32([-1, 2]))
    assert "y: 1 of 2 elements cannot fail a backend" in outcome.out
    assert "cannot fail a backend: 1 of 2, at [0]" in conform("show", "suite", "m").out
    assert run("suite").statuses == {"m": "pass"}
    assert run("suite", "--backend", backend_that_is_off(0)).statuses == {"m": "differs"}
    assert run("suite", "--backend", backend_that_is_off(1)).statuses == {"m": "wrong"}


def test_a_case_that_cannot_fail_says_so(generate):
    outcome = generate(LOG, x=np.float32([-1, -2]))
    assert outcome.code == 0 and "its values cannot fail a backend" in outcome.out


def test_the_classic_layout_cannot_leave_elements_open(generate):
    assert "some of its values cannot fail" in generate(LOG, "--layout", "onnx", x=np.float32([-1, 2])).err


@pytest.mark.parametrize(("at", "fixed_by"), [(0, "np.nan"), (1, "np.log(2)")])
@pytest.mark.exhaustive
def test_a_reproducer_of_a_partly_open_case_fails_until_that_element_is_right(generate, conform, at, fixed_by):
    generate(LOG, x=np.float32([-1, 2]))
    backend = backend_that_is_off(at)
    assert conform("repro", "suite", "m", "--backend", backend, "--out", "r.py", "--no-shrink").code == 0
    assert subprocess.run([sys.executable, "r.py"], capture_output=True).returncode == 1
    write(f"{backend}.py", "import numpy as np\n" + OFF_AT_THE_END.format(at=at).replace("0.2", fixed_by))
    assert subprocess.run([sys.executable, "r.py"], capture_output=True).returncode == 0
