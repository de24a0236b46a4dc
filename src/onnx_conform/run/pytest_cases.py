"""One pytest test for each case, with the command line's workers, verdicts and expectations."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import msgspec
import pytest
from msgspec.structs import replace

from onnx_conform.expectations.config import Settings
from onnx_conform.expectations.config_files import Request, load_config
from onnx_conform.expectations.operator_names import require_known_operators
from onnx_conform.expectations.settings_given import settings_given
from onnx_conform.results.records import VALUES_NOT_CHECKED, Result
from onnx_conform.run.config_warnings import warnings_about
from onnx_conform.run.default_suite import open_for_run
from onnx_conform.run.half_precision import advice_on_rounding
from onnx_conform.run.session import Session
from onnx_conform.suite.likeness import Likeness
from onnx_conform.suite.records import CaseEntry
from onnx_conform.suite.selection import Selection, type_name
from onnx_conform.support import toml_config
from onnx_conform.support.caching import cached_property
from onnx_conform.support.errors import ConformError, LostDevice
from onnx_conform.support.system import this_process
from onnx_conform.support.text import one_line
from onnx_conform.workers.controls import Controls, trivial_task
from onnx_conform.workers.pool import Pool
from onnx_conform.workers.protocol import Ready

_NAME = "onnx-conform"
_TESTED, _TRIED_IN_HALF = "reached_backend", "tried_in_half"


def _likeness(model: str | None) -> Likeness | None:
    if not model:
        return None
    from onnx_conform.sources.model_reading import likeness_of  # which imports onnx

    return likeness_of(Path(model))


class Conformance:
    def __init__(self, config: pytest.Config) -> None:
        self._option = config.option
        self._backend: Ready | None = None
        self._processor = ""
        self._controls = Controls()  # they outlive a pool
        self._has_failed = False
        self._tested: set[object] = set()
        self._tried_in_half: set[str] = set()  # results, as JSON
        if config.args_source != pytest.Config.ArgsSource.ARGS:
            config.args = []  # nobody asked for the working directory's own tests

    @pytest.hookimpl(tryfirst=True)  # before pytest-xdist starts its workers, which then find the suite made
    def pytest_sessionstart(self) -> None:
        option = self._option
        try:
            selection = Selection(
                tuple(option.onnx_conform_select),
                tuple(option.onnx_conform_op),
                excluded=tuple(option.onnx_conform_exclude),
                types=tuple(map(type_name, option.onnx_conform_type)),
                like=_likeness(option.onnx_conform_like),
            )
            keys = {"feed": option.onnx_conform_feed, "transform": option.onnx_conform_transform}
            flags = {key: value for key, value in (keys | {"backend": option.onnx_conform_backend}).items() if value}
            toml_config.convert(flags, Settings, "--onnx-feed or --onnx-transform")
            given = replace(settings_given(option.onnx_conform_set), **flags)
            path = Path(option.onnx_conform_suite) if option.onnx_conform_suite else None
            suite, self.entries = open_for_run(path, selection, this_process.cpu_count())
            ids = [entry.id for entry in self.entries]
            paths = list(map(Path, option.onnx_conform_config))
            backend, config = load_config(Request(paths, given), lambda: ids)
            require_known_operators(config, suite.operators)
            self._session = Session(suite, backend, config, timeout=option.onnx_conform_timeout)
            if not option.collectonly:
                self._backend = self._pool.start()
                self._processor = self._session.processor(self._backend)
        except ConformError as error:
            self.pytest_unconfigure()
            raise pytest.UsageError(str(error)) from None

    @cached_property
    def _pool(self) -> Pool:
        pool = self._session.pool()
        pool.controls = self._controls
        return pool

    def result(self, entry: CaseEntry) -> Result:
        try:
            (result,) = self._session.results(self._pool, [entry])
        except LostDevice:
            raise
        except ConformError:
            self.pytest_unconfigure()  # the worker that met the damage is gone; the next case gets a new one
            self._require_a_backend()
            raise
        self._has_failed |= result.unexpected
        return result

    def _require_a_backend(self) -> None:
        """A damaged case costs one test, but a backend that no longer starts would fail them all."""
        try:
            list(self._pool.run([trivial_task()]))
        except ConformError as error:
            raise LostDevice(str(error)) from None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        if isinstance(collector, pytest.Session):
            report.result.append(_Cases.from_parent(collector, name=_NAME, nodeid=_NAME, conformance=self))
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Under pytest-xdist, reports are all that the main process sees."""
        self._tested.update(value for name, value in report.user_properties if name == _TESTED)
        self._tried_in_half.update(str(value) for name, value in report.user_properties if name == _TRIED_IN_HALF)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._tested == {False} and not session.exitstatus and not hasattr(session.config, "workerinput"):
            session.exitstatus = pytest.ExitCode.INTERRUPTED  # 2, as from `run`

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._tested == {False}:
            terminalreporter.write_line("error: no selected case reached the backend; -rs gives the reasons")
        if self._session.config.is_lossy:
            terminalreporter.write_line(f"note: {VALUES_NOT_CHECKED}")
        tried = (msgspec.json.decode(each, type=Result) for each in self._tried_in_half)
        if self._backend and (rounding := advice_on_rounding(tried, self._backend.arithmetic)):
            terminalreporter.write_line(rounding)
        for warning in (
            warnings_about(self._session, self._backend, self._processor, self._has_failed) if self._backend else ()
        ):
            terminalreporter.write_line(f"warning: {warning}")

    def pytest_unconfigure(self) -> None:
        if pool := vars(self).pop("_pool", None):
            pool.close()


class _Cases(pytest.Collector):
    def __init__(self, conformance: Conformance, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._conformance = conformance

    def collect(self) -> Iterator[pytest.Item]:
        for entry in self._conformance.entries:
            yield _Case.from_parent(self, name=entry.id, conformance=self._conformance, entry=entry)


class _Case(pytest.Item):
    def __init__(self, conformance: Conformance, entry: CaseEntry, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._conformance, self._entry = conformance, entry
        self.extra_keyword_matches.update(entry.ops)

    def runtest(self) -> None:
        try:
            result = self._conformance.result(self._entry)
        except LostDevice as error:
            # Under pytest-xdist, `pytest.exit` would be reported as a crash of this test.
            self.session.shouldstop = one_line(str(error), 1000)
            pytest.skip("no verdict: the backend has stopped working")
        self.user_properties += [("status", result.status), (_TESTED, result.was_tested)]
        if result.in_half:
            brief = result.without_evidence()
            self.user_properties.append((_TRIED_IN_HALF, msgspec.json.encode(brief).decode()))
        if result.unexpected:
            pytest.fail(result.explanation, pytrace=False)
        if result.status in ("skipped", "differs") and not result.unusual:
            pytest.skip(one_line(f"{result.status}: {result.message}"))
        if result.status != "pass":
            pytest.xfail(one_line(f"{result.status}: {result.reason or result.blame or result.message}"))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, ConformError):
            return f"no verdict on the backend: {excinfo.value}"
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[str, int, str]:
        return _NAME, 0, self.name
