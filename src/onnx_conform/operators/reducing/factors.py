"""What can vary in a node that reduces or scans."""

from onnx_conform.operators.factors import Described, Factor, Part, axis_list, axis_place, flags, one_of, ranks
from onnx_conform.operators.sample import Sighting

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")


def _ignored(seen: Sighting) -> str:
    index = seen.value("ignore_index")
    return "absent" if index is None else "a_class" if 0 <= index < seen.shape()[1] else "no_class"


_ALONG_AN_AXIS: list[Part] = [ranks(1), axis_place()]
_POSITION: list[Part] = [_ALONG_AN_AXIS, flags("keepdims", "select_last_index")]
_RUNNING: list[Part] = [_ALONG_AN_AXIS, flags("exclusive", "reverse")]
_REDUCE: list[Part] = [axis_list(without=("absent", "empty")), flags("keepdims", "noop_with_empty_axes")]
_LOSS: list[Part] = [
    ranks(2),
    one_of("reduction", "mean", "sum", "none"),
    Factor("ignore_index", ("absent", "a_class", "no_class"), _ignored),
]

FACTORS: Described = {
    **{f"Reduce{name}": _REDUCE for name in _REDUCTIONS},
    **dict.fromkeys(("ArgMax", "ArgMin"), _POSITION),
    **dict.fromkeys(("CumProd", "CumSum"), _RUNNING),
    **dict.fromkeys(("Hardmax", "LogCumSumExp", "LogSoftmax", "Softmax"), _ALONG_AN_AXIS),
    **dict.fromkeys(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), _LOSS),
}
