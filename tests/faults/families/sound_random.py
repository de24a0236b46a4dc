"""Sound ways to draw random numbers, from a seeded generator's raw bits."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from faults.call import Call
from faults.declare import sound
from faults.families.sound_steps import at_least_float32, constant, float_info, numpy_type, running_total
from onnx_conform.values.tensors import Array


def fractions(c: Call, shape: Sequence[int], dtype: Any) -> Array:
    """Uniform in [0, 1), with as many bits as the type's significand holds."""
    bits = float_info(dtype).nmant + 1
    words = np.random.Philox(abs(hash(c["seed"] or 0))).random_raw(math.prod(shape))
    return np.ldexp(words >> np.uint64(64 - bits), -bits).astype(dtype).reshape(shape)


def output_type(c: Call) -> np.dtype[Any]:
    return numpy_type(c["dtype"]) if c["dtype"] else c.x.dtype


def output_shape(c: Call) -> Sequence[int]:
    return c.x.shape if c.inputs else c["shape"]


def uniform(c: Call) -> Array:
    share = fractions(c, output_shape(c), output_type(c))
    return constant(c["low"], share) + share * constant(c["high"] - c["low"], share)


def normal_by_box_muller(c: Call) -> Array:
    """The standard deviate is rounded to the output's type before it is scaled."""
    dtype = output_type(c)
    for_radius, for_angle = fractions(c, (2, *output_shape(c)), dtype if dtype.itemsize >= 4 else np.float32)
    deviates = (np.sqrt(-2 * np.log1p(-for_radius)) * np.cos(2 * np.pi * for_angle)).astype(dtype)
    return deviates * constant(c["scale"], deviates) + constant(c["mean"], deviates)


def bernoulli(c: Call) -> Array:
    return (fractions(c, c.x.shape, c.x.dtype) < c.x).astype(output_type(c))


def multinomial_by_gumbel(c: Call) -> Array:
    logits = at_least_float32(c.x)
    noise = -np.log(-np.log(fractions(c, (len(logits), c["sample_size"], logits.shape[1]), logits.dtype)))
    return (logits[:, None] + noise).argmax(2).astype(output_type(c))


def multinomial_by_running_sum(c: Call) -> Array:
    weights = np.exp(c.x - c.x.max(1, keepdims=True))
    targets = fractions(c, (len(weights), c["sample_size"]), weights.dtype) * running_total(weights)[:, None]
    is_passed = np.add.accumulate(weights, 1)[:, None, :-1] <= targets[..., None]
    return is_passed.sum(2).astype(output_type(c))


def dropout(c: Call) -> tuple[Array, Array]:
    """The scale is rounded to the data's type, unless that is a float8."""
    x = c.x if c.x.itemsize > 1 else c.x.astype(np.float32)
    ratio = 0.5 if c.input(1) is None else float(c.y)
    mask = fractions(c, x.shape, np.float32) >= ratio
    return (x * constant(mask, x) * constant(1 / (1 - ratio), x)).astype(c.x.dtype), mask


def is_training(c: Call) -> bool:
    return c.input(2) is not None and bool(c.inputs[2])


sound("uniform-native", "RandomUniform RandomUniformLike", uniform)
sound("normal-by-box-muller", "RandomNormal RandomNormalLike", normal_by_box_muller)
sound("bernoulli-native", "Bernoulli", bernoulli)
sound("multinomial-by-gumbel", "Multinomial", multinomial_by_gumbel)
sound("multinomial-native-running-sum", "Multinomial", multinomial_by_running_sum)
sound("dropout-native-scale", "Dropout", dropout, is_training)
