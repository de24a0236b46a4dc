"""The cases of the normalisation operators."""

import math
from collections.abc import Iterator, Sequence
from operator import methodcaller
from typing import Any

import numpy as np

from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.inputs import (
    WITH_A_TAIL,
    Input,
    Random,
    choice,
    distinct,
    integers,
    signed,
    small,
    uniform,
    values,
)
from onnx_conform.operators.large import (
    AWKWARD,
    FEW,
    PAST_16_BITS,
    along_one_axis,
    by_type,
    can_count,
    dense,
    held,
    scaled,
    shapes_label,
    spiky,
)
from onnx_conform.operators.pairwise import axes_at, axis_at, covering, label, pairwise, shape_at
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import BF16, F16, F32, F64, DType
from onnx_conform.values.tensors import Array

CANCELS = "the spec allows forms that cancel here, such as E[x^2] - E[x]^2"


def samples(*shape: int, times: float = 1, plus: float = 0) -> Input:
    return small(*shape).changed(lambda array: array * times + plus)


def gains(*shape: int) -> Input:
    """Numbers of either sign, all different while there are few."""

    def draw(random: Random, dtype: Any) -> Any:
        return np.resize(random.permutation([1, -1.25, 1.5, -1.75, 2, -2.5, 3]), math.prod(shape)).reshape(shape)

    return Input(draw)


def offsets(*shape: int) -> Input:
    return gains(*shape).changed(lambda array: array / 2)


def _biases(t: Target, *shape: int) -> Input:
    """In bfloat16 the root and the quotient may together be 5% off. Where the last bias outweighs them, that shows."""
    count = math.prod(shape)
    is_large = (np.arange(count) == count - 1).reshape(shape) & (t.dtype is BF16 and count > 1)
    return offsets(*shape).changed(lambda array: np.where(is_large, 32 * array, array))


def _far_from_zero(*shape: int) -> Input:
    """Every aligned run of four has the mean 4096 exactly."""
    return values(np.resize([4093, 4097, 4099, 4095], shape))


def flat_rows(*shape: int, level: float = 1000) -> Input:
    """Each row along the last axis is one number, with all its digits in use."""
    return signed(level / 2, level, *shape[:-1], 1).changed(lambda array: np.broadcast_to(array, shape))


def nearly_flat_rows(*shape: int, level: float = 1000, step: float) -> Input:
    flat, noise = flat_rows(*shape, level=level), samples(*shape, times=step)
    return Input(lambda random, dtype: flat.draw(random, dtype) + noise.draw(random, dtype))


def cancelling_inputs(t: Target, *rows: int) -> Iterator[tuple[str, Input, int]]:
    """Rows on which E[x^2] - E[x]^2 is mere noise, and often negative. Each with its length."""
    if t.is_lead:
        for length, step in ((8, 2.0**-6), (WITH_A_TAIL, 2.0**-4), (256, 2.0**-2)):
            yield f"flat_rows_of_{length}", flat_rows(*rows, length), length
            yield f"nearly_flat_rows_of_{length}", nearly_flat_rows(*rows, length, step=step), length
    elif t.dtype is F16 and t.has("stash_type"):
        yield "flat_rows_of_256", flat_rows(*rows, 256), 256


def cancelling(name: str, *given: Input | None, **attributes: Any) -> Draft:
    return Draft(name, *given, careful=True, silent=CANCELS, **attributes)


def _with_nan(*rows: int) -> Input:
    """Every other row has NaN: at its start, in the vector body, or in the tail."""
    places = np.resize([0, -1, 37, -1, WITH_A_TAIL - 1, -1], (*rows, 1))
    return samples(*rows, WITH_A_TAIL).changed(lambda array: np.where(np.arange(WITH_A_TAIL) == places, np.nan, array))


def hard_inputs(t: Target, *shape: int) -> Iterator[tuple[str, Input]]:
    yield "rounding", signed(0.25, 4, *shape)
    yield "zeros", values(np.zeros(shape))
    if t.dtype is not F16 or t.has("stash_type"):
        yield "small_variance", samples(*shape, times=2.0**-10)
    if t.dtype.bits > 16 or t.has("stash_type"):
        yield "large_mean", samples(*shape, plus=20)
    if t.has("stash_type"):
        yield "squares_beyond_f16", samples(*shape, times=512)


def _stash_types(t: Target) -> Iterator[tuple[str, int]]:
    for stash in (BF16,) if t.op == "LayerNormalization" else (F64, F16, BF16):
        yield f"stash_{stash.name}", stash.code


def _has_rare_stash(stash_type: str) -> bool:
    return stash_type != "f32"


def _common_options(s: Any) -> dict[str, Any]:
    """The options of one of the settings that cover pairs."""
    stash = getattr(s, "stash_type", "f32")
    return {"epsilon": 2 if s.epsilon else None, "stash_type": None if stash == "f32" else dtypes.by_name(stash).code}


def batch_cases(t: Target) -> Iterator[Draft]:
    def operands(x: Input, *channels: int) -> list[Input]:
        return [x, gains(*channels), _biases(t, *channels), offsets(*channels), uniform(0.5, 4, *channels)]

    yield Draft("default", *operands(samples(2, 3, 2, 3), 3))
    yield Draft("epsilon", *operands(samples(3, 3, 3), 3), epsilon=2, momentum=0.5, core=True)
    shapes = {"rank_2": (4, 3), "rank_5": (2, 2, 2, 1, 3), "tails": (1, 2, 35), "many_channels": (2, 19, 1, 1)}
    for name, shape in (shapes | {"one_channel": (2, 1, 3), "empty_batch": (0, 3, 2)}).items():
        yield Draft(name, *operands(samples(*shape), shape[1]))
    x, *parameters = operands(signed(0.25, 4, 2, 3, 2, 2), 3)
    yield Draft("constant", x, *(given.constant() for given in parameters))
    yield Draft("reshaped", *operands(samples(2, 3, 2), 3)).then(*operands(samples(1, 5, 7), 5))
    if t.dtype is not F16:
        yield Draft("small_variance", x, *parameters[:3], values([0, 1e-6, 1e-4]))
    if t.dtype.bits > 16:
        far = values([1000, 1001, 999.5])
        yield Draft("large_mean", samples(2, 3, 2, plus=1000), *parameters[:2], far, parameters[3])
    if t.version >= 9:
        yield Draft("rank_1", *operands(samples(5), 1))
    else:
        yield Draft("not_spatial", *operands(samples(2, 3, 4), 3, 4), spatial=0)
    if t.version < 14:
        return
    other = F16 if t.dtype is F32 else F32
    statistics = [given.of(other) for given in parameters[2:]]
    yield Draft(f"statistics_{other.name}", x, *parameters[:2], *statistics)
    if t.version >= 15:
        yield Draft(f"parameters_{other.name}", x, *(given.of(other) for given in parameters))
        yield Draft(f"scale_{other.name}", x, *(given.of(other) for given in parameters[:2]), *parameters[2:])
    training: dict[str, Any] = {"training_mode": 1, "outputs": 3}
    yield Draft("training", *operands(samples(2, 3, 2), 3), **training, core=True)
    yield Draft(
        "training_rank_2", *operands(samples(4, 3), 3), momentum=0.25, epsilon=2, **training, core=t.version == 14
    )
    yield Draft("training_momentum_0", *operands(samples(2, 2, 1, 2), 2), momentum=0, **training)
    yield Draft(f"training_statistics_{other.name}", samples(2, 3, 2), *parameters[:2], *statistics, **training)
    if t.dtype.bits > 16:
        yield Draft("training_rounding", x, *(given.constant() for given in parameters), **training)
        yield Draft("training_tails", *operands(samples(2, 2, 19), 2), momentum=1, **training)
        yield Draft("training_large_mean", *operands(samples(2, 2, 3, plus=3000), 2), **training)
    for s in covering(t):
        shape, options = shape_at(s.rank), _common_options(s) | (training if s.training_mode else {})
        channels = shape[1] if s.rank > 1 else 1
        yield Draft(s.name, *operands(samples(*shape), channels), momentum=0.25 if s.momentum else None, **options)
    if t.dtype is F16 and t.version >= 15:
        yield Draft("training_sum_beyond_f16", *operands(samples(2, 2, 16, times=64), 2), **training)


def _by_channel(x: Input, channels: int) -> list[Input]:
    return [x, gains(channels), offsets(channels)]


def instance_cases(t: Target) -> Iterator[Draft]:
    yield Draft("default", *_by_channel(values([[[-3, 1, 3, -1], [2, -2, -2, 2]], [[1, 1, -3, 1], [0, 4, -4, 0]]]), 2))
    yield Draft("epsilon", *_by_channel(samples(3, 3, 2, 2), 3), epsilon=2, core=True)
    shapes = {"rank_5": (2, 2, 2, 1, 2), "many_channels": (1, 19, 4), "empty_batch": (0, 3, 4)}
    for name, shape in (shapes | ({"tails": (1, 2, 35)} if t.dtype is not BF16 else {})).items():
        yield Draft(name, *_by_channel(samples(*shape), shape[1]))
    yield Draft("one_element", *_by_channel(samples(2, 3, 1, times=0.25), 3), epsilon=0.5)
    yield Draft("constant", samples(2, 3, 2, 2), gains(3).constant(), offsets(3).constant())
    for name, x in hard_inputs(t, 2, 2, 4):
        if name != "zeros" or t.dtype is not F16:
            yield Draft(name, *_by_channel(x, 2))
    yield Draft("reshaped", *_by_channel(samples(2, 3, 4), 3)).then(*_by_channel(samples(1, 2, 5), 2))
    for s in covering(t):
        yield Draft(s.name, *_by_channel(samples(*shape_at(s.rank)), shape_at(s.rank)[1]), **_common_options(s))
    if t.is_lead:
        yield Draft("huge_mean", _far_from_zero(1, 2, 8), values([1, 2]), values([0, 0]), careful=True, silent=CANCELS)
        yield Draft("nan", *_by_channel(_with_nan(2, 3), 3), special=True)
    for name, x, _ in cancelling_inputs(t, 2, 8):
        yield cancelling(name, *_by_channel(x, 8))


def layer_cases(t: Target) -> Iterator[Draft]:
    """The cases of LayerNormalization and RMSNormalization."""
    has_bias = t.has("B")

    def operands(x: Input, *shape: int) -> list[Input]:
        return [x, gains(*shape), offsets(*shape)][: 2 + has_bias]

    yield Draft("default", *operands(samples(2, 3, 4), 4))
    settings = pairwise(
        axis=(0, 1, 2, -1, -2, -3) if t.is_lead else (0, 1, -1),
        epsilon=(None, 2),
        bias=(False, True) if has_bias else (False,),
        outputs=(1, 2, 3) if has_bias else (None,),
        constant=(False, True),
    )
    for s in settings:
        shape = (2, 3, 3)
        parameters = [given.constant(s.constant) for given in operands(samples(), *shape[s.axis :])[1 : 2 + s.bias]]
        yield Draft(s.name, samples(*shape), *parameters, axis=s.axis, epsilon=s.epsilon, outputs=s.outputs or 1)
    every = 3 if has_bias else 1
    for name, size in {"vector": (5,), "tails": (2, 35), "rank_5": (2, 1, 2, 2, 4), "empty_batch": (0, 4)}.items():
        yield Draft(name, *operands(samples(*size), size[-1]))
    yield Draft("one_element", *operands(samples(3, 1), 1), epsilon=0.5)
    for name, x in hard_inputs(t, 3, 5):
        yield Draft(name, *operands(x, 5), outputs=every if name == "small_variance" else 1)
    for name, code in _stash_types(t):
        yield Draft(name, *operands(samples(3, 4), 4), stash_type=code, outputs=every)
    yield Draft("scale_of_one", *operands(samples(2, 4), 1))
    yield Draft("scale_with_leading_1", *operands(samples(2, 3, 4), 1, 1, 4))
    for size in ((4,), (3, 1), (2, 1, 4)) if t.is_lead else ():
        yield Draft(f"broadcast_{label(size)}", *operands(samples(2, 3, 4), *size), axis=1, special=has_bias)
    yield Draft("reshaped", *operands(samples(2, 4), 4)).then(*operands(samples(3, 7), 7))
    for s in covering(t, _has_rare_stash):
        # Short rows, as a sum in a 16-bit stash has a wide bound.
        lengths, axis = (*[2] * (s.rank - 1), 3), axis_at(s.axis, s.axis_negative, s.rank)
        given = operands(samples(*lengths), *lengths[axis:])[: 2 + (has_bias and s.B)]
        outputs = (True, s.Mean, s.InvStdDev) if has_bias else 1
        yield Draft(s.name, *given, axis=axis, outputs=outputs, **_common_options(s))
    if not has_bias:
        other = F16 if t.dtype is F32 else F32
        yield Draft(f"scale_{other.name}", samples(3, 4), gains(4).of(other))
    elif t.is_lead:
        yield Draft("huge_mean", _far_from_zero(2, 8), gains(8), careful=True, silent=CANCELS)
    if t.is_lead:
        yield Draft("nan", *operands(_with_nan(6), WITH_A_TAIL), special=True)
    for name, x, length in cancelling_inputs(t, 16):  # RMSNormalization takes no mean off, so it binds
        yield (cancelling if has_bias else Draft)(name, *operands(x, length))


def group_cases(t: Target) -> Iterator[Draft]:
    yield Draft("default", *_by_channel(samples(2, 4, 2, 2), 4), num_groups=2)
    for s in pairwise(groups=(1, 2, 3, 6), rank=(3, 4, 5) if t.is_lead else (3,), epsilon=(None, 2), constant=(0, 1)):
        x, *parameters = _by_channel(samples(*{3: (2, 6, 4), 4: (1, 6, 2, 3), 5: (2, 6, 2, 1, 2)}[s.rank]), 6)
        parameters = [given.constant(bool(s.constant)) for given in parameters]
        yield Draft(s.name, x, *parameters, num_groups=s.groups, epsilon=s.epsilon)
    yield Draft("rank_2", *_by_channel(samples(3, 8), 8), num_groups=2)
    yield Draft("tails", *_by_channel(samples(1, 2, 35), 2), num_groups=2)
    yield Draft("empty_batch", *_by_channel(samples(0, 4, 2), 4), num_groups=2, special=True)
    for name, x in hard_inputs(t, 2, 4, 3):
        yield Draft(name, *_by_channel(x, 4), num_groups=2)
    for name, code in _stash_types(t):
        yield Draft(name, *_by_channel(samples(2, 4, 2), 4), num_groups=2, stash_type=code)
    yield Draft("reshaped", *_by_channel(samples(2, 4, 3), 4), num_groups=2).then(*_by_channel(samples(1, 6, 5), 6))
    for s in covering(t, _has_rare_stash):
        x = samples(2, 4, *{3: (3,), 4: (2, 2), 5: (2, 1, 2)}[s.rank])
        groups = {"one": 1, "several": 2, "each_channel": 4}[s.num_groups]
        yield Draft(s.name, *_by_channel(x, 4), num_groups=groups, **_common_options(s))
    if t.is_lead:
        far = _far_from_zero(1, 2, 8), values([1, 2]), values([0, 0])
        yield Draft("huge_mean", *far, num_groups=2, careful=True, silent=CANCELS)
        yield Draft("nan", *_by_channel(_with_nan(2, 3), 3), num_groups=3, special=True)
    for name, x, _ in cancelling_inputs(t, 2, 8):
        yield cancelling(name, *_by_channel(x, 8), num_groups=8)


def lp_cases(t: Target) -> Iterator[Draft]:
    yield Draft("default", samples(3, 4))
    for p in (1, 2):
        for axis in (0, 1, -1, -3) if t.is_lead else (1,):
            yield Draft(f"p_{p}_axis_{label(axis)}", samples(3, 3, 3), p=p, axis=axis, core=axis == 1)
        yield Draft(f"p_{p}_zero_norm", values([[0, 0, 0], [1, 0, -2]]), p=p)
        yield Draft(f"p_{p}_tails", small(2, 35, limit=2), p=p)
        yield Draft(f"p_{p}_rounding", signed(0.25, 4, 5, 3), p=p)
        if t.dtype is not F16:
            yield Draft(f"p_{p}_tiny", samples(2, 3, times=2.0**-50), p=p)
    for name, shape in {"vector": (5,), "one_element": (3, 1), "empty_batch": (0, 3), "empty_axis": (3, 0)}.items():
        yield Draft(name, samples(*shape))
    yield Draft("reshaped", samples(2, 3)).then(samples(4, 5))
    for s in covering(t):
        yield Draft(s.name, samples(*shape_at(s.rank)), p=s.p, axis=axis_at(s.axis, s.axis_negative, s.rank))


def mean_variance_cases(t: Target) -> Iterator[Draft]:
    # onnx's checker infers version 13 from a function body that takes only float32, and no default for axes.
    if t.version < 29 and not t.is_lead:
        return
    usual = [0, 2, 3] if t.version == 13 else None
    yield Draft("default", values([[[[-3, 1]], [[2, -2]]], [[[3, -1]], [[-4, 4]]]]), axes=usual)
    for axes in ([0], [1], [2], [0, 2], [2, 1], [0, 1, 2], [-1], [-3, 1]) if t.is_lead else ([1], [0, 2]):
        x = uniform(-2, 2, 4, 4, 4)
        yield Draft(f"axes_{label(axes)}", x, axes=axes, special=min(axes) < 0 and t.version < 11)
    yield Draft("images", samples(2, 3, 2, 2), axes=usual, core=True)
    yield Draft("rank_5", samples(2, 2, 2, 2, 2), axes=usual)
    yield Draft("empty_batch", samples(0, 4), axes=[1])
    yield Draft("no_axes", samples(2, 3), axes=[], special=t.version < 29)
    yield Draft("reshaped", samples(2, 2, 1, 2), axes=usual).then(samples(1, 3, 2, 3))
    yield Draft("tails", samples(2, 35), axes=[1])
    yield Draft("large_mean", samples(2, 6, plus=3000 if t.version >= 29 and t.dtype.bits > 16 else 20), axes=[1])
    yield Draft("small_variance", samples(2, 4, times=2.0**-14), axes=[1])
    if t.dtype is not F16 and t.version >= 13:
        yield Draft("variance_near_epsilon", samples(2, 4, times=2.0**-30), axes=[1])
        yield Draft("zeros", values(np.zeros((2, 4))), axes=[1])
    for name, x, _ in cancelling_inputs(t, 16) if t.version >= 13 else ():
        yield cancelling(name, x, axes=[1])
    if t.version >= 29:
        yield Draft("epsilon", samples(2, 4), axes=[1], epsilon=2)
        yield Draft("squares_beyond_f16", samples(2, 4, times=512), axes=[1])
    for s in covering(t, version=29):
        chosen = axes_at(s.axes, s.axes_negative, s.axes_unsorted, s.rank)
        yield Draft(s.name, distinct(*shape_at(s.rank)), axes=chosen, epsilon=2 if s.epsilon else None)


def _is_no_image(rank: int) -> bool:
    return rank != 4


def _has_an_even_window(size: str) -> bool:
    return size == "even"


def local_response_cases(t: Target) -> Iterator[Draft]:
    yield Draft("default", samples(2, 5, 2, 2, times=16), size=3)
    settings = pairwise(size=(1, 2, 3, 4, 5, 9) if t.is_lead else (2, 5), beta=(None, 0.5, 1), bias=(None, 2))
    for s in settings:
        yield Draft(s.name, samples(2, 6, 1, 2), size=s.size, alpha=s.size / 4, beta=s.beta, bias=s.bias)
    shapes = {"rank_3": (2, 4, 3), "rank_5": (1, 4, 2, 1, 2), "one_channel": (2, 1, 2, 2), "empty_batch": (0, 3, 2, 2)}
    for name, shape in (shapes | {"tails": (1, 3, 5, 7), "many_channels": (1, 19, 1, 2)}).items():
        yield Draft(name, samples(*shape), size=3, alpha=1.5)
    yield Draft("rounding", signed(0.25, 4, 1, 4, 2, 2), size=3, alpha=0.75, beta=0.6, bias=1.3, core=True)
    yield Draft("reshaped", samples(1, 3, 2, 2), size=3, alpha=1.5).then(samples(2, 5, 1, 3))
    if t.dtype.bits == 16:
        # It damps the sum's error. The power and the result are just below 2 and 8, where a step is least.
        yield Draft("small_beta", signed(14, 15.5, 1, 5, 2, 2), size=3, alpha=3 / 64, beta=0.25, bias=3, core=True)
    for s in covering(t, _is_no_image, _has_an_even_window):
        size = {"one": 1, "odd": 3, "even": 4}[s.size]
        options: dict[str, Any] = {
            "alpha": 0.75 if s.alpha else None,
            "beta": 0.5 if s.beta else None,
            "bias": 2 if s.bias else None,
        }
        yield Draft(s.name, samples(2, 6, *shape_at(s.rank - 2), times=1 if s.alpha else 32), size=size, **options)


_LARGE_IMAGES = [
    (1, 64, 28, 28),
    (2, 19, 33, 35),
    (1, 131, 9, 11),
    (1, 3, 131, 67),
    (1, 1025, 3, 7),
    (1, 2, PAST_16_BITS),
]


def outliers(dtype: DType, shape: Sequence[int], axes: Sequence[int], is_stashed: bool = True) -> Input:
    """A few elements make up the variance, so that each one's loss shows in all the results."""
    if is_stashed or dtype.bits > 16:
        return spiky(scaled(small(*shape, limit=1), 64), signed(0.25, 1, *shape), axes, by_type(dtype, 32, 12, 4))

    def balanced(marks: Array) -> Array:
        """The moments may be summed in 16 bits, so the other elements must be zero, and the mean too."""
        rows = marks.reshape(*marks.shape[: axes[0]], -1) if len(axes) > 1 else marks
        return (4 * rows * (-1) ** np.cumsum(rows, axes[0])).reshape(marks.shape)

    return spiky(integers(1, 1, *shape), 0, axes, by_type(dtype, 0, 8, 4)).changed(balanced)


def large_gains(*shape: int) -> Input:
    return signed(0.5, 2, *shape)


def large_shifts(*shape: int) -> Input:
    return signed(0.002, 0.03, *shape)


def large_over_the_last_axes(t: Target) -> Iterator[Draft]:
    shapes: list[tuple[int, ...]] = [(16, size) for size in (AWKWARD[2:] if t.has("B") else FEW)]
    shapes += [(1, 64, 768), (1, 1, 4096), (2, PAST_16_BITS), (1025, 37), (4097, 9), (3, 19, 33, 35)]
    for number, shape in enumerate(shapes):
        axis = 1 if len(shape) == 4 else len(shape) - 1
        how, gain = held(large_gains(*shape[axis:]), number % 3 > 0)
        shift = [large_shifts(*shape[axis:]).constant(gain.is_constant)] * (t.has("B") and number % 4 > 0)
        x = outliers(t.dtype, shape, range(axis, len(shape)))
        yield Draft(
            f"{shapes_label(shape)}_{how}",
            x,
            gain,
            *shift,
            axis=axis,
            outputs=3 if t.has("B") and number % 5 == 4 else 1,
        )
    if t.is_lead:
        yield Draft("rounding", uniform(-1, 3, 37, 1025), large_gains(1025))


def large_instance(t: Target) -> Iterator[Draft]:
    for shape in (each for each in _LARGE_IMAGES if can_count(t.dtype, each, range(2, len(each)))):
        x = outliers(t.dtype, shape, range(2, len(shape)), is_stashed=False)
        yield Draft(shapes_label(shape), x, large_gains(shape[1]).constant(), large_shifts(shape[1]).constant())


def large_group(t: Target) -> Iterator[Draft]:
    for shape, groups in (((1, 320, 16, 16), 32), ((2, 57, 17, 19), 3), ((1, 1026, 5, 7), 2), ((1, 4, 131, 257), 2)):
        x = outliers(t.dtype, (shape[0], groups, shape[1] // groups, *shape[2:]), (2, 3, 4))
        parameters = large_gains(shape[1]).constant(), large_shifts(shape[1]).constant()
        yield Draft(shapes_label(shape), x.changed(methodcaller("reshape", shape)), *parameters, num_groups=groups)


def large_batch(t: Target) -> Iterator[Draft]:
    for number, shape in enumerate([*_LARGE_IMAGES, (67, 1025)]):
        size = shape[1]
        parameters = large_gains(size), large_gains(size), dense(t.dtype, size), choice([0.25, 1, 4], size)
        x, is_constant = integers(-9, 9, *shape), number % 3 > 0
        yield Draft(shapes_label(shape), x, *(each.constant(is_constant) for each in parameters))


def large_lp(t: Target) -> Iterator[Draft]:
    for number, (name, shape, axis) in enumerate(along_one_axis()):
        if number % 2 == 0:
            yield Draft(name, outliers(t.dtype, shape, (axis,), is_stashed=False), axis=axis, p=1 + (number % 4 == 0))


def large_local_response(t: Target) -> Iterator[Draft]:
    for shape in ((1, 96, 27, 27), (2, 257, 5, 7)):
        yield Draft(shapes_label(shape), small(*shape), size=5, alpha=2.5, beta=0.75)
