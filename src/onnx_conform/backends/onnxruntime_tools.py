"""onnxruntime's tools as transforms. A reproducer holds a copy of the function, so each must stand alone."""

import tempfile
from pathlib import Path

import onnx


def saved_and_loaded(model: onnx.ModelProto) -> list[onnx.ModelProto]:
    """The optimised model, saved with its weights inside the file and then beside it."""
    import onnxruntime as ort

    def load(source: bytes | str, options: ort.SessionOptions) -> None:
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        ort.InferenceSession(source, options, ["CPUExecutionProvider"], enable_fallback=False)

    def saved(least_bytes_beside: int | None) -> onnx.ModelProto:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            saving, loading = ort.SessionOptions(), ort.SessionOptions()
            saving.optimized_model_filepath = path = str(Path(folder, "saved.onnx"))
            if least_bytes_beside:
                for key, value in {"file_name": "saved.data", "min_size_in_bytes": str(least_bytes_beside)}.items():
                    saving.add_session_config_entry(f"session.optimized_model_external_initializers_{key}", value)
            loading.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            failure = "the model cannot be optimised and saved"
            try:
                load(model.SerializeToString(), saving)
                failure = "the saved model does not load again"
                load(path, loading)
                return onnx.load(path)
            except Exception as error:
                place, cause = "beside" if least_bytes_beside else "inside", str(error).replace(path, "saved.onnx")
                raise RuntimeError(f"with weights {place} the file, {failure}: {cause}") from None

    # By default, only weights of 1024 bytes move, and few cases have any. But shapes and axes must stay inside the
    # file, where shape inference can read them. So the limit is raised only as far as it must be.
    inside = saved(None)
    for least_bytes in (1, 32, 128):
        try:
            return [inside, saved(least_bytes)]
        except RuntimeError as error:
            if "Cannot parse data from external tensors" not in str(error):
                raise
    return [inside, saved(1024)]


def in_float16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Convert the model to float16, but keep the types of its inputs and outputs."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    count = len(model.graph.node)
    model = convert_float_to_float16(model, keep_io_types=True)
    # It appends its Casts, and leaves it to whoever saves or loads the model to put them in order.
    nodes, ordered = list(model.graph.node), []
    casts: dict[str, list[onnx.NodeProto]] = {}
    for cast in nodes[count:]:
        casts.setdefault(cast.output[0], []).append(cast)

    def place_casts_for(node: onnx.NodeProto) -> None:
        for cast in (cast for name in node.input for cast in casts.pop(name, ())):
            place_casts_for(cast)
            ordered.append(cast)
        for inner in (inner for attribute in node.attribute for inner in attribute.g.node):
            place_casts_for(inner)

    for node in (*nodes[:count], onnx.NodeProto(input=list(casts))):
        place_casts_for(node)
        ordered.append(node)
    model.graph.ClearField("node")
    model.graph.node.extend(ordered[:-1])
    return model


def quantized(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        quantize_dynamic(model, path := Path(folder, "quantized.onnx"))
        return onnx.load(path)
