"""What can vary in a normalisation."""

from onnx_conform.operators.factors import (
    Described,
    Factor,
    axis_list,
    classes,
    flags,
    one_of,
    ranks,
    together,
    type_among,
)
from onnx_conform.operators.sample import Sighting

_STASH = type_among("stash_type", "f32", "f64", "f16", "bf16")


def _groups(seen: Sighting) -> str:
    groups = seen.value("num_groups")
    return "one" if groups == 1 else "each_channel" if (groups,) == seen.shape()[1:2] else "several"


FACTORS: Described = {
    "BatchNormalization": [
        ranks(1),
        flags("training_mode"),
        together("training has three outputs, and inference one", "training_mode", "running_mean"),
        together("training has three outputs, and inference one", "training_mode", "running_var"),
    ],
    "GroupNormalization": [ranks(3), _STASH, Factor("num_groups", ("one", "several", "each_channel"), _groups)],
    "InstanceNormalization": [ranks(3)],
    "LRN": [
        ranks(3),
        classes("size", ("one", "odd", "even"), lambda size: "one" if size == 1 else "odd" if size % 2 else "even"),
    ],
    # Its Mean and InvStdDev, whose type this is, can only be of these two.
    "LayerNormalization": [ranks(1), type_among("stash_type", "f32", "bf16")],
    "LpNormalization": [ranks(1), one_of("p", 2, 1)],
    "MeanVarianceNormalization": axis_list(without=("empty",)),
    "RMSNormalization": [ranks(1), _STASH],
}
