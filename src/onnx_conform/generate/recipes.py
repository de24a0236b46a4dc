"""Turn what the user asked for into a recipe."""

from collections.abc import Sequence
from pathlib import Path

from onnx_conform.errors import ConformError, suggest
from onnx_conform.generate.build import Recipe
from onnx_conform.generate.case import Source
from onnx_conform.generate.extended import Extended
from onnx_conform.generate.official import Official
from onnx_conform.generate.overrides import Overrides
from onnx_conform.resources import resource
from onnx_conform.suite.selection import Selection


def recipe(source_names: Sequence[str], override_paths: Sequence[Path], selection: Selection) -> Recipe:
    overrides = Overrides([resource("config/overrides.toml"), *override_paths])
    return Recipe([_source(name) for name in dict.fromkeys(source_names)], overrides, selection)


def _source(name: str) -> Source:
    if name == "official":
        return Official()
    if name == "extended":
        return Extended()
    raise ConformError(f"unknown source {name!r}{suggest(name, ['official', 'extended'])}")
