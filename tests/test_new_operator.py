"""One declaration is all that a new operator needs, even in a domain of which onnx knows nothing.

The made-up operator shares its name with one of the standard, so nothing may look it up by name alone.
"""

import re
from pathlib import Path

import onnx
import pytest
from onnx.defs import OpSchema
from support import write

from onnx_conform.backends.description import Supports
from onnx_conform.bounds import sums
from onnx_conform.bounds.rules import CARRIED
from onnx_conform.cases.shape_operands import shape_operands
from onnx_conform.fuzz.feedback import Feedback
from onnx_conform.fuzz.search_space import SearchSpace
from onnx_conform.fuzz.source import drawn
from onnx_conform.operators import DECLARATIONS, OPERATORS
from onnx_conform.operators.declare import Draft, LargeCases, Operator
from onnx_conform.operators.drawing import for_ranks
from onnx_conform.operators.factors import flag, ranks
from onnx_conform.operators.inputs import ints, signed, small
from onnx_conform.operators.large import dense, summable
from onnx_conform.operators.pairwise import paired, shape_at
from onnx_conform.operators.schemas import is_onnx_older
from onnx_conform.oracle.evaluate import CannotEvaluate
from onnx_conform.sources.extended_case import build_case
from onnx_conform.suite.reader import Suite
from onnx_conform.values import dtypes

DOMAIN = "com.example"
SCHEMA = OpSchema(
    "Sum",
    DOMAIN,
    1,
    doc="The weighted sum along the last axis, whose place a result with `keep` fills `width` times.",
    inputs=[
        OpSchema.FormalParameter("x", "T"),
        OpSchema.FormalParameter("weights", "T"),
        OpSchema.FormalParameter("width", "tensor(int64)"),
    ],
    outputs=[OpSchema.FormalParameter("y", "T")],
    type_constraints=[("T", ["tensor(float)", "tensor(double)"], "")],
    attributes=[OpSchema.Attribute("keep", OpSchema.AttrType.INT, "", required=False)],
)


def weighted_sum(node, x, weights, width):
    y = sums.total(x * weights, -1, keep=True)
    return y[..., [0] * width.item()] if node.keep else y[..., 0]


def cases(t):
    yield Draft("ordinary", small(3, 5), small(5), ints(2), keep=1)
    yield Draft("rounding", signed(0.25, 4, 3, 9), signed(0.25, 4, 9), ints(1).fed())


def pairs(s):
    shape = shape_at(s.rank)
    return Draft(s.name, small(*shape), small(shape[-1]), ints(3), keep=s.keep)


@for_ranks(1)
def drawing(d):
    return Draft("", d.x, d.weights(d.shape[-1]), d.ints(d.between(1, 3)), keep=d.maybe("keep", 0, 1))


def large_cases(t):
    yield Draft("long_rows", dense(t.dtype, 3, 4097), summable(t.dtype, (4097,), [0]), ints(1))


SUM = Operator(
    "Sum",
    weighted_sum,
    CARRIED,
    paired(cases, pairs),
    domain=DOMAIN,
    schemas=(SCHEMA,),
    drawing=drawing,
    factors=[ranks(1), flag("keep")],
    input_shapes=("_ N | _ _ N", "N"),
    shared_axes="*batch terms, terms",
    shape_inputs=("width",),
    large=LargeCases(large_cases, (dtypes.F32,)),
)

BACKEND = """
import numpy as np
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

class Sum(OpRun):
    op_domain = "com.example"

    def _run(self, x, weights, width, keep=0):
        y = (x * weights)[..., :{terms}].sum(-1, keepdims=True)
        return (np.repeat(y, width, -1) if keep else y[..., 0],)

class prepare:
    def __init__(self, model, device):
        self.evaluator = ReferenceEvaluator(model, new_ops=[Sum])

    def run(self, inputs):
        return self.evaluator.run(None, dict(zip(self.evaluator.input_names, inputs)))
"""


@pytest.fixture
def declared(monkeypatch):
    """Enter it as `operators/__init__.py` enters what it finds in a module's `DECLARATIONS`."""
    monkeypatch.setitem(DECLARATIONS, SUM.full_name, SUM)
    monkeypatch.setitem(OPERATORS, (SUM.domain, SUM.name), SUM)


def test_its_cases_pass_a_right_kernel_and_fail_a_wrong_one(declared, conform, run):
    sources = ["--source", "contrib"]
    assert conform("generate", *sources, "-k", "contrib/com.example.Sum/*", "--out", "suite", "-j", 1).code == 0
    assert {entry.id for entry in Suite(Path("suite")).manifest.cases} >= {
        "contrib/com.example.Sum/1/f32/ordinary",
        "contrib/com.example.Sum/1/f64/rounding",
        "contrib/com.example.Sum/1/f32/pairs_rank_4_keep",
        "contrib/com.example.Sum/1/f32/empty_at_terms",
        "contrib/com.example.Sum/1/f32/large_long_rows",
    }
    coverage = conform("coverage", "suite", "--pairs", "--op", "Sum").out
    assert re.search(r"^com\.example\.Sum +2 +10 +\.$", coverage, re.MULTILINE)

    def failures(terms):
        backend = write(f"sum_{terms}.py", BACKEND.format(terms=terms)).stem
        statuses = run("suite", "--backend", backend, "-j", 1).statuses
        return {name.split("/", 2)[2]: status for name, status in statuses.items() if status != "pass"}

    assert failures(None) == {}
    assert (
        failures(4).items() >= dict.fromkeys(("f32/ordinary", "f64/rounding", "f32/large_long_rows"), "wrong").items()
    )


def test_its_shape_rules_and_shape_inputs_are_read(declared):
    case = build_case(SUM.target(1), Draft("fed", small(3, 5), small(5), ints(2).fed(), keep=1))
    assert shape_operands(case.model) == {"width"}
    with pytest.raises(CannotEvaluate, match=r"input 1 has the shape \[1\], which does not fit"):
        build_case(SUM.target(1), Draft("misfit", small(3, 5), small(1), ints(2)))


def test_the_fuzzer_draws_it_alone_and_among_standard_operators(declared):
    space, sizes = SearchSpace(Supports(), asked=("com.example.sum",)), set()
    for number in range(12):
        case = drawn(f"test/{number}", space, Feedback()).case
        onnx.checker.check_model(case.model, full_check=True)
        assert DOMAIN in {node.domain for node in case.model.graph.node}
        sizes.add(len(case.model.graph.node))
    assert min(sizes) == 1 and max(sizes) > 3


@pytest.mark.parametrize(("name", "domain"), [("Sum", DOMAIN), ("Summ", ""), ("Scaler", "")])
def test_a_declaration_without_a_schema_raises(name, domain):
    if not domain and is_onnx_older():
        pytest.skip("an older onnx really lacks some standard operators")
    with pytest.raises(ValueError, match=f"has no schema for {name} in the domain '{domain}'"):
        Operator(name, weighted_sum, CARRIED, cases, domain=domain)


def test_a_declaration_with_the_schema_of_another_operator_raises():
    with pytest.raises(ValueError, match=r"Sum is given the schema of Sum in the domain 'com\.example'"):
        Operator("Sum", weighted_sum, CARRIED, cases, schemas=(SCHEMA,))
