"""Cut some nodes out as a model of their own. They are copied byte for byte, and the rest is never looked at."""

import copy
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import partial

import onnx

from onnx_conform.graph.declaring import declare
from onnx_conform.graph.nodes import rename
from onnx_conform.values import models
from onnx_conform.values.tensors import Tensor, Value


def extracted(
    whole: onnx.ModelProto,
    nodes: Iterable[onnx.NodeProto],
    inputs: Mapping[str, Value],
    constants: Mapping[str, "Tensor | onnx.TensorProto"],
    outputs: Iterable[str],
    declared: Iterable[onnx.ValueInfoProto] = (),
) -> onnx.ModelProto:
    """Inputs and constants stand at the edge. An input keeps what is `declared` of it. Outputs have no types yet."""
    version, known = max(whole.ir_version, models.FIRST_IR_WITH_PURE_CONSTANTS), {x.name: x.type for x in declared}
    model = onnx.ModelProto(ir_version=version, metadata_props=whole.metadata_props)
    graph = model.graph
    graph.name = "piece"
    graph.node.extend(nodes)
    for name, value in inputs.items():
        declare(graph.input.add(name=name, type=known.get(name)), value)
    for name, x in constants.items():
        graph.initializer.add().CopyFrom(models.tensor_proto(name, x) if isinstance(x, Tensor) else x)
        graph.initializer[-1].name = name
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    import_what_it_needs(model, whole.opset_import, whole.functions)
    return model


def side_by_side(parts: Sequence[onnx.ModelProto], whole: onnx.ModelProto) -> onnx.ModelProto:
    """One model of several that were extracted from a whole. They share their constants, and no other value."""
    model = extracted(whole, (), {}, {}, ())
    graph, shared = model.graph, dict[str, onnx.TensorProto]()
    for number, part in enumerate(copy.deepcopy(each.graph) for each in parts):
        constants = {tensor.name: tensor for tensor in part.initializer}
        rename(part, partial(_own_name, number, constants.keys()))
        graph.node.extend(part.node)
        graph.input.extend(part.input)
        graph.output.extend(part.output)
        shared |= constants
    graph.initializer.extend(shared.values())
    import_what_it_needs(model, whole.opset_import, whole.functions)
    return model


def _own_name(number: int, shared: Set[str], name: str) -> str:
    return f"{name}__{number}" if name and name not in shared else name


def import_what_it_needs(
    model: onnx.ModelProto, opsets: Iterable[onnx.OperatorSetIdProto], functions: Sequence[onnx.FunctionProto]
) -> None:
    """The model gets those of these opsets and local functions that it uses, and no others."""
    by_key = {(models.domain_of(each), each.name, each.overload): at for at, each in enumerate(functions)}
    nodes, called = list(models.walk(model.graph.node)), []
    for node in nodes:  # which grows by the bodies of those that are called
        if (at := by_key.pop((models.domain_of(node), node.op_type, node.overload), None)) is not None:
            called.append(at)
            nodes += models.walk(functions[at].node)
    domains = {"", *map(models.domain_of, nodes)}
    for field in ("functions", "opset_import"):
        model.ClearField(field)
    model.functions.extend(functions[at] for at in sorted(called))
    model.opset_import.extend(each for each in opsets if models.domain_of(each) in domains)
