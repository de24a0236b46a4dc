"""Make one config of the files that the user names."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import asdict, replace

from onnx_conform import backends
from onnx_conform.expectations import peer_configs
from onnx_conform.expectations.config import Config, Expect, LooseExpect, Settings, shipped_path
from onnx_conform.results.records import Feed
from onnx_conform.support import toml_config


def is_foreign(path: Path) -> bool:
    return path.suffix.lower() in peer_configs.SUFFIXES


def config_name(paths: Sequence[Path]) -> str:
    return "+".join(path.stem for path in paths)


def load_config(
    paths: Sequence[Path],
    backend: str | None,
    case_ids: Callable[[], list[str]],
    feed: Feed | None = None,
    transform: str | None = None,
) -> tuple[str, Config]:
    """The backend to run and its config. Later files win, and the arguments over them; without any, ours are used."""
    files = _read(paths, backend, case_ids) if paths else _shipped(backend or backends.DEFAULT, transform)
    merged = Settings()
    layers = [(path, settings, merged := _merged(merged, settings)) for path, settings in files]
    feed, transform = feed or merged.feed, transform or merged.transform
    expect: list[Expect] = []
    backends_own: list[Expect] = []
    transform_path = transform_version = None
    # A file was recorded with the feed and the transform that it names, or else that an earlier file does.
    for path, settings, so_far in layers:
        entries = settings.expect if (so_far.feed or "inputs") == (feed or "inputs") else _loose(settings.expect)
        if so_far.transform == transform:
            expect += entries
            transform_path, transform_version = path if transform else None, so_far.transform_version
        elif so_far.transform is None:
            backends_own += entries
    merged = replace(merged, feed=feed, transform=transform, transform_version=transform_version, expect=expect)
    with_options = [path for path, settings in files if settings.options]
    named = with_options[-1] if with_options else files[-1][0] if files else None
    config = Config(merged, named, not paths, config_name(paths), backends_own, transform_path)
    return backend or merged.backend or backends.DEFAULT, config


def _read(paths: Sequence[Path], backend: str | None, case_ids: Callable[[], list[str]]) -> list[tuple[Path, Settings]]:
    own = {path: toml_config.load(path, Settings) for path in paths if not is_foreign(path)}
    options = {key: value for settings in own.values() for key, value in settings.options.items()}
    files = []
    for path in paths:
        settings = own[path] if path in own else peer_configs.read(path, case_ids, options)
        if path not in own and backend not in (None, settings.backend):
            settings = replace(settings, options={})  # only its lists mean anything to another backend
        files.append((path, settings))
    return files


def _shipped(backend: str, transform: str | None) -> list[tuple[Path, Settings]]:
    files = [(path, toml_config.load(path, Settings))] if (path := shipped_path("backends", backend)) else []
    if transform and (path := shipped_path("transforms", transform)):
        settings = toml_config.load(path, Settings)
        # Ours are recorded on the default backend. Another may not show each of those faults.
        expect = settings.expect if backend == backends.DEFAULT else _loose(settings.expect)
        files.append((path, replace(settings, backend=None, version=None, expect=expect)))
    return files


def _merged(earlier: Settings, later: Settings) -> Settings:
    """All but `expect`."""
    is_same_transform = later.transform in (None, earlier.transform)
    return Settings(
        backend=later.backend or earlier.backend,
        version=later.version or earlier.version,
        feed=later.feed or earlier.feed,
        transform=later.transform or earlier.transform,
        transform_version=later.transform_version or (earlier.transform_version if is_same_transform else None),
        options=earlier.options | later.options,
        timeouts=earlier.timeouts | later.timeouts,
        skip=earlier.skip + later.skip,
        tolerance=earlier.tolerance + later.tolerance,
    )


def _loose(entries: list[Expect]) -> list[Expect]:
    return [LooseExpect(**asdict(entry)) for entry in entries]
