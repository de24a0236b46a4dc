"""The data and the cases that MultiHeadAttention, Attention and QAttention share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.operators.contrib.attention.factors import BIAS_FORMS
from onnx_conform.operators.contrib.attention.scenes import (
    Scene,
    Step,
    decoding,
    int32,
    offsets,
    step,
    strongest_lure,
    unusual_scale,
)
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.drawing import Draw
from onnx_conform.operators.inputs import Input
from onnx_conform.values.dtypes import BF16, F16
from onnx_conform.values.tensors import Array

MASK_FORMS = ("lengths", "by_key", "by_query", "offsets", "ends_and_starts")
PROMPT, CONTINUED, TOKEN = step(5), step(3, 3), step(1, 5)


@dataclass
class PaddedScene(Scene):
    """All batch entries take the same steps, and a mask hides their padding.

    mask: one of MASK_FORMS, or a raw mask that is `left_padded` or has an `empty_entry`.
    """

    mask: str = "absent"
    mask_filter_value: float | None = None

    def __post_init__(self) -> None:
        self.key_heads = self.heads

    def options(self) -> dict[str, Any]:
        has_blind_queries = self.mask == "empty_entry" or (self.is_causal and self.mask in _LEFT_PADDED)
        return {
            "unidirectional": 1 if self.is_causal else None,
            "mask_filter_value": self.mask_filter_value,
            "special": has_blind_queries or self.cache == "shared",
        }

    def masking(self, step: Step) -> tuple[Input | None, Array]:
        """The mask, and the keys that each query sees."""
        keys, entries = int(step.total.max()), np.arange(self.batch)
        columns, visible = np.arange(keys), np.ones((self.batch, step.length, keys), bool)
        if self.is_causal:
            visible = np.tril(visible, keys - step.length)
        if self.mask == "absent":
            return None, visible
        ends = np.maximum(keys - (2 - entries) % 3 * max(keys // 5, 1), 1)
        starts = np.minimum((entries + 1) % 3, ends - 1) * (self.mask in _LEFT_PADDED)
        ends = {"left_padded": keys + 0 * ends, "empty_entry": ends * (entries > 0)}.get(self.mask, ends)
        kept = ((columns >= starts[:, None]) & (columns < ends[:, None]))[:, None]
        if self.mask in ("by_key", "by_query"):
            shape = (self.batch, step.length if self.mask == "by_query" else 1, keys)
            kept = (self.random.permutation(np.prod(shape)).reshape(shape) % 3 > 0) | (columns == 0)
        starts_of_entries = [entry * length for length in (step.length, keys) for entry in range(self.batch + 1)]
        forms = {
            "lengths": ends,
            "ends_and_starts": [*ends, *starts],
            "offsets": [*ends, *starts_of_entries],
            "by_query": kept,
        }
        return int32(np.asarray(forms.get(self.mask, kept[:, 0]), np.int64)), visible & kept


_LEFT_PADDED = ("ends_and_starts", "left_padded")
Make = Callable[..., PaddedScene]  # takes a name, steps and a scene's keywords


def lowest_filter(t: Target) -> float:
    """The mask_filter_value that exporters write."""
    return -formats.largest(t.dtype)


def masked_cases(t: Target, make: Make, forms: tuple[str, ...]) -> Iterator[Draft]:
    for form in forms:
        yield make(f"mask_{form}", PROMPT, mask=form).draft()
    yield make("unidirectional", PROMPT, is_causal=True).draft()
    yield make("unidirectional_mask_by_key", PROMPT, is_causal=True, mask="by_key").draft()
    yield make("scale", PROMPT, scale=unusual_scale(t)).draft()
    yield make("continued", CONTINUED, cache="growing", is_causal=True).draft()
    yield make("decoding_growing", *decoding(step(3), 1, 1, 1), cache="growing", is_causal=True).draft()
    if t.is_lead:
        steps = decoding(step(4, batch=3), 1, 1)
        yield make("decoding_left_padded", *steps, cache="growing", is_causal=True, mask="left_padded").draft()
        yield make("past_without_unidirectional", CONTINUED, cache="growing").draft()
        yield make("mask_hides_an_entry", PROMPT, mask="empty_entry").draft()
        yield make("mask_lengths_of_one_entry", step(5, batch=1), mask="lengths").draft()
        yield make("mask_lengths_square", step(3, batch=3), mask="lengths").draft()
        yield make("weak_mask_filter_value", PROMPT, mask="by_key", mask_filter_value=-2).draft(special=True)
        yield make("negative_scale", PROMPT, scale=-0.37).draft()
        yield make("scale_0", PROMPT, scale=0).draft(special=True)
        yield make("one_head_of_one", PROMPT, heads=1, size=1).draft()
        for size in (3, 10):
            yield make(f"head_size_{size}", CONTINUED, size=size, cache="growing").draft()


def biased_cases(t: Target, make: Make) -> Iterator[Draft]:
    for form in BIAS_FORMS[1 : None if t.is_lead else 2]:
        yield make(f"attention_bias_{form}", PROMPT, attention_bias=form).draft()
    yield make("value_size", PROMPT, value_size=8).draft()
    yield make("decoding_shared", *decoding(step(3), 1, 1, 1), cache="shared", is_causal=True).draft()
    if t.dtype is not BF16:
        for name, value in {"infinity": -np.inf, "lowest": lowest_filter(t)}.items():
            options = {"attention_bias": "whole", "bias_hides": value, "is_causal": name == "lowest"}
            yield make(f"attention_bias_of_{name}", PROMPT, **options).draft()


def large_score_cases(t: Target, make: Make, forms: tuple[str, ...]) -> Iterator[Draft]:
    """Nothing outweighs `unidirectional`. Padding is hidden only as far as mask_filter_value reaches."""
    yield make("sparse_keys", step(3), is_sparse=True).draft()
    lured = {"lure": strongest_lure(t)}
    yield make("large_future_scores", PROMPT, is_causal=True, **lured).draft()
    yield make("large_future_scores_after_a_past", CONTINUED, is_causal=True, cache="growing", **lured).draft()
    for form in forms if t.is_lead else forms[:2]:
        if t.dtype is not BF16:  # whose scores are too rough to stay below it
            yield make(f"mask_{form}_scores_below_the_filter", PROMPT, mask=form, lure=176**2).draft()
        filtered = {"mask": form, "mask_filter_value": lowest_filter(t)}
        yield make(f"mask_{form}_large_scores_lowest_filter", PROMPT, **filtered, **lured).draft()
    for name, offset in offsets(t).items():
        yield make(f"unidirectional_{name}", PROMPT, is_causal=True, offset=offset).draft()
        if t.dtype is not F16:
            filtered = {"mask": "by_key", "mask_filter_value": lowest_filter(t)}
            yield make(f"mask_{name}_lowest_filter", PROMPT, offset=offset, **filtered).draft()


def paired_options(t: Target, s: Any, cache: str) -> tuple[Step, dict[str, Any]]:
    """The step and the scene's keywords for the factors that all three have."""
    taken = step(1 if s.one_token else 3 if cache != "absent" else 5, 4 * (cache != "absent"))
    return taken, {
        "cache": cache,
        "mask": s.mask,
        "mask_filter_value": -1e9 if s.mask_filter_value else None,
        "is_causal": bool(s.unidirectional),
        "scale": unusual_scale(t) if s.scale else None,
    }


def drawn_options(d: Draw, forms: tuple[str, ...]) -> tuple[Step, dict[str, Any]]:
    batch, length, _ = d.shape
    d.require(all(d.shape))
    held = d.between(1, 6) if d.chance(0.3) else 0
    return step(length, held, batch=batch), {
        "cache": "growing" if held else "absent",
        "mask": d.pick(*forms) if d.chance(0.5) else "absent",
        "is_causal": d.chance(0.4),
        "scale": d.pick(None, None, 1, 0.37),
        "attention_bias": d.pick(*BIAS_FORMS) if d.chance(0.3) else "absent",
    }
