"""What `run --update-expectations` checks before the run, and does after it."""

import re
from pathlib import Path

from onnx_conform import backends
from onnx_conform.expectations.config import Settings
from onnx_conform.expectations.config_files import is_foreign, load_config
from onnx_conform.expectations.scope import Scope
from onnx_conform.results.records import Result
from onnx_conform.run.session import Session
from onnx_conform.support import toml_config
from onnx_conform.support.errors import ConformError
from onnx_conform.support.text import plural

_DEFAULT_BACKENDS_VERSION = re.compile(r"1\.\d+\.\d+.*")


def paths_to_read(paths: list[Path]) -> list[Path]:
    """The one that is written need not exist yet."""
    if not paths:
        raise ConformError("--update-expectations needs --config FILE: the file to write or rewrite")
    if is_foreign(paths[-1]):
        raise ConformError(
            f"{paths[-1]}: only our TOML can be updated; add --config FILE.toml after it, "
            "or make one with `onnx-conform convert-config`"
        )
    return paths if paths[-1].exists() else paths[:-1]


def require_same_backend(path: Path, given: str | None, settings: Settings) -> None:
    """One backend's outcomes must not replace another's. `settings` are those of all the config files."""
    own = toml_config.load(path, Settings) if path.exists() else Settings()
    if given and own.backend not in (None, given):
        raise ConformError(f"{path}: holds the expectations of {own.backend}, not of {given}; give --config a new file")
    # Release 0.1.0 wrote the backend's version, but not its name.
    if not (given or settings.backend) and own.version and not _DEFAULT_BACKENDS_VERSION.fullmatch(own.version):
        raise ConformError(f"{path}: names no backend, and its version is not {backends.DEFAULT}'s; give --backend")


def update(session: Session, paths: list[Path], version: str, results: list[Result]) -> None:
    from onnx_conform.expectations.update import Update

    *earlier, path = paths
    manifest = session.suite.manifest
    stored = [entry.id for entry in manifest.cases]
    scope = Scope(sorted({*stored, *session.entries_by_id}), manifest.whole_folders)
    earlier = [other for other in earlier if other.resolve() != path.resolve()]
    inherited = load_config(earlier, session.backend, lambda: stored)[1].settings.expect if earlier else []
    changed = Update(path, scope, results, inherited).write(session.backend, version)
    print(f"{path}: changed what is expected of {plural(changed, 'case')}.")
