"""The time, memory and disk that the extended and contrib cases take, beside the official ones."""

import tempfile
from functools import partial
from pathlib import Path

from measure import CONFORM, cost, prepare, side_by_side


def main(work: Path) -> None:
    for source in ("official", "extended", "contrib"):
        commands = {
            f"generate {source}": ["generate", "--source", source, "--out", source],
            f"run {source} on onnxruntime": ["run", source, "--results", f"{source}.jsonl"],
        }
        side_by_side({name: partial(cost, [*CONFORM, *command], work) for name, command in commands.items()}, rounds=1)
        blocks = sum(path.stat().st_blocks for path in (work / source).rglob("*"))
        print(f"{source} takes {blocks * 512 / 1e6:.0f} MB on disk")
    one_operator = [*CONFORM, "generate", "--source", "extended", "--op", "ReduceSum", "--out", "one"]
    side_by_side({"generate extended --op ReduceSum": partial(cost, one_operator, work)}, rounds=1)


if __name__ == "__main__":
    prepare()
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
