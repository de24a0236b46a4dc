"""The cases of Attention."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.inputs import Input, Random, integers, ints, lazily, signed, small, trimmed, uniform, values
from onnx_conform.operators.large import PAST_16_BITS, dealt
from onnx_conform.operators.pairwise import covering, label, pairwise
from onnx_conform.support.caching import cached_property
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import BOOL, DType
from onnx_conform.values.tensors import Array


def _mask(kind: str, *shape: int) -> Input:
    """`bool` and `inf` hide some keys, but never the first. With `_row`, the first query sees none."""

    def draw(random: Random, dtype: DType) -> Any:
        keeps = (random.permutation(math.prod(shape)) % 3 > 0).reshape(shape)
        keeps[..., 0] = True
        if kind.endswith("_row"):
            keeps[..., 0, :] = False
        if dtype is dtypes.BOOL:
            return keeps
        return np.where(keeps | (kind == "float"), random.randint(-4, 5, shape) / 2, -np.inf)

    return Input(draw, dtypes.BOOL if kind.startswith("bool") else None)


def _far_apart(*shape: int) -> Input:
    """Values that are large and small in turn, so that weight which is lost, or goes to another key, shows."""
    is_large = np.indices(shape).sum(0) % 2 == 0
    return uniform(2, 4, *shape).changed(lambda array: np.where(is_large, array, array / 16))


def _coarse_queries(size: int, *shape: int) -> Input:
    """One query of each sample reads only the keys' rank, and so picks one key. Only there is the bound within 5%.

    The others have zeros, as a score's bound grows with its terms' total.
    """
    index = np.indices(shape)
    sharp = np.where(index[-1] % size == 0, 128, 0)
    is_kept = (index[-1] + index[-2]) % 2
    return small(*shape, limit=1).changed(lambda signs: np.where(index[0] == index[-2], sharp, signs * is_kept))


def _coarse_keys(size: int, is_past: bool, *shape: int) -> Input:
    """The first element of each is its rank, which no other key shares."""
    index = np.indices(shape)
    ranks = np.array([0.25, -0.75, 0.75] if is_past else [0.5, -1, 1, -0.5, 0])
    by_head = ranks[(index[:-1].sum(0) + index[-1] // size) % len(ranks)]
    return small(*shape, limit=1).changed(lambda signs: np.where(index[-1] % size == 0, by_head, signs))


def _inputs(
    t: Target,
    heads: tuple[int, int] = (2, 2),
    lengths: tuple[int, int] = (3, 4),
    sizes: tuple[int, int] = (4, 3),
    batch: int = 2,
    packed: bool = False,
    mask: Input | None = None,
    past: int | None = None,
    nonpad: Input | None = None,
    sharp: bool = True,
) -> list[Input | None]:
    """The pairs are for Q and K, but `sizes` for K and V. In 16 bits, scores have few digits and V cannot cancel."""

    def drawn(name: str, count: int, length: int, is_past: bool = False) -> Input:
        size = sizes[name == "V"]
        shape = (batch, length, count * size) if packed and not is_past else (batch, count, length, size)
        if t.dtype.bits > 16:
            return signed(0.125, 1.5, *shape)
        if name == "Q":
            return _coarse_queries(size, *shape) if sharp else small(*shape, limit=1)
        return _coarse_keys(size, is_past, *shape) if name == "K" else _far_apart(*shape)

    inputs = [drawn("Q", heads[0], lengths[0]), *(drawn(name, heads[1], lengths[1]) for name in "KV"), mask]
    inputs += [None if past is None else drawn(name, heads[1], past, is_past=True) for name in "KV"] + [nonpad]
    return trimmed(inputs)


def _case(t: Target, name: str, shaping: dict[str, Any] | None = None, **options: Any) -> Draft:
    shaping = shaping or {}
    usual: dict[str, Any] = {"outputs": 1 if shaping.get("past") is None else 3}
    if shaping.get("packed"):
        usual["q_num_heads"], usual["kv_num_heads"] = shaping.get("heads", (2, 2))
    return Draft(name, *_inputs(t, **shaping), **usual | options)


@cache
def _settings(version: int) -> list[Any]:
    return list(
        pairwise(
            packed=(False, True),
            heads=("mha", "gqa", "mqa"),
            mask=(None, "bool", "float"),
            cache=(None, "past", "nonpad") if version >= 24 else (None, "past"),
            causal=(False, True),
            softcap=(False, True),
            scale=(None, 0.25),
            window=(None, (1, -1), (-1, 1), (1, 0)) if version >= 25 else (None,),
        )
    )


def _combined(t: Target) -> Iterator[Draft]:
    for s in _settings(t.version)[: None if t.is_lead else 6]:
        shaping = {
            "packed": s.packed,
            "heads": {"mha": (2, 2), "gqa": (4, 2), "mqa": (3, 1)}[s.heads],
            "lengths": (3, 3 if s.cache == "past" else 5),
            "sizes": (4, 2),
            "mask": s.mask and _mask(s.mask, 3, 5),
            "past": 2 if s.cache == "past" else None,
            "nonpad": ints([4, 3]).fed() if s.cache == "nonpad" else None,
        }
        window = dict(zip(("left_window_size", "right_window_size"), s.window or ()))
        softcap = 1.5 if s.softcap else None
        yield _case(t, s.name, shaping, is_causal=s.causal or None, softcap=softcap, scale=s.scale, **window)


def _has_no_past(present: bool, past: bool) -> bool:
    return present and not past


def _is_rarely_run(softmax_precision: str) -> bool:
    return softmax_precision not in ("absent", "f32")


def _paired(t: Target) -> Iterator[Draft]:
    has_every_factor = t.has("left_window_size")  # not in an older onnx's newest version
    for s in covering(t, _has_no_past, _is_rarely_run) if has_every_factor else ():
        shaping = {
            "packed": s.rank == 3,
            "heads": {"equal": (2, 2), "grouped": (4, 2), "one_shared": (3, 1)}[s.heads],
            "lengths": (3, 3 if s.past else 5),
            "sizes": (4, 2),
            "mask": None if s.attn_mask == "absent" else _mask("bool" if s.attn_mask == "bool" else "float", 3, 5),
            "past": 2 if s.past else None,
            "nonpad": ints([4, 3]).fed() if s.nonpad_kv_seqlen else None,
        }
        windows = {"unbounded": None, "zero": 0, "positive": 1}
        yield _case(
            t,
            s.name,
            shaping,
            outputs=(True, s.present, s.present, s.qk_matmul_output),
            special=_has_no_past(s.present, s.past),
            is_causal=s.is_causal or None,
            softcap=1.5 if s.softcap else None,
            scale=0.75 if s.scale else None,
            left_window_size=windows[s.left_window_size],
            right_window_size=windows[s.right_window_size],
            qk_matmul_output_mode=s.qk_matmul_output_mode or None,
            softmax_precision=None if s.softmax_precision == "absent" else dtypes.by_name(s.softmax_precision).code,
        )


def _masked(t: Target) -> Iterator[Draft]:
    # Batch and heads are equal in number, so a mask that is aligned to the wrong one still fits.
    for at, shape in enumerate([(4,), (1, 4), (2, 3, 4), (2, 1, 1, 4), (1, 2, 3, 4), (2, 1, 3, 4), (2, 2, 3, 4)]):
        for kind in ("bool", "float"):
            mask = _mask(kind, *shape).constant(at % 2 == (kind == "bool"))
            yield _case(t, f"{kind}_mask_{label(shape)}", {"mask": mask})
    yield _case(t, "mask_by_query_head", {"heads": (4, 2), "mask": _mask("float", 2, 4, 3, 4)})
    yield _case(t, "mask_of_one_column", {"mask": _mask("float", 3, 1)}, special=t.version >= 24)
    yield _case(t, "integer_mask", {"mask": small(3, 4).of(dtypes.I32)}, special=True)
    yield _case(t, "softcap_before_mask", {"mask": _mask("inf", 3, 4)}, softcap=0.5)
    yield _case(t, "mask_and_causal_hide_a_row", {"mask": values([[0, 1, 1, 1]] * 3).of(dtypes.BOOL)}, is_causal=1)
    yield _case(t, "finite_mask_hides_nothing", {"mask": values([[-128] * 4, [-128, 0, 0, 0], [0] * 4])})
    for mode in range(4):
        for name, kind, options in (("float", "float", {"softcap": 1.5}), ("causal", "bool_row", {"is_causal": 1})):
            shaping = {"heads": (4, 2), "past": 2, "lengths": (3, 3), "mask": _mask(kind, 3, 5), "packed": mode % 2}
            yield _case(t, f"qk_mode_{mode}_{name}", shaping, outputs=4, qk_matmul_output_mode=mode, **options)
    if t.has("nonpad_kv_seqlen"):
        for kind in ("bool", "float"):
            yield _case(t, f"short_{kind}_mask", {"mask": _mask(kind, 3, 2)})
        yield _case(t, "short_mask_nonpad", {"mask": _mask("float", 3, 3), "nonpad": ints([2, 3])})
        yield _case(t, "nonpad_0", {"nonpad": ints([0, 4]).fed()})
        yield _case(t, "negative_offset", {"nonpad": ints([1, 4]).fed()}, is_causal=1)
        yield _case(t, "nonpad_decode", {"lengths": (1, 6), "nonpad": ints([2, 5]).fed()}, is_causal=1)
    if t.has("left_window_size"):
        for left, right in ((0, 0), (0, -1), (-1, 0), (2, 1), (9, 9)):
            window = {"left_window_size": left, "right_window_size": right}
            yield _case(t, f"window_{label((left, right))}_more_queries", {"lengths": (6, 4)}, **window)


def _edges(t: Target) -> Iterator[Draft]:
    for name, lengths in {"square": (4, 4), "more_keys": (2, 5), "more_queries": (5, 2), "one_query": (1, 4)}.items():
        yield _case(t, f"causal_{name}", {"lengths": lengths}, is_causal=1)
    yield _case(t, "causal_decode", {"lengths": (1, 1), "past": 4}, is_causal=1)
    yield _case(t, "causal_past_more_keys", {"lengths": (2, 4), "past": 1}, is_causal=1)
    yield _case(t, "empty_past", {"past": 0})
    yield _case(t, "present_without_past", outputs=3, special=True)
    yield _case(t, "empty_batch", {"batch": 0})
    yield _case(t, "no_queries", {"lengths": (0, 4)})
    yield _case(t, "tails", {"batch": 1, "lengths": (19, 35), "sizes": (17, 9)})
    yield _case(t, "scale_3", scale=3.0)
    yield _case(t, "scale_0", scale=0.0)
    yield _case(t, "negative_scale", scale=-0.5, special=True)
    yield Draft("value_f16", *_inputs(t)[:2], uniform(1, 4, 2, 2, 4, 3).of(dtypes.F16), special=True)
    reshaped = _case(t, "reshaped", {"past": 2}, is_causal=1)
    yield reshaped.then(*_inputs(t, lengths=(1, 1), past=6, batch=1)).then(*_inputs(t, lengths=(5, 5), past=1, batch=3))


def attention_cases(t: Target) -> Iterator[Draft]:
    # With a scale of 1 or 1/4 no float32 constant is rounded, so float64 is held to its own precision.
    yield _case(t, "plain", {"lengths": (3, 3)}, scale=0.25)
    yield _case(t, "default_scale", {"sizes": (3, 2), "packed": True}, core=True)
    yield _case(t, "causal_past", {"lengths": (2, 2), "past": 2, "heads": (4, 2)}, is_causal=1, core=True)
    for kind in ("bool_row", "inf_row"):
        yield _case(t, f"hidden_{kind}", {"mask": _mask(kind, 3, 4)}, scale=1.0, core=kind == "bool_row")
    # Q times K overflows float16 unless each is scaled first, and exp overflows unless the maximum is taken off.
    query = values([[[[512, 512], [-512, 512] if t.dtype.bits == 16 else [512, 512]]]])
    key = values([[[[512, 448], [-512, 64], [448, 512], [448, 448]]]])
    yield Draft("large_scores", query, key, uniform(1, 4, 1, 1, 4, 3), scale=2.0**-12, core=True)
    for precision in dtypes.FLOATS:
        if t.is_lead or precision is dtypes.F32:
            shaping = {"past": 1, "lengths": (2, 2), "sharp": False}
            options = {"softmax_precision": precision.code, "qk_matmul_output_mode": 3, "outputs": 4}
            yield _case(t, f"softmax_in_{precision.name}", shaping, scale=0.25, **options)
    yield from _combined(t)
    yield from _paired(t)
    if t.is_lead:
        yield from _masked(t)
        yield from _edges(t)


@dataclass(frozen=True)
class Context:
    queries: int
    keys: int  # with those of the past
    heads: int = 2
    key_heads: int = 2
    size: int = 64
    is_causal: bool = False
    has_past: bool = False
    is_packed: bool = False
    is_padded: bool = False  # a mask hides the last keys

    @property
    def visible(self) -> int:
        return self.keys * 3 // 4 if self.is_padded else self.keys

    @cached_property
    def k(self) -> Array:
        return 1 - 2 * Random(self.keys).randint(0, 2, (1, self.key_heads, self.keys, self.size), np.int64)

    @property
    def q(self) -> Array:
        pairs = dealt(Random(self.queries), self.heads * self.queries, self.visible, 2).reshape(self.heads, -1, 2)
        if self.is_causal:
            newest = np.arange(self.queries) + (self.keys - self.queries) * self.has_past
            pairs[..., 1] = newest
            pairs[..., 0] %= newest + 1
        key_head = np.arange(self.heads) // (self.heads // self.key_heads)
        return self.k[:, key_head[:, None, None], pairs].sum(3)


_CONTEXTS = {
    "encoder": Context(128, 128, 6, 6),
    "encoder_packed": Context(197, 197, 3, 3, is_packed=True),
    "encoder_padded": Context(131, 131, 3, 3, is_padded=True),
    "prefill": Context(257, 257, 4, 2, is_causal=True),
    "prefill_long": Context(521, 521, 1, 1, is_causal=True),
    "prefill_continued": Context(37, 1025, is_causal=True, has_past=True),
    "decoding_step": Context(1, 2053, 32, 2, has_past=True),
    "decoding_step_past_65535": Context(1, PAST_16_BITS, 4, 1, 32),
    "wide_heads": Context(65, 257, size=128),
    "odd_heads": Context(63, 255, 3, 1, 80),
    "many_heads": Context(17, 37, 67, 67, 32),
    "many_queries": Context(1025, 77, 1, 1, 40),
    **{f"cross_{keys}": Context(19, keys, 2, 1) for keys in (63, 65, 521, 1023, 4097)},
}


def _large_draft(t: Target, name: str, context: Context) -> Draft:
    def laid_out(x: Array) -> Array:
        return x.swapaxes(1, 2).reshape(1, x.shape[2], -1) if context.is_packed else x

    def of_values(length: int) -> Input:
        return integers(1, 9, 1, context.key_heads, length, context.size)  # of one sign, so that two cannot cancel

    past = (context.keys - context.queries) * context.has_past
    inputs: list[Input | None] = [
        lazily(lambda: laid_out(context.q)),
        lazily(lambda: laid_out(context.k[:, :, past:])),
        of_values(context.keys - past).changed(laid_out),
    ]
    if context.is_padded:
        inputs.append(values(np.tile(np.arange(context.keys) < context.visible, (context.queries, 1))).of(BOOL))
    if past:
        inputs += [None, lazily(lambda: context.k[:, :, :past]), of_values(past)]
    heads: dict[str, Any] = (
        {"q_num_heads": context.heads, "kv_num_heads": context.key_heads} if context.is_packed else {}
    )
    # In 16 bits the other keys must weigh nothing, or the bound of their sum would hide the two.
    scale = 1 if t.dtype.bits == 16 else 0.5 if context.size < 64 else None
    return Draft(name, *inputs, outputs=3 if past else 1, is_causal=int(context.is_causal), scale=scale, **heads)


def large_attention(t: Target) -> Iterator[Draft]:
    return (
        _large_draft(t, name, context)
        for name, context in _CONTEXTS.items()
        if t.is_lead or context.keys < PAST_16_BITS
    )
