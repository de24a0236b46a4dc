"""What import-linter cannot see: names, and what a plain run loads."""

import ast
import subprocess
import sys
from collections import defaultdict

from support import ROOT, identity, make_suite


def test_no_two_classes_share_a_name():
    owners = defaultdict(list)
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                owners[node.name].append(path.name)
    # Each backend's module has these two by convention.
    assert {
        name: paths for name, paths in owners.items() if len(paths) > 1 and name not in ("Adapter", "Options")
    } == {}


def test_a_plain_run_imports_neither_the_oracle_nor_onnx(monkeypatch):
    suite = make_suite([identity("one")])
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = subprocess.run([sys.executable, "-m", "onnx_conform", "run", suite], capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "onnx_conform.workers.pool" in loaded
    assert loaded & {"onnx", "onnx_conform.oracle", "onnx_conform.operators", "onnx_conform.bounds"} == set()
