"""A backend's own wording, the config that a first run suggests, and expectations that stay short."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import identity, make_suite, node_case, write
from test_expectations import result

from onnx_conform.expectations.collapse import Collapser
from onnx_conform.expectations.config import Config
from onnx_conform.expectations.update import Scope, Update
from onnx_conform.support.errors import without_backtrace
from onnx_conform.support.patterns import Patterns

CHIP = """import numpy as np
class prepare:
    def __init__(self, model, device):
        self.name, op = model.graph.name, model.graph.node[0].op_type
        if op not in ("Identity", "Abs"):
            raise RuntimeError(f"E17: the sequencer lacks microcode for {op}\\n\\nStack backtrace:\\n   0: main")
        if model.opset_import[0].version > 21:
            raise RuntimeError("too new")
        if model.graph.input[0].type.tensor_type.elem_type != 1:
            raise ValueError("this type is not supported")
    def run(self, inputs):
        if self.name == "bug":
            raise IndexError("list index out of range")
        return [inputs[0] + (self.name == "off")]
"""


@pytest.mark.exhaustive
def test_the_suggested_lines_explain_the_refusals_and_hide_no_fault(run):
    x = np.ones(2, np.float32)
    cases = [identity("fine"), identity("bug"), identity("new", opset=25), node_case("off", "Abs", [x], [x])]
    cases += [identity(name, x.astype(name)) for name in ("f8", "i4", "i2")]
    suite = make_suite([*cases, *(node_case(op, op, [x], [x]) for op in ("Floor", "Ceil", "Relu"))])
    write("chip.py", CHIP)
    first = run(suite, "--backend", "chip", "-j", 1)
    assert first["Relu"]["message"] == "RuntimeError: E17: the sequencer lacks microcode for Relu"
    assert "0: main" in first["Relu"]["log"]
    heading, _, advice = first.out.partition("true of the backend:")
    assert "would explain 7 of the 8" in heading
    advice = advice.partition("9 unexpected outcomes")[0]
    assert tomllib.loads(advice) == {
        "declines": ["not supported", "the sequencer lacks microcode for"],
        "supports": {"max_opset": 21, "types": ["f32"], "except_operators": ["Ceil", "Floor", "Relu"]},
    }
    declining = write("c.toml", advice.partition("[supports]")[0])
    second = run(suite, "--backend", "chip", "--config", declining, "--set", "declines=differ", "-j", 1)
    refused = dict.fromkeys(("f8", "i4", "i2", "Floor", "Ceil", "Relu"), "unsupported")
    assert second.statuses == refused | {"fine": "pass", "bug": "error", "new": "error", "off": "wrong"}


def test_a_program_may_decline_on_any_line_but_not_by_crashing(run):
    script = 'echo no such layer; echo giving up; [ "$0" = official/dies ] && kill -SEGV $$; exit 1'
    config = f'backend = "command"\ndeclines = ["such layer"]\noptions.run = ["sh", "-c", {script!r}, "{{id}}"]'
    outcome = run(make_suite([identity("a"), identity("dies")]), "--config", write("c.toml", config), "-j", 1)
    assert (outcome.statuses, outcome["a"]["message"]) == ({"a": "unsupported", "dies": "crash"}, "no such layer")


@pytest.mark.parametrize(
    "message",
    [
        "no luck\n\nStack backtrace:\n   0: <unknown>\n   1: main",
        'Traceback (most recent call last):\n  File "x.py", line 1\n    boom()\nno luck',
        "no luck\n    at run (file:///x.js:1:2)\n    at main",
    ],
)
def test_a_backtrace_is_no_part_of_the_message(message):
    assert without_backtrace(message)[0] == "no luck"


def updated(results):
    scope = Scope([line.id for line in results], ("official/",))
    Update(Path("c.toml"), scope, results).write({})
    assert not any(Config.read(Path("c.toml")).judge(line).unexpected for line in results)
    return tomllib.loads(Path("c.toml").read_text())["expect"]


def test_many_failures_take_few_entries_and_a_mismatch_gets_no_wildcard():
    results = [
        result(f"test_det_{n}", "unsupported", message=f"node #{n} 'n{n}': no Add on int{8 * n}") for n in range(9)
    ]
    results += [result(f"test_det_{n}_expanded", "pass") for n in range(9)]
    results += [result(f"test_lstm_{n}", "error", message=f"cause {chr(97 + n) * 3}") for n in range(26)]
    results += [result(f"test_pad_{n}", "wrong", kind="value") for n in range(9)]
    entries = updated(results)
    by_status = {status: [e for e in entries if e["status"] == status] for status in ("unsupported", "error", "wrong")}
    assert [entry["cases"] for entry in by_status["unsupported"]] == [["official/test_det_{0,1,2,3,4,5,6,7,8}"]]
    assert (len(by_status["error"]), by_status["error"][0]["cases"]) == (6, ["official/test_lstm_*"])
    assert by_status["wrong"][0]["cases"] == ["official/test_pad_{0,1,2,3,4,5,6,7,8}"]

    results[-1] = result("test_pad_8", "pass")
    assert [entry["cases"] for entry in updated(results)[len(entries) - 1 :]] == [
        ["official/test_pad_{0,1,2,3,4,5,6,7}"]
    ]


WORDS = st.lists(st.sampled_from(["a", "b", "expanded", "x,y", "[", ""]), min_size=1, max_size=4)


@given(st.dictionaries(WORDS.map(lambda words: "official/test_" + "_".join(words)), st.integers(0, 5), min_size=12))
def test_official_patterns_match_the_wanted_ids_and_no_others(ids):
    wanted = {case_id for case_id, draw in ids.items() if draw}
    patterns = Patterns(Collapser(ids, lambda folder: True).patterns(wanted))
    assert set(filter(patterns.matching, ids)) == wanted


SERVER = """while read -r verb ticket folder; do
  [ "$verb" = start ] && { echo "$ticket ok"; continue; }
  echo "AVX512 is not supported, using AVX2" >&2; echo "$ticket error buffer overrun"
done"""


@pytest.mark.parametrize(
    ("option", "script", "status", "message"),
    [
        ("serve", SERVER, "error", "buffer overrun"),
        ("run", "echo 'note: AVX512 is not supported'; echo buffer overrun; exit 1", "error", "buffer overrun"),
        ("run", "echo '[W:chip] AVX512 is not supported'; echo buffer overrun; exit 1", "error", "buffer overrun"),
        (
            "run",
            "echo 'note: hello'; echo Erf is not supported; echo bye; exit 1",
            "unsupported",
            "Erf is not supported",
        ),
    ],
)
def test_chatter_in_the_log_turns_no_error_into_a_refusal(run, option, script, status, message):
    write("chip.sh", script)
    config = f'backend = "command"\ndeclines = ["not supported"]\noptions.{option} = ["sh", "{{config_dir}}/chip.sh"]'
    line = run(make_suite([identity("a")]), "--config", write("c.toml", config))["a"]
    assert line["status"] == status and line["message"].endswith(message)
