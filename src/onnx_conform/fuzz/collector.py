"""Keep what a campaign's fuzzers bring: findings in the output folder, outcomes in the results, and the counts."""

from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from onnx_conform.fuzz.campaign import Campaign
from onnx_conform.fuzz.protocol import Batch, Coverage, Triaged
from onnx_conform.fuzz.triage import Verdict
from onnx_conform.results.records import Result
from onnx_conform.run.recording import Recording
from onnx_conform.support.text import one_line

_MOST_OF_OURS = 5  # that are spelt out


@dataclass
class Collector:
    campaign: Campaign
    recording: Recording
    coverage: Coverage = field(default_factory=Coverage)
    statuses: Counter[str] = field(default_factory=Counter)  # of the results' lines
    findings: list[Result] = field(default_factory=list)
    failures: Counter[str] = field(default_factory=Counter)  # by the id of a case with their cause
    ours: dict[str, str] = field(default_factory=dict)  # what went wrong, and the first draw on which it did

    def add_batch(self, batch: Batch) -> None:
        self.coverage.add(batch.coverage)
        for result in batch.results:
            self._record(result)

    def add_failure(self, failure: Triaged) -> Result | None:
        """The finding, if it is news."""
        verdict, result = failure.verdict, replace(failure.result, unexpected=False)
        finding = self._saved(verdict)
        if verdict.kind in ("new", "known"):
            self.campaign.remember(verdict)
            self.failures[verdict.about] += 1
            result = replace(result, expected=(result.status,), reason=f"the same cause as {verdict.about}")
        elif verdict.kind == "ours":
            if len(self.ours) < _MOST_OF_OURS:
                self.ours.setdefault(verdict.about, result.id)
            message = f"onnx-conform's own fault: {one_line(verdict.about, 400)}"
            result = Result(id=result.id, status="skipped", ops=result.ops, message=message)
        self.coverage.graphs["failed" if verdict.kind in ("new", "known") else verdict.kind] += 1
        self._record(result)
        if failure.noted_in:
            failure.noted_in.unlink(missing_ok=True)
        return finding

    def _saved(self, verdict: Verdict) -> Result | None:
        if (finding := verdict.finding) is None or verdict.result is None:
            return None
        # Another fuzzer may have been quicker.
        for known, about in self.campaign.known.items():
            if any(known.explains(cause) for cause in verdict.causes):
                verdict.about = about
                return None
        ((entry, _),) = self.campaign.setup.store.findings.add([finding])
        verdict.about = entry.id
        self.findings.append(replace(verdict.result, id=entry.id, hash=entry.hash[:16]))
        self._record(self.findings[-1])
        return self.findings[-1]

    def _record(self, result: Result) -> None:
        self.statuses[result.status] += 1
        self.recording.write(result)
