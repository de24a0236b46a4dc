#!/usr/bin/env python3
"""Regenerate the test cases: `onnx-conform generate`, using this checkout's code."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent / "src"))
    try:
        from onnx_conform.cli import main

        sys.exit(main(["generate", *sys.argv[1:]]))
    except ModuleNotFoundError as error:
        print(
            f"error: {error.name} is not installed; `python3 bootstrap.py generate` sets all up",
            file=sys.stderr,
        )
        sys.exit(2)
