"""Make one config of the files that the user names."""

from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from onnx_conform import backends
from onnx_conform.expectations import peer_configs
from onnx_conform.expectations.config import Config, Settings
from onnx_conform.support import toml_config


def is_foreign(path: Path) -> bool:
    return path.suffix.lower() in peer_configs.SUFFIXES


def config_name(paths: Sequence[Path]) -> str:
    return "+".join(path.stem for path in paths)


def load_config(paths: Sequence[Path], backend: str | None, case_ids: Callable[[], list[str]]) -> tuple[str, Config]:
    """The backend to run and its config. Later files win; without any, ours is used."""
    if not paths:
        return backend or backends.DEFAULT, Config.shipped(backend or backends.DEFAULT)
    own = {path: toml_config.load(path, Settings) for path in paths if not is_foreign(path)}
    options = {key: value for settings in own.values() for key, value in settings.options.items()}
    merged, named = Settings(), paths[-1]
    for path in paths:
        settings = own[path] if path in own else peer_configs.read(path, case_ids, options)
        if path not in own and backend not in (None, settings.backend):
            settings = msgspec.structs.replace(settings, options={})  # only its lists mean anything to another backend
        named = path if settings.options else named
        merged = Settings(
            backend=settings.backend or merged.backend,
            version=settings.version or merged.version,
            options=merged.options | settings.options,
            timeouts=merged.timeouts | settings.timeouts,
            skip=merged.skip + settings.skip,
            tolerance=merged.tolerance + settings.tolerance,
            expect=merged.expect + settings.expect,
        )
    return backend or merged.backend or backends.DEFAULT, Config(merged, named, name=config_name(paths))
