"""What a campaign prints as it goes, and at its end."""

import time
from dataclasses import dataclass, field

from onnx_conform.fuzz.collector import Collector
from onnx_conform.support.status_line import StatusLine
from onnx_conform.support.text import plural

_LISTED_CAUSES = 5
_OUTCOMES = {
    "pass": ("pass", ""),
    "failed": ("failed", ""),
    "unsupported": ("unsupported", "declined; such nodes were then drawn less"),
    "differs": ("differs", "where the spec, our bounds or the arithmetic allow it"),
    "skipped": ("skipped", "out of scope, or never reached the backend"),
    "backend's": ("backend's", "the backend's fault and not the transform's; fuzz without it to find those"),
    "gone": ("gone", "an earlier run left it unsorted, and it no longer fails"),
    "slow": ("slow", "took long, but not past the usual timeout"),
    "dropped": ("dropped", "no valid node could be drawn, or the oracle took too long"),
    "ours": ("ours", "a fault of onnx-conform, and no finding"),
}


@dataclass
class Ticker:
    collector: Collector
    started: float
    _line: StatusLine = field(default_factory=StatusLine)

    def tick(self) -> None:
        if self._line.is_due:
            coverage, findings = self.collector.coverage, self.collector.findings
            self._line.show(
                f"{time.monotonic() - self.started:.0f} s: {plural(coverage.graphs.total(), 'graph')}, "
                f"{plural(len(coverage.pairs), 'pair')} of operators, {plural(len(findings), 'new finding')}"
            )

    def say(self, line: str) -> None:
        self._line.say(line)


def summary(title: str, collector: Collector, seconds: float) -> str:
    coverage, extent, new = (
        collector.coverage,
        collector.campaign.extent,
        {finding.id for finding in collector.findings},
    )
    shard = f", shard {extent.shard[0]}/{extent.shard[1]}" if extent.shard[1] > 1 else ""
    lines = [
        f"{title}: {plural(coverage.graphs.total(), 'graph')} in {seconds:.1f} s, from --seed {extent.seed}{shard}"
    ]
    known = [(about, count) for about, count in collector.failures.most_common() if about not in new]
    causes = f"{plural(len(new), 'new cause')}, and {len(known)} that the config expects or the folder held"
    for key, (word, meaning) in _OUTCOMES.items():
        if coverage.graphs[key]:
            lines.append(f"  {word:<12}{coverage.graphs[key]:>7}  {causes if key == 'failed' else meaning}".rstrip())
    if coverage.answered:
        lines.append(
            f"Answered: {plural(coverage.answered, 'graph')}, "
            f"{coverage.binding / coverage.answered:.1%} of them binding, with "
            f"{plural(coverage.nodes, 'node')}, {plural(len(coverage.operators), 'operator')}, "
            f"{plural(len(coverage.pairs), 'operator pair')} and {plural(len(coverage.types), 'input type')}."
        )
    if known:
        lines.append("Known causes, the commonest first:")
        lines += [f"  {count:>6}  like {about}" for about, count in known[:_LISTED_CAUSES]]
    return "\n".join(lines)
