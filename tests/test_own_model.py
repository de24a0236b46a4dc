"""A user's own model, with expected values from the oracle."""

import json
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from support import snapshot, write, write_backend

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


@pytest.mark.exhaustive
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


def test_models_of_one_name_keep_their_own_cases(conform):
    def generate(folder, op):
        write(f"{folder}/model.onnxtxt", f"{HEADER} g (float[2,2] x) => (float[2,2] y) {{ y = {op}(x) }}")
        return conform("generate", "--source", f"{folder}/model.onnxtxt", "--data", "x.npy", "--out", "suite").out

    np.save("x.npy", X)
    generate("a", "Neg")
    assert "imported/model_2: has this id since imported/model came from another file" in generate("b", "Abs")
    generate("b", "Exp")
    generate("a", "Sin")
    assert conform("list", "suite", "-l").out.split() == [
        "imported/model",
        "f32",
        "Sin",
        "imported/model_2",
        "f32",
        "Exp",
    ]
    moved = shutil.copytree("suite", "elsewhere/suite")
    assert conform("generate", "--source", "a/model.onnxtxt", "--data", "x.npy", "--out", moved, "--check").code == 0


def test_folders_of_one_name_keep_their_own_cases(conform):
    for parent in "ab":
        write(f"{parent}/cases/{parent}/model.onnxtxt", f"{HEADER} g (float[2,2] x) => (float[2,2] y) {{ y = Neg(x) }}")
        np.save(f"{parent}/cases/{parent}/x.npy", X)
        conform("generate", "--source", f"{parent}/cases", "--out", "suite")
    assert conform("list", "suite").out.split() == ["imported/a", "imported/b"]


def in_a_cache(blobs="blobs"):
    """As huggingface_hub lays it out, with weights in a branch too."""
    branches = """then_branch = t () => (float[2,2] p) { p = Add(x, w) },
        else_branch = e () => (float[2,2] q) { q = Neg(x) }"""
    graph = f"g (float[2,2] x) => (float[2,2] y) <bool c = {{1}}> {{ y = If(c) <{branches}> }}"
    model = onnx.parser.parse_model(HEADER + graph)
    model.graph.node[0].attribute[0].g.initializer.append(numpy_helper.from_array(X, "w"))
    for folder in (blobs, "snapshots/abc/onnx"):
        Path(folder).mkdir(parents=True)
    onnx.save(model, f"{blobs}/model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    for name, blob in {"model.onnx": "111", "weights": "222"}.items():
        Path(blobs, name).rename(Path(blobs, blob))
        Path("snapshots/abc/onnx", name).symlink_to(f"../../../{blobs}/{blob}")
    np.save("x.npy", X)
    return ["generate", "--source", "snapshots/abc/onnx/model.onnx", "--data", "x.npy", "--out", "suite"]


def test_a_model_in_hugging_faces_cache_is_read_and_a_link_that_leads_elsewhere_is_not(conform):
    command = in_a_cache()
    assert conform(*command).code == 0
    assert np.fromfile("suite/imported/model/output_0.bin", "f4").tolist() == [0, 2, 6, 2]
    Path("blobs/222").rename("private")
    Path("blobs/222").symlink_to("../private")
    assert "outside the model's folder" in conform(*command).err


def test_links_into_any_other_folder_are_refused(conform):
    assert "outside the model's folder" in conform(*in_a_cache("home")).err


@pytest.mark.parametrize("name", ["blobs/111", "blobs/222", "x.npy"])
def test_a_git_lfs_pointer_is_named(conform, name):
    command = in_a_cache()
    write(name, f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n")
    assert "is a Git LFS pointer" in conform(*command).err


@pytest.mark.parametrize("command", [["generate", "--source"], ["diagnose"], ["generate", "--like"]])
def test_onnxruntimes_own_format_is_named(conform, command):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "m.ort"
    onnxruntime.InferenceSession(onnx.parser.parse_model(HEADER + HEAD).SerializeToString(), options)
    outcome = conform(*command, "m.ort")
    assert (outcome.code, "m.ort: is in onnxruntime's own .ort format" in outcome.err) == (2, True)


def test_unsorted_nodes_and_minus_1_give_the_same_case_and_a_circle_is_refused(generate, run):
    generate(HEAD.replace("N", "?"))
    clean = snapshot("suite/imported")
    first, second = "    logits = Add(x, b)\n", "    p = Softmax(logits)\n"
    assert generate(HEAD.replace("N", "-1").replace(first + second, second + first)).code == 0
    assert snapshot("suite/imported") == clean
    assert "is computed from itself" in generate(HEAD.replace("Add(x, b)", "Add(x, p)")).err
    assert "have the name 'n'" in generate(HEAD.replace("logits =", "[n] logits =").replace("p =", "[n] p =")).err


@pytest.mark.parametrize(
    "names", [{"input_0": "", "input_1": ""}, {"x": "", "b": ""}, {"input_1": "x", "input_0": "b"}]
)
def test_data_may_be_a_folder_of_pb_files(generate, conform, names):
    generate()
    for (stem, inside), array in zip([*names.items(), ("output_0", "")], [X, B, B]):
        write(f"data/{stem}.pb", numpy_helper.from_array(array, inside).SerializeToString())
    assert conform("generate", "--source", "m.onnxtxt", "--data", "data", "--out", "suite", "--check").code == 0
    assert conform("diagnose", "m.onnxtxt", "--data", "data", "-j", 1).code == 0


def test_a_backend_may_raise_where_the_spec_says_undefined(generate, run):
    generate("g (int64[1] a, int64[1] b) => (int64[1] y) { y = Div(a, b) }", a=np.int64([1]), b=np.int64([0]))
    assert run("suite").statuses == {"m": "differs"}


@pytest.mark.exhaustive
def test_one_step_off_is_imprecise_in_a_sequence_too(generate, run):
    constants = "<float s = {0.125}, float t = {0.00390625}, uint8 z = {0}>"
    nodes = "d = DequantizeLinear(x, s, z) p = Softmax(d) q = QuantizeLinear(p, t, z) y = SequenceConstruct(q)"
    generate(f"g (uint8[1,3] x) => (seq(uint8[1,3]) y) {constants} {{ {nodes} }}", x=np.uint8([[0, 8, 16]]))
    for given, status in {"23, 63, 170": "pass", "23, 62, 171": "imprecise", "23, 63, 173": "wrong"}.items():
        write_backend("chip.py", f"return [[np.uint8([[{given}]])]]  # {status}")
        assert run("suite", "--backend", "chip").statuses == {"m": status}
