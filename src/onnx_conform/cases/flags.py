"""The flag file that `iree-run-module --flagfile` reads."""

from onnx_conform.suite.records import DataSetRecord, ValueRecord
from onnx_conform.support.resources import template


def why_no_flag_file(data_set: DataSetRecord) -> str | None:
    for side, values in (("input", data_set.inputs), ("output", data_set.outputs)):
        for position, value in enumerate(values):
            if what := value.why_not_in_iree:
                return f"{side} {position} is {what}, which has no spelling in an IREE flag file"
    if any(output.check and output.check.any_order for output in data_set.outputs):
        return "its results may come in any order, which an IREE flag file cannot say"
    return None


def flag_file(data_set: DataSetRecord) -> bytes:
    def described(values: list[ValueRecord]) -> list[dict[str, object]]:
        return [
            {"shape": value.shape, "type": value.iree_element, "file": str(value.file).rpartition("/")[2]}
            for value in values
        ]

    text = template("run_module_io_flags.txt.j2").render(
        inputs=described(data_set.inputs), outputs=described(data_set.outputs)
    )
    return text.encode()
