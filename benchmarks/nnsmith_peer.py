"""NNSmith's own loop on onnxruntime, for so many seconds: draw, export, run, compare with PyTorch. Prints its nodes."""

import logging
import os
import sys
import time
import warnings
from contextlib import suppress

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def main(seconds: float) -> None:
    from functools import partial

    import onnx
    import torch
    from nnsmith.backends.factory import BackendFactory
    from nnsmith.graph_gen import model_gen
    from nnsmith.materialize import BugReport, Model, TestCase
    from nnsmith.narrow_spec import auto_opset

    torch.set_num_threads(1)
    # What it was written for.
    vars(torch.onnx).update(export=partial(torch.onnx.export, dynamo=False))
    vars(onnx).update(_serialize=onnx.ModelProto.SerializeToString)
    model_type = Model.init("onnx", backend_target="cpu")
    model_type.add_seed_setter()
    factory = BackendFactory.init("onnxruntime", target="cpu", optmax=True)
    opset = auto_opset(model_type, factory, vulops=False)
    deadline, graphs, nodes, reports, seed = time.monotonic() + seconds, 0, 0, 0, 0
    while time.monotonic() < deadline:
        seed += 1
        with suppress(Exception):  # it goes on after a draw that it cannot solve or export
            generator = model_gen(opset=opset, seed=seed, max_nodes=10, timeout_ms=10_000)
            model = model_type.from_gir(generator.make_concrete())
            model.refine_weights()
            outcome = factory.verify_testcase(TestCase(model, model.make_oracle()))
            graphs, nodes = graphs + 1, nodes + len(model.native_model.graph.node)
            reports += isinstance(outcome, BugReport)
    print(f"{nodes} nodes in {graphs} graphs, {reports} reports, {len({each.name() for each in opset})} operators")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    main(float(sys.argv[1]))
