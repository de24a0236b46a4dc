"""What `onnx-conform report` costs on many synthetic results, and how fast its page opens.

python benchmarks/reports.py [SIZE...]
"""

import argparse
import importlib.util
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec
from measure import CONFORM, cost, prepare, side_by_side

from onnx_conform.results.records import (
    FORMAT,
    End,
    Excerpt,
    Line,
    NodeOutline,
    Outline,
    Result,
    Start,
    Status,
    ValueOutline,
)

# Between onnxruntime, which mostly declines, and a young compiler, which mostly fails.
SHARES: dict[Status, float] = {"pass": 70, "unsupported": 15, "wrong": 8, "error": 5, "imprecise": 1, "crash": 1}
TYPES = ("f32", "f16", "bf16", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "bool")
OPERATORS, CHANGED_SHARE, LARGEST_OPENED = 200, 0.03, 50_000
VIEWS = ("summary", "cases", "support")
PARSE_ONLY = "import json, sys; kept = [json.loads(line) for name in sys.argv[1:] for line in open(name, 'rb')]"


def synthetic_result(number: int, status: Status, rng: random.Random) -> Result:
    op, dtype = f"Operator{number % OPERATORS}", TYPES[number % len(TYPES)]
    result = Result(
        id=f"extended/{op}/21/{dtype}/variant_{number}",
        status=status,
        ops=(op,),
        op=op,
        dtype=dtype,
        opset=21,
        hash=f"{number:016x}",
        size=rng.randrange(100, 30_000),
        seconds=0.001,
        unexpected=status not in ("pass", "unsupported"),
    )
    if result.unexpected:
        x, y = (ValueOutline(name=name, type=f"{dtype}[201]") for name in "xy")
        node = NodeOutline(op=op, inputs=("x",), outputs=("y",), attributes={"axis": str(number % 4)})
        result.model = Outline(opsets={"ai.onnx": 21}, inputs=(x,), nodes=(node,), outputs=(y,))
    if status in ("wrong", "imprecise"):
        given, expected, actual = (tuple(f"{rng.gauss(0, 9):.8g}" for _ in range(12)) for _ in range(3))
        result.stage, result.kind, result.rule = "run", "value", f"1 ULP; basis: policy; {op} at opset 21"
        result.message = (
            f"output 0 (y): 2 of 201 elements differ; worst at [3]: expected {expected[3]}, got {actual[3]}"
        )
        result.excerpts = (
            Excerpt(role="input", name="input 0 (x)", type=f"{dtype}[201]", elements=given, size=201),
            Excerpt(role="expected", name="output 0 (y)", type=f"{dtype}[201]", elements=expected, size=201),
            Excerpt(role="actual", name="output 0 (y)", type=f"{dtype}[201]", elements=actual, size=201, marked=(3, 7)),
        )
    elif status == "unsupported":
        result.stage, result.message = "prepare", f"no kernel for '{op}(21)'"
        result.expected, result.reason = ("unsupported",), "no kernel for this version or type"
    elif status != "pass":
        result.stage, result.message = "compile", f"model.mlir:{number}:12: failed to legalize operation '{op}'"
        result.commands = (f"compile variant_{number}/model.mlir -o model.bin",)
        result.log = "\n".join(f"#{frame} {rng.getrandbits(48):#x} in lower_{op}(Operation*)" for frame in range(20))
    return result


def synthetic_run(size: int, is_baseline: bool) -> Iterator[Line]:
    outcomes, values = random.Random(0), random.Random(is_baseline)
    counts, unexpected = Counter[str](), 0
    started = f"2026-01-0{1 if is_baseline else 2}T00:00:00+00:00"
    yield Start(format=FORMAT, backend="synthetic", version="1.0", started=started, cases=size)
    for number in range(size):
        status, other = outcomes.choices(list(SHARES), list(SHARES.values()), k=2)
        has_changed = outcomes.random() < CHANGED_SHARE
        result = synthetic_result(number, other if is_baseline and has_changed else status, values)
        counts[result.status] += 1
        unexpected += result.unexpected
        yield result
    yield End(counts=counts, unexpected=unexpected, seconds=1.0)


def write_results(path: Path, size: int, is_baseline: bool) -> None:
    with path.open("wb") as file:
        file.writelines(msgspec.json.encode(line) + b"\n" for line in synthetic_run(size, is_baseline))


def opening_time(page_file: Path, view: str) -> str:
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None or importlib.util.find_spec("playwright") is None:
        return "not measured: needs playwright and Chromium"
    from playwright.sync_api import sync_playwright

    samples = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        for _ in range(3):
            page = browser.new_page()
            started = time.perf_counter()
            page.goto(f"{page_file.as_uri()}#view={view}")
            page.evaluate("new Promise(painted => requestAnimationFrame(() => setTimeout(painted)))")
            samples.append(time.perf_counter() - started)
            assert page.locator(f"#{view} a").count()
            page.close()
        browser.close()
    return f"{statistics.median(samples):6.2f} s wall"


def measure_size(size: int, folder: Path) -> None:
    write_results(folder / "new.jsonl", size, is_baseline=False)
    write_results(folder / "old.jsonl", size, is_baseline=True)
    formats = ["--html", "report.html", "--junit", "junit.xml", "--markdown", "summary.md"]
    commands = {
        "report --html --junit --markdown": [*CONFORM, "report", "new.jsonl", "--baseline", "old.jsonl", *formats],
        "json.loads of every line": [sys.executable, "-c", PARSE_ONLY, "new.jsonl", "old.jsonl"],
    }
    print(f"\n{size} results ({(folder / 'new.jsonl').stat().st_size / 2**20:.0f} MB), and as many in the baseline")
    side_by_side({name: partial(cost, command, folder) for name, command in commands.items()})
    page = folder / "report.html"
    print(f"{'size of the page':<44}{page.stat().st_size / 2**20:6.1f} MB")
    for view in VIEWS if size <= LARGEST_OPENED else ():
        print(f"{f'opening its {view} in Chromium':<44}{opening_time(page, view)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[50_000, 500_000], metavar="SIZE")
    sizes = parser.parse_args().sizes
    prepare()
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            measure_size(size, Path(folder))


if __name__ == "__main__":
    main()
