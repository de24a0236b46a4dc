"""DFT and STFT."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from onnx_conform.bounds import arithmetic, fast_math, formats, precise
from onnx_conform.bounds.rules import Rule
from onnx_conform.bounds.val import Val, computed, normalised_axes
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.factors import Part, axis_place, flags, forbid, ranks, whether
from onnx_conform.operators.inputs import Input, integers, ints, signed, small, values
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import axis_at, covering, label, pairwise, shape_at
from onnx_conform.operators.sample import Sample
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array

TRANSFORMED = Rule("16(n + 2) roundings of the sum of the signal's magnitudes; in 16 bits, n + 4")
_CONJUGATE = np.array([1, -1])


@cache
def _circle(length: int) -> tuple[Array, Array]:
    turns = precise.lift(np.arange(length, dtype=np.float64)) / length
    cosines = precise.evaluate(lambda m, turn: m.cos(2 * m.pi * turn), turns)
    sines = precise.evaluate(lambda m, turn: m.sin(2 * m.pi * turn), turns)
    return cosines, sines


def _transform(x: Val, length: int, inverse: bool, onesided: bool) -> Val:
    """Transform along the last axis but one."""
    to_real, half = inverse and onesided, length // 2 + 1
    x = x[..., : half if to_real else length, :]
    terms, bins = np.arange(x.shape[-2]), np.arange(half if onesided and not inverse else length)
    # A bin of a one-sided spectrum also stands for its mirror image.
    counts = np.where(to_real & (2 * terms % length != 0), 2, 1)
    circle = [part if x.dtype is dtypes.F64 else part.astype(np.float64) for part in _circle(length)]
    cosines, sines = (part[np.outer(bins, terms) % length] * counts for part in circle)
    sines = sines if inverse else -sines
    real = x.operand[..., None, :, 0]
    parts = [real * cosines, real * sines]
    if x.shape[-1] == 2:
        imaginary = x.operand[..., None, :, 1]
        parts = [parts[0] - imaginary * sines, parts[1] + imaginary * cosines]
    divisor = length if inverse else 1
    data = np.stack([part.sum(-1) for part in parts[: 1 if to_real else 2]], -1) / divisor
    # The literal formula rounds angles of up to 2 pi n, and an FFT mixes every term into both parts of every bin.
    relative = 16 * (length + 2) * formats.accumulator_roundoff(x.dtype)
    if x.dtype.bits == 16:
        relative += (length + 4) * formats.unit_roundoff(x.dtype)
    if arithmetic.is_fast(x.dtype):  # each stage of an FFT takes a sine and a cosine
        relative += 2 * length.bit_length() * fast_math.of_sine(x.dtype)
    size, carried = ((part * counts[:, None]).sum((-2, -1), keepdims=True) for part in (np.abs(x.floats), x.spread))
    size = size + carried
    error = np.where(size > formats.largest(x.dtype), np.inf, (relative * size + carried) / divisor)
    return computed(x.dtype, data, np.broadcast_to(error, data.shape))


def _surplus_bins(bins: int, length: int) -> Array:
    """The text of dft_length keeps these, and that of onesided replaces them by their mirror images."""
    return np.arange(length // 2 + 1, min(bins, length))


def _breaks_symmetry(spectrum: Val, length: int) -> Array:
    surplus = _surplus_bins(spectrum.shape[-2], length)
    given, mirrors = spectrum[..., surplus, :], spectrum[..., length - surplus, :]
    differs = (given.floats != mirrors.floats * _CONJUGATE) | (given.spread + mirrors.spread > 0)
    return np.asarray(differs.any((-2, -1), keepdims=True))


def _require_signal(x: Val, has_its_rank: bool, rank: str) -> None:
    if not has_its_rank:
        raise ValueError(f"its signal has the shape {list(x.shape)}, but needs rank {rank}")
    if x.shape[-1] not in (1, 2):
        raise ValueError(f"its signal has the shape {list(x.shape)}, but needs a last axis of 1 (real) or 2 (complex)")


def dft(node: Node, x: Val, dft_length: Val | None = None, axis: Val | None = None) -> Val:
    _require_signal(x, x.ndim >= 2, "2 or more")
    node.takes_scalars(dft_length=dft_length, axis=axis)
    (along,) = normalised_axes(node.axis if node.version < 20 else -2 if axis is None else axis.item(), x.ndim)
    x, to_real = x.moved(lambda array: np.moveaxis(array, along, -2)), node.inverse and node.onesided
    usual = 2 * (x.shape[-2] - 1) if to_real else x.shape[-2]
    length = usual if dft_length is None else dft_length.item()
    node.undefined("a one-sided transform of such input", node.onesided and x.shape[-1] != 1 + node.inverse)
    if to_real:
        own_mirrors = [at for at in range(min(x.shape[-2], length // 2 + 1)) if 2 * at % length == 0]
        imaginary = x[..., own_mirrors, 1:]
        is_complex = ((imaginary.floats != 0) | (imaginary.spread > 0)).any((-2, -1), keepdims=True)
        node.silent_at("what a spectrum that no real signal has gives", np.moveaxis(is_complex, -2, along))
        about = "whether bins between dft_length / 2 and dft_length are used"
        node.silent_at(about, np.moveaxis(_breaks_symmetry(x, length), -2, along))
    return _transform(x, length, node.inverse, node.onesided).moved(lambda array: np.moveaxis(array, -2, along))


def stft(node: Node, signal: Val, step: Val, window: Val | None = None, frame_length: Val | None = None) -> Val:
    node.takes_scalars(frame_step=step, frame_length=frame_length)
    if signal.ndim == 2:  # PyTorch writes a real signal so
        node.outside_the_spec("a signal of rank 2")
        signal = signal[..., None]
    _require_signal(signal, signal.ndim == 3, "3")
    usual = signal.shape[1] if window is None else window.size
    length = usual if frame_length is None else frame_length.item()
    node.undefined("a one-sided transform of complex input", node.onesided and signal.shape[-1] == 2)
    node.silent_on_shape("what a frame longer than the signal gives", length > signal.shape[1])
    frames = signal[:, np.arange(0, signal.shape[1] - length + 1, step.item())[:, None] + np.arange(length)]
    return _transform(frames if window is None else frames * window[:, None], length, False, node.onesided)


_KINDS = {  # parts of the input, inverse, onesided
    "real": (1, 0, 0),
    "complex": (2, 0, 0),
    "inverse": (2, 1, 0),
    "inverse_of_real": (1, 1, 0),
    "rfft": (1, 0, 1),
    "irfft": (2, 1, 1),
}


def _signal(kind: str, shape: tuple[int, ...], axis: int, length: int | None) -> Input:
    drawn = small(*shape, _KINDS[kind][0])
    if kind != "irfft":
        return drawn
    axis = axis % (len(shape) + 1)
    bins, size = shape[axis], length or 2 * (shape[axis] - 1)

    def of_a_real_signal(numbers: Array) -> Array:
        spectrum, surplus = np.moveaxis(numbers, axis, -2).copy(), _surplus_bins(bins, size)
        spectrum[..., 2 * np.arange(bins) % size == 0, 1] = 0
        spectrum[..., surplus, :] = spectrum[..., size - surplus, :] * _CONJUGATE
        return np.moveaxis(spectrum, -2, axis)

    return drawn.changed(of_a_real_signal)


def _with_an_impulse(signals: Input, axis: int) -> Input:
    """The first signal becomes one. In 16 bits the bound is within 5% only of a bin that holds the whole magnitude."""

    def change(numbers: Array) -> Array:
        moved = np.moveaxis(numbers, axis, -2).copy()
        first = moved[(0,) * (moved.ndim - 2)]
        first[:], first[0, 0] = 0, 7.5
        return np.moveaxis(moved, -2, axis)

    return signals.changed(change)


@cache
def _dft_settings(version: int) -> list[Any]:
    settings = pairwise(
        kind=tuple(_KINDS),
        axis=(None, 0, 2, -2, -3),
        length=(None, 3, 4, 7, 8),
        fed=(False, True) if version >= 20 else (False,),
        i32=(False, True),
    )
    return list(settings)


def dft_cases(t: Target) -> Iterator[Draft]:
    def case(
        name: str,
        kind: str,
        shape: tuple[int, ...],
        axis: int | None = None,
        length: int | None = None,
        fed: bool = False,
        i32: bool = False,
    ) -> Draft:
        along = (1 if t.version < 20 else -2) if axis is None else axis
        x = _signal(kind, shape, along, length)
        x = _with_an_impulse(x, along) if t.dtype.bits == 16 else x
        given = [None if length is None else values(length).of(dtypes.I32 if i32 else dtypes.I64).constant(not fed)]
        given += [ints(axis).constant(not fed)] if axis is not None and t.version >= 20 else []
        options: dict[str, Any] = {"inverse": _KINDS[kind][1] or None, "onesided": _KINDS[kind][2] or None}
        return Draft(name, x, *(given if any(given) else []), axis=axis if t.version < 20 else None, **options)

    yield case("default", "complex", (2, 4))
    for s in _dft_settings(t.version)[:: 1 if t.is_lead else 4]:
        yield case(s.name, s.kind, (3, 5, 4), s.axis, s.length, s.fed, s.i32)
    for length in (5, 8):
        x = _with_an_impulse(signed(0.25, 4, 3, length, 2), 1) if t.dtype.bits == 16 else signed(0.25, 4, 2, length, 2)
        yield Draft(f"rounding_{length}", x, core=length == 5)
    if not t.is_lead:
        return
    for kind, length in zip(tuple(_KINDS) * 2, (1, 2, 1, 2, 1, 2, 64, 67, 30, 16, 35, 33)):
        yield case(f"{kind}_of_{length}", kind, (2, length))
    for shape, axis in (((6,), 0), ((2, 2, 3, 2), 2), ((19, 4), 1)):
        yield case(f"shape_{label(shape)}", "complex", shape, axis)
    for s in covering(t):
        kind = next(name for name, form in _KINDS.items() if form == (1 + s.complex, s.inverse, s.onesided))
        along = axis_at(s.axis, False, s.rank - 1)
        along = along - s.rank if along is not None and s.axis_negative else along
        yield case(s.name, kind, shape_at(s.rank - 1), along, 5 if s.dft_length else None)
    yield case("empty_batch", "complex", (0, 4))
    yield Draft("irfft_of_any_spectrum", small(2, 5, 2), inverse=1, onesided=1, special=True)
    yield Draft("reshaped", small(2, 8, 2)).then(small(1, 5, 2)).then(small(3, 4, 2)).then(small(1, 7, 2))
    yield (
        Draft("length_changes", small(2, 6, 1), ints(8).fed())
        .then(small(2, 6, 1), ints(5))
        .then(small(2, 6, 1), ints(6))
    )


_COMPLEX_FACTOR = whether("complex", lambda sample: sample.shape()[-1:] == (2,))

_DFT_FACTORS: list[Part] = [
    ranks(2),
    axis_place(spare=-1, may_be_absent=True),
    flags("inverse", "onesided"),
    _COMPLEX_FACTOR,
    forbid(
        "a one-sided transform takes a real signal, and its inverse a complex one",
        lambda onesided, inverse, complex: onesided and inverse != complex,
    ),
]


def _fourier_axes(sample: Sample) -> str:
    rank = len(sample.shape(0))
    (along,) = sample.axes or [rank - 2]
    return " ".join("signal!" if axis == along else f"batch_{axis}" for axis in range(rank - 1)) + " _"


@cache
def _stft_settings() -> list[Any]:
    settings = pairwise(
        kind=("onesided", "twosided", "complex"),
        frame=("window", "length", "window_and_length"),
        size=(4, 5, 8),
        step=(1, 3, 9),
        fed=(False, True),
        i32=(False, True),
    )
    return list(settings)


def stft_cases(t: Target) -> Iterator[Draft]:
    yield Draft("default", small(2, 9, 1), ints(2), integers(1, 4, 4))
    for s in _stft_settings()[:: 1 if t.is_lead else 2]:
        step, size = (values(n).of(dtypes.I32 if s.i32 else dtypes.I64).constant(not s.fed) for n in (s.step, s.size))
        window = small(s.size).constant(not s.fed) if "window" in s.frame else None
        is_coarse = t.dtype.bits == 16
        signal = small(2 + is_coarse, s.size + s.step * 2 + s.step // 2, 1 + (s.kind == "complex"))
        signal = _with_an_impulse(signal, 1) if is_coarse else signal
        yield Draft(s.name, signal, step, window, *[size] * ("length" in s.frame), onesided=int(s.kind == "onesided"))
    yield Draft("rounding", signed(0.25, 4, 1, 9, 1), ints(2), signed(0.25, 1, 5))
    if not t.is_lead:
        return
    yield Draft("whole_signal", small(2, 6, 1), ints(2))
    yield Draft("one_frame", small(2, 8, 1), ints(3), small(8))
    yield Draft("frames_of_one", small(1, 5, 1), ints(2), small(1))
    yield Draft("long", small(1, 131, 1), ints(16), small(35))
    yield Draft("empty_batch", small(0, 8, 1), ints(2), small(4))
    yield Draft("reshaped", small(1, 9, 1), ints(2).fed(), small(4)).then(small(2, 14, 1), ints(3), small(5))


_STFT_FACTORS: list[Part] = [
    ranks(3, 3),
    flags("onesided"),
    _COMPLEX_FACTOR,
    forbid("a complex signal has no one-sided transform", lambda onesided, complex: onesided and complex),
]


DECLARATIONS = [
    Operator("DFT", dft, TRANSFORMED, dft_cases, factors=_DFT_FACTORS, shared_axes=_fourier_axes),
    Operator("STFT", stft, TRANSFORMED, stft_cases, factors=_STFT_FACTORS, shared_axes="batch _ _"),
]
