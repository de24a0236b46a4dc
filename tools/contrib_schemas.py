"""Write the signatures of the onnxruntime operators that we declare, as the installed release has them.

Run it to take up a later release, and then read each new attribute and input: the oracles would ignore them.
"""

import json
import os
from pathlib import Path
from typing import Any

import onnx

STORED = Path(__file__).parent.parent / "src/onnx_conform/operators/contrib/schemas.json"
IN_DEFAULT_DOMAIN = ["SimplifiedLayerNormalization"]
IN_OWN_DOMAIN = """
    Attention BiasGelu DequantizeLinear DynamicQuantizeMatMul EmbedLayerNormalization FastGelu FusedConv FusedGemm
    FusedMatMul GatherBlockQuantized Gelu GroupQueryAttention MatMulIntegerToFloat MatMulNBits MoE MultiHeadAttention
    QAttention QGemm QLinearAdd QLinearAveragePool QLinearConcat QLinearConv QLinearGlobalAveragePool QLinearLeakyRelu
    QLinearMul QLinearReduceMean QLinearSigmoid QLinearSoftmax QLinearWhere QMoE QuantizeLinear QuickGelu
    RotaryEmbedding SkipLayerNormalization SkipSimplifiedLayerNormalization
""".split()  # noqa: SIM905


def installed() -> dict[str, Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    wanted = {*(("", name) for name in IN_DEFAULT_DOMAIN), *(("com.microsoft", name) for name in IN_OWN_DOMAIN)}
    found = {each.name: _signature(each) for each in get_all_operator_schema() if (each.domain, each.name) in wanted}
    return {"onnxruntime": onnxruntime.__version__, "operators": dict(sorted(found.items()))}


def _signature(schema: Any) -> dict[str, Any]:
    return {
        "domain": schema.domain,
        "inputs": [[each.name, each.typeStr, each.option.name] for each in schema.inputs],
        "outputs": [[each.name, each.typeStr, each.option.name] for each in schema.outputs],
        "types": [
            [each.type_param_str, *(text.removeprefix("tensor(")[:-1] for text in each.allowed_type_strs)]
            for each in schema.type_constraints
        ],
        "attributes": sorted(
            [each.name, each.type.name, each.required, _default(each)] for each in schema.attributes.values()
        ),
    }


def _default(attribute: Any) -> Any:
    proto = onnx.AttributeProto.FromString(attribute._default_value)
    value = onnx.helper.get_attribute_value(proto) if proto.name else None
    return value.decode() if isinstance(value, bytes) else value


def _text(value: Any, indent: str = "") -> str:
    """JSON with a line for each field of a signature, so that a change is easy to read."""
    if not isinstance(value, dict):
        return json.dumps(value)
    fields = (f"{indent} {json.dumps(key)}: {_text(inner, indent + ' ')}" for key, inner in value.items())
    return "{\n" + ",\n".join(fields) + f"\n{indent}}}"


if __name__ == "__main__":
    STORED.write_text(_text(installed()) + "\n")
