"""What the user asked to have generated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from onnx_conform.cases.case import Case, LeftOut, Source
from onnx_conform.generate.overrides import Overrides
from onnx_conform.sources.classic_in import Folder
from onnx_conform.sources.extended import Contrib, Extended, Large
from onnx_conform.sources.model_file import SUFFIXES, ModelFile
from onnx_conform.sources.official import Official
from onnx_conform.sources.plugin_cases import Plugins
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.suite.records import MLIR, CaseEntry
from onnx_conform.suite.selection import Selection
from onnx_conform.support import iree_import
from onnx_conform.support.errors import ConformError, Unsupported, suggest
from onnx_conform.support.ids import source_of
from onnx_conform.support.resources import resource
from onnx_conform.support.text import one_line
from onnx_conform.values import dtypes

_BUILT_IN: dict[str, Source] = {"official": Official(), "extended": Extended(), "large": Large(), "contrib": Contrib()}


@dataclass(frozen=True)
class Recipe:
    sources: list[Source]
    overrides: Overrides
    selection: Selection
    mlir: bool = False
    narrow: str | None = None
    layout: Literal["bin", "onnx"] = "bin"
    held: Mapping[str, CaseEntry] = field(default_factory=dict)  # the suite's imported cases, by id in lower case

    def folder_of(self, source: Source) -> str:
        return f"narrow-{self.narrow}" if self.narrow else source.name

    def may_be_current(self, source: Source) -> bool:
        """Anything that can leave cases out is always made again, so that they are always listed."""
        return source.is_fixed and not (self.mlir or self.narrow) and self.layout == "bin"

    def takes(self, case: Case) -> bool:
        model, selection = case.model, self.selection
        if selection.is_everything and not self.narrow:
            return True
        from onnx_conform.cases.render import unwritten_entry
        from onnx_conform.cases.subject import types_of
        from onnx_conform.values import models

        return (
            selection.takes_id(case.id)
            and selection.takes_ops(models.operators(model))
            and selection.takes_opset(models.default_opset(model))
            and (not selection.types or selection.takes_type(*types_of(case)))
            and (not self.narrow or models.has_float32(model.graph))
            and (not selection.like or selection.like.takes(unwritten_entry(case)))
        )

    def render(self, case: Case, left_out: list[LeftOut]) -> tuple[Case, CaseFiles]:
        from onnx_conform.cases.render import render

        self.overrides.apply(case)
        if self.narrow:
            from onnx_conform.cases.narrow import narrowed

            case = narrowed(case, dtypes.by_name(self.narrow))
            self.overrides.apply(case, prefix="narrow-")  # the others were written for float32
        if self.mlir:
            try:
                case.more_files[MLIR] = iree_import.to_mlir(case.model.SerializeToString())
            except Unsupported as refusal:
                case.no_flag_file = (
                    f"IREE's importer refuses the model, and its suite needs a {MLIR} for each flag file"
                )
                left_out.append(LeftOut(case.id, f"no {MLIR}: {one_line(str(refusal))}"))
        if self.layout == "bin":
            if case.basis == "upstream" and not self.narrow:
                from onnx_conform.sources.own_bound import add_own_bound

                add_own_bound(case, is_trusted=source_of(case.id) == Official.name)
            return case, render(case)
        from onnx_conform.generate.classic_out import render_classic

        return case, render_classic(case, render(case))


def recipe(
    out: Path,
    source_names: Sequence[str],
    override_paths: Sequence[Path],
    selection: Selection,
    data: Sequence[Path] = (),
) -> Recipe:
    overrides = Overrides([resource("config/overrides.toml"), *override_paths])
    sources = [_source(name, out, data) for name in dict.fromkeys(source_names)]
    sources += [Plugins()] if Plugins.name in source_names else []
    if data and not any(isinstance(source, ModelFile) for source in sources):
        raise ConformError("--data gives the inputs of a model: add --source MODEL.onnx")
    for path in data:
        _require_apart(out, path)
    return Recipe(sources, overrides, selection)


def _source(name: str, out: Path, data: Sequence[Path]) -> Source:
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    path = Path(name)
    is_model = path.suffix.lower() in SUFFIXES and not path.is_dir()
    if not (is_model or path.is_dir()):
        hint = suggest(name, _BUILT_IN)
        raise ConformError(
            f"{name}: not a folder, a .onnx or .onnxtxt file, nor official, extended, large or contrib{hint}"
        )
    _require_apart(out, path)
    if not is_model and out.resolve().is_relative_to(path.resolve()):
        raise ConformError(f"{out} and the source {path} overlap; give --out another folder")
    return ModelFile(path, data, out) if is_model else Folder(path, out)


def _require_apart(out: Path, source: Path) -> None:
    if source.resolve().is_relative_to(out.resolve()):
        raise ConformError(f"{out} and the source {source} overlap; give --out another folder")
