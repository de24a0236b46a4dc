"""Sound ways to take Fourier transforms, and to build windows and mel filters."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from faults.call import Call
from faults.declare import sound
from faults.families.sound_steps import at_least_float32, constant, numpy_type, running_matmul
from onnx_conform.values.tensors import Array

# The forward transform of [..., sample, real and imaginary part].
Transform = Callable[[Array], Array]
COSINE_TERMS = {"HannWindow": (0.5, 0.5), "HammingWindow": (25 / 46, 21 / 46), "BlackmanWindow": (0.42, 0.5, 0.08)}


def by_matrix(signal: Array) -> Array:
    """With a table of twiddle factors, and every step rounded to the signal's type."""
    length = signal.shape[-2]
    angles = 2 * np.pi / max(length, 1) * (np.outer(np.arange(length), np.arange(length)) % length)
    of_cosines, of_sines = (running_matmul(constant(table(angles), signal), signal) for table in (np.cos, np.sin))
    return np.stack([of_cosines[..., 0] + of_sines[..., 1], of_cosines[..., 1] - of_sines[..., 0]], -1)


def radix_2(z: Array) -> Array:
    """Cooley and Tukey's, with twiddle factors in the working type."""
    spectra = z[..., None, :]
    while spectra.shape[-1] > 1:
        even, odd = np.split(spectra, 2, -1)
        count = spectra.shape[-2]
        turned = odd * np.exp(constant(np.arange(count), z)[:, None] * (-1j * np.pi / count))
        spectra = np.concatenate([even + turned, even - turned], -2)
    return spectra[..., 0]


def bluestein(z: Array) -> Array:
    """Any length, as a convolution with a chirp."""
    length = z.shape[-1]
    padded = 1 << (2 * length - 2).bit_length()
    chirp = np.exp(constant(np.arange(length) ** 2 % (2 * length), z) * (-1j * np.pi / length))
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * length + 1, z.dtype), chirp[:0:-1]]).conj()
    spectrum = radix_2(fitted(z * chirp, padded, -1)) * radix_2(kernel)
    return radix_2(spectrum.conj()).conj()[..., :length] / padded * chirp


def by_fft(signal: Array) -> Array:
    signal = at_least_float32(signal)
    z, length = signal[..., 0] + 1j * signal[..., 1], signal.shape[-2]
    spectrum = radix_2(z) if length.bit_count() <= 1 else bluestein(z)
    return np.stack([spectrum.real, spectrum.imag], -1)


def fitted(x: Array, length: int, axis: int) -> Array:
    """Cut off, or padded with zeros."""
    x = np.moveaxis(x, axis, 0)[:length]
    return np.moveaxis(np.concatenate([x, np.zeros((length - len(x), *x.shape[1:]), x.dtype)]), 0, axis)


def conjugate(signal: Array) -> Array:
    return signal * constant([1, -1], signal)


def mirrored(half: Array, length: int) -> Array:
    """The whole spectrum of a real signal."""
    half = fitted(half, length // 2 + 1, -2)
    return np.concatenate([half, conjugate(half[..., (length - 1) // 2 : 0 : -1, :])], -2)


def dft(c: Call, transform: Transform) -> Array:
    axis = c["axis"] if c.version < 20 else -2 if c.input(2) is None else c.inputs[2].item()
    signal = fitted(np.moveaxis(c.x, axis, -2), 2, -1)
    gives_real = c["inverse"] and c["onesided"]
    usual_length = 2 * (signal.shape[-2] - 1) if gives_real else signal.shape[-2]
    length = usual_length if c.input(1) is None else c.y.item()
    signal = mirrored(signal, length) if gives_real else fitted(signal, length, -2)
    if c["inverse"]:
        y = conjugate(transform(conjugate(signal)))
        y = y * constant(1 / length, y)
    else:
        y = transform(signal)
    if c["onesided"]:
        y = y[..., :1] if gives_real else y[..., : length // 2 + 1, :]
    return np.moveaxis(y, -2, axis).astype(c.x.dtype)


def stft(c: Call, transform: Transform) -> Array:
    signal, window = fitted(c.x, 2, -1), c.input(2)
    if window is None:
        window = np.ones(signal.shape[1] if c.input(3) is None else c.inputs[3].item(), signal.dtype)
    starts = np.arange(0, signal.shape[1] - len(window) + 1, c.y.item())
    y = transform(signal[:, starts[:, None] + np.arange(len(window))] * window[:, None])
    return (y[:, :, : len(window) // 2 + 1] if c["onesided"] else y).astype(c.x.dtype)


def cosine_terms(c: Call) -> Any:
    return COSINE_TERMS[c.op] if c["alpha"] is None else (c["alpha"], c["beta"])


def window_period(c: Call) -> int:
    return c.x.item() - (not c["periodic"])


def window_in_float32(c: Call) -> Array:
    angles = np.arange(c.x.item(), dtype=np.float32) * (np.float32(2 * np.pi) / np.float32(window_period(c)))
    terms = [(-1) ** order * weight * np.cos(order * angles) for order, weight in enumerate(cosine_terms(c))]
    return np.sum(terms, 0).astype(numpy_type(c["output_datatype"]))


def window_from_centre(c: Call) -> Array:
    """As numpy does: the angles run from -pi, so every term is added."""
    angles = np.pi * (2 * np.arange(c.x.item()) - window_period(c)) / window_period(c)
    terms = [weight * np.cos(order * angles) for order, weight in enumerate(cosine_terms(c))]
    return np.sum(terms, 0).astype(numpy_type(c["output_datatype"]))


def mel(hertz: Array) -> Array:
    return 2595 * np.log10(1 + hertz / 700)


def mel_weights(c: Call) -> Array:
    """Triangles on the mel scale, each then scaled so that its highest bin is 1."""
    bands, length, rate = (x.item() for x in c.inputs[:3])
    low, high = (mel(edge.astype(np.float32).reshape(())) for edge in c.inputs[3:])
    corners = np.linspace(low, high, bands + 2, dtype=np.float32)
    bins = mel(np.arange(length // 2 + 1, dtype=np.float32) * (rate / length))[:, None]
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    heights = np.maximum(np.minimum((bins - left) / (centre - left), (right - bins) / (right - centre)), 0)
    return np.where(heights > 0, heights / heights.max(0), 0).astype(numpy_type(c["output_datatype"]))


for op, framing in (("DFT", dft), ("STFT", stft)):
    sound(f"{op.lower()}-native-matrix", op, partial(framing, transform=by_matrix))
    sound(f"{op.lower()}-radix-2-or-bluestein", op, partial(framing, transform=by_fft))
sound("window-in-float32", " ".join(COSINE_TERMS), window_in_float32)
sound("window-from-centre-in-float64", " ".join(COSINE_TERMS), window_from_centre)
sound("mel-triangles-on-the-mel-scale", "MelWeightMatrix", mel_weights)
