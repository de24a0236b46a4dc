"""Find IREE's programs: in the config, on PATH, or inside its pip packages."""

import importlib.util
import os
import shutil
import sysconfig
from pathlib import Path

from onnx_conform.backends.base import Origin
from onnx_conform.support.errors import ConformError
from onnx_conform.support.iree_import import INSTALL

_IN_PACKAGE = {"iree-compile": "compiler/_mlir_libs", "iree-run-module": "_runtime_libs"}


def find_tool(name: str, configured: str | None, origin: Origin, option: str) -> Path:
    if configured:
        if found := shutil.which(origin.folder_of(option) / configured if "/" in configured else configured):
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
    return next((path for root in roots if (path := Path(root, _IN_PACKAGE[name], name)).exists()), None)


def _is_our_console_script(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(600)
    return start.startswith(b"#!") and b"from iree." in start and path.parent.samefile(sysconfig.get_path("scripts"))


def compiler_files(compiler: Path) -> list[Path]:
    """iree-compile is a stub; a new build may change only the library behind it."""
    real = compiler.resolve()
    folders = [real.parent, real.parent.parent / "lib", *map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(":"))]
    return [real, *sorted({path.resolve() for folder in folders for path in folder.glob("libIREECompiler*")})]
