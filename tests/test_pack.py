import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import identity, make_suite, node_case, snapshot, write

from onnx_conform.support import limits

ONE = np.float32([1])


@pytest.fixture
def suite(conform):
    ragged = identity("ragged", [np.float32([1, 2]), np.float32(3)])
    folder = make_suite([identity("a"), ragged, node_case("mistaken", "Neg", [ONE], [ONE], opset=13)])
    assert conform("pack", folder, "p.zip").code == 0
    return folder


def test_pack_is_the_folder(suite, conform, run):
    conform("pack", "p.zip", "again.zip")
    assert Path("again.zip").read_bytes() == Path("p.zip").read_bytes()
    shutil.unpack_archive("p.zip", "unzipped")
    assert snapshot("unzipped") == snapshot(suite)
    assert run("p.zip").statuses == run(suite).statuses == {"a": "pass", "ragged": "pass", "mistaken": "wrong"}
    assert conform("show", "p.zip", "ragged").out == conform("show", suite, "ragged").out
    assert conform("list", shutil.make_archive("deflated", "zip", suite)).out == conform("list", suite).out


def test_selection_and_max_opset(suite, conform):
    conform("pack", suite, "p.zip", "--max-opset", "13")
    assert conform("list", "p.zip").out == "official/mistaken\n"


def test_any_damage_is_refused(suite, conform):
    whole = Path("p.zip").read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole) - 60, 37)]
    for damaged in (whole[:-100], whole[:10], b"", *flipped):
        outcome = conform("list", write("bad.zip", damaged))
        assert (outcome.code, "bad.zip" in outcome.err) == (2, True)


def test_altered_and_zipped_again(suite, run):
    write(suite / "official/a/output_0.bin", bytes(24))
    outcome = run(shutil.make_archive("altered", "zip", suite))
    assert (outcome.code, "altered.zip/official/a/output_0.bin: wrong hash" in outcome.err) == (2, True)


@pytest.mark.parametrize("name", ["../x", "/x", "a/../../x", "a\\..\\x", "C:/x"])
def test_member_outside_the_folder(suite, conform, name):
    with zipfile.ZipFile("p.zip", "a") as archive:
        archive.writestr(name, "")
    assert "would land outside" in conform("list", "p.zip").err


def test_pack_that_unpacks_past_the_limit(suite, conform):
    with zipfile.ZipFile("p.zip", "a") as archive:
        archive.writestr("bomb", "")
        archive.getinfo("bomb").file_size = limits.PACK_BYTES
    assert "past the limit" in conform("list", "p.zip").err


def test_never_overwrites_another_file(suite, conform):
    assert "refusing" in conform("pack", suite, write("notes.zip", "precious")).err
