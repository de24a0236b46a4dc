"""What can vary in a node that samples an image or its regions."""

from onnx_conform.operators.factors import (
    Described,
    Factor,
    axis_list,
    classes,
    flag,
    flags,
    forbid,
    one_of,
    ranks,
    result_ranks,
    whether,
)
from onnx_conform.operators.sample import Sighting

_CROP = "tf_crop_and_resize"
_TRANSFORMS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", _CROP)


def _direction(seen: Sighting) -> str | None:
    lengths = list(zip(seen.shape(), seen.result.shape if seen.result else ()))
    grows, shrinks = any(old < new for old, new in lengths), any(old > new for old, new in lengths)
    return "mixed" if grows and shrinks else "up" if grows else "down" if shrinks else None


def _bins(shape: list[int]) -> str:
    return "one" if set(shape) == {1} else "square" if len(set(shape)) == 1 else "oblong"


FACTORS: Described = {
    "AffineGrid": [result_ranks(4), flags("align_corners")],
    "GridSample": [
        ranks(3),
        one_of("mode", "linear", "nearest", "cubic"),
        one_of("padding_mode", "zeros", "border", "reflection"),
        flags("align_corners"),
    ],
    "ImageDecoder": [ranks(1, 1), one_of("pixel_format", "RGB", "BGR", "Grayscale")],
    "MaxRoiPool": [ranks(4, 4), classes("pooled_shape", ("one", "square", "oblong"), _bins)],
    "NonMaxSuppression": [ranks(3, 3), flags("center_point_box")],
    "Resize": [
        ranks(1),
        one_of("mode", "nearest", "linear", "cubic"),
        Factor(
            "transform",
            _TRANSFORMS,
            lambda seen: seen.value("coordinate_transformation_mode"),
            ("coordinate_transformation_mode",),
        ),
        Factor("direction", ("up", "down", "mixed"), _direction),
        Factor(
            "by", ("scales", "sizes"), lambda seen: "sizes" if seen.numbers("sizes") else "scales", ("scales", "sizes")
        ),
        axis_list(),
        one_of("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil").only_acts_if(
            lambda mode: mode == "nearest"
        ),
        one_of("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller"),
        flag("antialias").only_acts_if(lambda mode, direction: mode != "nearest" and direction != "up"),
        flag("exclude_outside").only_acts_if(lambda mode: mode != "nearest"),
        whether("cubic_coeff_a", lambda seen: seen.value("cubic_coeff_a") != -0.75).only_acts_if(
            lambda mode: mode == "cubic"
        ),
        whether("roi", lambda seen: seen.numbers("roi")).only_acts_if(lambda transform: transform == _CROP),
        whether("extrapolation_value", lambda seen: seen.value("extrapolation_value")).only_acts_if(
            lambda transform: transform == _CROP
        ),
        forbid("cropping needs its region", lambda transform, roi: transform == _CROP and not roi),
        forbid(
            "it takes two axes to grow and shrink",
            lambda direction, rank, axes: direction == "mixed" and (rank == 1 or axes == "one"),
        ),
        forbid(
            "a kept aspect ratio needs sizes, and has one scale for all axes",
            lambda direction, by, keep_aspect_ratio_policy: (
                keep_aspect_ratio_policy != "stretch" and (by == "scales" or direction == "mixed")
            ),
        ),
    ],
    "RoiAlign": [
        ranks(4, 4),
        one_of("mode", "avg", "max"),
        one_of("coordinate_transformation_mode", "half_pixel", "output_half_pixel"),
        classes("sampling_ratio", (0, 1, 2), lambda ratio: min(ratio, 2)),
    ],
    "Upsample": [ranks(1), one_of("mode", "nearest", "linear")],
}
