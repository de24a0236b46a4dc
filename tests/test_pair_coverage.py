import re
import tempfile

import numpy as np
import onnx
import pytest
from support import make_suite, node_case, operators_in

from onnx_conform.coverage.pairs import PairCoverage
from onnx_conform.operators import OPERATORS
from onnx_conform.operators.declare import Draft
from onnx_conform.operators.factors import flags, forbid, ranks
from onnx_conform.operators.inputs import values
from onnx_conform.operators.pairwise import cover, space_from, space_of
from onnx_conform.sources.extended_case import build_case
from onnx_conform.suite.selection import Selection


def ones(*shape):
    return np.ones(shape, np.float32)


def pair(**levels):
    return frozenset(levels.items())


def unordered(pairs):
    return set(map(frozenset, pairs))


def found(cases, op):
    return unordered(
        PairCoverage.of(make_suite(cases, tempfile.mkdtemp(dir=".")), Selection(ops=(op,))).seen[OPERATORS["", op]]
    )


def test_attributes_that_are_tested_apart_do_not_count_as_a_pair(conform):
    x, y = ones(2), np.zeros(2, bool)
    apart = [node_case(name, "IsInf", [x], [y], **{name: 0}) for name in ("detect_negative", "detect_positive")]
    out = conform("coverage", make_suite(apart), "--pairs", "--missing", "--op", "IsInf").out
    assert re.findall(r"IsInf: detect.*", out) == [
        "IsInf: detect_negative=0 detect_positive=0",
        "IsInf: detect_negative=1 detect_positive=1",
    ]
    assert "IsInf: rank=2 detect_negative=0" in out and "IsInf: rank=1 " not in out
    # Six ranks with each level of two flags, and the four of the flags together.
    assert "6 of 28 have a single-node case (21.4%)" in out


def test_an_operator_without_a_case_is_in_the_denominator(conform):
    out = conform("coverage", make_suite([node_case("a", "Abs", [ones(2)], [ones(2)])]), "--pairs").out
    assert re.search(r"^Abs +1 +6 +5$", out, re.MULTILINE) and re.search(r"^Elu +2 +12 +12$", out, re.MULTILINE)


def test_an_optional_input_counts_by_its_position():
    case = node_case("max_only", "Clip", [ones(2), ones()], [ones(2)])
    case.model.graph.node[0].input.insert(1, "")
    assert found([case], "Clip") == {pair(rank=1, min=False), pair(rank=1, max=True), pair(min=False, max=True)}


def test_a_case_may_leave_out_an_earlier_output():
    draft = Draft("counts", values([2, 1, 2]), outputs=(True, False, False, True))
    case = build_case(OPERATORS["", "Unique"].target(11), draft)
    assert list(case.model.graph.node[0].output) == ["Y", "", "", "counts"]
    assert [y.value.numbers().tolist() for y in case.data_sets[0].outputs] == [[1, 2], [1, 2]]
    assert pair(indices=False, counts=True) in found([case], "Unique")


def test_a_third_input_that_broadcasts_is_its_own_level():
    second, third = ([ones(2), *rest] for rest in ((ones(1), ones(2)), (ones(2), ones(1))))
    wanted = pair(later_broadcast=True, inputs=3)
    assert wanted not in found([node_case("a", "Max", second, [ones(2)])], "Max")
    assert wanted in found([node_case("a", "Max", third, [ones(2)])], "Max")


def test_summing_and_transposing_in_one_einsum_is_a_pair():
    def case(equation, *shape):
        return node_case(equation[5:], "Einsum", [ones(2, 3, 4)], [ones(*shape)], equation=equation)

    wanted = pair(summed=True, transposed=True)
    assert wanted not in found([case("abc->ac", 2, 4), case("abc->cab", 4, 2, 3)], "Einsum")
    assert wanted in found([case("abc->ca", 4, 2)], "Einsum")


def test_empty_results_and_older_signatures_have_no_pairs():
    empty = node_case("empty", "Softmax", [ones(0, 2)], [ones(0, 2)])
    older = node_case("older", "Softmax", [ones(2, 2)], [ones(2, 2)], opset=11)
    assert not found([empty, older], "Softmax")


def test_an_ignored_attribute_pairs_only_with_what_has_it_ignored():
    case = node_case("a", "Cast", [ones(2)], [ones(2)], opset=24, to=1, saturate=0)
    assert {each for each in found([case], "Cast") if "saturate" in dict(each)} == {pair(to="float", saturate=0)}


def test_a_binding_case_that_a_rule_forbids_is_named(conform):
    case = node_case("both", "Split", [ones(2), np.array([2])], [ones(2)], num_outputs=1)
    out = conform("coverage", make_suite([case]), "--pairs", "--op", "Split").out
    assert "official/both is not counted, as it breaks a rule: just one of the two is given" in out
    assert ": 0 of " in out


def test_an_index_may_be_a_vector_of_one():
    x = ones(2)
    vector, scalar = (node_case("a", "SequenceInsert", [[x], x, np.array(at)], [[x, x]]) for at in ([-1], -1))
    assert found([vector], "SequenceInsert") == found([scalar], "SequenceInsert") != set()


def test_results_are_refused(conform, tmp_path):
    (tmp_path / "results.jsonl").write_text("{}\n")
    outcome = conform("coverage", "results.jsonl", "--pairs")
    assert outcome.code == 2 and "give --pairs a suite" in outcome.err


def test_what_nobody_described_still_counts():
    gemm = space_from(OPERATORS["", "Gemm"].newest_schema, [])
    assert list(gemm.factors) == ["rank", "alpha", "beta", "transA", "transB", "C"]
    assert pair(rank=0, equation="undescribed") in unordered(
        space_from(OPERATORS["", "Einsum"].newest_schema, []).allowed
    )


def test_rules_that_only_together_forbid_a_pair_take_it_out():
    rules = [
        forbid("one", lambda rank, transA: rank == 1 and transA),
        forbid("two", lambda transA, transB: transB and not transA),
    ]
    space = space_from(OPERATORS["", "Gemm"].newest_schema, [ranks(1, 2), flags("transA", "transB"), rules])
    allowed = unordered(space.allowed)
    assert pair(rank=1, transB=1) not in allowed and pair(rank=2, transB=1) in allowed


def test_a_covering_has_every_pair_and_keeps_rare_settings_apart():
    space = space_of(OPERATORS["", "GridSample"])
    settings = cover(space, [lambda rank, mode: mode == "cubic" and rank != 4])
    usual = [s for s in settings if s["mode"] != "cubic" or s["rank"] == 4]
    hidden = set(space.allowed).difference(*map(space.pairs_in, usual))
    assert (
        unordered(hidden) == {pair(rank=3, mode="cubic"), pair(rank=5, mode="cubic")}
        and len(settings) == len(usual) + 2
    )
    assert hidden <= {each for s in settings for each in space.pairs_in(s)}


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="the factors are those of the newest versions")
def test_descriptions_name_only_what_their_operators_have():
    for op in OPERATORS.values():
        space = space_of(op)
        conditions = [rule.forbids for rule in space.rules] + [f.acts for f in space.factors.values() if f.acts]
        assert {name for condition in conditions for name in condition.names} <= space.factors.keys(), op.name


@pytest.mark.exhaustive
def test_a_source_has_98_in_100_pairs_and_breaks_no_rule(source, declared_suite):
    # The lead types alone give a lower bound, in a third of the time. Outside the standard, some forms need another.
    leads = [(op.folder, op.types(op.versions[-1])[0]) for op in operators_in(source)]
    globs = tuple(f"extended/{op}/*/{dtype.name}/*" for op, dtype in leads) if source == "extended" else ()
    coverage = PairCoverage.of(declared_suite, Selection(globs, excluded=("*/empty_at_*",)))
    coverage.ops = [op for op in coverage.ops if op.source == source]
    allowed = sum(len(space_of(op).allowed) for op in coverage.ops)
    assert not coverage.contradictions
    assert sum(len(coverage.lacking(op)) for op in coverage.ops) <= 0.02 * allowed, list(coverage.missing())
