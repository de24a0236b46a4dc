import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None

import pytest
from hypothesis import settings
from support import Outcome, shared_folder

from onnx_conform.cli import main
from onnx_conform.operators import DECLARATIONS
from onnx_conform.patterns.library import PATTERNS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--all-patterns", action="store_true", help="give exhaustive tests every pattern, and run the slowest"
    )


# Left out of CI to keep it inside its 15 minutes on a slow machine.
THOROUGH = (
    "test_shipped_expectations_hold[extended-reference]",
    "test_random_graphs_accuse_neither_onnxruntime_nor_a_valid_rewrite",
    "test_a_night_fuzzes_and_is_red_only_for_news",
    "test_a_fresh_machine_takes_the_suite_from_the_pack_and_does_not_regenerate",
    "test_shards_findings_merge",
    "test_out_then_in_keeps_every_tensors_bytes",
    "test_a_cause_that_the_config_expects_is_no_news[extended/Floor/*-crash-1]",
    "test_a_failure_outlives_a_stop_in_the_middle_of_its_sorting[2]",
    "test_the_cases_depend_on_the_seed_and_not_on_the_jobs_and_shards_are_disjoint",
    "test_a_fault_behind_any_neighbour_is_one_finding",
    "test_a_crash_or_a_hang_exits_1[os._exit(0)-exit code 0]",
    "test_the_script_calls_the_transform_and_passes_once_that_is_fixed[crashes-inputs]",
    "test_a_reproducer_of_a_partly_open_case_fails_until_that_element_is_right[0-np.nan]",
    "test_a_fault_in_a_branch_is_named_there[crash-CRASH at prepare]",
    "test_a_threaded_night_runs_again_and_again_and_reports_that_beside_the_plain_run",
    "test_a_cause_that_the_config_expects_is_no_news[extended/Ceil/*-wrong-1]",
)


def pytest_collection_modifyitems(config, items):
    for item in () if config.getoption("all_patterns") else items:
        if item.name in THOROUGH:
            item.add_marker(pytest.mark.skip(reason="it is slow; --all-patterns runs it"))


@pytest.fixture(scope="session")
def official(tmp_path_factory) -> Path:
    """The whole official suite. Tests must not change it."""
    return shared_folder(tmp_path_factory, "official", ["generate"])


@pytest.fixture(scope="session")
def chosen_patterns(pytestconfig) -> list[str]:
    return sorted(PATTERNS)[:: 1 if pytestconfig.getoption("all_patterns") else 16]


@pytest.fixture(scope="session")
def extended(tmp_path_factory, chosen_patterns) -> Path:
    """The cases of every operator and of the chosen patterns. It takes a minute, so it is for exhaustive tests."""
    selection = [word for name in (*DECLARATIONS, *chosen_patterns) for word in ("-k", f"extended/{name}/*")]
    return shared_folder(tmp_path_factory, "extended", ["generate", "--source", "extended", *selection])


@pytest.fixture(scope="session")
def extended_sample(tmp_path_factory) -> Path:
    groups = "Celu,CenterCropPad,DequantizeLinear,Exp,Neg,ReduceL2,ReduceLogSum,ReduceSum,Resize,Sigmoid,mse_loss"
    selection = ["-k", f"extended/{{{groups}}}/*", "-k", "extended/GRU/22/{f16,f64}/*"]
    return shared_folder(tmp_path_factory, "sample", ["generate", "--source", "extended", *selection])


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))


@pytest.fixture
def conform(capfd):
    """Runs a command line in this process."""

    def call(*arguments):
        capfd.readouterr()
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        return Outcome(code, *capfd.readouterr())

    return call


@pytest.fixture
def run(conform, tmp_path):
    """`onnx-conform run`, with the results read back by the last part of their ids."""

    def call(*arguments):
        path = tmp_path / "results.jsonl"
        path.unlink(missing_ok=True)
        return conform("run", *arguments, "--results", path).with_results(path)

    return call
