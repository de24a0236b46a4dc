"""What can vary in a node that moves data."""

from onnx_conform.operators.factors import (
    SIGNS,
    Described,
    Factor,
    Part,
    axis_list,
    axis_place,
    classes,
    flags,
    forbid,
    kind_of,
    one_of,
    presence,
    ranks,
    result_ranks,
    sign_of,
    type_among,
    type_kind,
    whether,
)
from onnx_conform.operators.sample import Sighting

_ALONG_AN_AXIS: list[Part] = [ranks(1), axis_place()]
_REDUCTION = one_of("reduction", "none", "add", "mul", "max", "min", "mean")
_BLOCKS: list[Part] = [ranks(4, 4), one_of("mode", "DCR", "CRD")]
_CONSTANT_FORMS = (
    *("value", "sparse_value"),
    *("value_float", "value_floats", "value_int", "value_ints", "value_string", "value_strings"),
)


def _sign(name: str) -> Factor:
    def sign(number: int | None) -> str:
        return "zero" if not number else "negative" if number < 0 else "positive"

    return Factor(name, ("zero", "positive", "negative"), lambda seen: sign(sum(seen.numbers(name))))


def _steps(steps: list[int] | None) -> str:
    return "absent" if steps is None else "backward" if min(steps, default=1) < 0 else "forward"


def _permutation(perm: list[int] | None) -> str:
    if perm is None or perm == sorted(perm):
        return "absent" if perm is None else "identity"
    return "own_inverse" if [perm[at] for at in perm] == sorted(perm) else "cycle"


def _flattened_at(seen: Sighting) -> str:
    """Its axis is a place between dimensions."""
    at, rank = seen.value("axis"), len(seen.shape())
    at += rank * (at < 0)
    return "first" if at == 0 else "last" if at == rank else "inner"


FACTORS: Described = {
    "CenterCropPad": [ranks(1), axis_list()],
    "Compress": [ranks(1), axis_place(may_be_absent=True)],
    "Concat": _ALONG_AN_AXIS,
    "Constant": [
        Factor("form", _CONSTANT_FORMS, lambda seen: next(iter(seen.attributes), None), _CONSTANT_FORMS),
        forbid("a number or string is a scalar", lambda form, rank: form in _CONSTANT_FORMS[2::2] and rank != 0),
        forbid("a list is a vector", lambda form, rank: form in _CONSTANT_FORMS[3::2] and rank != 1),
        forbid("a sparse tensor has a dimension", lambda form, rank: form == "sparse_value" and rank == 0),
    ],
    "ConstantOfShape": [
        result_ranks(),
        Factor(
            "value",
            ("absent", "float", "integer", "bool"),
            lambda seen: kind_of(seen.result_type) if seen.has("value") else "absent",
        ),
    ],
    "DepthToSpace": _BLOCKS,
    "Expand": [
        result_ranks(),
        whether("adds_axes", lambda seen: seen.rank() != seen.result_rank),
        whether("shape_broadcast", lambda seen: seen.result and tuple(seen.numbers("shape")) != seen.result.shape),
        forbid(
            "a scalar result has no axis",
            lambda rank, adds_axes, shape_broadcast: rank == 0 and (adds_axes or shape_broadcast),
        ),
        forbid(
            "a scalar becomes a vector of just the length asked for",
            lambda rank, adds_axes, shape_broadcast: rank == 1 and adds_axes and shape_broadcast,
        ),
    ],
    "EyeLike": [ranks(2, 2), _sign("k"), type_kind("dtype", "absent", "float", "integer", "bool")],
    "Flatten": [
        Factor("axis", ("first", "inner", "last"), _flattened_at),
        whether("axis_negative", lambda seen: seen.value("axis") < 0),
        forbid("the rank has no such place", lambda rank, axis: rank < {"first": 0, "last": 1, "inner": 2}[axis]),
        forbid(
            "-1 is the place before the last dimension",
            lambda rank, axis, axis_negative: axis_negative and (axis == "last" or rank == 0),
        ),
    ],
    "Gather": [_ALONG_AN_AXIS, ranks(0, 2, "indices", "indices_rank")],
    "GatherElements": _ALONG_AN_AXIS,
    "GatherND": [
        ranks(1),
        one_of("batch_dims", 0, 1, 2),
        whether("slices", lambda seen: seen.value("batch_dims") + seen.shape("indices")[-1] < len(seen.shape())),
        forbid("an index follows the batch dimensions", lambda rank, batch_dims, slices: rank <= batch_dims + slices),
    ],
    "OneHot": [ranks(1), axis_place(spare=1)],
    "Pad": [
        one_of("mode", "constant", "reflect", "edge", "wrap"),
        presence("constant_value").only_acts_if(lambda mode: mode == "constant"),
        axis_list(),
    ],
    "Range": [ranks(0, 0), type_among("stash_type", "f32", "f64")],
    "Reshape": [
        flags("allowzero"),
        whether("inferred", lambda seen: -1 in seen.numbers("shape")),
        whether("copied", lambda seen: 0 in seen.numbers("shape") and not seen.value("allowzero")),
        forbid("allowzero takes a 0 as it is", lambda allowzero, copied: allowzero and copied),
        forbid("a scalar has no dimension to copy", lambda rank, copied: rank == 0 and copied),
    ],
    "ReverseSequence": [
        ranks(2),
        # The other axis is then the batch's.
        Factor("time_axis", (0, 1), lambda seen: seen.value("time_axis"), ("batch_axis",)),
    ],
    "Scatter": _ALONG_AN_AXIS,
    "ScatterElements": [_ALONG_AN_AXIS, _REDUCTION],
    "ScatterND": [
        ranks(1),
        _REDUCTION,
        whether("slices", lambda seen: seen.shape("indices")[-1] < len(seen.shape())),
        forbid("a vector's slices are its elements", lambda rank, slices: rank == 1 and slices),
    ],
    "Shape": [_sign("start"), classes("end", SIGNS, sign_of)],
    "Slice": [ranks(1), axis_list(), classes("steps", ("absent", "forward", "backward"), _steps)],
    "SpaceToDepth": _BLOCKS,
    "Split": [_ALONG_AN_AXIS, forbid("just one of the two is given", lambda split, num_outputs: split == num_outputs)],
    "Squeeze": axis_list(),
    "TensorScatter": [ranks(2), axis_place(lowest=1), one_of("mode", "linear", "circular")],
    "TopK": [_ALONG_AN_AXIS, flags("largest", "sorted")],
    "Transpose": [
        classes("perm", ("absent", "identity", "own_inverse", "cycle"), _permutation),
        forbid("it takes more axes", lambda rank, perm: rank < {"own_inverse": 2, "cycle": 3}.get(perm, 0)),
    ],
    "Trilu": [
        ranks(2),
        flags("upper"),
        classes("k", SIGNS, lambda k: sign_of(k[0] if isinstance(k, list) else k)),
    ],
    "Unique": [axis_place(may_be_absent=True), flags("sorted")],
    "Unsqueeze": [result_ranks(1), axis_list(without=(), of_result=True)],
}
