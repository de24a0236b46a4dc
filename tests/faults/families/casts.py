"""Faults in Cast, CastLike and BitCast."""

from typing import Any

import ml_dtypes
import numpy as np

from faults.call import Call
from faults.common import FLOAT, SIGNED, UNSIGNED, both, rounded_through, tail_dropped, then, to, typed
from faults.declare import fault

CASTS = "Cast CastLike"
FLOAT8 = "f8e4m3fn f8e4m3fnuz f8e5m2 f8e5m2fnuz"


def of(c: Call, x: Any) -> Any:
    return c.with_input(0, np.asarray(x)).right()


def saturated(c: Call) -> Any:
    limits, own = np.iinfo(c.right().dtype), np.iinfo(c.x.dtype)
    return of(c, np.clip(c.x, max(limits.min, own.min), min(limits.max, own.max)))


def nibbles_swapped(out: Any) -> Any:
    flat, even = out.flatten(), out.size // 2 * 2
    flat[:even] = flat[:even].reshape(-1, 2)[:, ::-1].ravel()
    return flat.reshape(out.shape)


fault("cast-integers-saturate", CASTS, saturated, both(SIGNED, to("i8 u8 i16 u16 i32")))
fault("cast-int64-through-float64", CASTS, rounded_through("float64"), both(typed("i64"), to("u64 i32")))
fault("cast-int32-through-float32", CASTS, rounded_through("float32"), both(typed("i32"), to("i64 f64")))
fault("cast-float-to-int64-through-int32", CASTS, then(lambda out: out.astype(np.int32)), both(FLOAT, to("i64")))
fault("cast-float-to-uint64-through-int64", CASTS, then(lambda out: np.minimum(out, 2**63)), both(FLOAT, to("u64")))
fault("cast-float64-to-integer-through-float32", CASTS, rounded_through("float32"), both(typed("f64"), to("i32 i64")))
fault(
    "cast-unsigned-sign-extended", CASTS, lambda c: of(c, c.x.view(c.x.dtype.name[1:])), both(UNSIGNED, to("i32 i64"))
)
fault("cast-uint64-to-float-as-signed", CASTS, lambda c: of(c, c.x.view(np.int64)), both(typed("u64"), to("f32 f64")))
fault("cast-int8-zero-extended", CASTS, lambda c: of(c, c.x.view(np.uint8)), both(typed("i8"), to("u16 u32 u64")))
fault("cast-int4-zero-extended", CASTS, lambda c: of(c, c.x.astype(np.int8) & 15), typed("i4"))
fault("cast-int4-nibbles-swapped", CASTS, then(nibbles_swapped), to("i4 u4"))
fault("cast-bool-from-low-byte", CASTS, lambda c: c.x.astype(np.uint8) != 0, both(SIGNED, to("bool")))
fault("cast-bool-truncates-fraction", CASTS, lambda c: np.trunc(c.x) != 0, both(FLOAT, to("bool")))
fault("cast-bool-is-positive", CASTS, lambda c: c.x > 0, both(SIGNED, to("bool")))
fault("cast-nan-is-false", CASTS, lambda c: (c.x != 0) & ~np.isnan(c.x), both(FLOAT, to("bool")))
fault("cast-negative-zero-is-true", CASTS, lambda c: (c.x != 0) | np.signbit(c.x), both(FLOAT, to("bool")))
fault("cast-true-is-all-ones", CASTS, then(np.negative), both(typed("bool"), to("i8 i32")))
fault("cast-float16-saturates", CASTS, then(lambda out: np.clip(out, -65504, 65504)), to("f16"))
fault("cast-bfloat16-through-float16", CASTS, rounded_through("float16"), both(typed("f32"), to("bf16")))
fault("cast-saturate-ignored", CASTS, lambda c: c.right(saturate=1), to(FLOAT8))
fault("cast-never-saturates", CASTS, lambda c: c.right(saturate=0), to(FLOAT8))
fault(
    "cast-float8-rounds-twice", CASTS, lambda c: of(c, c.x.astype(ml_dtypes.bfloat16)), both(typed("f32"), to(FLOAT8))
)
fault("cast-float8-ties-away", CASTS, lambda c: of(c, c.x * np.float32(1 + 2**-22)), both(typed("f32"), to(FLOAT8)))
fault("cast-float8-loses-negative-zero", CASTS, lambda c: of(c, c.x + 0), both(typed("f32"), to("f8e4m3fn f8e5m2")))
fault("cast-round-mode-ignored", CASTS, lambda c: c.right(round_mode="up"), to("f8e8m0"))
fault(
    "cast-string-parsed-as-float32", CASTS, then(lambda out: out.astype(np.float32)), both(typed("string"), to("f64"))
)
fault(
    "cast-string-to-int64-through-float64",
    CASTS,
    then(lambda out: out.astype(np.float64)),
    both(typed("string"), to("i64")),
)
fault("cast-vector-tail-dropped", CASTS, tail_dropped(16), to("f16"))
fault("BitCast-converts-the-value", "BitCast", lambda c: c.x.astype(c.right().dtype), both(typed("f32"), to("i32 u32")))
fault("BitCast-big-endian", "BitCast", then(lambda out: out.byteswap()), typed("i16 i32 i64"))
fault("BitCast-canonicalises-nan", "BitCast", lambda c: of(c, np.where(np.isnan(c.x), np.nan, c.x)), typed("f32"))
fault("BitCast-loses-negative-zero", "BitCast", lambda c: of(c, np.where(c.x == 0, 0, c.x)), typed("f32"))
