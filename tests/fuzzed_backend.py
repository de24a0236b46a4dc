"""Unoptimised onnxruntime with one planted fault, which FAULT in the environment names."""

import os
import signal
import time
from pathlib import Path

import onnx
import onnxruntime as ort

from onnx_conform import Unsupported

GENERIC = "Compilation failed; see the compiler's log for more details"
_prepared = set()


def _plant(fault, graph):
    for body in (each.g for node in graph.node for each in node.attribute if fault == "in a subgraph"):
        _plant("alone", body)
    ops = {node.op_type for node in graph.node}
    if fault == "harmed by Floor" and "Floor" in _prepared:
        os.abort()
    if fault == "generic errors" and ops & {"Floor", "Tanh"}:
        raise RuntimeError(GENERIC)
    _prepared.update(ops)
    makers = {node.output[0]: node.op_type for node in graph.node}
    for node in graph.node:
        if node.op_type == "Floor":
            before = makers.get(node.input[0])
            if fault in ("alone", f"after {before}") or (fault == "after anything" and before):
                node.op_type = "Ceil"
            elif fault == "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            elif fault == "hang":
                time.sleep(1000)
            elif fault == "decline":
                raise Unsupported("no kernel")
            elif fault == "generic error":
                raise RuntimeError(GENERIC)
            elif fault == "once" and not Path("has failed").exists():
                Path("has failed").touch()
                node.op_type = "Ceil"


class prepare:
    def __init__(self, model, device):
        _plant(os.environ.get("FAULT"), model.graph)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        self.session = ort.InferenceSession(model.SerializeToString(), options)

    def run(self, inputs):
        return self.session.run(None, dict(zip((info.name for info in self.session.get_inputs()), inputs)))


def ceil_for_floor(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same fault, as a transform."""
    _plant("alone", model.graph)
    return model
