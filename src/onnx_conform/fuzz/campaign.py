"""Hand out numbered draws to hunters, and keep what they find.

A draw depends on what the backend answered earlier. So that it does not depend on timing too, each batch is drawn with
the lessons of a fixed set of earlier batches, whichever hunter gets it and however many there are.
"""

import multiprocessing
import time
from collections import deque
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import wait

from onnx_conform.fuzz import fuzzer
from onnx_conform.fuzz.experience import Experience, Lesson
from onnx_conform.fuzz.messages import Assignment, Bag, Brief, Sorted
from onnx_conform.fuzz.triage import Known, Verdict
from onnx_conform.results.records import Result
from onnx_conform.support.errors import ConformError
from onnx_conform.support.processes import describe_exit, uninterrupted
from onnx_conform.workers.protocol import Ready

_BATCH = 8
_MOST_LAG = 512  # batches
_TICK_SECONDS = 0.25
_CLEAN_UP_SECONDS = 6


def _taught_by(batch: int) -> int:
    """How many of the first batches. Early lessons matter most, and later more batches may run at once."""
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


class _Post:
    """The campaign's side of one hunter."""

    def __init__(self, brief: Brief, experience: Experience, known: Known) -> None:
        context = multiprocessing.get_context("fork")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=fuzzer.main, args=(theirs, brief, experience))
        self.process.start()
        theirs.close()
        self.is_ready = False
        self.batch: int | None = None
        self.assignment: Assignment | None = None
        self.news = Assignment(known=dict(known))


@dataclass
class Campaign:
    brief: Brief
    extent: Extent
    jobs: int
    known: Known = field(default_factory=dict)
    _experience: Experience = field(default_factory=Experience)
    _posts: list[_Post] = field(default_factory=list)
    _lessons: dict[int, Lesson] = field(default_factory=dict)  # by batch, until they are taught
    _taught: int = 0
    _next_batch: int = 0

    def events(self) -> Generator[Ready | Bag | Sorted | None, None, None]:
        """The backend's description comes first. None marks a moment for showing progress."""
        leftovers, deadline = deque(self.brief.store.unsorted()), None
        try:
            for _ in range(self.jobs):
                self._open_post()
            while True:
                for post in (post for post in self._posts if post.is_ready and post.assignment is None):
                    self._assign(post, Assignment(leftover=leftovers.popleft()) if leftovers else None, deadline or 0)
                is_busy = any(post.assignment for post in self._posts)
                if deadline is not None and not (is_busy or self._has_more(deadline)):
                    return
                speaking = wait([post.connection for post in self._posts], _TICK_SECONDS)
                for event in [self._listen(post) for post in list(self._posts) if post.connection in speaking]:
                    if not isinstance(event, Ready):
                        yield event
                    elif deadline is None:
                        deadline = time.monotonic() + (self.extent.seconds or float("inf"))
                        yield event
                yield None
        finally:
            self._close()

    def remember(self, verdict: Verdict) -> None:
        news = dict.fromkeys(verdict.culprits, verdict.about)
        for known in (self.known, *(post.news.known for post in self._posts)):
            known |= news

    def _open_post(self) -> None:
        with uninterrupted():
            self._posts.append(_Post(self.brief, self._experience, self.known))

    def _has_more(self, deadline: float) -> bool:
        return time.monotonic() < deadline and bool(self.extent.case_ids(self._next_batch))

    def _assign(self, post: _Post, assignment: Assignment | None, deadline: float) -> None:
        if assignment is None:
            if not (self._has_more(deadline) and self._teach(_taught_by(self._next_batch))):
                return
            assignment = Assignment(self.extent.case_ids(self._next_batch), deadline=deadline)
            post.batch = self._next_batch
            self._next_batch += 1
        assignment.lessons, assignment.known = post.news.lessons, post.news.known
        post.assignment, post.news = assignment, Assignment()
        with suppress(BrokenPipeError):  # it died, which is seen next
            post.connection.send(assignment)

    def _teach(self, batches: int) -> bool:
        """Whether they have all come in."""
        while self._taught < batches and self._taught in self._lessons:
            lesson = self._lessons.pop(self._taught)
            self._experience.learn(lesson)
            for post in self._posts:
                post.news.lessons.append(lesson)
            self._taught += 1
        return self._taught == batches

    def _listen(self, post: _Post) -> Ready | Bag | Sorted:
        try:
            message: Ready | Bag | Sorted | ConformError = post.connection.recv()
        except (EOFError, OSError):
            return self._replace(post)
        if isinstance(message, ConformError):
            raise message
        if isinstance(message, Bag):
            self._finish(post, message.lesson)
        post.is_ready = True
        return message

    def _finish(self, post: _Post, lesson: Lesson) -> None:
        if post.batch is not None:
            self._lessons[post.batch] = lesson
        post.batch = post.assignment = None

    def _replace(self, post: _Post) -> Sorted:
        """The backend is in another process, so this death is ours."""
        post.process.join()
        cause, lost = f"a drawing process {describe_exit(post.process.exitcode or 0)}", post.assignment
        if lost is None:
            raise ConformError(cause)
        self._finish(post, Lesson())
        self._posts.remove(post)
        self._open_post()
        result = Result(id=f"{lost.case_ids[0] if lost.case_ids else lost.leftover}/batch", status="skipped", ops=())
        return Sorted(result, Verdict("ours", cause), lost.leftover)

    def _close(self) -> None:
        with uninterrupted():
            for post in self._posts:
                post.process.terminate()
            for post in self._posts:
                post.process.join(_CLEAN_UP_SECONDS)
                post.process.kill()
                post.connection.close()
