"""Cases whose outcome is known. Running one again tells a lost device from a backend that fails many cases."""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from onnx_conform.results.records import Result, Stage, Status
from onnx_conform.workers.protocol import Task

_QUICK_SECONDS = 0.5


def is_an_answer(result: Result) -> bool:
    """The backend gave values, right or wrong, or declined."""
    return result.was_tested and (result.status in ("pass", "unsupported") or bool(result.kind))


@dataclass(frozen=True)
class Control:
    task: Task
    status: Status
    seconds: float
    timeouts: Mapping[Stage, float]

    def is_met_by(self, result: Result) -> bool:
        return result.status == "pass" or (self.status != "pass" and is_an_answer(result))


@dataclass
class Controls:
    """What a pool has learnt, over all its runs."""

    first: Control | None = None  # that passed
    quickest: Control | None = None  # it may be too simple to need the device, so it is the second choice
    answered: Control | None = None  # for a backend that passes nothing, not even the trivial case
    trivial: Result | None = None  # once that case has been tried
    failures: int = 0

    def note(self, task: Task, result: Result, timeouts: Mapping[Stage, float]) -> None:
        def control() -> Control:
            return Control(replace(task, outputs_to=None), result.status, result.seconds, timeouts)

        if task.is_isolated:  # it may harm its worker
            return
        if result.status == "pass":
            if self.quickest is None or result.seconds < self.quickest.seconds:
                self.quickest = control()
            self.first = self.first or self.quickest
        elif is_an_answer(result) and not (self.answered or result.is_flaky or result.fault):
            self.answered = control()

    def usable(self, timeouts: Mapping[Stage, float]) -> list[Control]:
        """The controls that get as much time as they had. The best comes first."""
        known = filter(None, [self.first, self.quickest] if self.first or not self.trivial else [self.answered])
        in_time = (each for each in known if all(timeouts[stage] >= had for stage, had in each.timeouts.items()))
        return sorted(in_time, key=lambda control: max(control.seconds, _QUICK_SECONDS))


def trivial_task() -> Task:
    """The control for a run in which no case has passed: one Relu, in versions that every backend takes."""
    import numpy as np
    import onnx.parser

    from onnx_conform.cases.case import Case
    from onnx_conform.cases.render import manifest_entry, render
    from onnx_conform.values.checks import Check
    from onnx_conform.values.expected import DataSet, Expected
    from onnx_conform.values.tensors import Tensor

    model = onnx.parser.parse_model(
        '<ir_version: 7, opset_import: ["" : 13]> trivial (float[1, 2, 2, 2] x) => (float[1, 2, 2, 2] y) {y = Relu(x)}'
    )
    x = Tensor.from_numpy(np.arange(1, 9, dtype=np.float32).reshape(1, 2, 2, 2))
    case = Case("trivial/Relu", model, [DataSet([x], [Expected(x, Check(rule="value"))])], "specified")
    stored = render(case)
    return Task(manifest_entry(case, stored, ""), files=stored.files, is_fed_as_stored=True, is_untransformed=True)
