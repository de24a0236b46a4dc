"""Check the 0-D results and losses of an extended suite against PyTorch, which must be installed."""

import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch.nn import functional

from onnx_conform.suite.reader import Suite
from onnx_conform.suite.records import MODEL
from onnx_conform.suite.values import data_sets
from onnx_conform.values.checks import ADVISORY
from onnx_conform.values.compare import compare
from onnx_conform.values.tensors import Tensor, to_python


def reduction(name: str) -> str:
    return name.rpartition("_")[2]


def ctc(name: str, log_probs: Any, states: Any, **_: Any) -> Any:
    targets = states[:, 0, 1::2]
    lengths = [[size] * len(targets) for size in (len(log_probs), targets.shape[1])]
    losses = functional.ctc_loss(log_probs, targets, *lengths, reduction="none")
    # PyTorch's own "mean" also divides by each target's length.
    return {"none": losses, "sum": losses.sum(), "mean": losses.mean()}[reduction(name)]


def classified(loss: Callable[..., Any]) -> Callable[..., Any]:
    def call(name: str, **values: Any) -> Any:
        how = values.pop("reduction", b"mean").decode()
        ignored = values.pop("ignore_index", -(2**40))
        scores, labels = (
            next(values[key] for key in keys if key in values) for keys in (("input", "scores"), ("target", "labels"))
        )
        return loss(
            scores, labels.long(), values.get("weight", values.get("weights")), ignore_index=ignored, reduction=how
        )

    return call


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "total_sum": lambda name, x, **_: x.sum(),
    "total_mean": lambda name, x, **_: x.mean(),
    "var": lambda name, x, **_: x.var(correction=int("sample" in name)),
    "std": lambda name, x, **_: x.std(correction=int("sample" in name)),
    "nansum": lambda name, x, **_: x.nansum(),
    "nanmean": lambda name, x, **_: x.nanmean(),
    "mse_loss": lambda name, x, target, **_: functional.mse_loss(x, target, reduction=reduction(name)),
    "smooth_l1_loss": lambda name, x, target, beta, **_: functional.smooth_l1_loss(
        x, target, reduction=reduction(name), beta=float(beta)
    ),
    "kl_divergence": lambda name, x, target, **_: functional.kl_div(x, target, reduction=reduction(name)),
    "ctc_loss": ctc,
    "NegativeLogLikelihoodLoss": classified(functional.nll_loss),
    "SoftmaxCrossEntropyLoss": classified(functional.cross_entropy),
}


def main(suite: Suite) -> int:
    counts: Counter[bool] = Counter()
    for entry in suite.manifest.cases:
        if (
            entry.source == "extended"
            and (function := FUNCTIONS.get(entry.id.split("/")[1]))
            and entry.dtype in ("f32", "f64")
        ):
            case = suite.case(entry)
            if case.record.basis in ADVISORY:
                continue
            graph, data_set = onnx.load_from_string(case.files[MODEL]).graph, data_sets(case)[0]
            arrays = {value.name: to_python(fed) for value, fed in zip(graph.input, data_set.inputs)}
            arrays |= {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
            named = {key: torch.from_numpy(np.array(array)) for key, array in arrays.items()}
            if entry.op:
                named |= {a.name: onnx.helper.get_attribute_value(a) for a in graph.node[0].attribute}
            result = Tensor.from_numpy(function(entry.id.rpartition("/")[2], **named).numpy())
            if mismatch := compare([entry.id], data_set.outputs[:1], [result]).mismatch:
                print(mismatch.message)
            counts[mismatch is None] += 1
    print(f"PyTorch {torch.__version__} agrees on {counts[True]} of {counts.total()} cases")
    return int(counts[False] > 0 or not counts)


if __name__ == "__main__":
    sys.exit(main(Suite(Path(sys.argv[1]))))
