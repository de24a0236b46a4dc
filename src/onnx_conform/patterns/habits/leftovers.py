"""What exporters and editing tools leave in a file, although no output needs it."""

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from onnx_conform.graph.nodes import replace_nodes, rewired, unused_name
from onnx_conform.patterns.mutations.functions import add_function
from onnx_conform.values import models
from onnx_conform.values.dataflow import names_defined

UNUSED = "unused"  # the first of the unused initializers
_OPSETS = {models.ML_DOMAIN: 1, models.CONTRIB_DOMAIN: 1, "pkg.onnxscript.torch_lib.common": 1}


def dead_nodes(model: ModelProto) -> None:
    """Copies of each graph's first and last nodes. One stands before its original, and one may read another."""
    taken = names_defined(model.graph)
    for graph in reversed(models.every_graph(model.graph)):
        plain = [at for at, node in enumerate(graph.node) if not any(models.subgraphs(node))]
        copied, nodes, dead = {*plain[:2], *plain[-1:]}, [], dict[str, str]()
        for at, node in enumerate(graph.node):
            twins = []
            if at in copied:
                inputs = [dead.get(name, name) for name in node.input] if at != plain[-1] else node.input
                dead |= {name: unused_name(f"dead_{name}", taken) for name in node.output if name}
                twins = [rewired(node, inputs, [dead.get(name, "") for name in node.output])]
                twins[0].ClearField("name")
            nodes += [*twins, node] if at == 0 else [node, *twins]
        replace_nodes(graph, nodes)


def unused_initializers(model: ModelProto) -> None:
    """One comes first in each graph, and one last. The last has the values of a used one, so a tool may merge them."""
    if model.ir_version < models.FIRST_IR_WITH_PURE_CONSTANTS:
        return
    taken = names_defined(model.graph)
    for graph in models.every_graph(model.graph):
        last = models.tensor_of(graph.initializer[0]).to_numpy() if graph.initializer else np.int64(7)
        graph.initializer.insert(0, numpy_helper.from_array(np.array([9, -9], np.float32), unused_name(UNUSED, taken)))
        graph.initializer.append(numpy_helper.from_array(np.asarray(last), unused_name(UNUSED, taken)))


def unused_opsets(model: ModelProto) -> None:
    """They come before the default domain, whose version a reader may look for in the first place."""
    imported = {entry.domain: entry.version for entry in model.opset_import}
    unused = {domain: version for domain, version in _OPSETS.items() if domain not in imported}
    model.ClearField("opset_import")
    model.opset_import.extend(helper.make_opsetid(*each) for each in (unused | imported).items())


def uncalled_functions(model: ModelProto) -> None:
    """One has the main graph's first node, and with that its names. The other calls the first."""
    for node in [node for node in model.graph.node if not any(models.subgraphs(node))][:1]:
        inputs, outputs = (list(dict.fromkeys(filter(None, side))) for side in (node.input, node.output))
        add_function(model, "Layer", inputs, outputs, [add_function(model, "Block", inputs, outputs, [node])])
