"""Every operator and type has binding cases that reject an output 5% off either way, and a dropped term."""

import importlib

import numpy as np
import onnx
import pytest
from support import ROOT

from onnx_conform.bounds.val import Val
from onnx_conform.operators import DECLARATIONS
from onnx_conform.operators.declare import Draft, Operator
from onnx_conform.operators.inputs import values
from onnx_conform.sources.extended_case import build_case
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Tensor


@pytest.fixture
def teeth(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("teeth")


def holes_in(pairs):
    for pair in pairs:
        pair.examine(stops_early=True)
    return {f"{pair.name} {pair.dtype.name}": list(map(str, pair.holes())) for pair in pairs if pair.holes()}


@pytest.mark.exhaustive
def test_every_pair_of_operator_and_type_has_teeth(source, declared_suite, teeth):
    pairs = teeth.pairs_of(DECLARATIONS, declared_suite)
    declared = {name: each for name, each in DECLARATIONS.items() if each.source == source}
    with_cases = {name for name, each in declared.items() if isinstance(each, Operator) or each.types}
    assert {pair.name for pair in pairs} == with_cases
    assert {declared[name].folder for name in with_cases} >= teeth.ADDS_UP[source]
    assert holes_in(pairs) == {}


def test_the_longest_formulas_have_teeth_in_the_coarsest_type(teeth):
    pairs = teeth.pairs_of(["Attention", "GRU", "LSTM", "LRN"])
    assert holes_in([pair for pair in pairs if pair.dtype is dtypes.BF16]) == {}


@pytest.mark.parametrize(
    ("terms", "options", "holes"),
    [
        ([1, 2, 3], {}, []),
        ([1000, 0.3, 0.3], {}, ["dropped term"]),  # too small to show
        ([4.03125, -3.03125], {}, ["too high", "too low"]),  # the bound is that of the terms, which cancel
        ([1, 2, 3], {"silent": "it does not bind"}, ["dropped term", "too high", "too low"]),
    ],
)
def test_data_without_teeth_is_reported(teeth, terms, options, holes):
    case = build_case(DECLARATIONS["ReduceSum"].target(13, dtypes.BF16), Draft("sum", values(terms), **options))
    pair = teeth.Pair("ReduceSum", dtypes.BF16, [(13, lambda: case)])
    pair.examine()
    assert [fault.kind for fault in pair.holes()] == holes


@pytest.mark.parametrize(
    ("dtype", "given", "high", "low"),
    [
        ("f16", [20, -40, 0, 65504], [21, -42, 0, 65504], [19, -38, 0, 62240]),
        ("f4e2m1", [1, -4, 6], [1.5, -6, 6], [0.5, -3, 4]),
        ("i8", [0, -3, 100, 127], [1, -4, 105, 127], [-1, -2, 95, 121]),
        ("bool", [True, False], [True, True], [False, False]),
        ("string", ["ab", ""], ["abx", "x"], ["a", ""]),
    ],
)
def test_what_5_percent_means_in_each_kind_of_type(teeth, dtype, given, high, low):
    tensor = Val.of(dtypes.by_name(dtype), given).to_tensor()
    assert [teeth.shifted(tensor, direction).numbers().tolist() for direction in (1, -1)] == [high, low]


def test_each_sum_loses_one_term_in_turn(teeth):
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 13]> sums (float[3] x) => (float product, float[1] total) {
            product = MatMul(x, x)
            total = ReduceSum(x)
        }"""
    )
    inputs = [Tensor.from_numpy(np.float32([1, 100, 10]))]
    results = [teeth.without_term(term, model, inputs) for term in teeth.terms_of(model, inputs)]
    assert [[y.data.item() for y in outputs] for outputs in results] == [[10001, 111], [10101, 101]]
