"""Make one config of the files that the user names, those that they extend, and the command line."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import asdict, replace

from onnx_conform import backends
from onnx_conform.expectations import peer_configs
from onnx_conform.expectations.config import Config, Expect, LooseExpect, Provenance, Settings, shipped_path
from onnx_conform.expectations.settings_given import overlaid
from onnx_conform.support import toml_config
from onnx_conform.support.errors import ConformError, suggest
from onnx_conform.support.resources import resource

_LONGEST_CHAIN = 32


class _Layer(NamedTuple):
    path: Path
    settings: Settings
    is_shipped: bool = False


@dataclass(frozen=True)
class Request:
    """What the command line says about the backend. `given` wins over the files."""

    paths: Sequence[Path] = ()
    given: Settings = field(default_factory=Settings)
    assignments: Sequence[str] = ()  # of --set, as they were typed


def is_foreign(path: Path) -> bool:
    return path.suffix.lower() in peer_configs.SUFFIXES


def config_name(paths: Sequence[Path]) -> str:
    return "+".join(path.stem for path in paths)


def load_config(request: Request, case_ids: Callable[[], list[str]]) -> tuple[str, Config]:
    """The backend to run and its config. Later files win; without any, ours are used."""
    given = request.given
    if request.paths:
        layers = _read(request.paths, given, case_ids)
    else:
        name = given.backend or backends.DEFAULT
        # A file that is named after a provider, as webgpu.toml is, says nothing of a user's backend of that name.
        layers = [layer for layer in _shipped(name, given.transform) if layer.settings.backend in (None, name)]
    config = _combined(layers, given, config_name(request.paths))
    config.provenance.paths, config.provenance.assignments = request.paths, request.assignments
    return config.settings.backend or backends.DEFAULT, config


def inherited_by(path: Path, request: Request, case_ids: Callable[[], list[str]]) -> list[Expect] | None:
    """The entries that the request's other files give, with those that they extend. None if there are no others."""
    layers = [
        layer for layer in _read(request.paths, request.given, case_ids) if layer.path.resolve() != path.resolve()
    ]
    return _combined(layers, request.given, "").settings.expect if layers else None


def _combined(layers: list[_Layer], given: Settings, name: str) -> Config:
    merged = Settings()
    so_far = [merged := _merged(merged, layer.settings) for layer in layers]
    merged = replace(_merged(merged, given), options=overlaid(merged.options, given.options), transform_version=None)
    if merged.backend == "command" and given.version:  # a program cannot say which version it is
        merged.options["version"] = given.options.get("version", given.version)
    backends_own: list[Expect] = []
    provenance = Provenance(name=name)
    # A file was recorded with the feed and the transform that it names, or else that an earlier file does.
    for (path, settings, is_shipped), recorded in zip(layers, so_far):
        is_fed_alike = (recorded.feed or "inputs") == (merged.feed or "inputs")
        entries = settings.expect if is_fed_alike else _loose(settings.expect)
        if recorded.transform == merged.transform:
            merged.expect += entries
            merged.transform_version = recorded.transform_version
            provenance.transform = path if merged.transform else None
        elif recorded.transform is None:
            backends_own += entries
        provenance.note(path, settings, is_shipped, applies=recorded.transform == merged.transform)
    for option in given.options:
        provenance.options.pop(option, None)
    named = [layer.path for layer in layers if layer.settings.options] or [layer.path for layer in layers]
    return Config(merged, named[-1] if named else None, backends_own, provenance)


def _read(paths: Sequence[Path], given: Settings, case_ids: Callable[[], list[str]]) -> list[_Layer]:
    distinct: dict[Path, _Layer] = {}
    for layer in (layer for path in paths for layer in _with_ancestors(path, ())):
        place = layer.path.resolve()
        # A file counts once: where the user last names it, or else where it is first extended.
        distinct[place] = distinct.pop(place, layer) if layer.path in paths else layer
    options = {key: value for layer in distinct.values() for key, value in layer.settings.options.items()}

    def foreign(path: Path) -> _Layer:
        settings = peer_configs.read(path, case_ids, overlaid(options, given.options))
        is_for_another = given.backend not in (None, settings.backend)  # to which only its lists mean anything
        return _Layer(path, replace(settings, options={}) if is_for_another else settings)

    return [foreign(layer.path) if is_foreign(layer.path) else layer for layer in distinct.values()]


def _with_ancestors(path: Path, heirs: tuple[Path, ...]) -> Iterator[_Layer]:
    """The earliest first. A peer's file is read later, since its meaning depends on our options."""
    settings = Settings() if is_foreign(path) else toml_config.load(path, Settings)
    if (parent := settings.extends) is not None:
        if shipped_path("backends", parent):
            yield from _shipped(parent, None)
        elif shipped_path("transforms", parent):
            yield from _shipped(backends.DEFAULT, parent)
        else:
            heirs = (*heirs, path.resolve())
            yield from _with_ancestors(_parent_path(path, parent, heirs), heirs)
    yield _Layer(path, settings)


def _parent_path(path: Path, name: str, heirs: tuple[Path, ...]) -> Path:
    parent = path.parent / name
    if not parent.is_file():
        ours = sorted(found.stem for found in resource("config").glob("*/*.toml"))
        raise ConformError(
            f"{path}: extends {name!r}{suggest(name, ours)}, which is no file beside it, "
            f"nor one of our configs: {', '.join(ours)}"
        )
    if parent.resolve() in heirs:
        raise ConformError(f"{path}: extends {name!r}, which leads back to it in a circle")
    if len(heirs) > _LONGEST_CHAIN:
        raise ConformError(f"{path}: `extends` is past the limit of {_LONGEST_CHAIN} files in a row")
    return parent


def _shipped(backend: str, transform: str | None) -> list[_Layer]:
    layers = []
    if path := shipped_path("backends", backend):
        layers.append(_Layer(path, toml_config.load(path, Settings), is_shipped=True))
    if transform and (path := shipped_path("transforms", transform)):
        settings = toml_config.load(path, Settings)
        # Ours are recorded on the default backend. Another may not show each of those faults.
        expect = settings.expect if backend == backends.DEFAULT else _loose(settings.expect)
        layers.append(_Layer(path, replace(settings, backend=None, version=None, expect=expect), is_shipped=True))
    return layers


def _merged(earlier: Settings, later: Settings) -> Settings:
    """Merge every key but `expect`."""
    is_same_transform = later.transform in (None, earlier.transform)
    # One transform's licence to change values must not pass to another.
    inherited_lossy = earlier.lossy if is_same_transform or earlier.transform is None else None
    return Settings(
        backend=later.backend or earlier.backend,
        version=later.version or earlier.version,
        processor=later.processor or earlier.processor,
        feed=later.feed or earlier.feed,
        transform=later.transform or earlier.transform,
        transform_version=later.transform_version or (earlier.transform_version if is_same_transform else None),
        lossy=inherited_lossy if later.lossy is None else later.lossy,
        arithmetic=earlier.arithmetic if later.arithmetic is None else later.arithmetic,
        strict=earlier.strict if later.strict is None else later.strict,
        declines=earlier.declines + later.declines,
        supports=replace(earlier.supports, **later.supports.given),
        options=earlier.options | later.options,
        timeouts=earlier.timeouts | later.timeouts,
        skip=earlier.skip + later.skip,
        isolate=earlier.isolate + later.isolate,
        tolerance=earlier.tolerance + later.tolerance,
    )


def _loose(entries: list[Expect]) -> list[Expect]:
    return [LooseExpect(**asdict(entry)) for entry in entries]
