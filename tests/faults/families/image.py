"""Faults and sound variants of the resizing, sampling, region and signal operators."""

from typing import Any

import numpy as np

from faults.call import Call
from faults.common import FLOAT, both, computed_in, remembers_input, sixteen_bits, then, typed
from faults.declare import Condition, Kernel, fault, sound

WINDOWS = "HannWindow HammingWindow BlackmanWindow"
TRANSFORM = "coordinate_transformation_mode"


def having(**attributes: Any) -> Condition:
    return lambda c: all(c[name] == value for name, value in attributes.items())


def as_if(**attributes: Any) -> Kernel:
    return lambda c: c.right(**attributes)


def mistakes(name: str, ops: str, attribute: str, given: Any, taken: Any) -> None:
    fault(name, ops, as_if(**{attribute: taken}), having(**{attribute: given}))


def with_changed(position: int, change: Kernel) -> Kernel:
    return lambda c: c.with_input(position, change(c)).right()


def given(position: int) -> Condition:
    return lambda c: c.input(position) is not None


mistakes("image_resize_pytorch_as_half_pixel", "Resize", TRANSFORM, "pytorch_half_pixel", "half_pixel")
mistakes("image_resize_symmetric_as_half_pixel", "Resize", TRANSFORM, "half_pixel_symmetric", "half_pixel")
mistakes("image_resize_tf_nn_as_asymmetric", "Resize", TRANSFORM, "tf_half_pixel_for_nn", "asymmetric")
mistakes("image_resize_ties_go_up", "Resize", "nearest_mode", "round_prefer_floor", "round_prefer_ceil")
mistakes("image_resize_ties_go_down", "Resize", "nearest_mode", "round_prefer_ceil", "round_prefer_floor")
mistakes("image_resize_ignores_cubic_a", "Resize", "cubic_coeff_a", -0.5, -0.75)
mistakes("image_resize_ignores_exclude_outside", "Resize", "exclude_outside", 1, 0)
mistakes("image_resize_ignores_antialias", "Resize", "antialias", 1, 0)
mistakes("image_resize_swaps_aspect_policy", "Resize", "keep_aspect_ratio_policy", "not_smaller", "not_larger")
mistakes("image_resize_sorts_negative_axes", "Resize", "axes", [-1, -2], [-2, -1])
fault("image_resize_fills_with_zero", "Resize", as_if(extrapolation_value=0), lambda c: c["extrapolation_value"])
fault("image_resize_antialias_excludes_outside", "Resize", as_if(exclude_outside=1), having(antialias=1))
fault("image_resize_keeps_first_scales", "Resize", remembers_input(2), both(given(2), typed("f32")))
fault("image_resize_f64_in_f32", "Resize", computed_in("float32"), both(typed("f64"), having(mode="linear")))
fault("image_resize_i64_through_f64", "Resize", computed_in("float64"), typed("i64"))
fault("image_upsample_tiles", "Upsample", lambda c: np.tile(c.x, c.y.astype(int)), given(1))
mistakes("image_grid_sample_reflection_as_border", "GridSample", "padding_mode", "reflection", "border")
mistakes("image_grid_sample_ignores_align", "GridSample", "align_corners", 1, 0)
fault("image_grid_sample_axes_in_order", "GridSample", with_changed(1, lambda c: c.y[..., ::-1]))
fault("image_grid_sample_reflects_once", "GridSample", with_changed(1, lambda c: np.clip(c.y, -3, 3).astype(c.y.dtype)))
fault("image_grid_sample_shares_first_grid", "GridSample", with_changed(1, lambda c: c.y[[0] * len(c.y)]))
fault(
    "image_grid_sample_ties_go_up",
    "GridSample",
    with_changed(1, lambda c: c.y + np.float32(2**-10)),
    both(typed("f32"), having(mode="nearest")),
)
mistakes("image_affine_grid_ignores_align", "AffineGrid", "align_corners", 1, 0)
fault("image_affine_grid_sixteen_bits", "AffineGrid", then(sixteen_bits), typed("f32"))
fault("image_roi_align_10_shifts", "RoiAlign", as_if(**{TRANSFORM: "half_pixel"}), lambda c: c.version == 10)
mistakes("image_roi_align_adaptive_as_2", "RoiAlign", "sampling_ratio", 0, 2)
mistakes("image_roi_align_max_as_avg", "RoiAlign", "mode", "max", "avg")
fault("image_roi_ignores_scale", "RoiAlign MaxRoiPool", as_if(spatial_scale=1.0))
fault("image_roi_align_first_image", "RoiAlign", with_changed(2, lambda c: c.inputs[2] * 0))
fault("image_roi_pool_starts_at_zero", "MaxRoiPool", then(lambda y: np.maximum(y, 0)))
mistakes("image_nms_ignores_centres", "NonMaxSuppression", "center_point_box", 1, 0)
fault(
    "image_nms_suppresses_at_threshold", "NonMaxSuppression", with_changed(3, lambda c: c.inputs[3] * 0.999), given(3)
)
fault("image_nms_drops_negative_scores", "NonMaxSuppression", with_changed(4, lambda c: np.zeros((), np.float32)))
fault("image_nms_limit_in_i32", "NonMaxSuppression", with_changed(2, lambda c: c.inputs[2].astype(np.int32)), given(2))
fault("image_dft_conjugates", "DFT STFT", then(lambda y: y * [1, -1][: y.shape[-1]]))
fault("image_dft_f64_in_f32", "DFT STFT", computed_in("float32"), typed("f64"))
fault("image_dft_ignores_length", "DFT", with_changed(1, lambda c: None), given(1))
fault("image_stft_reverses_window", "STFT", with_changed(2, lambda c: c.inputs[2][::-1]), given(2))
mistakes("image_window_always_periodic", WINDOWS, "periodic", 0, 1)
fault("image_hamming_17_with_new_alpha", "HammingWindow", as_if(alpha=0.54, beta=0.46), lambda c: c.version == 17)
fault("image_mel_has_unit_area", "MelWeightMatrix", then(lambda y: y / 2))


def native_resize(c: Call) -> Any:
    """Coordinates in float32 by the scale's reciprocal, and a + t * (b - a) in the type, last axis first."""
    y = c.x
    for axis, resized in reversed(list(enumerate(c.right().shape))):
        last = y.shape[axis] - 1
        step = np.float32(last + 1) / np.float32(resized)
        at = np.clip((np.arange(resized, dtype=np.float32) + 0.5) * step - 0.5, 0, last)
        low = at.astype(int)
        a, b = y.take(low, axis), y.take(np.minimum(low + 1, last), axis)
        y = a + (at - low).astype(y.dtype).reshape(-1, *[1] * (y.ndim - 1 - axis)) * (b - a)
    return y


def literal_dft(c: Call) -> Any:
    """Unreduced angles in at least float32, and a running sum in the type."""
    length = c.x.shape[1]
    working: Any = np.float64 if c.x.dtype == np.float64 else np.float32
    y = np.zeros_like(c.x)
    for term in range(length):
        angles = working(-2 * np.pi) * working(term) * np.arange(length, dtype=working) / working(length)
        cosines, sines = np.cos(angles).astype(y.dtype), np.sin(angles).astype(y.dtype)
        real, imaginary = c.x[:, term, :1], c.x[:, term, 1:]
        y = y + np.stack([real * cosines - imaginary * sines, real * sines + imaginary * cosines], -1)
    return y


def native_hann(c: Call) -> Any:
    step = np.float32(2 * np.pi) / np.float32(c.x - 1 + c["periodic"])
    return np.sin(np.arange(int(c.x), dtype=np.float32) * step / 2) ** 2


sound(
    "image_native_linear_resize",
    "Resize",
    native_resize,
    both(FLOAT, having(mode="linear", **{TRANSFORM: "half_pixel"}), lambda c: c.x.size and not c["antialias"]),
)
sound(
    "image_literal_dft",
    "DFT",
    literal_dft,
    both(having(inverse=0, onesided=0), lambda c: len(c.inputs) == 1 and c.x.shape[2:] == (2,)),
)
sound("image_hann_as_squared_sine", "HannWindow", native_hann, having(output_datatype=1))
sound(
    "image_last_digit_off",
    "RoiAlign AffineGrid STFT",
    then(lambda y: np.nextafter(y, np.full_like(y, np.inf))),
    typed("f32 f64 f16"),
)
