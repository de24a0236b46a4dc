"""An Identity backend that misbehaves in the way that the graph's name says."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

from onnx.backend.test.runner import BackendIsNotSupposedToImplementIt

__version__ = "7.0"
_seen = []


def is_compatible(model, device):
    return model.graph.name != "incompatible"


def prepare(model, device):
    name = model.graph.name
    _seen.append(name)
    if name == "opts_out":
        raise BackendIsNotSupposedToImplementIt("no")
    if name == "segfault_in_prepare":
        ctypes.string_at(0)
    return Prepared(name)


class Prepared:
    def __init__(self, name):
        self.name = name

    def run(self, inputs):
        match self.name:
            case "segfault":
                ctypes.string_at(0)
            case "exits":
                sys.exit(0)
            case "victim" if "poison" in _seen:
                os.abort()
            case "deadlock":
                child = subprocess.Popen(["sleep", "600"])
                Path("pids.tmp").write_text(f"{os.getpid()} {child.pid}")
                Path("pids.tmp").rename("pids")
                ctypes.PyDLL(None).sleep(600)  # holds the GIL
            case "floods":
                os.write(1, b'{"id": 1}\n\x1b[31m\xff\x00' * 1_000_000)
            case "floods_forever":
                while True:
                    os.write(2, b"x" * 65536)
            case "raises":
                print("about to fail")
                raise ValueError("<b>\x1b[31mbad\x00</b>" + "x" * 1_000_000)
            case "bare_array":
                return inputs[0]
            case "off" | "off_too":
                return [inputs[0] + 1]
            case "slightly_off":
                return [inputs[0] * 1.01]
            case "flaky" if not Path("flaked").exists():
                Path("flaked").touch()
                return [inputs[0] + 1]
            case "slow":
                time.sleep(0.5)
            case "scribbles":
                inputs[0][...] = 9
        return inputs
