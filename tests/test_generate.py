import errno
import json
import os
import signal
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support import identity, make_suite, node_case, recipe_of, snapshot, write

from onnx_conform.generate import pipeline
from onnx_conform.suite import transaction
from onnx_conform.suite.reader import Suite
from onnx_conform.support.errors import ConformError

ONE, TWO = np.float32([1]), np.float32([2])
ENTRY = '[[override]]\ncases = "a"\nreason = "because"\n'


def overridden(case, text):
    suite = make_suite([case], overrides=[write("o.toml", ENTRY + text)])
    return suite / case.id, json.loads((suite / case.id / "case.json").read_text())


def stale(folder="suite"):
    """Make the suite look as if other code had generated it."""
    manifest = Path(folder, "manifest.json")
    manifest.write_text(manifest.read_text().replace('"fingerprint":"', '"fingerprint":"0'))


def test_inputs_keep_graph_order():
    inputs = [np.float32([at]) for at in range(12)]
    folder = make_suite([node_case("a", "Sum", inputs, [np.float32([66])])]) / "official/a"
    lines = (folder / "run_module_io_flags.txt").read_text().splitlines()
    assert lines[:12] == [f"--input=1xf32=@input_{at}.bin" for at in range(12)]
    assert (folder / "input_10.bin").read_bytes() == np.float32(10).tobytes()


def test_ragged_sequence_has_a_file_for_each_item():
    folder = make_suite([identity("a", [np.float32([1, 2]), np.float32(3)])]) / "official/a"
    items = json.loads((folder / "case.json").read_text())["data_sets"][0]["inputs"][0]["items"]
    assert [(item["shape"], item["file"]) for item in items] == [([2], "input_0.0.bin"), ([], "input_0.1.bin")]


def test_declared_type_changes_the_flag_and_not_the_bytes():
    folder, record = overridden(identity("a", np.uint16([0x3F80])), 'inputs.x0.type = "bf16"')
    assert (folder / "run_module_io_flags.txt").read_text().startswith("--input=1xbf16=@input_0.bin")
    assert (folder / "input_0.bin").read_bytes() == np.array([1], ml_dtypes.bfloat16).tobytes()
    assert record["overrides"] == [{"pattern": "a", "changes": ['inputs.x0.type = "bf16"'], "reason": "because"}]


def test_tolerance_for_one_output():
    case = node_case("a", "Split", [np.float32([1, 2])], [ONE, TWO], num_outputs=2)
    _, record = overridden(case, "rtol = 0.5\noutputs.1.atol = 3")
    checks = [output["check"] for output in record["data_sets"][0]["outputs"]]
    assert [(check["rtol"], check["atol"]) for check in checks] == [(0.5, 1e-7), (0.5, 3)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rtoll = 1", "unknown key `rtoll` (did you mean 'rtol'?)"),
        ("rtol = -1", "rtol"),
        ("rtol = nan", "rtol"),
        ("", "changes nothing"),
        ('inputs.x0.type = "bf16"', "never changes the bytes"),
        ('inputs.x0.type = "f33"', "unknown element type"),
        ("outputs.z.atol = 1", "no output 'z'"),
        ("rtol = ", "not valid TOML"),
    ],
)
def test_bad_override_names_file_and_cause(text, cause):
    with pytest.raises(ConformError) as caught:
        overridden(identity("a"), text)
    assert "o.toml" in str(caught.value)
    assert cause in str(caught.value)
    assert not Path("suite").exists()


def test_override_that_matches_nothing_is_reported():
    recipe = recipe_of([identity("b")], [write("o.toml", b"\xef\xbb\xbf" + f"{ENTRY}skip = true\r\n".encode())])
    assert pipeline.generate(Path("suite"), recipe, 1).warnings == ["o.toml: 'a' matches no case"]


def test_unchanged_suite_is_not_rewritten_but_a_damaged_one_is():
    recipe = recipe_of([identity("a")])
    before = snapshot(make_suite([identity("a")]))
    assert not pipeline.generate(Path("suite"), recipe, 1).built.entries
    write("suite/official/a/input_0.bin", bytes(24))
    assert pipeline.generate(Path("suite"), recipe, 1).built.entries
    assert snapshot("suite") == before


def test_selection_and_other_sources_are_left_alone():
    make_suite([identity("a", ONE), identity("b", ONE), identity("c", ONE, source="imported")])
    write("suite/official/a/module.vmfb", "mine")
    stale()
    suite = make_suite([identity("a", TWO), identity("b", TWO)], globs=["a"])
    held = [(suite / name / "input_0.bin").read_bytes() for name in ("official/a", "official/b", "imported/c")]
    assert held == [TWO.tobytes(), ONE.tobytes(), ONE.tobytes()]
    assert (suite / "official/a/module.vmfb").read_text() == "mine"
    assert len(Suite(suite).manifest.cases) == 3


def test_case_that_is_no_longer_generated_goes():
    make_suite([identity("a"), identity("b")])
    stale()
    assert os.listdir(make_suite([identity("a")]) / "official") == ["a"]


def test_refuses_a_folder_that_it_did_not_write(conform):
    write("mine/notes.txt", "precious")
    outcome = conform("generate", "--out", "mine")
    assert (outcome.code, "refusing" in outcome.err) == (2, True)
    assert snapshot("mine") == {"notes.txt": b"precious"}


def test_full_disk_leaves_the_old_suite(monkeypatch):
    make_suite([identity("a", ONE)])
    stale()
    before = snapshot("suite")

    def full(folder, files):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(transaction, "write_tree", full)
    with pytest.raises(ConformError, match="No space left"):
        make_suite([identity("a", TWO)])
    assert snapshot("suite") == before


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("renames", range(5))
def test_killed_between_any_two_renames_leaves_a_whole_suite(renames):
    make_suite([identity("a", ONE), identity("b", ONE)])
    stale()
    if (child := os.fork()) == 0:
        left, rename = iter(range(renames)), os.rename

        def rename_or_die(*paths):
            if next(left, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
            rename(*paths)

        try:
            os.rename = os.replace = rename_or_die
            make_suite([identity("a", TWO), identity("b", TWO)])
        finally:
            os._exit(0)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1])
    suite = Suite(Path("suite"))
    held = [suite.case(entry).files["input_0.bin"] for entry in suite.manifest.cases]
    assert held == [(TWO if renames else ONE).tobytes()] * 2


@pytest.mark.parametrize(
    ("inputs", "outputs", "drift"),
    [
        (ONE, ONE, []),
        (ONE, np.nextafter(ONE, 2), []),
        (ONE, ONE * 1.0001, ["case.json", "output_0.bin"]),
        (np.nextafter(ONE, 2), ONE, ["case.json", "input_0.bin"]),
    ],
)
def test_check_allows_only_last_digits_of_expected_floats(inputs, outputs, drift):
    before = snapshot(make_suite([node_case("a", "Abs", [inputs], [outputs])]))
    outcome = pipeline.check(Path("suite"), recipe_of([node_case("a", "Abs", [ONE], [ONE])]), 1)
    assert outcome.built.drift == [f"official/a/{name}: differs" for name in drift]
    assert snapshot("suite") == before


def test_check_reports_missing_and_obsolete_cases():
    make_suite([identity("a")])
    outcome = pipeline.check(Path("suite"), recipe_of([identity("b")]), 1)
    assert outcome.built.drift == ["official/b: missing", "official/a: no longer generated"]


def test_a_case_is_typed_and_selected_by_its_data_and_not_by_what_steers_it(conform):
    globs = ["-k", "extended/add_then_conv/18/f32/in_{loop,if_on_outer_constants}", "-k", "extended/Where/16/*/scalars"]
    assert conform("generate", "--source", "extended", *globs, "--type", "f32", "--out", "s").code == 0
    listed = conform("list", "s", "--long", "--type", "f32").out
    assert [line.split("\t")[1] for line in listed.splitlines()] == ["bool", "f32", "f32"]
