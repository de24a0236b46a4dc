"""What every format of report says."""

from dataclasses import dataclass

from onnx_conform.report.changes import Changes, baseline_of, changes
from onnx_conform.report.history import Night
from onnx_conform.report.problems import Problem, problems
from onnx_conform.report.runs import Run
from onnx_conform.report.support import Support, support_of
from onnx_conform.results.records import Result
from onnx_conform.support.caching import cached_property
from onnx_conform.support.text import plural


@dataclass
class BackendSection:
    """One backend's part."""

    run: Run
    changes: Changes | None
    lacks_baseline: bool = False  # though the report was given some

    @cached_property
    def regressions(self) -> list[Problem]:
        return problems(self.changes.regressions if self.changes else ())

    @cached_property
    def unexpected(self) -> list[Problem]:
        """Like the next two, without the regressions."""
        return problems(result for result in self._not_regressed if result.unexpected and result.is_failing)

    @cached_property
    def refusals(self) -> list[Problem]:
        """The unexpected ones."""
        return problems(result for result in self._not_regressed if result.unexpected and not result.is_failing)

    @cached_property
    def known(self) -> list[Problem]:
        """Failures that the config expects, leaving out what the backend merely declines."""
        return problems(r for r in self._not_regressed if not r.unexpected and r.is_failing)

    @cached_property
    def support(self) -> Support:
        return support_of(self.run)

    @cached_property
    def unexpected_passes(self) -> list[Result]:
        return [r for r in self.run.results.values() if r.unexpected and r.status in ("pass", "skipped")]

    @cached_property
    def flaky(self) -> list[Result]:
        return [result for result in self.run.results.values() if result.attempts and result.is_flaky]

    @cached_property
    def _not_regressed(self) -> list[Result]:
        regressed = {result.id for result in self.changes.regressions} if self.changes else set()
        return [
            result for result in self.run.results.values() if result.status != "pass" and result.id not in regressed
        ]

    @property
    def shortfall(self) -> str:
        """Empty if the run came to its end."""
        run = self.run
        if run.is_complete:
            return ""
        return f"CUT SHORT after {len(run.results)} of {run.start.cases} cases" if run.start.cases else "DID NOT RUN"

    @property
    def headline(self) -> str:
        run = self.run
        if self.shortfall and not run.start.cases:
            return self.shortfall
        parts = [self.shortfall, self._since_the_baseline, self._against_the_config]
        parts.append(run.score.in_words(has_scope=bool(run.start.supports)))
        if run.start.transform:
            parts.append(f"{plural(sum(result.changed for result in run.results.values()), 'model')} changed")
        return "; ".join(filter(None, parts))

    @property
    def _since_the_baseline(self) -> str:
        if not self.changes:
            return "no baseline" if self.lacks_baseline else ""
        if not (self.changes.compared or self.changes.changed):
            return "nothing compared with the baseline"
        broke = plural(len(self.changes.regressions), "regression")
        parts = [f"{broke} in {plural(len(self.regressions), 'problem')}" if self.regressions else broke]
        parts.append(f"{len(self.changes.fixes)} fixed")
        if failing := self.changes.changed_and_failing:
            parts.append(f"{plural(len(failing), 'changed case')} now failing")
        return ", ".join(parts)

    @property
    def _against_the_config(self) -> str:
        if self.run.unexpected:
            return plural(self.run.unexpected, "unexpected outcome")
        return "the config already expects what regressed" if self.regressions else "every outcome as expected"


@dataclass
class Report:
    sections: list[BackendSection]
    history: list[Night]  # oldest first, with these runs and their baselines

    @classmethod
    def of(cls, runs: list[Run], baselines: list[Run], history: list[Night]) -> "Report":
        pairs = [(run, baseline_of(run, runs, baselines)) for run in runs]
        sections = [
            BackendSection(run, changes(run, baseline)) if baseline else BackendSection(run, None, bool(baselines))
            for run, baseline in pairs
        ]
        return cls(sections, history)
