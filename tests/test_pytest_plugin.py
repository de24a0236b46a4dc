import os
import subprocess
import sys
import xml.etree.ElementTree as ET

import pytest
from support import ROOT, identity, make_suite, write

CONFIG = '[[expect]]\ncases = ["off_too", "mended"]\nstatus = "wrong"\nreason = "known"'


def pytest_run(*arguments):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    # Without a folder of its own, it would spend a minute deleting the suites of earlier test runs.
    command = [sys.executable, "-m", "pytest", "-q", "--basetemp=.temp", "-p", "no:hypothesispytest", *arguments]
    return subprocess.run(
        command, capture_output=True, text=True, env=environment | {"PYTHONPATH": str(ROOT / "tests")}
    )


@pytest.fixture
def unruly():
    make_suite([identity(name) for name in ("fine", "mended", "off", "off_too", "segfault")])
    write("test_unrelated.py", "raise SystemExit('collected')")
    return ["--onnx-suite=suite", "--onnx-backend=unruly_backend", f"--onnx-config={write('c.toml', CONFIG)}"]


@pytest.mark.exhaustive
def test_verdicts_junit_xdist_and_last_failed(unruly):
    assert "3 failed, 1 passed, 1 xfailed" in pytest_run(*unruly, "-n2", "--junitxml=j.xml").stdout
    failed = {case.get("name") for case in ET.parse("j.xml").iter("testcase") if case.find("failure") is not None}
    assert failed == {"official/mended", "official/off", "official/segfault"}
    assert "1 failed, 4 deselected" in pytest_run(*unruly, "--lf", "-k", "mended or fine").stdout


def test_pytest_runner_in_a_checkout():
    make_suite([identity("a"), identity("b")], "tests_generated")
    assert "2 passed" in pytest_run(ROOT / "runner", "-p", "no:cacheprovider").stdout


def test_bad_config_is_a_usage_error(unruly):
    done = pytest_run(*unruly, f"--onnx-config={write('bad.toml', 'expekt = 1')}")
    assert (done.returncode, "bad.toml" in done.stderr) == (pytest.ExitCode.USAGE_ERROR, True)


def test_does_nothing_unless_asked():
    loaded = "sorted(m for m in sys.modules if m.startswith(('onnx', 'numpy', 'msgspec')))"
    ours = ("", ".run", ".run.pytest_plugin", ".support", ".support.errors", ".support.text")
    wanted = [f"onnx_conform{name}" for name in ours]
    write("test_mine.py", f"import sys\ndef test_it(): assert {loaded} == {wanted}")
    assert "1 passed" in pytest_run().stdout
    assert not os.path.exists("tests_generated")


def test_another_plugin_may_have_an_onnx_backend_option():
    write("conftest.py", "def pytest_addoption(parser): parser.addoption('--onnx_backend')")
    write("test_theirs.py", "def test_it(pytestconfig): assert pytestconfig.getoption('onnx_backend') == 'tract'")
    assert "1 passed" in pytest_run("--onnx_backend=tract").stdout


@pytest.mark.exhaustive
@pytest.mark.parametrize("jobs", ["-n0", "-n1"])
def test_it_is_not_green_if_no_case_reaches_the_backend(unruly, jobs):
    done = pytest_run(*unruly, "--onnx-set=supports.types=i8", jobs)
    assert (done.returncode, "no selected case reached the backend" in done.stdout) == (2, True)
