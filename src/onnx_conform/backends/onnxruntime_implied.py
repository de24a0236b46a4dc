"""The versions at which this release of onnxruntime stops, and the arithmetic that its options choose."""

import re
from collections.abc import Iterator, Mapping

import onnxruntime as ort

from onnx_conform.backends import restamp
from onnx_conform.backends.description import Implied
from onnx_conform.backends.onnxruntime_provider import CPU, FLUSH, PROBE
from onnx_conform.values.checks import Arithmetic

_FAR_AHEAD = 1000
# By provider: what it implies, the option that switches it, and whether that is on by default.
_PROVIDERS: dict[str, list[tuple[Arithmetic, str, bool]]] = {
    "cuda": [("tf32", "use_tf32", True)],
    "tensorrt": [("tf32", "", True), ("f16", "trt_fp16_enable", False), ("bf16", "trt_bf16_enable", False)],
    "migraphx": [("f16", "migraphx_fp16_enable", False), ("bf16", "migraphx_bf16_enable", False)],
    "qnn": [("f16", "enable_htp_fp16_precision", True)],
    "webgpu": [("fast-math", "", True)],
}
_SESSION_CONFIG: dict[str, Arithmetic] = {
    FLUSH: "flush-to-zero",
    "mlas.enable_gemm_fastmath_arm64_bfloat16": "bf16",
}


def implied(
    provider: str, provider_options: Mapping[str, object], session_config: Mapping[str, str], may_lower: bool
) -> Implied:
    return Implied(
        max_opset=_limit(restamp.with_opset(PROBE, _FAR_AHEAD), r"domain ai\.onnx is till opset (\d+)"),
        max_ir_version=_limit(restamp.with_ir_version(PROBE, _FAR_AHEAD), r"max supported IR version: (\d+)"),
        may_lower=may_lower,
        arithmetic=tuple(arithmetic_of(provider, provider_options, session_config)),
    )


def _limit(model: bytes, wording: str) -> int | None:
    """It tells its limits only as it refuses a model."""
    try:
        ort.InferenceSession(model, providers=[CPU])
    except Exception as error:
        return int(found[1]) if (found := re.search(wording, str(error))) else None
    return None


def arithmetic_of(
    provider: str, provider_options: Mapping[str, object], session_config: Mapping[str, str]
) -> Iterator[Arithmetic]:
    name = provider.removesuffix("ExecutionProvider").lower()
    for arithmetic, option, default in _PROVIDERS.get(name, ()):
        if str(provider_options.get(option, default)).lower() in ("1", "true"):
            yield arithmetic
    if name == "openvino" and provider_options.get("precision") == "FP16":
        yield "f16"
    yield from (arithmetic for key, arithmetic in _SESSION_CONFIG.items() if session_config.get(key) == "1")
