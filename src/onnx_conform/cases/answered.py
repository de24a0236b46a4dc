"""Give a case the oracle's expected values."""

from dataclasses import replace

import numpy as np

from onnx_conform.cases.case import Case
from onnx_conform.oracle.expect import Answer
from onnx_conform.oracle.grounds import grounds_of, trades_of
from onnx_conform.oracle.intervals import with_check
from onnx_conform.values.checks import ADVISORY
from onnx_conform.values.expected import ONE_READING, UNCHECKED, DataSet, Expected
from onnx_conform.values.tensors import Value

_MOST_UNCHECKED = 0.25


def answered(case: Case, inputs: list[list[Value]], answers: list[Answer]) -> Case:
    """`inputs` and `answers` have an item for each data set. A case that is advisory already stays so."""
    grounds = grounds_of(answers)
    case = replace(case, data_sets=[DataSet(fed, answer.outputs) for fed, answer in zip(inputs, answers, strict=True)])
    case.may_refuse = next(filter(None, (case.may_refuse, *(answer.may_refuse for answer in answers))), None)
    case.trades = trades_of(answers)
    if case.basis in ADVISORY:
        case.note = case.note or grounds.note
    else:
        case.basis, case.note, case.doubt = grounds.basis, grounds.note, grounds.doubt
    return _advisory_as_a_whole(case) if case.basis in ADVISORY else case


def _advisory_as_a_whole(case: Case) -> Case:
    """An output need not repeat the case's basis, but one whose shape is open must still say so."""

    def plain(output: Expected) -> Expected:
        keeps = output.check.basis == "disputed" and case.basis != "disputed"
        return output if keeps else with_check(output, basis=None)

    sets = [replace(data_set, outputs=list(map(plain, data_set.outputs))) for data_set in case.data_sets]
    return replace(case, data_sets=sets, doubt=None)


def checks_little(answers: list[Answer]) -> bool:
    """Whether a bound accepts all zeros, or has grown until it leaves much unchecked."""
    flags = [output.interval.flags for answer in answers for output in answer.outputs if output.interval]
    return any(answer.too_wide for answer in answers) or any(
        np.count_nonzero(each & (UNCHECKED | ONE_READING) == UNCHECKED) > _MOST_UNCHECKED * each.size for each in flags
    )
