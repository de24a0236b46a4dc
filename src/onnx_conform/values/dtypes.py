"""The one table of ONNX element types. It imports nothing heavy, so any process can use it."""

from dataclasses import dataclass
from typing import Literal

from onnx_conform.support.caching import cached_property
from onnx_conform.support.errors import ConformError, suggest

Kind = Literal["float", "int", "uint", "bool", "complex", "string"]


@dataclass(frozen=True)
class FloatFormat:
    """`specials` says which codes are not numbers.

    ieee: the top exponent holds infinities and NaNs. fn: only the all-ones code is NaN.
    fnuz: the code of -0 is NaN. none: every code is a number. e8m0: unsigned powers of two and NaN.
    """

    exponent_bits: int
    fraction_bits: int
    bias: int
    specials: Literal["ieee", "fn", "fnuz", "none", "e8m0"] = "ieee"


@dataclass(frozen=True, eq=False)
class DType:
    name: str
    code: int  # TensorProto.DataType
    onnx_name: str
    numpy_name: str  # in numpy or ml_dtypes
    kind: Kind
    bits: int
    iree: str | None
    format: FloatFormat | None = None

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return by_name, (self.name,)

    @cached_property
    def is_float(self) -> bool:
        return self.kind == "float"

    @cached_property
    def is_inexact(self) -> bool:
        """A float or a complex type, whose values are rounded and so may have a tolerance."""
        return self.kind in ("float", "complex")

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @cached_property
    def is_native(self) -> bool:
        """Whether numpy has this type without ml_dtypes."""
        return self.kind == "string" or (self.name != "bf16" and self.bits >= (16 if self.is_float else 8))

    @cached_property
    def storage(self) -> str:
        """The numpy type that holds one element: itself, or its bit pattern as an unsigned integer."""
        return self.numpy_name if self.is_native else f"uint{max(self.bits, 8)}"

    @cached_property
    def precision(self) -> int:
        """Significand bits, the hidden one included."""
        assert self.format is not None
        return self.format.fraction_bits + 1

    def byte_size(self, elements: int) -> int:
        return (elements * self.bits + 7) // 8


_F = FloatFormat
# IREE's integers are signless: it rejects `ui8` and `si8` as expected outputs.
ALL = (
    F32 := DType("f32", 1, "float", "float32", "float", 32, "f32", _F(8, 23, 127)),
    F64 := DType("f64", 11, "double", "float64", "float", 64, "f64", _F(11, 52, 1023)),
    F16 := DType("f16", 10, "float16", "float16", "float", 16, "f16", _F(5, 10, 15)),
    BF16 := DType("bf16", 16, "bfloat16", "bfloat16", "float", 16, "bf16", _F(8, 7, 127)),
    I8 := DType("i8", 3, "int8", "int8", "int", 8, "i8"),
    I16 := DType("i16", 5, "int16", "int16", "int", 16, "i16"),
    I32 := DType("i32", 6, "int32", "int32", "int", 32, "i32"),
    I64 := DType("i64", 7, "int64", "int64", "int", 64, "i64"),
    U8 := DType("u8", 2, "uint8", "uint8", "uint", 8, "i8"),
    U16 := DType("u16", 4, "uint16", "uint16", "uint", 16, "i16"),
    U32 := DType("u32", 12, "uint32", "uint32", "uint", 32, "i32"),
    DType("u64", 13, "uint64", "uint64", "uint", 64, "i64"),
    BOOL := DType("bool", 9, "bool", "bool", "bool", 8, "i1"),
    STRING := DType("string", 8, "string", "object", "string", 0, None),
    DType("c64", 14, "complex64", "complex64", "complex", 64, "cf64"),
    DType("c128", 15, "complex128", "complex128", "complex", 128, "cf128"),
    DType("f8e4m3fn", 17, "float8e4m3fn", "float8_e4m3fn", "float", 8, "f8E4M3FN", _F(4, 3, 7, "fn")),
    DType("f8e4m3fnuz", 18, "float8e4m3fnuz", "float8_e4m3fnuz", "float", 8, "f8E4M3FNUZ", _F(4, 3, 8, "fnuz")),
    DType("f8e5m2", 19, "float8e5m2", "float8_e5m2", "float", 8, "f8E5M2", _F(5, 2, 15)),
    DType("f8e5m2fnuz", 20, "float8e5m2fnuz", "float8_e5m2fnuz", "float", 8, "f8E5M2FNUZ", _F(5, 2, 16, "fnuz")),
    E8M0 := DType("f8e8m0", 24, "float8e8m0", "float8_e8m0fnu", "float", 8, "f8E8M0FNU", _F(8, 0, 127, "e8m0")),
    DType("f6e2m3", 27, "float6e2m3", "float6_e2m3fn", "float", 6, None, _F(2, 3, 1, "none")),
    DType("f6e3m2", 28, "float6e3m2", "float6_e3m2fn", "float", 6, None, _F(3, 2, 3, "none")),
    DType("f4e2m1", 23, "float4e2m1", "float4_e2m1fn", "float", 4, None, _F(2, 1, 1, "none")),
    I4 := DType("i4", 22, "int4", "int4", "int", 4, "i4"),
    U4 := DType("u4", 21, "uint4", "uint4", "uint", 4, "i4"),
    DType("i2", 26, "int2", "int2", "int", 2, "i2"),
    DType("u2", 25, "uint2", "uint2", "uint", 2, "i2"),
)  # fmt: skip

FLOATS = (F32, F64, F16, BF16)

_BY_CODE = {dtype.code: dtype for dtype in ALL}
_BY_NAME = {name: dtype for dtype in ALL for name in (dtype.numpy_name, dtype.onnx_name, dtype.name)}
# IREE's own spellings, where they name one type.
_BY_NAME |= {d.iree.lower(): d for d in ALL if d.iree and not d.is_integer}
_BY_NAME |= {("s" if d.kind == "int" else "u") + f"i{d.bits}": d for d in ALL if d.is_integer}


def by_name(name: str) -> DType:
    """The type with this name: ours, ONNX's, numpy's or IREE's, in any case."""
    if dtype := _BY_NAME.get(name) or _BY_NAME.get(name.lower()):
        return dtype
    raise ConformError(f"unknown element type {name!r}{suggest(name, _BY_NAME)}")


def by_code(code: int) -> DType:
    if dtype := _BY_CODE.get(code):
        return dtype
    raise ConformError(f"ONNX element type {code} is not in onnx-conform's type table")
