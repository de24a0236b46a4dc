"""What import-linter cannot see: what a plain run loads."""

import subprocess
import sys

from support import identity, make_suite


def test_a_plain_run_imports_neither_the_oracle_nor_onnx(monkeypatch):
    suite = make_suite([identity("one")])
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = subprocess.run([sys.executable, "-m", "onnx_conform", "run", suite], capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "onnx_conform.workers.pool" in loaded
    assert loaded & {"onnx", "onnx_ir", "onnx_conform.oracle", "onnx_conform.operators", "onnx_conform.bounds"} == set()
