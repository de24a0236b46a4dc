"""The names that tools make up for their own values and nodes. A model that has been through a tool once has them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple

from onnx import ModelProto, NodeProto

from onnx_conform.patterns.habits.names import bodies, definitions, name_nodes, rename_values


class Rewrite(NamedTuple):
    """One that names new values after old ones. Each field is a list of words.

    In `names`, {y} is the node's result. {x} and {w} are the first two inputs of the producer, and {m} is its result.
    Where any producer will do, they are the node's own.
    """

    producers: str
    ops: str
    names: str


@dataclass(frozen=True)
class Tool:
    name: str
    counted: str  # its first names for values, whatever it rewrites
    nodes: str  # its names for nodes, where {op} and {y} are those of the graph's last node
    rewrites: tuple[Rewrite, ...] = ()

    def derived_names(self, nodes: Sequence[NodeProto]) -> list[str]:
        """The names that the tool would make up in the rewrites that may fire on these nodes."""
        return list(dict.fromkeys(name for rewrite in self.rewrites for name, _ in _derived(rewrite, nodes)))

    def node_names(self, nodes: Sequence[NodeProto]) -> list[str]:
        return self.nodes.format(op=nodes[-1].op_type, y=nodes[-1].output[0]).split()


_WEIGHTED = "Conv ConvTranspose Gemm"
_VIEWS = "Reshape Flatten Squeeze Unsqueeze"
TOOLS = (
    Tool(
        "onnxscript",
        "val_0 val_1 val_2 val_3 val_4 val_5",
        "node_Identity_0 node_{op}_0 node_Constant_0 node_{op}_1 node_Gemm_0 node_Identity_1",
        (
            Rewrite(_WEIGHTED, "BatchNormalization", "{w}_bias {x}_bias {w}_1"),
            Rewrite("Conv", "Mul", "{w}_scaled"),
            Rewrite("Add", "Conv", "{v}_scaled {b}_offset"),
            Rewrite("Relu Clip Min Max", "Relu Clip Min Max", "{x}_min {x}_max {m}_min {m}_max"),
            Rewrite("Reshape", "Reshape", "{y}/shape"),
            Rewrite("", "Flatten", "{x}/shape"),
            Rewrite("", "SplitToSequence", "{y}_split_0 {y}_split_1 {y}_axis"),
            Rewrite("", "SequenceConstruct", "{x}_unsqueeze"),
            Rewrite("", "Identity", "{x}_orig {y}_alias_1"),
        ),
    ),
    Tool(
        "onnxslim",
        "",
        "{y} {y}_pre_reshape {y}_post_reshape gemm_0 conv_0 reshape_0",
        (
            Rewrite("Conv ConvTranspose", "BatchNormalization Mul Add", "{y}_weight {y}_bias"),
            Rewrite("MatMul", "Add", "{m}_weight {m}_pre_reshape_in {m}_pre_reshape_out {m}_gemm_out"),
            Rewrite("MatMul", "Add", "{m}_post_reshape_in"),
            Rewrite("Gemm", "Reshape Mul Add", "{y}_weight_fused {y}_bias_fused"),
            Rewrite("Concat Reshape Transpose", "Reshape", "{y}_shape"),
            Rewrite("", "Transpose Expand", "{y}_shape"),
            Rewrite("Slice", "Slice", "{y}_starts {y}_ends {y}_axes {y}_steps"),
            Rewrite("Unsqueeze", "Unsqueeze", "{y}_axes {m}_axes {x}_axes"),
        ),
    ),
    # The version converter, onnxoptimizer and onnxsim share one counter, which starts at the number of values.
    Tool("onnx", "_v_{0} _v_{1} _v_{2} _v_{3} _v_{4} _v_{5} {0} {1} {2} {3} {4} {5}", "{y} _v_0"),
    Tool(
        "onnxruntime",
        "",
        "{op} {op}_token_0 /MatMulAddFusion/ /QuickGeluFusion/ /LayerNormFusion/ Transpose",
        (
            Rewrite("Conv", "BatchNormalization", "ConvBnFusion_W_{w} ConvBnFusion_BN_B_{b} reorder reorder_token_0"),
            Rewrite("Conv", "Mul Add", "ConvMulFusion_W_{w} ConvAddFusion_Add_B_{v} reorder"),
            Rewrite("MatMul", "BatchNormalization", "MatMulBnFusion_GemmB_{w} MatMulBnFusion_GemmBias"),
            Rewrite("Relu", "Clip", "FuseReluClip_"),
            Rewrite(_VIEWS, _VIEWS, "_new_reshape"),
            Rewrite("Transpose", "Pad Slice Squeeze Unsqueeze", "const_transpose_optimizer Transpose_out0"),
            Rewrite("", "Gather", "splits"),
            Rewrite("DequantizeLinear", "Conv Gemm", "{m}/duplicated"),
        ),
    ),
    Tool(
        "float16_converter",
        "graph_input_cast_0 graph_output_cast_0",
        "graph_input_cast0 graph_output_cast0",
        (Rewrite("", "Resize TopK Min Max Range CumSum", "{x}_cast_to_fp32 {y}_cast_to_fp16"),),
    ),
    Tool(
        "quantiser",
        "",
        "{y}_QuantizeLinear {y}_quant",
        (
            Rewrite("", "MatMul Conv", "{w}_quantized {w}_scale {w}_zero_point {x}_quantized {x}_scale"),
            Rewrite("", "MatMul Conv", "{y}_output_quantized"),
        ),
    ),
    Tool("openvino", "{y}/sink_port_0 {y}.0 Constant_0 Parameter_0 Result_0", "{y}/sink_port_0 {y} {y}/WithoutBiases"),
)


def _derived(rewrite: Rewrite, nodes: Sequence[NodeProto]) -> Iterator[tuple[str, set[str]]]:
    """Each name, with those that it is made of. {v} and {b} are the node's second and third inputs."""
    maker_of = {name: node for node in nodes for name in node.output}
    for node in (node for node in nodes if node.op_type in rewrite.ops.split()):
        makers = [maker_of[name] for name in node.input if name and name in maker_of]
        fitting = [maker for maker in makers if maker.op_type in rewrite.producers.split()]
        for first in fitting[:1] if rewrite.producers else [node]:
            parts = dict(zip("xw", first.input)) | dict(zip("vb", node.input[1:]))
            parts |= {"m": first.output[0], "y": node.output[0]}
            for template in rewrite.names.split():
                if all(parts.get(letter) for letter in "xwvb" if f"{{{letter}}}" in template):
                    yield template.format(**parts), {parts[key] for key in parts if f"{{{key}}}" in template}


def counted_names(tool: Tool, nodes: Sequence[NodeProto], values: int) -> list[str]:
    """The first names that the tool would count up in a graph with this many values."""
    return [name.format(*range(values, values + 6), y=nodes[-1].output[0]) for name in tool.counted.split()]


def names_that_tools_make(model: ModelProto) -> None:
    """Other values take the names that the graph's rewrites would make up, and the rest those that tools count up."""
    for body in (body for body in bodies(model) if body.node):
        derived = [each for tool in TOOLS for rewrite in tool.rewrites for each in _derived(rewrite, body.node)]
        free, wanted = [each.name for each in definitions(body)], dict[str, str]()
        counted = [counted_names(tool, body.node, len(free)) for tool in TOOLS]
        by_turns = [(names[at], set[str]()) for at in range(6) for names in counted if at < len(names)]
        for name, parts in (*derived, *by_turns):
            if parts.isdisjoint(wanted) and name not in wanted.values():
                free = [each for each in free if each not in parts]
                wanted |= {free.pop(len(free) // 2): name} if free else {}
        rename_values(body, wanted)
        name_nodes(body, cycle(name for tool in TOOLS for name in tool.node_names(body.node)))
