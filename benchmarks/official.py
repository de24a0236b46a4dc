"""Generating and running the official cases, beside onnx's own loader and harness."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import msgspec
from measure import CONFORM, Cost, cost, prepare, side_by_side

from onnx_conform.suite import records
from onnx_conform.suite.reader import Suite

LOAD = "from onnx.backend.test.loader import load_model_tests; load_model_tests(kind='node')"
# Only the node tests are exposed: the other classes download models.
HARNESS = """
import onnx.backend.test, onnxruntime.backend
TestNodes = onnx.backend.test.BackendTest(onnxruntime.backend, __name__).test_cases["OnnxBackendNodeModelTest"]
"""


def multiplied(suite: Path, times: int, destination: Path) -> Path:
    manifest = Suite(suite).manifest
    entries = []
    for copy in range(times):
        shutil.copytree(suite / "official", destination / f"copy{copy}/official", copy_function=os.link)
        entries += [msgspec.structs.replace(entry, id=f"copy{copy}/{entry.id}") for entry in manifest.cases]
    (destination / records.MANIFEST).write_bytes(
        records.encode_manifest(msgspec.structs.replace(manifest, cases=entries))
    )
    return destination


def main(work: Path) -> None:
    suite = work / "tests_generated"

    def generate_afresh() -> Cost:
        shutil.rmtree(suite, ignore_errors=True)
        return cost([*CONFORM, "generate"], work)

    loading, generating, _ = side_by_side(
        {
            "onnx: loading the cases": lambda: cost([sys.executable, "-c", LOAD], work),
            "onnx-conform generate": generate_afresh,
            "onnx-conform generate, nothing changed": lambda: cost([*CONFORM, "generate"], work),
        }
    )
    (work / "test_harness.py").write_text(HARNESS)
    pytest = [sys.executable, "-m", "pytest", "--tb=no", "-q", "-k", "_cpu", "-p", "no:cacheprovider"]
    large = multiplied(suite, 10, work / "large")
    # The copies have ids of their own, and a run with unexpected refusals goes on to work out advice.
    run_large = [*CONFORM, "run", str(large), "--backend", "onnxruntime", "--config", "large.toml"]
    cost([*run_large, "--update-expectations"], work)
    cost([*CONFORM, "pack", suite, "pack.zip"], work)
    harness, ours, packed, _ = side_by_side(
        {
            "onnx's harness, --tb=no": lambda: cost([*pytest, "test_harness.py"], work),
            "onnx-conform run": lambda: cost([*CONFORM, "run", "--results", "r.jsonl"], work),
            "onnx-conform run, from a pack": lambda: cost([*CONFORM, "run", "pack.zip", "--results", "r.jsonl"], work),
            "onnx-conform run, ten times the cases": lambda: cost([*run_large, "--results", "r.jsonl"], work),
        }
    )
    print(f"generating takes {generating.wall / loading.wall:.2f} of the loading time")
    print(f"running is {harness.wall / ours.wall:.1f} times as fast")
    print(f"a pack takes {packed.wall / ours.wall:.2f} of the folder's time")
    theirs, mine = re.findall(r"(\d+) passed", harness.output), re.findall(r"pass +(\d+)", ours.output)
    print(f"passed: {theirs[-1]} in the harness, {mine[-1]} here")


if __name__ == "__main__":
    prepare()
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
