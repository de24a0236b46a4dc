"""IREE: import, compile and run as separate stages, with the outputs captured and judged by us."""

import importlib.util
import os
import re
import shutil
import subprocess
import sysconfig
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Annotated

import msgspec

from onnx_conform.backends import module_cache
from onnx_conform.backends.base import Inference, Job, Malformed, Origin
from onnx_conform.backends.description import Implied
from onnx_conform.backends.programs import Finished, find_program, record_command, run_program
from onnx_conform.backends.value_lists import read_tensor
from onnx_conform.suite.records import MODEL, ValueRecord
from onnx_conform.support import iree_import
from onnx_conform.support.errors import ConformError, Unsupported
from onnx_conform.support.iree_import import INSTALL
from onnx_conform.support.limits import MIB
from onnx_conform.support.system import processes
from onnx_conform.support.text import one_line
from onnx_conform.support.toml_config import Section
from onnx_conform.values import dtypes
from onnx_conform.values.checks import Arithmetic
from onnx_conform.values.tensors import Value

_SOURCE, _MODULE = "model.mlir", "model.vmfb"
_REFUSED = 1000  # in place of an exit code, where the importer refused the model
_CPU_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=generic",
    "--iree-input-demote-f64-to-f32=false",
    # These change no result and save a fifth of the time.
    "--iree-llvmcpu-debug-symbols=false",
    "--mlir-disable-threading",
)
# The flags that imply an arithmetic, as `iree-compile --help-hidden` describes them.
_ARITHMETIC: dict[Arithmetic, str] = {
    "f16": r"--iree-input-demote-f32-to-f16(=true|=1)?",
    "flush-to-zero": r"--iree-rocm-denormal-fp-math-f32=(preserve-sign|positive-zero)",
    "fast-math": r"--iree-hal-target-(device|backends)=(\S*,)?(vulkan|metal|webgpu)\S*",
}
_DEMOTE = "--iree-global-opt-demote-contraction-inputs"
_RESULT = re.compile(r"^result\[\d+\]: (?:hal\.buffer_view\n((?:\d+x)*)(\w+)=)?", re.MULTILINE)
_ERROR = re.compile(r"error: (.*)")
_DECLINED = re.compile(r"failed to legalize|(?i:unimplemented|unsupported|not supported)")
_STATUS = re.compile(r"[A-Z_]{5,}; [^;\n]*")
_ABOUT_THE_DEVICE = re.compile(r"(?i)device|driver|target")
_PROBE = b"""func.func @probe(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.mulf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}"""
_BAD_FLAG = re.compile(r"Unknown command line argument.*|flag '.*' not recognized|for the --.* option: .*")
_IN_PACKAGE = {"iree-compile": "compiler/_mlir_libs", "iree-run-module": "_runtime_libs"}


class Options(Section, kw_only=True):
    compile_flags: list[str] = msgspec.field(default_factory=lambda: list(_CPU_FLAGS))
    run_flags: list[str] = msgspec.field(default_factory=lambda: ["--device=local-sync"])
    compiler: str | None = None
    runtime: str | None = None
    importer: str | None = None
    upgrade_opset: int | None = None
    cache: str | None = None
    cache_mib: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 2048


def arithmetic_of(flags: list[str]) -> tuple[Arithmetic, ...]:
    implied = [name for name, flag in _ARITHMETIC.items() if any(re.fullmatch(flag, given) for given in flags)]
    # The type alone demotes nothing, and the operations alone demote to float16.
    if any(re.fullmatch(f"{_DEMOTE}-operations=(all|conv|matmul)", given) for given in flags):
        implied.append("bf16" if f"{_DEMOTE}-type=bf16" in flags else "f16")
    return tuple(dict.fromkeys(implied))


class _Compiled(msgspec.Struct, array_like=True):
    """A failure is kept too, or a rerun would compile all of those again."""

    code: int
    output: str
    module: bytes


class Adapter:
    optimises = False

    def __init__(self, options: Options, origin: Origin) -> None:
        self._options, self._origin = options, origin
        self._probed: set[str] = set()  # the stages that a trivial module has passed
        self._compiler = find_tool("iree-compile", options.compiler, origin, "compiler")
        self._runtime = find_tool("iree-run-module", options.runtime, origin, "runtime")
        self._importer, importer_version = self._find_importer()
        chosen = options.cache and origin.folder_of("cache") / Path(options.cache).expanduser()
        folder = chosen or module_cache.default_folder()
        self._cache = module_cache.ModuleCache(folder, int(options.cache_mib * MIB))
        about = subprocess.run([self._compiler, "--version"], capture_output=True, text=True, errors="replace").stdout
        self.version = found[1] if (found := re.search(r"compiler version (\d+(?:\.\d+)*)", about)) else "unknown"
        named = [Path(flag.partition("=")[2].removeprefix("@")) for flag in options.compile_flags]
        files = [*compiler_files(self._compiler), *filter(os.path.isfile, named)]
        files += [self._importer] if self._importer else []
        build = [about, importer_version, metadata.version("onnx"), *map(self._cache.fingerprint, files)]
        self.files = [str(path) for path in (self._compiler, self._runtime)]
        self.implied = Implied(arithmetic=arithmetic_of(options.compile_flags))
        self._build = (build, options.compile_flags)
        # A reproducer is for other machines, so it names a program by its path only if the config does.
        self.settings = {
            "importer": str(self._importer) if options.importer else "iree-import-onnx",
            "compiler": str(self._compiler) if options.compiler else "iree-compile",
            "runtime": str(self._runtime) if options.runtime else "iree-run-module",
            "compile_flags": options.compile_flags,
            "run_flags": options.run_flags,
            "upgrade_opset": options.upgrade_opset,
        }

    def _find_importer(self) -> tuple[Path | None, str]:
        """The importer and its version. The one in this Python has no path, and saves starting a process."""
        if self._options.importer is None:
            with suppress(ConformError):
                return None, iree_import.importer_version()
        return find_tool("iree-import-onnx", self._options.importer, self._origin, "importer"), ""

    def prepare(self, job: Job) -> Inference:
        record = job.case.record
        job.enter("import")
        values = [value for data_set in record.data_sets for value in (*data_set.inputs, *data_set.outputs)]
        if any(value.why_not_in_iree for value in values):
            raise Unsupported("iree-run-module has no spelling for a sequence, an optional, a string or this type")
        if record.fed_defaults:
            raise Unsupported("IREE's importer takes an input that has an initializer for a constant")
        upgrade = self._options.upgrade_opset
        upgrade = upgrade if upgrade and upgrade > (record.opset or upgrade) else None
        job.notes += [f"opset raised from {record.opset} to {upgrade} by onnx's converter"] if upgrade else []
        importing = [str(self._importer or "iree-import-onnx"), MODEL, "-o", _SOURCE]
        importing += ["--opset-version", str(upgrade)] if upgrade else []
        record_command(job, importing)
        key = (self._build, upgrade, job.model)
        stored = self._cache.get(key)
        compiled = msgspec.msgpack.decode(stored, type=_Compiled) if stored else None
        if compiled is None:
            self._import(job, importing, upgrade, key)
        elif compiled.code == _REFUSED:
            raise Unsupported(compiled.output)
        folder = job.write({_MODULE: self._compile(job, compiled, key)})
        return lambda inputs, number: self._run(job, folder, number)

    def _import(self, job: Job, command: list[str], upgrade: int | None, key: object) -> None:
        try:
            if self._importer is None:
                job.write({_SOURCE: iree_import.to_mlir(job.model, upgrade)})
            elif (finished := run_program(job, command, job.write({MODEL: job.model}))).code > 0:
                raise Unsupported(f"the importer refuses it: {finished.output.strip().splitlines()[-1:]}")
            else:
                finished.require_success(job)
        except Unsupported as refusal:
            self._cache.put(key, msgspec.msgpack.encode(_Compiled(_REFUSED, str(refusal), b"")))
            raise

    def _compile(self, job: Job, compiled: _Compiled | None, key: object) -> bytes:
        job.enter("compile")
        command = [str(self._compiler), _SOURCE, *self._options.compile_flags, "-o", _MODULE]
        record_command(job, command)
        if compiled is None:
            folder = job.write({})
            finished = run_program(job, command, folder)
            self._check_flags(finished)
            module = (folder / _MODULE).read_bytes() if finished.code == 0 else b""
            compiled = _Compiled(finished.code, finished.output[:6000], module)
            is_the_machines = finished.code == processes.KILLED_BY_THE_SYSTEM or "No space left" in finished.output
            if not is_the_machines:
                self._cache.put(key, msgspec.msgpack.encode(compiled))
        else:
            job.notes.append("compiled earlier, and taken from the cache")
        cause = found[1] if (found := _ERROR.search(compiled.output)) else None
        self._check_device(job, Finished("iree-compile", compiled.code, cause or ""))
        if compiled.code > 0 and cause and _DECLINED.search(cause):
            job.log = compiled.output
            raise Unsupported(cause.partition(": %")[0].partition(': "')[0])
        Finished("iree-compile", compiled.code, compiled.output).require_success(job, cause)
        return compiled.module

    def _check_flags(self, finished: Finished) -> None:
        if finished.code and (found := _BAD_FLAG.search(finished.output)):
            raise ConformError(f"{self._origin.config}: {finished.program}: {found[0]}")

    def _check_device(self, job: Job, finished: Finished) -> None:
        """If a trivial module fails too, the case is not to blame. A run that only compiles needs no device."""
        if finished.code <= 0 or not _ABOUT_THE_DEVICE.search(finished.output) or job.stage in self._probed:
            return
        commands = [[str(self._compiler), "probe.mlir", *self._options.compile_flags, "-o", "probe.vmfb"]]
        commands += [[str(self._runtime), "--module=probe.vmfb", *self._options.run_flags, "--input=4xf32=1"]]
        for command in commands if job.stage == "run" else commands[:1]:
            job.enter(job.stage)
            if (probe := run_program(job, command, job.write({"probe.mlir": _PROBE}))).code:
                found = _ERROR.search(probe.output) or _STATUS.search(probe.output)
                raise ConformError(
                    f"{self._origin.config}: {probe.program} fails on even a trivial module with these flags: "
                    f"{one_line(found[0] if found else probe.output, 400)}"
                )
        self._probed.add(job.stage)

    def _run(self, job: Job, folder: Path, number: int) -> list[Value]:
        data_set = job.case.record.data_sets[number]
        job.write({str(value.file): job.case.files[str(value.file)] for value in data_set.inputs})
        command = [str(self._runtime), f"--module={_MODULE}", *self._options.run_flags]
        command += [f"--input={value.iree_type}=@{value.file}" for value in data_set.inputs]
        record_command(job, command)
        # Raw output has no shape or type, and .npy lacks bf16 and float8: so one run prints those.
        printed = self._call(job, [*command, "--output_max_element_count=0"], folder)
        results = _RESULT.findall(printed)
        if len(results) != len(data_set.outputs) or not all(spelling for _, spelling in results):
            raise Malformed(f"expected {len(data_set.outputs)} tensors, got: {printed}")
        names = [f"result_{number}_{position}.bin" for position in range(len(results))]
        self._call(job, [*command, *(f"--output=@{name}" for name in names)], folder)
        return [
            read_tensor(folder / name, _element_type(spelling, expected), tuple(map(int, sizes.split("x")[:-1])))
            for name, (sizes, spelling), expected in zip(names, results, data_set.outputs)
        ]

    def _call(self, job: Job, command: list[str], folder: Path) -> str:
        finished = run_program(job, command, folder)
        self._check_flags(finished)
        self._check_device(job, finished)
        cause = found[0] if (found := _STATUS.search(finished.output)) else None
        if finished.code > 0 and cause and "does not support" in cause:  # a limit that the compiler left to the runtime
            raise Unsupported(cause)
        finished.require_success(job, cause)
        return finished.output


def _element_type(spelling: str, expected: ValueRecord) -> dtypes.DType:
    """IREE's integers are signless, so one of the right width is taken as the right type."""
    dtype = dtypes.by_name(expected.dtype)
    try:
        return dtype if spelling in (dtype.iree, expected.iree_element) else dtypes.by_name(spelling)
    except ConformError as error:
        raise Malformed(str(error)) from None


def find_tool(name: str, configured: str | None, origin: Origin, option: str) -> Path:
    """One of IREE's programs: in the config, on PATH, or inside its pip packages."""
    if configured:
        if found := find_program(configured, origin.folder_of(option)):
            return Path(found).absolute()
        raise ConformError(f"{origin.config}: no program {configured!r}; correct the path, or {INSTALL}")
    on_path, packaged = shutil.which(name), _packaged(name)
    # pip's console script only starts the packaged binary, at the cost of starting Python.
    if on_path and not (packaged and _is_our_console_script(Path(on_path))):
        return Path(on_path).absolute()
    if packaged:
        return packaged
    raise ConformError(f"{name} is missing; {INSTALL}, or put your own build on PATH")


def _packaged(name: str) -> Path | None:
    spec = importlib.util.find_spec("iree")
    roots = (spec.submodule_search_locations or []) if spec and name in _IN_PACKAGE else []
    found = (find_program(f"{_IN_PACKAGE[name]}/{name}", Path(root)) for root in roots)
    return next(map(Path, filter(None, found)), None)


def _is_our_console_script(path: Path) -> bool:
    """On Windows, the script comes after a small launcher."""
    with path.open("rb") as file:
        start = file.read(1 << 18)
    return b"#!" in start and b"from iree." in start and path.parent.samefile(sysconfig.get_path("scripts"))


def compiler_files(compiler: Path) -> list[Path]:
    """iree-compile is a stub; a new build may change only the library behind it."""
    real = compiler.resolve()
    folders = [real.parent, real.parent.parent / "lib", *map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(":"))]
    return [real, *sorted({path.resolve() for folder in folders for path in folder.glob("*IREECompiler*")})]
