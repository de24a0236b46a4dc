"""A process that draws cases, runs them on a worker of its own, and triages their failures."""

import gc
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection

import msgspec

from onnx_conform.cases.case import Case
from onnx_conform.cases.render import whole_case
from onnx_conform.fuzz import source
from onnx_conform.fuzz.expected_failures import ExpectedFailures
from onnx_conform.fuzz.feedback import Feature, Feedback, Observations
from onnx_conform.fuzz.known import KnownFailures
from onnx_conform.fuzz.protocol import Batch, Request, Setup, Triaged
from onnx_conform.fuzz.store import read_untriaged
from onnx_conform.fuzz.triage import Triage, Verdict, is_fault
from onnx_conform.reduce.trials import Trial, Trials
from onnx_conform.results.records import Result, Stage
from onnx_conform.run.session import Session
from onnx_conform.support.errors import BadCase, BrokenPlugin, ConformError
from onnx_conform.support.parallel import become_a_child
from onnx_conform.support.system import signals
from onnx_conform.support.text import clean

_SHORT_TIMEOUT = 10.0  # for a stage that has no timeout of the user's. A finding is confirmed with the usual one
_EFFORT_OF_AN_ANSWER = 8  # on top of 1 for each attempt, so that a pair that never fits is not tried for ever
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000  # more than a graph keeps, so that few objects are ever looked at
_ONLY_DRAWN = "it is only drawn"
_DRAWING_SECONDS = 20.0  # the limits on size keep a draw far below this


def main(connection: Connection, setup: Setup, feedback: Feedback, scratch: str) -> None:
    become_a_child()
    tempfile.tempdir = scratch
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt, EOFError, BrokenPipeError):
        try:
            with setup.session.pool() as pool:
                pool.timeouts = _short_timeouts(setup.session)
                fuzzer = _Fuzzer(setup, Trials(setup.session, pool), feedback, connection.send)
                connection.send(pool.backend)
                gc.freeze()
                gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
                while True:
                    connection.send(fuzzer.serve(connection.recv()))
        except ConformError as error:
            connection.send(error)


def _short_timeouts(session: Session) -> dict[Stage, float]:
    given = session.config.settings.timeouts
    return {stage: session.timeout or given.get(stage, _SHORT_TIMEOUT) for stage in session.config.timeouts(None)}


class _TooSlow(BaseException):
    """Drawing took too long. It is no `Exception`, which the oracle would take for an invalid node."""


def _give_up() -> None:
    raise _TooSlow


class _Fuzzer:
    def __init__(self, setup: Setup, trials: Trials, feedback: Feedback, send: Callable[[Triaged], None]) -> None:
        self._setup, self._trials, self._feedback, self._send = setup, trials, feedback, send
        self._space = replace(setup.space, max_opset=trials.backend.max_opset)
        self._space.require_something()
        self._triage = Triage(setup.session, trials, KnownFailures(ExpectedFailures(setup.session.config), setup.held))

    def serve(self, request: Request) -> Batch:
        batch = Batch()
        for observed in request.updates:
            self._feedback.add(observed)
        self._triage.known |= request.known
        if (path := request.untriaged) and path.exists():
            trial = self._trials.run_new(whole_case(read_untriaged(path)))
            self._send(Triaged(trial.result, self._verdict(trial) if is_fault(trial) else Verdict("gone"), path))
        # All are drawn first, as drawing and running in turn would empty the processor's caches each time.
        draws = [self._drawn(case_id, batch) for case_id in request.case_ids if time.monotonic() < request.deadline]
        for drawn in filter(None, draws):
            if time.monotonic() < request.deadline:
                self._try(drawn, batch)
        return batch

    def _drawn(self, case_id: str, batch: Batch) -> source.Drawn | None:
        try:
            with signals.alarm(_DRAWING_SECONDS, _give_up):
                drawn = source.drawn(case_id, self._space, self._feedback)
        except _TooSlow:
            drawn = None
        except BrokenPlugin:
            raise
        except Exception:
            self._send(Triaged(Result(id=case_id, status="skipped", ops=()), _our_fault()))
            return None
        if drawn is None:
            batch.coverage.graphs["dropped"] += 1
        return drawn

    def _try(self, drawn: source.Drawn, batch: Batch) -> None:
        batch.observed.effort.update(drawn.effort)
        drawn.case.no_flag_file = _ONLY_DRAWN
        try:
            trial = self._trials.run_new(drawn.case, may_be_lowered=False)
        except BadCase:
            return self._send(Triaged(Result(id=drawn.case.id, status="skipped", ops=()), _our_fault()))
        result = trial.result
        if result.status == "pass" or result.kind:
            types = {value.dtype for value in trial.stored.record.data_sets[0].inputs}
            batch.coverage.note_answer(drawn.case, types, binds=result.status != "differs")
        if is_fault(trial):
            return self._triage_and_send(trial, drawn, batch.observed)
        if result.status == "pass" or (result.kind and not result.fault):
            batch.observed.answered.update([*drawn.kernels, *drawn.edges, *drawn.habits])
            batch.observed.effort.update(drawn.made * _EFFORT_OF_AN_ANSWER)
        elif drawn.bare and self._run_bare(drawn.bare).result.status == "pass":
            _blame(batch.observed, drawn.habits)
        else:
            _blame(batch.observed, self._feedback.suspects(drawn.kernels, result.message))
        batch.coverage.graphs[_outcome(result)] += 1
        if self._setup.keeps_results:
            batch.results.append(msgspec.structs.replace(result, unexpected=False))
        return None

    def _run_bare(self, case: Case) -> Trial:
        return self._trials.run_new(replace(case, no_flag_file=_ONLY_DRAWN), may_be_lowered=False)

    def _triage_and_send(self, trial: Trial, drawn: source.Drawn, observed: Observations) -> None:
        noted_in = self._setup.store.note_untriaged(trial.stored)
        bare = self._run_bare(drawn.bare) if drawn.bare else trial
        verdict = self._verdict(bare if is_fault(bare) else trial)
        computed = [edge for edge in verdict.edges if not edge.producer]
        if not is_fault(bare):
            _blame(observed, drawn.habits)
        elif len(verdict.ops) == 1:
            _blame(observed, [kernel for kernel in dict.fromkeys(drawn.kernels) if kernel.op in verdict.ops])
        else:
            _blame(observed, computed or verdict.edges)
        self._send(Triaged(trial.result, verdict, noted_in))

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


def _blame(observed: Observations, suspects: Sequence[Feature]) -> None:
    for feature in suspects:
        observed.failed[feature] += 1 / len(suspects)


def _outcome(result: Result) -> str:
    if result.fault in ("backend", "backend-on-rewrite") and result.status != "unsupported":
        return "backend's"
    return {"error": "differs", "imprecise": "differs"}.get(result.status, result.status)
