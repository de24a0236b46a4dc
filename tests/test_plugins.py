"""A package adds operators through an entry point. A dist-info folder on the path stands for its installation."""

import itertools
import re
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import ROOT, case_files, write

import onnx_conform
from onnx_conform import ConformError
from onnx_conform.backends.description import Supports
from onnx_conform.bounds.rules import CARRIED
from onnx_conform.cases.render import whole_case
from onnx_conform.fuzz.feedback import Feedback
from onnx_conform.fuzz.search_space import SearchSpace
from onnx_conform.fuzz.source import drawn
from onnx_conform.operators.declare import Operator
from onnx_conform.sources.extended import Contrib
from onnx_conform.suite.reader import Suite
from onnx_conform.values import models

EXAMPLE = ROOT / "runner/own_operators"
X = np.float32([[1.5, -2, 3], [0.25, 5, -6]])
# The operator has the name of a standard one, so nothing may look it up by name alone.
PLUGIN = """
import sys
import numpy as np, onnx
from onnx.defs import OpSchema
from onnx_conform import CustomOperator, Example, NumpyReference, Tolerance

X = np.float32([[1.5, -2, 3], [0.25, 5, -6]])
name, domain, types = "Floor", "{domain}", ["tensor(float)", "tensor(float16)"]
tolerances = dict.fromkeys((np.float32, np.float16), Tolerance(1e-6))
examples = [Example("plain", [X], [(2, 3)])]
reference = OPERATORS = None

def function(x, step):
    return np.floor(x / step) * step

def body(text):
    return onnx.parser.parse_function('<domain: "f", opset_import: ["" : 18]> F <step> (x) => (y) {{' + text + '}}')

{changes}

schema = OpSchema(
    name, domain, 1,
    inputs=[OpSchema.FormalParameter("x", "T")],
    outputs=[OpSchema.FormalParameter("y", "T")],
    type_constraints=[("T", types, "")],
    attributes=[OpSchema.Attribute("step", onnx.helper.make_attribute("step", 2.0))],
)
ONE = CustomOperator(schema, reference or NumpyReference(function, tolerances), examples)
OPERATORS = ONE if OPERATORS is None else OPERATORS
"""
_numbers = itertools.count()


def register(folder, distribution, entry_points):
    info = Path(folder) / f"{distribution.replace('-', '_')}-1.0.dist-info"
    write(info / "METADATA", f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n")
    lines = [f"{name} = {value}" for name, value in entry_points.items()]
    write(info / "entry_points.txt", "\n".join(["[onnx_conform.operators]", *lines]))


@pytest.fixture
def install(monkeypatch):
    """Gives the plugin's domain, which is new each time unless it is given."""

    def call(changes="", domain=None):
        module = f"plugin_{next(_numbers)}"
        write(f"{module}_site/{module}.py", PLUGIN.format(changes=changes, domain=domain or module))
        register(f"{module}_site", "other-ops" if domain else "their-ops", {"ops": f"{module}:OPERATORS"})
        monkeypatch.syspath_prepend(Path(f"{module}_site").absolute())
        return domain or module

    return call


def model(domain, nodes="y = OWN(x)", outputs="float[2, 3] y"):
    text = f'<ir_version: 9, opset_import: ["" : 18, "{domain}": 1]> g (float[2, 3] x) => ({outputs}) {{ {nodes} }}'
    return onnx.parser.parse_model(text.replace("OWN", f"{domain}.Floor"))


def generate(conform, *selection):
    return conform("generate", "--source", "contrib", "--out", "suite", "-j", 1, *selection)


def ids():
    return {entry.id for entry in Suite(Path("suite")).manifest.cases}


def test_a_numpy_reference_gives_the_value_and_the_tolerance(install):
    (y,) = onnx_conform.expect(model(install()), {"x": X})
    assert y.value.tolist() == [[0, -2, 2], [0, 4, -6]] and y.checked.all()
    assert (y.low[1, 1], y.high[1, 1]) == pytest.approx((4 - 4e-6, 4 + 4e-6), abs=5e-7)


def test_a_function_gets_the_nodes_attribute_or_the_default_and_our_bounds(install):
    domain = install('reference = body("k = Constant<value_float: float = @step>() c = CastLike(k, x) y = Div(x, c)")')
    nodes, outputs = "y = OWN(x) e = Exp(x) z = OWN<step = 4.0>(e)", "float[2, 3] y, float[2, 3] z"
    y, z = onnx_conform.expect(model(domain, nodes, outputs), {"x": X})
    y.assert_accepts(X / 2)
    z.assert_accepts(np.exp(X) / 4)
    with pytest.raises(AssertionError):
        z.assert_accepts(np.exp(X) / 4.01)


def test_a_numpy_reference_judges_nothing_behind_a_rounding(install):
    """Sqrt may give 2 or the float below it, and the steps of the operator make that 2 or 0."""
    domain = install()
    (y,) = onnx_conform.expect(model(domain, "r = Sqrt(x) y = OWN(r)"), {"x": np.full((2, 3), 4, np.float32)})
    assert not y.checked.any() and "can judge only exact inputs" in y.unchecked
    (y,) = onnx_conform.expect(model(domain, "r = Neg(x) y = OWN(r)"), {"x": X})
    assert y.checked.all()


def test_a_numpy_reference_judges_nothing_where_the_sign_of_a_zero_decides(install):
    domain = install("def function(x, step): return np.copysign(step, x)")
    assert not onnx_conform.expect(model(domain, "r = Relu(x) y = OWN(r)"), {"x": X})[0].checked.any()
    assert onnx_conform.expect(model(domain), {"x": np.maximum(X, 0)})[0].checked.all()


EVERY_FORM = """
Parameter, OPTIONAL = OpSchema.FormalParameter, OpSchema.FormalParameterOption.Optional

def ranked(x, bias, count, table):
    order = np.argsort(x if bias is None else x + bias)[..., : int(count)]
    return table[order], order

table = {"table": np.float32([10, 20, 30])}
OPERATORS = [CustomOperator(
    OpSchema(
        "Ranked", domain, 2,
        inputs=[Parameter("x", "T"), Parameter("bias", "T", param_option=OPTIONAL), Parameter("count", "tensor(int8)")],
        outputs=[Parameter("y", "tensor(float)"), Parameter("order", "tensor(int32)", param_option=OPTIONAL)],
        type_constraints=[("T", [*types, "tensor(int32)"], "")],
        attributes=[OpSchema.Attribute("table", OpSchema.AttrType.TENSOR, "")],
    ),
    NumpyReference(ranked, tolerances),
    [
        Example("both", [X, X[0], np.int8(2)], [(2, 2), (2, 2)], attributes=table, constants=["bias"]),
        Example("integers", [np.int32([3, 1, 2]), None, np.int8(1)], [(1,)], attributes=table),
    ],
)]
"""


def test_examples_may_have_optional_and_constant_inputs_several_outputs_and_other_types(install, conform):
    folder = f"contrib/{install(EVERY_FORM)}.Ranked/2"
    assert generate(conform, "--op", "Ranked").code == 0
    assert ids() == {f"{folder}/f32/both", f"{folder}/f16/both", f"{folder}/i32/integers"}
    halves, integers = (whole_case(case_files("suite", f"{folder}/{name}")) for name in ("f16/both", "i32/integers"))
    assert [(x.name, x.data_type) for x in halves.model.graph.initializer] == [("bias", onnx.TensorProto.FLOAT16)]
    assert [(y.value.dtype.name, y.value.data.tolist()) for y in halves.data_sets[0].outputs] == [
        ("f32", [[20, 10], [30, 10]]),
        ("i32", [[1, 0], [2, 0]]),
    ]
    assert list(integers.model.graph.node[0].input) == ["x", "", "count"]
    assert [y.value.data.tolist() for y in integers.data_sets[0].outputs] == [[20]]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ("import absent_module", "it cannot be imported: ModuleNotFoundError"),
        ("sys.exit(3)", "it cannot be imported: SystemExit: 3"),
        ("OPERATORS = 'Floor'", "it gives a str, where an onnx_conform.CustomOperator"),
        ("OPERATORS = []", "it gives an empty list"),
        ("reference = function", "its reference must be an onnx.FunctionProto"),
        ("def function(x, step): raise KeyError('lost')", "its reference raises KeyError: 'lost'"),
        ("def function(x, step): raise ValueError('no')", "the example 'plain': .* refuses it: no"),
        ("def function(x): return x", "its reference raises TypeError"),
        ("def function(x, step): return x.T", r"gives the shapes \[\[3, 2\]\], but its output_shapes are \[\[2, 3\]\]"),
        ("def function(x, step): return x.astype(int)", "gives i64 as 'y', where the schema asks for f"),
        ("def function(x, step): return x, x", "gives 2 outputs, for a node that has 1"),
        ("def function(x, step): pass", "gives a NoneType, where a numpy array is needed"),
        ("def function(x, step): return np.abs(x, out=x)", "changes its input 'x'"),
        ("def function(x, step): return x * np.random.rand()", "gives another result each time"),
        ("tolerances = {np.float32: Tolerance(1e-6)}", "may be float16, but its reference has no Tolerance"),
        ("tolerances[np.float32] = Tolerance(1.0)", "rtol must be from 0 to 0.25"),
        ("tolerances[np.float32] = Tolerance(0, float('nan'))", "atol must be finite"),
        ("tolerances[np.float32] = Tolerance(0, 10)", "its bounds accept all zeros"),
        ("examples = []", "needs a list of at least one"),
        ("examples *= 2", "2 examples have the name 'plain'"),
        ("examples = [Example('../up', [X], [(2, 3)])]", "its name may have only letters"),
        ("examples = [Example('a', [X, X], [(2, 3)])]", "it has 2 inputs, but the schema has 1"),
        ("examples = [Example('a', [np.float64(X)], [(2, 3)])]", "'x' is f64, which the schema does not allow"),
        ("examples = [Example('a', [X], (2, 3))]", "must be a list of shapes"),
        ("examples = [Example('a', [X], [(2, 3)], attributes={'stp': 1})]", "has no attribute 'stp'"),
        ("examples = [Example('a', [X], [(2, 3)], attributes={'step': 'big'})]", "the example 'a': could not convert"),
        ("examples = [Example('a', [X], [(2, 3)], constants=['w'])]", "its constants name 'w'"),
        ("reference = body('y = Nothing(x)')", "uses Nothing at opset 18, which the oracle does not know"),
        ("reference = body('y = Elu<alpha: float = @gone>(x)')", "refers to the attribute 'gone'"),
        ("reference = body('y = IsNaN(x)')", "gives bool as 'y'"),
        ("reference = body('y = Transpose(x)')", "gives the shapes"),
        ("reference = body('y = Add(x, absent)')", "its function is invalid"),
    ],
)
def test_a_broken_plugin_is_named_and_judges_no_backend(install, changes, cause):
    domain = install(changes)
    with pytest.raises(ConformError, match=cause) as raised:
        onnx_conform.check(model(domain), {"x": X})
    assert f"the plugin their-ops 1.0 (entry point ops = {domain}:OPERATORS) is broken: " in str(raised.value)
    (y,) = onnx_conform.expect(model(domain, "y = Floor(x)"), {"x": X})
    assert y.value.tolist() == np.floor(X).tolist()


def test_two_plugins_with_one_name_are_both_named(install):
    domain = install(domain=install())
    with pytest.raises(ConformError, match=r"declared 2 times, by the plugin other-ops .* and by the plugin their-ops"):
        onnx_conform.expect(model(domain), {"x": X})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ("name, domain = 'SkipLayerNormalization', 'com.microsoft'", "has an operator of this name already"),
        ("name, domain = 'Own', ''", "the domain '' is onnx's"),
        ("import absent_module", "it cannot be imported"),
    ],
)
def test_generate_names_a_broken_plugin_and_goes_on(install, conform, changes, cause):
    install(changes)
    ours = "contrib/SimplifiedLayerNormalization/1/f32/run_again"
    apart = generate(conform, "-k", ours)
    assert (apart.code, ids()) == (0, {ours}) and cause in apart.out
    needed = generate(conform, "-k", ours, "-k", "contrib/{Own,com.microsoft.Skip,plugin}*")
    assert needed.code == 1 and "the plugin their-ops 1.0" in needed.err and cause in needed.err


def test_a_suite_follows_its_plugin(install, conform):
    """Each plugin comes first on the path, and so hides the one before, as an upgrade would."""

    def with_plugin(changes, *options):
        install(f"domain = 'upgraded'\n{changes}")
        return generate(conform, "-k", "contrib/upgraded.*", *options)

    case = "contrib/upgraded.Floor/1/{}/{}".format
    assert with_plugin("").code == 0 and ids() == {case("f32", "plain"), case("f16", "plain")}
    assert with_plugin("", "--check").code == 0
    assert with_plugin("def function(x, step): return x", "--check").code == 1
    assert with_plugin("import absent_module").code == 2 and len(ids()) == 2
    assert with_plugin("examples = [Example('other', [X], [(2, 3)])]").code == 0
    assert ids() == {case("f32", "other"), case("f16", "other")}


@pytest.mark.exhaustive
def test_a_source_that_is_up_to_date_still_gains_and_loses_a_plugins_cases(install, conform, monkeypatch):
    monkeypatch.setattr(Contrib, "parts", lambda *_: ["com.microsoft.QuickGelu"])  # all of them take a minute
    assert generate(conform).code == 0
    ours, name = ids(), install()
    assert f"wrote 2 cases, {len(ours)} cases already up to date" in generate(conform).out
    assert ids() - ours == {f"contrib/{name}.Floor/1/{dtype}/plain" for dtype in ("f32", "f16")}
    monkeypatch.setattr(sys, "path", sys.path[1:])
    assert f"{len(ours)} cases already up to date, removed 2" in generate(conform).out and ids() == ours


@pytest.mark.parametrize("command", [["fuzz", "--count", 1, "--op", "Floor"], ["diagnose", "m.onnx"]])
def test_work_that_needs_a_broken_plugin_stops(install, conform, command):
    onnx.save(model(install("def function(x, step): return x.T")), "m.onnx")
    outcome = conform(*command, "-j", 1)
    assert outcome.code == 2 and "error: the plugin their-ops 1.0" in outcome.err


@pytest.mark.exhaustive
def test_a_reference_that_fails_only_on_drawn_inputs_stops_the_fuzzer(install, conform):
    domain = install("def function(x, step): return x * {(2, 3): 2}[x.shape]")
    outcome = conform("fuzz", "--op", f"{domain}.*", "--backend", "oracle", "--seed", 1, "--count", 40, "-j", 1)
    assert outcome.code == 2 and "their-ops 1.0" in outcome.err and "its reference raises KeyError" in outcome.err


def test_the_fuzzer_draws_it_only_when_asked_and_among_standard_operators(install):
    name = f"{install()}.Floor"
    assert name not in SearchSpace(Supports()).operators
    assert SearchSpace(Supports(), asked=("floor",)).wanted == {"Floor", name}
    space = SearchSpace(Supports(), asked=(name,))
    graphs = [set(models.operators(drawn(f"test/{number}", space, Feedback()).case.model)) for number in range(12)]
    assert all(name in ops for ops in graphs) and min(map(len, graphs)) == 1 and max(map(len, graphs)) > 3


@pytest.mark.parametrize(("name", "domain"), [("Sum", "com.example"), ("Scaler", "ai.onnx.preview")])
def test_one_of_our_declarations_without_a_schema_raises(name, domain):
    with pytest.raises(ValueError, match=f"has no schema for {name} in the domain '{domain}'"):
        Operator(name, abs, CARRIED, list, domain=domain)


def test_one_of_our_declarations_with_another_operators_schema_raises():
    with pytest.raises(ValueError, match="Sum is given the schema of Add in the domain ''"):
        Operator("Sum", abs, CARRIED, list, schemas=(onnx.defs.get_schema("Add"),))


@pytest.fixture
def example(monkeypatch):
    """The package in runner/, with the entry point that its pyproject.toml gives. It gives a way to spoil a kernel."""
    if not find_spec("onnxruntime_extensions"):
        pytest.skip("needs onnxruntime-extensions")
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    register("site", project["name"], project["entry-points"]["onnx_conform.operators"])
    for source in EXAMPLE.glob("*.py"):
        write(f"site/{source.name}", source.read_text())
    monkeypatch.syspath_prepend(Path("site").absolute())

    def spoil(right, wrong):
        kernels = (EXAMPLE / "acme_kernels.py").read_text()
        assert right in kernels
        write("site/acme_kernels.py", kernels.replace(right, wrong))

    return spoil


CONFIG = ["--config", EXAMPLE / "config.toml", "-j", 1]
LOWER_MEDIAN = ("ordered[..., window // 2]", "ordered[..., (window - 1) // 2]")


@pytest.mark.exhaustive
def test_the_examples_kernels_pass_and_a_wrong_one_is_caught(example, conform, run):
    assert generate(conform, "--op", "com.acme.*").code == 0
    right = run("suite", *CONFIG)
    assert right.code == 0 and sorted(right.statuses.values()) == ["pass"] * 4 + ["unsupported"] * 4
    assert re.search(r"^com\.acme\.SoftCap +2 +2$", conform("coverage", "suite").out, re.MULTILINE)
    example(*LOWER_MEDIAN)
    wrong = run("suite", *CONFIG)
    assert [line["id"] for line in wrong.results if line["status"] == "wrong"] == [
        "contrib/com.acme.MovingMedian/1/f32/even_window"
    ]


ACME_MODEL = """<ir_version: 9, opset_import: ["" : 18, "com.acme": 1]> g (float[4, 9] x) => (float[4, 6] y) {
    e = Exp(x) [cap] c = com.acme.SoftCap<cap = 3.0>(e) [median] m = com.acme.MovingMedian<window = 4>(c)
    y = Neg(m) }"""


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("op", "fault"), [("MovingMedian", LOWER_MEDIAN), ("SoftCap", ("np.tanh(x / limit)", "np.clip(x / limit, -1, 1)"))]
)
def test_fuzz_and_diagnose_name_the_examples_wrong_kernel(example, conform, op, fault):
    fuzz = ["fuzz", "--op", f"com.acme.{op}", "--set", "supports.types=f32", "--seed", 1, "--count", 24, *CONFIG]
    diagnose = ["diagnose", write("m.onnxtxt", ACME_MODEL), *CONFIG]
    assert (conform(*fuzz).code, conform(*diagnose).code) == (0, 0)
    example(*fault)
    assert conform(*fuzz).code == conform(*diagnose).code == 1
    for folder in ("fuzz_findings", "diagnosis"):
        assert {entry.op for entry in Suite(Path(folder)).manifest.cases} == {f"com.acme.{op}"}


@pytest.mark.exhaustive
def test_check_knows_the_examples_operators(example):
    text = ACME_MODEL.replace("[median] m = com.acme.MovingMedian<window = 4>(c)", "m = Neg(c)").replace("4, 6", "4, 9")
    inputs = {"x": np.random.default_rng(0).standard_normal((4, 9), np.float32)}
    assert onnx_conform.check(onnx.parser.parse_model(text), inputs, config=EXAMPLE / "config.toml")
    behind_a_rounding = onnx_conform.check(onnx.parser.parse_model(ACME_MODEL), inputs, config=EXAMPLE / "config.toml")
    assert behind_a_rounding.status != "pass" and "only exact inputs" in behind_a_rounding.unchecked[0]
