"""IREE for each case, beside calling its console scripts through a shell as IREE's own suite does."""

import json
import random
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from measure import CONFORM, Cost, cost, prepare, side_by_side

from onnx_conform.suite.reader import Suite

CASES = 60
COMPILE_FLAGS = (
    "--iree-hal-target-device=local --iree-hal-local-target-device-backends=llvm-cpu "
    "--iree-input-demote-f64-to-f32=false"
)


def main(work: Path) -> None:
    cost([*CONFORM, "generate", "--mlir"], work)
    suite = work / "tests_generated"
    ids = [entry.id for entry in Suite(suite).manifest.cases]
    usable = [
        i for i in ids if (suite / i / "model.mlir").exists() and (suite / i / "run_module_io_flags.txt").exists()
    ]
    sample = random.Random(0).sample(usable, CASES)
    scripts = shlex.quote(str(Path(sys.executable).parent))
    # The peer keeps its MLIR in git, so it does not pay for the import. We do.
    peer = "\n".join(
        f"(cd {shlex.quote(str(suite / case_id))} && {scripts}/iree-compile model.mlir {COMPILE_FLAGS} -o m.vmfb && "
        f"{scripts}/iree-run-module --module=m.vmfb --device=local-sync --flagfile=run_module_io_flags.txt) || true"
        for case_id in sample
    )
    (work / "c.toml").write_text(f'backend = "iree"\noptions.cache = {json.dumps(str(work / "cache"))}')
    ours = [*CONFORM, "run", "--config", "c.toml", "-j", "1", *(f"-k{case_id}" for case_id in sample)]

    def cold() -> Cost:
        shutil.rmtree(work / "cache", ignore_errors=True)
        return cost(ours, work)

    theirs, *mine = side_by_side(
        {
            "console scripts through a shell": lambda: cost(["sh", "-c", peer], work),
            "onnx-conform, cold cache": cold,
            "onnx-conform, warm cache": lambda: cost(ours, work),
        },
        rounds=1,
    )
    print(f"{CASES} cases, one at a time; the scripts take {1000 * theirs.cpu / CASES:.0f} ms of CPU for each")
    for name, spent in zip(("cold", "warm"), mine):
        by_cpu, by_wall = theirs.cpu / spent.cpu, theirs.wall / spent.wall
        print(f"{name}: {1000 * spent.cpu / CASES:.0f} ms, {by_cpu:.2f}x by CPU, {by_wall:.2f}x by wall time")


if __name__ == "__main__":
    prepare()
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
