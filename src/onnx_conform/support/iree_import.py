"""ONNX to MLIR with IREE's importer, as `iree-import-onnx` does it but without starting a process."""

import importlib.util
from importlib import metadata

from onnx_conform.support.errors import ConformError, Unsupported

INSTALL = "install it with `pip install iree-base-compiler iree-base-runtime`"


def importer_version() -> str:
    if not (importlib.util.find_spec("iree") and importlib.util.find_spec("iree.compiler")):
        raise ConformError(f"IREE's ONNX importer is missing; {INSTALL}")
    try:
        return metadata.version("iree-base-compiler")
    except metadata.PackageNotFoundError:  # a build tree on the import path
        return str(importlib.util.find_spec("iree.compiler"))


def to_mlir(model: bytes, upgrade_to: int | None = None) -> bytes:
    import onnx
    from iree.compiler.extras import onnx_importer
    from iree.compiler.ir import Context

    parsed = onnx.load_from_string(model)
    try:
        if upgrade_to:
            parsed = onnx.version_converter.convert_version(parsed, upgrade_to)
        info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(parsed, data_prop=True))
        module = info.create_module(context=Context()).operation
        onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
        module.verify()
    except Exception as error:
        raise Unsupported(f"the importer refuses it: {type(error).__name__}: {error}") from None
    return f"{module.get_asm(assume_verified=True)}\n".encode()
