"""Hand out numbered draws to fuzzers, and keep what they find.

A draw depends on what the backend answered earlier. So that it does not depend on timing too, each batch is drawn with
the feedback of a fixed set of earlier batches, whichever fuzzer gets it and however many there are.
"""

import time
from collections import deque
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import wait

from onnx_conform.fuzz import fuzzer
from onnx_conform.fuzz.feedback import Feedback, Observations
from onnx_conform.fuzz.protocol import Batch, Request, Setup, Triaged
from onnx_conform.fuzz.triage import Known, Verdict
from onnx_conform.results.records import Result
from onnx_conform.support import parallel
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import temporary_folder
from onnx_conform.support.system import files, processes, signals
from onnx_conform.workers.protocol import Ready

_BATCH = 8
_MOST_LAG = 512  # batches
_TICK_SECONDS = 0.25
_CLEAN_UP_SECONDS = 6


def _feedback_for(batch: int) -> int:
    """How many of the first batches. Early feedback matters most, and later more batches may run at once."""
    return max(0, batch - min(3 + batch // 3, _MOST_LAG))


@dataclass(frozen=True)
class Extent:
    seed: int
    shard: tuple[int, int] = (1, 1)
    count: int | None = None  # of all shards together
    seconds: float | None = None

    def case_ids(self, batch: int) -> list[str]:
        number, total = self.shard
        draws = (at * total + number - 1 for at in range(batch * _BATCH, (batch + 1) * _BATCH))
        return [f"drawn/{self.seed}/{draw}" for draw in draws if self.count is None or draw < self.count]


class _FuzzerProcess:
    """The campaign's side of one fuzzer."""

    def __init__(self, setup: Setup, feedback: Feedback, known: Known) -> None:
        context = parallel.context()
        self.scratch = temporary_folder()  # which it cannot remove itself if it is killed
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=fuzzer.main, args=(theirs, setup, feedback, self.scratch))
        self.process.start()
        theirs.close()
        self.is_ready = False
        self.batch: int | None = None
        self.request: Request | None = None
        self.unsent = Request(known=dict(known))


@dataclass
class Campaign:
    setup: Setup
    extent: Extent
    jobs: int
    known: Known = field(default_factory=dict)
    _feedback: Feedback = field(default_factory=Feedback)
    _fuzzers: list[_FuzzerProcess] = field(default_factory=list)
    _observed: dict[int, Observations] = field(default_factory=dict)  # by batch, until they are applied
    _applied: int = 0
    _next_batch: int = 0

    def events(self) -> Generator[Ready | Batch | Triaged | None, None, None]:
        """The backend's description comes first. None marks a moment for showing progress."""
        untriaged, deadline = deque(self.setup.store.untriaged()), None
        try:
            for _ in range(self.jobs):
                self._start_fuzzer()
            while True:
                for child in (child for child in self._fuzzers if child.is_ready and child.request is None):
                    self._assign(child, Request(untriaged=untriaged.popleft()) if untriaged else None, deadline or 0)
                is_busy = any(child.request for child in self._fuzzers)
                if deadline is not None and not (is_busy or self._has_more(deadline)):
                    return
                speaking = wait([child.connection for child in self._fuzzers], _TICK_SECONDS)
                for event in [self._listen(child) for child in list(self._fuzzers) if child.connection in speaking]:
                    if not isinstance(event, Ready):
                        yield event
                    elif deadline is None:
                        deadline = time.monotonic() + (self.extent.seconds or float("inf"))
                        yield event
                yield None
        finally:
            self._close()

    def remember(self, verdict: Verdict) -> None:
        news = dict.fromkeys(verdict.causes, verdict.about)
        for known in (self.known, *(child.unsent.known for child in self._fuzzers)):
            known |= news

    def _start_fuzzer(self) -> None:
        with signals.uninterrupted():
            self._fuzzers.append(_FuzzerProcess(self.setup, self._feedback, self.known))

    def _has_more(self, deadline: float) -> bool:
        return time.monotonic() < deadline and bool(self.extent.case_ids(self._next_batch))

    def _assign(self, child: _FuzzerProcess, request: Request | None, deadline: float) -> None:
        if request is None:
            if not (self._has_more(deadline) and self._apply(_feedback_for(self._next_batch))):
                return
            request = Request(self.extent.case_ids(self._next_batch), deadline=deadline)
            child.batch = self._next_batch
            self._next_batch += 1
        request.updates, request.known = child.unsent.updates, child.unsent.known
        child.request, child.unsent = request, Request()
        with suppress(BrokenPipeError):  # it died, which is seen next
            child.connection.send(request)

    def _apply(self, batches: int) -> bool:
        """Whether they have all come in."""
        while self._applied < batches and self._applied in self._observed:
            observed = self._observed.pop(self._applied)
            self._feedback.add(observed)
            for child in self._fuzzers:
                child.unsent.updates.append(observed)
            self._applied += 1
        return self._applied == batches

    def _listen(self, child: _FuzzerProcess) -> Ready | Batch | Triaged:
        try:
            message: Ready | Batch | Triaged | ConformError = child.connection.recv()
        except (EOFError, OSError):
            return self._replace(child)
        if isinstance(message, ConformError):
            raise message
        if isinstance(message, Batch):
            self._finish(child, message.observed)
        child.is_ready = True
        return message

    def _finish(self, child: _FuzzerProcess, observed: Observations) -> None:
        if child.batch is not None:
            self._observed[child.batch] = observed
        child.batch = child.request = None

    def _replace(self, child: _FuzzerProcess) -> Triaged:
        """The backend is in another process, so this death is ours."""
        child.process.join()
        cause, lost = f"a drawing process {processes.describe_exit(child.process.exitcode or 0)}", child.request
        if lost is None:
            raise ConformError(cause)
        self._finish(child, Observations())
        self._fuzzers.remove(child)
        files.remove_tree(child.scratch)
        self._start_fuzzer()
        result = Result(id=f"{lost.case_ids[0] if lost.case_ids else lost.untriaged}/batch", status="skipped", ops=())
        return Triaged(result, Verdict("ours", cause), lost.untriaged)

    def _close(self) -> None:
        with signals.uninterrupted():
            for child in self._fuzzers:
                child.process.terminate()
            for child in self._fuzzers:
                child.process.join(_CLEAN_UP_SECONDS)
                child.process.kill()
                child.connection.close()
                files.remove_tree(child.scratch)
