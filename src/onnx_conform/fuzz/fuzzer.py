"""A process that draws cases, runs them on a worker of its own, and sorts their failures."""

import gc
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from types import FrameType

import msgspec

from onnx_conform.cases.stored import whole_case
from onnx_conform.fuzz import source
from onnx_conform.fuzz.expected_failures import ExpectedFailures
from onnx_conform.fuzz.experience import Experience, Kernel, Lesson
from onnx_conform.fuzz.known import Witnesses
from onnx_conform.fuzz.messages import Assignment, Bag, Brief, Sorted
from onnx_conform.fuzz.reducing import is_fault
from onnx_conform.fuzz.store import read_unsorted
from onnx_conform.fuzz.triage import Triage, Verdict
from onnx_conform.reduce.trials import Trial, Trials
from onnx_conform.results.records import Result, Stage
from onnx_conform.run.session import Session
from onnx_conform.support import limits, processes
from onnx_conform.support.errors import BadCase, ConformError
from onnx_conform.support.text import clean

_HASTY_SECONDS = 10.0  # for a stage that has no timeout of the user's. A finding is confirmed with the usual one
_ORACLE_STEPS = 1000  # a cut may leave a Loop that never ends, and the usual limit takes minutes to reach
_DRAWING_SECONDS = 20.0  # of CPU. The limits on size keep a draw far below this


def main(connection: Connection, brief: Brief, experience: Experience) -> None:
    processes.die_with_parent()
    processes.reset_signals()
    limits.ORACLE_STEPS = _ORACLE_STEPS  # for this process alone
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the campaign handles Ctrl-C
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt, EOFError, BrokenPipeError):
        try:
            with brief.session.pool() as pool:
                pool.timeouts = _hasty_timeouts(brief.session)
                hunter = _Hunter(brief, Trials(brief.session, pool), experience, connection.send)
                connection.send(pool.backend)
                gc.freeze()
                while True:
                    connection.send(hunter.carry_out(connection.recv()))
        except ConformError as error:
            connection.send(error)


def _hasty_timeouts(session: Session) -> dict[Stage, float]:
    given = session.config.settings.timeouts
    return {stage: session.timeout or given.get(stage, _HASTY_SECONDS) for stage in session.config.timeouts(None)}


class _Laboured(BaseException):
    """Not an `Exception`, which the oracle would take for an invalid node."""


@contextmanager
def _in_little_time() -> Iterator[None]:
    def give_up(number: int, frame: FrameType | None) -> None:
        raise _Laboured

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _DRAWING_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


class _Hunter:
    def __init__(self, brief: Brief, trials: Trials, experience: Experience, send: Callable[[Sorted], None]) -> None:
        self._brief, self._trials, self._experience, self._send = brief, trials, experience, send
        self._menu = replace(brief.menu, max_opset=trials.backend.max_opset)
        self._menu.require_something()
        self._triage = Triage(brief.session, trials, Witnesses(ExpectedFailures(brief.session.config), brief.held))

    def carry_out(self, assignment: Assignment) -> Bag:
        bag = Bag()
        for lesson in assignment.lessons:
            self._experience.learn(lesson)
        self._triage.known |= assignment.known
        if (path := assignment.leftover) and path.exists():
            trial = self._trials.run_new(whole_case(read_unsorted(path)))
            self._send(Sorted(trial.result, self._verdict(trial) if is_fault(trial) else Verdict("gone"), path))
        for case_id in assignment.case_ids:
            if time.monotonic() < assignment.deadline:
                self._try(case_id, bag)
        return bag

    def _try(self, case_id: str, bag: Bag) -> None:
        try:
            with _in_little_time():
                drawn = source.drawn(case_id, self._menu, self._experience)
        except _Laboured:
            drawn = None
        except Exception:
            return self._send(Sorted(Result(id=case_id, status="skipped", ops=()), _our_fault()))
        if drawn is None:
            bag.reach.graphs["dropped"] += 1
            return None
        bag.lesson.effort.update(drawn.effort)
        drawn.case.no_flag_file = "it is only drawn"
        try:
            trial = self._trials.run_new(drawn.case, may_be_lowered=False)
        except BadCase:
            return self._send(Sorted(Result(id=case_id, status="skipped", ops=()), _our_fault()))
        result = trial.result
        if result.status == "pass" or result.kind:
            types = {value.dtype for value in trial.stored.record.data_sets[0].inputs}
            bag.reach.note_answer(drawn.case, types, binds=result.status != "differs")
        if is_fault(trial):
            return self._sort(trial, drawn.kernels, bag.lesson)
        if result.status == "pass" or (result.kind and not result.fault):
            bag.lesson.answered.update(drawn.kernels)
        else:
            _blame(bag.lesson, self._experience.suspects(drawn.kernels, result.message))
        bag.reach.graphs[_outcome(result)] += 1
        if self._brief.keeps_results:
            bag.results.append(msgspec.structs.replace(result, unexpected=False))
        return None

    def _sort(self, trial: Trial, kernels: list[Kernel], lesson: Lesson) -> None:
        noted_in = self._brief.store.note_unsorted(trial.stored)
        verdict = self._verdict(trial)
        if len(verdict.ops) == 1:  # a fault that needs neighbours is too rare to avoid
            _blame(lesson, [kernel for kernel in dict.fromkeys(kernels) if kernel.op in verdict.ops])
        self._send(Sorted(trial.result, verdict, noted_in))

    def _verdict(self, trial: Trial) -> Verdict:
        try:
            return self._triage.verdict(trial)
        except BadCase:
            return _our_fault()
        except ConformError:
            raise
        except Exception:
            return _our_fault()


def _our_fault() -> Verdict:
    return Verdict("ours", clean(traceback.format_exc(-3), 2000))


def _blame(lesson: Lesson, suspects: list[Kernel]) -> None:
    for kernel in suspects:
        lesson.spoilt[kernel] += 1 / len(suspects)


def _outcome(result: Result) -> str:
    if result.fault in ("backend", "backend-on-rewrite") and result.status != "unsupported":
        return "backend's"
    return {"error": "differs", "imprecise": "differs"}.get(result.status, result.status)
