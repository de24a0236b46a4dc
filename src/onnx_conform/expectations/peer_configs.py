"""Read the config files of IREE's and onnxruntime's own suites as ours."""

import json
import re
import shlex
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from onnx_conform.expectations.config import AllowanceEntry, Expect, Expectable, Settings, Skip
from onnx_conform.support import limits, toml_config
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import read_text
from onnx_conform.support.ids import source_of
from onnx_conform.support.patterns import escape
from onnx_conform.support.text import printable
from onnx_conform.support.toml_config import Section, Tolerance

SUFFIXES = (".json", ".jsonc", ".json5")
# As in IREE's suite, a timeout is never an expected failure.
_ANY_FAILURE: list[Expectable] = ["wrong", "imprecise", "unsupported", "error", "crash"]
_IREE_OPSET = 17  # its suite upgrades older models to this
_UPSTREAM = ("official", "imported")
_ALWAYS_FILTERED = (
    "current_failing_tests",
    "tests_with_pre_opset7_dependencies",
    "unsupported_usages",
    "failing_permanently",
    "test_with_types_disabled_due_to_binary_size_concerns",
)
_PROVIDER_GROUPS = {"Dnnl": "DNNL", "Nnapi": "NNAPI", "MIGraphX": "MIGRAPHX", "WebGpu": "WEBGPU", "Dml": "pure_DML"}
_OPENVINO_GROUPS = {"CPU": ("CPU_FP32", "CPU_FP16"), "GPU": ("GPU",), "NPU": ("NPU",)}
_COMMENT_OR_STRING = re.compile(r'//[^\r\n]*|("(?:[^"\\]|\\.)*")')


class _Iree(Section, kw_only=True):
    config_name: str = ""
    iree_compile_flags: list[str]
    iree_run_module_flags: list[str]
    skip_compile_tests: list[str] = msgspec.field(default_factory=list)
    skip_run_tests: list[str] = msgspec.field(default_factory=list)
    expected_compile_failures: list[str] = msgspec.field(default_factory=list)
    expected_run_failures: list[str] = msgspec.field(default_factory=list)


class _Overrides(Section, kw_only=True):
    rtol_default: Tolerance = 1e-3
    atol_default: Tolerance = 1e-5
    rtol_overrides: dict[str, Tolerance] = msgspec.field(default_factory=dict)
    atol_overrides: dict[str, Tolerance] = msgspec.field(default_factory=dict)


def read(path: Path, case_ids: Callable[[], list[str]], options: dict[str, Any]) -> Settings:
    """`options` are the backend's so far: onnxruntime's filters depend on the provider."""
    table = _parse(path)
    keys = set(table) if isinstance(table, dict) else set()
    if keys & set(_Iree.__struct_fields__):
        return _from_iree(toml_config.convert(table, _Iree, str(path)), path)
    if keys & set(_Overrides.__struct_fields__):
        return _from_overrides(toml_config.convert(table, _Overrides, str(path)), path)
    if any(key.startswith(_ALWAYS_FILTERED) for key in keys):
        return _from_filters(table, path, case_ids(), options)
    raise ConformError(f"{path}: neither an IREE config nor onnxruntime's filters or overrides; ours are TOML")


def _parse(path: Path) -> Any:
    text = read_text(path, limits.CONFIG_BYTES)
    try:
        try:  # json5 needs a second for a usual file, and most are JSON with comments at most
            return json.loads(_COMMENT_OR_STRING.sub(lambda found: found[1] or "", text), object_pairs_hook=_unique)
        except json.JSONDecodeError as error:
            if len(text) > limits.JSON5_BYTES:
                raise ValueError(
                    f"{error} (JSON5 is read only up to the limit of {limits.JSON5_BYTES} bytes)"
                ) from None
            import json5

            return json5.loads(text, allow_duplicate_keys=False)
    except (ValueError, RecursionError) as error:
        raise ConformError(f"{path}: not valid JSON5: {str(error).replace('<string>:', 'line ')}") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is there twice")
    return table


def _from_iree(config: _Iree, path: Path) -> Settings:
    def listed(key: str) -> dict[str, Any]:
        names = [escape(case_id.rstrip("/").rpartition("/")[2]) for case_id in getattr(config, key)]
        return {"cases": names, "reason": f"{key} in {printable(path.name)}"}

    def split(flags: list[str]) -> list[str]:
        try:  # IREE's suite joins them for a shell
            return shlex.split(" ".join(flags))
        except ValueError as error:
            raise ConformError(f"{path}: flags: {error}") from None

    options = {"compile_flags": split(config.iree_compile_flags), "run_flags": split(config.iree_run_module_flags)}
    skips = [Skip(stage="run", **listed("skip_run_tests")), Skip(**listed("skip_compile_tests"))]
    expected = [
        Expect(status=_ANY_FAILURE, stage="run", **listed("expected_run_failures")),
        Expect(status=_ANY_FAILURE, stage="compile", **listed("expected_compile_failures")),
    ]
    return Settings(
        backend="iree",
        options=options | {"upgrade_opset": _IREE_OPSET},
        skip=[entry for entry in skips if entry.cases],
        expect=[entry for entry in expected if entry.cases],
    )


def _from_overrides(config: _Overrides, path: Path) -> Settings:
    # Its defaults were chosen for onnx's cases, and would blunt the extended ones.
    defaults = AllowanceEntry(
        cases="{official,imported}/*",
        rtol=config.rtol_default,
        atol=config.atol_default,
        reason=f"the defaults in {printable(path.name)}",
    )
    named = [
        AllowanceEntry(
            cases=escape(name),
            rtol=config.rtol_overrides.get(name, config.rtol_default),
            atol=config.atol_overrides.get(name, config.atol_default),
            reason=f"listed in {printable(path.name)}",
        )
        for name in config.rtol_overrides | config.atol_overrides
    ]
    return Settings(tolerance=[defaults, *named])


def _from_filters(table: Any, path: Path, case_ids: list[str], options: dict[str, Any]) -> Settings:
    groups = toml_config.convert(table, dict[str, list[str | tuple[str, str]]], str(path))
    provider = str(options.get("provider", "CPU")).removesuffix("ExecutionProvider")
    applied = [*_ALWAYS_FILTERED, *(f"current_failing_tests_{group}" for group in _groups_of(provider, options))]
    applied += ["current_failing_tests_x86"] if sys.maxsize < 2**32 else []
    filters = {f"{group} in {printable(path.name)}": groups.get(group, []) for group in applied}
    filters["onnxruntime's own suite leaves out every FLOAT16 case"] = ["FLOAT16"]
    suffix = "_cuda" if provider in ("CUDA", "Tensorrt") else "_cpu"
    left = [case_id for case_id in case_ids if source_of(case_id) in _UPSTREAM]
    skips = []
    for reason, entries in filters.items():
        try:
            searches = [re.compile(pattern).search for pattern in _for_this_opset(entries)]
        except re.error as error:
            raise ConformError(f"{path}: {error.pattern!r} is not a regular expression: {error}") from None
        found = {i for i in left if any(search(i.rpartition("/")[2] + suffix) for search in searches)}
        left = [case_id for case_id in left if case_id not in found]
        skips += [Skip(cases=sorted(map(escape, found)), reason=reason)] if found else []
    return Settings(skip=skips)


def _groups_of(provider: str, options: dict[str, Any]) -> list[str]:
    if provider != "OpenVINO":
        return [_PROVIDER_GROUPS.get(provider, provider)]
    devices = str(options.get("provider_options", {}).get("device_type", "CPU"))  # such as GPU.1 or HETERO:NPU,CPU
    groups = [group for device, groups in _OPENVINO_GROUPS.items() if device in devices for group in groups]
    return [f"OPENVINO_{group}" for group in (*groups, "opset18")]


def _for_this_opset(entries: list[str | tuple[str, str]]) -> Iterator[str]:
    for entry in entries:
        if isinstance(entry, str):
            yield entry
        else:
            import onnx

            if re.match(entry[0], f"opset{onnx.defs.onnx_opset_version()}"):
                yield entry[1]
