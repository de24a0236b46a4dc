"""What `run --update-expectations` checks before the run, and does after it."""

import re
from collections.abc import Callable
from pathlib import Path

from onnx_conform import backends
from onnx_conform.expectations.config import Config, Settings
from onnx_conform.expectations.config_files import is_foreign, load_config
from onnx_conform.expectations.scope import Scope
from onnx_conform.results.records import Result, Start
from onnx_conform.run.session import Session
from onnx_conform.support import toml_config
from onnx_conform.support.errors import ConformError
from onnx_conform.support.text import plural, warn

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


def require_same_presentation(paths: list[Path], config: Config, case_ids: Callable[[], list[str]]) -> None:
    """Nor must outcomes with one feed or transform replace those with another."""
    path = paths[-1]
    own = toml_config.load(path, Settings) if path.exists() else Settings()
    if own.expect or own.feed or own.transform:
        recorded = load_config(paths, None, case_ids)[1]
        if (recorded.feed, recorded.settings.transform) != (config.feed, config.settings.transform):
            raise ConformError(
                f"{path}: is for {_presentation(recorded)}, but this run has {_presentation(config)}; "
                "add --config NEW.toml after it"
            )


def _presentation(config: Config) -> str:
    transform = config.settings.transform
    return f"feed {config.feed} and {f'transform {transform}' if transform else 'no transform'}"


def update(session: Session, paths: list[Path], start: Start, results: list[Result]) -> None:
    from onnx_conform.expectations.update import Update

    *earlier, path = paths
    manifest = session.suite.manifest
    stored = [entry.id for entry in manifest.cases]
    scope = Scope(sorted({*stored, *session.entries_by_id}), manifest.whole_folders)
    earlier = [other for other in earlier if other.resolve() != path.resolve()]
    config, inherited = session.config, []
    if earlier:
        before = load_config(earlier, session.backend, lambda: stored, config.feed, config.settings.transform)[1]
        inherited = before.settings.expect
    keys = {} if start.feed == "inputs" and not config.settings.feed else {"feed": str(start.feed)}
    keys |= {"transform": start.transform, "transform_version": start.transform_version} if start.transform else {}
    # On top of a backend's config, a transform's holds nothing about the backend, so that it can serve others.
    is_transforms_own = bool(start.transform and earlier)
    left_out = ("backend-on-rewrite", "backend" if is_transforms_own else "")
    update = Update(path, scope, [result for result in results if result.fault not in left_out], inherited)
    changed = update.write(None, None, keys) if is_transforms_own else update.write(start.backend, start.version, keys)
    print(f"{path}: changed what is expected of {plural(changed, 'case')}.")
    if unrecorded := sum(result.unexpected and result.fault in left_out for result in results):
        warn(
            f"{plural(unrecorded, 'unexpected failure')} not recorded, being the backend's: "
            "update the backend's config in a run without the transform"
        )
