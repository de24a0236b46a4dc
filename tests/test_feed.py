"""--feed: the same case and expected values, presented in another way."""

import importlib.util
import sys

import numpy as np
import onnx
import pytest
from support import case_files, make_suite, text_case, write

from onnx_conform.cases.feed import fed
from onnx_conform.cases.render import whole_case
from onnx_conform.cases.shape_operands import SHAPE_PARAMETERS, shape_operands, shape_positions
from onnx_conform.operators import OPERATORS
from onnx_conform.values import models
from onnx_conform.workers.presenting import as_fed

X = np.arange(6, dtype=np.float32).reshape(2, 3)
RESHAPE = "g (int64[2] s, float[2,3] x) => (float[?,?] y) { y = Reshape(x, s) }"
# The parameters that hold only integers, and still are data. An operator stands for all of its own.
DATA = {
    "indices", "batch_indices", "group_indices", "write_indices", "position_ids", "sequence_lens", "nonpad_kv_seqlen",
    "target", "labels", "I", "T", "X", "Y", "x", "encoded_stream", "x_zero_point", "y_zero_point", "BitwiseAnd",
    "BitwiseOr", "BitwiseXor", "ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul", "sample_rate",
}  # fmt: skip


def reshape(name, *shapes, claimed=None):
    cases = [text_case(name, RESHAPE, [np.array(shape), X], [X.reshape(claimed or shape)]) for shape in shapes]
    cases[0].data_sets += [case.data_sets[0] for case in cases[1:]]
    return cases[0]


def test_every_integer_parameter_of_every_schema_is_accounted_for():
    chosen, forgotten = set(), set()
    for schema in onnx.defs.get_all_schemas_with_history():
        positions = shape_positions(schema.domain, schema.name, schema.since_version)
        for at, formal in enumerate(schema.inputs):
            if at in positions:
                chosen.add(formal.name)
            elif all("int" in kind for kind in formal.types) and not DATA & {formal.name, schema.name}:
                forgotten.add((schema.name, formal.name))
    assert forgotten == set()
    assert chosen == SHAPE_PARAMETERS.union(*(operator.shape_inputs for operator in OPERATORS.values()))
    assert shape_positions("", "Attention", 23) == ()  # its K is the keys


@pytest.mark.parametrize(
    ("body", "operands"),
    [
        ("n = Shape(x) m = Mul(n, a) t = CastLike(m, b) y = Reshape(x, t)", {"a"}),
        ("""y = If(c) <then_branch = t () => (float[] p) { p = Tile(x, b) },
                       else_branch = e () => (float[] q) { q = Neg(x) }>""", {"b"}),
        ("""s = If(c) <then_branch = t () => (int64[] p) { p = Neg(a) },
                       else_branch = e () => (int64[] q) { q = Shape(b) }> y = Tile(x, s)""", {"a", "c"}),
        ("""s, y = Loop("", c, a, x) <body = l (int64 i, bool k, int64[] u, float[] v) => (bool k, int64[] w, float[] z)
            { w = Add(u, b) z = Tile(v, u) }>""", {"a", "b"}),
        ("y = local.Stretch(x, b, a)", {"a"}),
    ],
)  # fmt: skip
def test_an_operand_is_found_however_it_gets_there(body, operands):
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 18, "local" : 1]>
        g (float[2] x, int64[1] a, int64[1] b, bool c) => (float[] y) {{ {body} }}
        <domain: "local", opset_import: ["" : 18]> Stretch (data, idle, to) => (out) {{ out = Expand(data, to) }}""")
    assert shape_operands(model) == operands


@pytest.mark.parametrize("feed", ["constant-shapes", "constants", "symbolic"])
def test_official_models_stay_valid(official, feed):
    names = ["resize_upsample_sizes_nearest", "loop13_seq", "if_opt", "sequence_insert_at_back", "top_k", "scan_sum"]
    for name in names:
        (part,) = fed(whole_case(case_files(official, f"test_{name}")), feed)
        onnx.checker.check_model(part.model, full_check=True)
        left = models.fed_inputs(part.model.graph)
        assert len(left) == len(part.data_sets[0].inputs)
        assert feed != "constants" or not any(info.type.HasField("tensor_type") for info in left)


def test_symbolic_sizes_claim_no_equality():
    text = "g (float[2,2] x, float[d0,2] z) => (float[2,2] y) <float[2,2] t> { t = Neg(x) y = Add(t, z) }"
    square = X[:, :2]
    graph = fed(text_case("a", text, [square, square], [square]), "symbolic")[0].model.graph
    sizes = [
        size for info in (*graph.input, *graph.output, *graph.value_info) for size in info.type.tensor_type.shape.dim
    ]
    assert not any(size.HasField("dim_value") for size in sizes)
    assert [size.dim_param for size in sizes] == ["d1", "d2", "d0", "d3", "", "", "", ""]


def test_the_files_match_the_presented_model():
    case = reshape("a", (3, 2))
    case.more_files, case.declared = {"model.mlir": b"stale"}, {("input", 1): "i32"}
    (part,) = as_fed(case_files(make_suite([case]), "a"), "constant-shapes")
    assert part.files["run_module_io_flags.txt"].startswith(b"--input=2x3xi32=@input_0.bin\n--expected")
    assert part.files["input_0.bin"] == X.tobytes()
    assert not {"model.mlir", "input_1.bin"} & set(part.files)


@pytest.mark.exhaustive
def test_every_data_set_is_judged_and_narrowing_comes_first(run):
    old = reshape("ir3", (3, 2))
    old.model.ir_version, old.model.opset_import[0].version = 3, 8
    suite = make_suite([reshape("good", (3, 2), (1, 6)), reshape("bad", (3, 2), (1, 6), claimed=(3, 2)), old])
    outcome = run(suite, "--feed", "constant-shapes", "-j", 1)
    assert outcome.statuses == {"good": "pass", "bad": "wrong", "ir3": "pass"}
    assert outcome["bad"]["message"].startswith("data set 1, output 0")
    narrow = run(suite, "-k", "good", "--narrow", "f16", "--config", write("c.toml", 'feed = "constants"'))
    assert (narrow.statuses, narrow["good"]["dtype"], narrow.lines[0]["feed"]) == ({"good": "pass"}, "i64", "constants")


def test_a_program_gets_only_what_is_still_fed(run):
    copier = [sys.executable, "-c", "import shutil; shutil.copy('inputs.txt', 'outputs.txt')"]
    arguments = (
        make_suite([reshape("a", (2, 3))]),
        "--config",
        write("c.toml", f"backend = 'command'\noptions.run = {copier}"),
    )
    assert (run(*arguments).code, run(*arguments, "--feed", "constant-shapes").code) == (1, 0)


@pytest.mark.exhaustive
@pytest.mark.skipif(not importlib.util.find_spec("iree"), reason="the iree extra is not installed")
def test_iree_compiles_each_presented_model(run):
    outcome = run(make_suite([reshape("a", (3, 2), (1, 6))]), "--backend", "iree", "--feed", "constant-shapes")
    assert outcome.statuses == {"a": "pass"}


@pytest.mark.exhaustive
def test_a_known_failure_may_vanish_until_the_feed_is_recorded(run):
    suite = make_suite([reshape("cured", (3, 2)), reshape("worse", (3, 2), claimed=(6, 1))])
    entry = '[[expect]]\ncases = "*"\nstatus = "unsupported"\nreason = "no dynamic shapes"'
    for heading, unexpected in [("", ["worse"]), ('feed = "constants"\n', ["cured", "worse"])]:
        outcome = run(suite, "--feed", "constants", "--config", write("c.toml", heading + entry), "-j", 1)
        assert [name for name in ("cured", "worse") if outcome[name].get("unexpected")] == unexpected
