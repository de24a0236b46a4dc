"""Judge one data set's outputs: by the case's own rules and, failing that, by what the config grants besides."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from onnx_conform.results.records import Leniency
from onnx_conform.suite.records import CaseRecord
from onnx_conform.values.checks import Allowance, Arithmetic, Doubt
from onnx_conform.values.compare import Comparison, Mismatch, compare, in_expected_order, in_fixed_order
from onnx_conform.values.expected import DataSet
from onnx_conform.values.tensors import Value
from onnx_conform.workers import verdicts

if TYPE_CHECKING:
    from onnx_conform.oracle.fragility import Fragility
    from onnx_conform.oracle.relaxing import Relaxed

_OUT_OF_ARITHMETICS_REACH = ("output", "count", "kind")
_ANY_FINITE_VALUE = Allowance(rtol=0, atol=math.inf)


@dataclass(frozen=True)
class Standard:
    """`model` is the one that the case's values belong to, before any transform or lowering."""

    record: CaseRecord
    model: bytes
    allowance: Allowance | None = None
    arithmetic: tuple[Arithmetic, ...] = ()
    strict: bool = False
    # These two are of a transform that has changed the model.
    is_rounded: bool = False
    is_lossy: bool = False

    @property
    def asks_the_usual_answer(self) -> bool:
        """A case that is random, undefined or disputed as a whole has none, and given values need none."""
        return self.strict and not self.is_lossy and self.record.basis in ("specified", "policy", "silent")

    def judge(self, names: list[str], data_set: DataSet, actual: list[Value]) -> tuple[Comparison, Leniency | None]:
        """The comparison, and the last leniency that had to be granted."""
        found, leniency = self._by_the_spec(names, data_set, actual)
        binds = found.mismatch and verdicts.of_mismatch(self.record, found.mismatch) != "differs"
        if self.asks_the_usual_answer and not binds:
            found.unusual = self._unusual(names, data_set, actual, found.mismatch)
        return found, leniency

    def _unusual(
        self, names: list[str], data_set: DataSet, actual: list[Value], differing: Mismatch | None
    ) -> Mismatch | None:
        missed: dict[int, Mismatch] = {}
        for at, (name, own, got) in enumerate(zip(names, data_set.outputs, actual)):
            part = None if own.check.any_order else own.advisory_part(self.record.basis == "silent")
            if found := part and compare([name], [part], [got], self.allowance).mismatch:
                missed[at] = found
        if not missed:
            return None
        from onnx_conform.oracle import usual  # a plain run loads neither the oracle nor onnx

        try:
            return usual.departure(self.model, data_set, missed, self.allowance, self.arithmetic)
        except usual.Unknown as cause:  # it must not pass as if it had been checked
            return differing and replace(differing, message=f"{differing.message}; {cause}")

    def is_unusual_to_raise(self, data_set: DataSet) -> bool:
        """Where the spec lets a backend raise an error: whether every result has a usual answer."""
        if not self.asks_the_usual_answer or self.record.may_refuse:
            return False
        from onnx_conform.oracle import usual

        try:
            return usual.is_complete(self.model, data_set, self.arithmetic)
        except usual.Unknown:
            return True

    def _by_the_spec(
        self, names: list[str], data_set: DataSet, actual: list[Value]
    ) -> tuple[Comparison, Leniency | None]:
        leniency: Leniency | None = None
        found = compare(names, data_set.outputs, actual)
        if found.mismatch and self.allowance:
            found, leniency = compare(names, data_set.outputs, actual, self.allowance), "tolerance"
        if self.arithmetic and found.mismatch and self._is_worth_working_out(found):
            found, leniency = self._under_arithmetic(names, data_set, actual), "arithmetic"
        if self.is_lossy and found.mismatch and self._is_worth_working_out(found):
            return self._without_values(names, data_set, actual), "lossy"
        return found, leniency

    def may_raise(self, data_set: DataSet) -> bool:
        """Whether the transform's rounding may give a node what it cannot take, such as sizes that do not fit."""
        if self.is_lossy and self._fragility(data_set).of_shapes:
            return True
        outputs = self.relaxed(data_set) if self.is_rounded else []
        return any(each.is_undefined or each.expected.check.basis == "disputed" for each in outputs)

    def _fragility(self, data_set: DataSet) -> "Fragility":
        from onnx_conform.oracle.fragility import fragility

        return fragility(self.model, data_set.inputs)

    def _without_values(self, names: list[str], data_set: DataSet, actual: list[Value]) -> Comparison:
        outputs = [each.expected for each in self.relaxed(data_set)] if self.arithmetic else data_set.outputs
        mismatch = compare(names, outputs, actual, _ANY_FINITE_VALUE).mismatch
        if mismatch is None or mismatch.kind in ("value", "sign of zero"):
            return Comparison()
        if mismatch.kind not in ("dtype", "kind") and not mismatch.is_advisory:
            fragility = self._fragility(data_set)
            if reason := fragility.of_shapes if mismatch.bad is None else fragility.of_values:
                mismatch = replace(mismatch, is_advisory=True, doubt=Doubt("silent", reason))
        if mismatch.bad is not None and not mismatch.is_advisory:  # the bound in its message is not what failed
            mismatch = replace(mismatch, message=f"{mismatch.message}, and `lossy` excuses only finite values")
        return Comparison(replace(mismatch, rule=mismatch.rule and "lossy: finite wherever the true value is"))

    def _is_worth_working_out(self, found: Comparison) -> bool:
        assert found.mismatch
        binds = verdicts.of_mismatch(self.record, found.mismatch) != "differs"
        return binds and found.mismatch.kind not in _OUT_OF_ARITHMETICS_REACH

    def relaxed(self, data_set: DataSet) -> "list[Relaxed]":
        from onnx_conform.oracle.relaxing import relaxed  # a plain run loads neither the oracle nor onnx

        return relaxed(self.model, data_set, self.arithmetic)

    def _under_arithmetic(self, names: list[str], data_set: DataSet, actual: list[Value]) -> Comparison:
        found = Comparison()
        actual = in_expected_order(data_set.outputs, actual)
        for name, own, wider, got in zip(names, map(in_fixed_order, data_set.outputs), self.relaxed(data_set), actual):
            part = compare([name], [in_fixed_order(wider.expected)], [got], self.allowance)
            if part.mismatch is None and wider.is_too_wide:  # to meet such a bound shows nothing, so it is no pass
                part = compare([name], [own], [got], self.allowance)
                part.mismatch = part.mismatch and replace(part.mismatch, is_advisory=True)
            if part.mismatch and part.mismatch.kind in ("dtype", "kind"):
                part.mismatch = replace(part.mismatch, is_advisory=own.check.basis == "disputed")
            elif part.mismatch and part.mismatch.is_advisory and wider.doubt:
                part.mismatch = replace(part.mismatch, doubt=wider.doubt)
            found.merge(part)
        return found
