"""Tell, without loading a source, whether generating it again would give the same bytes."""

import hashlib
from importlib import metadata

import msgspec

from onnx_conform import __version__
from onnx_conform.suite.reader import Suite
from onnx_conform.support.errors import ConformError
from onnx_conform.support.resources import PACKAGE, resource

_LIBRARIES = ("onnx", "numpy", "ml_dtypes", "mpmath")
# Folders whose code has no say in a suite's bytes.
_NOT_GENERATING = {
    "api", "backends", "cli", "coverage", "diagnose", "expectations", "fuzz", "report", "repro", "results", "run",
    "workers",
}  # fmt: skip


def versions() -> dict[str, str]:
    return {"onnx-conform": __version__} | {name: _version(name) for name in _LIBRARIES}


def _version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:  # installed under another name, such as onnx-weekly
        return str(__import__(name).__version__)


def fingerprint(*settings: object) -> str:
    """A hash of library versions, our own code and templates, and `settings`."""
    digest = hashlib.sha256(msgspec.json.encode([versions(), settings]))
    code = [path for path in PACKAGE.rglob("*.py") if path.relative_to(PACKAGE).parts[0] not in _NOT_GENERATING]
    for path in [
        *sorted(code),
        PACKAGE / "operators/contrib/schemas.json",
        resource("templates/run_module_io_flags.txt.j2"),
    ]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def is_intact(suite: Suite, source: str) -> bool:
    try:
        for entry in suite.manifest.cases:
            if entry.source == source:
                suite.case(entry)
    except ConformError:
        return False
    return True
