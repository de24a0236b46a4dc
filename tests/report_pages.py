"""HTML reports of made-up results."""

import json
import re
from pathlib import Path

from msgspec.structs import replace

from onnx_conform.report import html
from onnx_conform.report.content import Report
from onnx_conform.report.history import Night, with_runs
from onnx_conform.report.runs import Run
from onnx_conform.results.records import FORMAT, Excerpt, Invocation, NodeOutline, Outline, Result, Start, ValueOutline

MARKUP = "</script><!--<script><img src=x onerror=document.title=1>"
HOSTILE = f"{MARKUP}\x1b[31mred\x00\ud800 '$(id)' " + "x" * 1_000_000
VALUES = (
    Excerpt(role="input", name="input 0 (x)", type="f32[9]", start=4, elements=("-1.0", "-2.0"), size=9),
    Excerpt(role="expected", name="y", type="f32[9]", start=4, elements=("1.0", "2.0"), size=9),
    Excerpt(role="actual", name="y", type="f32[9]", start=4, elements=("1.0", "2.5"), size=9, marked=(1,)),
)


def result(name, status="pass", op="Abs", dtype="f32", source="official", **fields):
    return Result(id=f"{source}/{name}", status=status, ops=(op,), op=op, dtype=dtype, **fields)


def run_of(results, backend="mine", version="2", started="2026-01-02T00:00:00+00:00", **fields):
    start = Start(format=FORMAT, backend=backend, version=version, started=started, **fields)
    return Run(start, {each.id: each for each in results}, 1.0, True, Path("r.jsonl"), f"{backend} {version}")


def page_of(*runs, baselines=(), nights=()):
    return html.render(Report.of(list(runs), list(baselines), with_runs(list(nights), [*baselines, *runs])))


def embedded(text):
    return json.loads(re.search(r'id="data">(.*?)</script>', text, re.DOTALL)[1])


def nightly_page(baseline_started="2026-01-01T00:00:00+00:00"):
    broken = {"kind": "value", "unexpected": True}
    evidence = {"excerpts": VALUES, "notes": ("a note",), "commands": ("cc model",), "log": "a log"}
    now = [
        result("large", "wrong", size=900, **broken),
        result("small", "wrong", size=9, message="got 2.5", rule="1 ULP; basis: policy", **broken, **evidence),
        result("mended", op="Neg"),
        result("edited", op="Neg", hash="new"),
        result("unsteady", op="Neg", dtype="i8", attempts=("crash", "pass")),
        result("Exp/new", "error", op="Exp", source="extended", expected=("error",), reason="no lowering yet"),
    ]
    before = [result(name) for name in ("large", "small", "edited", "unsteady", "gone")] + [result("mended", "crash")]
    baseline = run_of(
        before, version="1", started=baseline_started, options={"threads": 1}, decided_by={"tolerances": "a"}
    )
    return page_of(run_of(now, options={"threads": 4}, decided_by={"tolerances": "b"}), baselines=[baseline])


def two_backends_page():
    """Exp has look-alikes, and Cast and Pad are partly declined."""

    def cases(op, dtype, statuses, **fields):
        return [result(f"{op}_{dtype}_{at}", each, op, dtype, **fields) for at, each in enumerate(statuses)]

    def both(exp_f16, values):
        return [
            *cases("Exp", "f16", [exp_f16], excerpts=values, message="not implemented well"),
            *cases("Exp", "bf16", ["pass"]),
            *cases("Expand", "f16", ["pass"]),
            *cases("Cast", "f16", ["pass"] * 56 + ["unsupported"] * 4, opset=21),
            *cases("Pad", "f16", ["pass"] * 2 + ["unsupported"] * 34, opset=21),
            *cases("Not", "bool", ["pass"]),
        ]

    declined = [*cases("Det", "f16", ["unsupported"]), *cases("Cast", "c64", ["unsupported"], opset=21)]
    outside = cases("LSTM", "f16", ["skipped"], out_of_scope=True)
    mine = run_of([*both("wrong", VALUES), *declined, *outside], supports={"except_operators": ["LSTM"]})
    other = (*VALUES[:2], replace(VALUES[2], elements=("1.5", "2.0"), marked=(0,)))
    return page_of(mine, run_of([*both("imprecise", other), *cases("Det", "f16", ["pass"])], "theirs"))


def hostile_page():
    texts = dict.fromkeys(("id", "dtype", "op", "message", "rule", "log", "reason", "despite"), HOSTILE)
    many = (HOSTILE,) * 100
    excerpts = (Excerpt(role="actual", name=HOSTILE, type=HOSTILE, elements=many, marked=(-1, 10**12)),) * 100
    failure = Result(status="error", ops=many, excerpts=excerpts, notes=many, commands=many, unexpected=True, **texts)
    node = NodeOutline(op=HOSTILE, inputs=many, outputs=many, attributes={HOSTILE: HOSTILE})
    failure.model = Outline(inputs=(ValueOutline(name=HOSTILE, type=HOSTILE),), nodes=(node, node))
    tables = {key: {HOSTILE: HOSTILE} for key in ("options", "versions", "supports")}
    invocation = Invocation(suite=HOSTILE, configs=(f"-{MARKUP} '$(id)'",), assignments=many)
    run = run_of([failure], HOSTILE, HOSTILE, HOSTILE, invocation=invocation, **tables)
    return page_of(run, baselines=[run], nights=[Night("", HOSTILE, HOSTILE, {HOSTILE: 1}, 0)])
