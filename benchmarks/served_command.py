"""onnxruntime-web for each case: started anew with `run`, beside one process with `serve`.

Needs node, and `npm ci --prefix runner/onnxruntime_web`.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

from measure import CONFORM, Cost, cost, prepare, side_by_side

from onnx_conform.suite.reader import Suite

EXAMPLE = Path(__file__).resolve().parents[1] / "runner/onnxruntime_web"
SAMPLE = 60  # starting node for all the cases would take half an hour
ONE_CASE = ["sh", "-c", 'printf "prepare 1 .\\nrun 2 .\\n" | node "$0"', str(EXAMPLE / "server.mjs")]


def passes(results: Path) -> set[str]:
    return {line["id"] for line in map(json.loads, results.read_text().splitlines()) if line.get("status") == "pass"}


def main(work: Path) -> None:
    cost([*CONFORM, "generate"], work)
    ids = [entry.id for entry in Suite(work / "tests_generated").manifest.cases]
    sample = random.Random(0).sample(ids, SAMPLE)
    # Neither has the example's [supports], so that every case reaches the backend.
    (work / "run.toml").write_text(f"options.run = {json.dumps(ONE_CASE)}")
    (work / "serve.toml").write_text(f"options.serve = {json.dumps(['node', str(EXAMPLE / 'server.mjs')])}")

    def run(way: str, cases: list[str], results: str) -> Cost:
        """Each process is waited for by the one above it, so the cost has the run, its worker and node."""
        options = ["--backend", "command", "--config", f"{way}.toml", "-j", "1", "--results", results]
        return cost([*CONFORM, "run", *options, *(f"-k{case_id}" for case_id in cases)], work)

    started, served_sample, served = side_by_side(
        {
            f"started for each of {SAMPLE} cases": lambda: run("run", sample, "started.jsonl"),
            f"served, the same {SAMPLE}": lambda: run("serve", sample, "sample.jsonl"),
            f"served, all {len(ids)}": lambda: run("serve", [], "served.jsonl"),
        },
        rounds=1,
    )
    passed = passes(work / "started.jsonl")
    if not passed or passed != passes(work / "served.jsonl") & set(sample):
        sys.exit(f"the two ways do not pass the same cases:\n{started.output}\n{served.output}")
    before = started.cpu / SAMPLE
    print(f"started for each case: {1000 * before:.0f} ms of CPU for each; {len(passed)} pass, as they do when served")
    for name, each in (f"{SAMPLE} cases", served_sample.cpu / SAMPLE), (f"{len(ids)} cases", served.cpu / len(ids)):
        print(f"served, {name}: {1000 * each:.1f} ms, start-up included, {before / each:.0f} times less")


if __name__ == "__main__":
    if not (EXAMPLE / "node_modules").is_dir():
        sys.exit(f"first run: npm ci --prefix {EXAMPLE}")
    prepare()
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
