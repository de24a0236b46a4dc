"""The shapes of one node's outputs, from onnx's shape inference and the operator's declaration."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx

from onnx_conform.bounds.val import Val
from onnx_conform.diagnose.inputs.signature import axis_of
from onnx_conform.operators import schemas
from onnx_conform.operators.declare import Operator, Trait
from onnx_conform.operators.input_roles import Lookup, size_at
from onnx_conform.operators.node import Node
from onnx_conform.operators.plugins.loading import find
from onnx_conform.operators.shape_rules import WrongShape, require_shapes
from onnx_conform.oracle import nodes
from onnx_conform.oracle.evaluate import CannotEvaluate, results_of
from onnx_conform.support.errors import Unsupported
from onnx_conform.values import dtypes, models
from onnx_conform.values.size_operators import READ_SIZES
from onnx_conform.values.tensors import Shape, Tensor

# Elements that are worked out in one tensor: shapes and positions are integers, and a Resize's scales are floats.
_MOST_INTEGERS, _MOST_FLOATS = 1 << 14, 8


class Known(NamedTuple):
    """A tensor's type and sizes, and its elements if shapes may depend on them."""

    code: int
    sizes: tuple[int | None, ...] | None
    raw: bytes | None = None

    @classmethod
    def of(cls, tensor: Tensor) -> "Known":
        return cls(tensor.dtype.code, tensor.shape, tensor.to_bytes())

    @property
    def shape(self) -> Shape | None:
        """If every size is known."""
        whole = tuple(size for size in self.sizes or () if size is not None)
        return whole if whole == self.sizes else None

    @property
    def tensor(self) -> Tensor | None:
        if self.raw is None or self.shape is None:
            return None
        return Tensor.from_bytes(dtypes.by_code(self.code), self.shape, self.raw)

    @property
    def may_give_shapes(self) -> bool:
        dtype = dtypes.by_code(self.code)
        if self.shape is None or not dtype.is_native or dtype is dtypes.STRING:
            return False
        return math.prod(self.shape) <= (_MOST_FLOATS if dtype.is_inexact else _MOST_INTEGERS)


class Misfit(NamedTuple):
    """Why a node cannot take its inputs."""

    cause: str
    needs: tuple[tuple[int, int, int], ...] = ()  # where known: an input's position, an axis, and its size
    is_in_elements: bool = False  # such as an index, and not in shapes


Operands = Sequence[Known | None]


def outputs_of(node: onnx.NodeProto, inputs: Operands, opsets: nodes.Opsets) -> Operands | Misfit:
    """The node's outputs, or why it cannot take its inputs. One that cannot be worked out is None, or is left out."""
    if (operator := find(models.domain_of(node), node.op_type)) is None:
        return ()
    try:
        version, attributes = nodes.version_and_attributes(node, opsets)
    except (ValueError, Unsupported):  # the oracle will say so
        return ()
    about = Node(node.op_type, version, attributes, len(node.output), domain=operator.domain, schemas=operator.schemas)
    if misfit := _by_declaration(operator, about, node, inputs):
        return misfit
    if any(name and x is None for name, x in zip(node.input, inputs)):
        return ()
    try:
        outputs = _inferred(node, inputs, opsets)
        if misfit := _in_the_result(operator, inputs, outputs) or _without_strides(operator, node, inputs, opsets):
            return misfit
        return _with_elements(node, about, inputs, outputs, opsets)
    except onnx.shape_inference.InferenceError as error:
        shapes = ", ".join(str(list(x.sizes)).replace("None", "?") for x in inputs if x and x.sizes is not None)
        return Misfit(f"it cannot take the shapes {shapes}: {str(error).removeprefix('[ShapeInferenceError] ')}")
    except CannotEvaluate as error:
        return () if error.is_past_limit else Misfit(error.cause, is_in_elements=True)
    except (onnx.checker.ValidationError, Unsupported, ValueError, RuntimeError, IndexError):  # no size mends these
        return ()


def rows_of(lookup: Lookup, node: onnx.NodeProto, inputs: Operands) -> int | None:
    sizes = {at: x.sizes or () for at, x in enumerate(inputs) if x}
    return size_at(sizes, lookup.table, axis_of(node, lookup.axis))


def _by_declaration(operator: Operator, about: Node, node: onnx.NodeProto, inputs: Operands) -> Misfit | None:
    sizes = {at: (x and x.sizes) or () for at, x in enumerate(inputs) if node.input[at]}
    implied = operator.implied_sizes(about.attributes, sizes) if operator.implied_sizes else ()
    if needs := [
        (at, axis, x) for at, axis, x in implied if x is not None and size_at(sizes, at, axis) not in (None, x)
    ]:
        at, axis, size = needs[0]
        return Misfit(f"input {at} has {sizes[at][axis]} on axis {axis % len(sizes[at])}, but needs {size}", (*needs,))
    for lookup in operator.lookups:
        for largest in _largest(inputs[lookup.indices : lookup.indices + 1]):
            if (rows := rows_of(lookup, node, inputs)) is not None and largest >= rows:
                return Misfit(f"it looks up row {largest} of a table that has {rows}", is_in_elements=True)
    shapes = {at: x.shape for at, x in enumerate(inputs) if x and x.shape is not None}
    if shapes.keys() == sizes.keys():
        try:
            with suppress(LookupError, TypeError, ZeroDivisionError):  # the node is invalid, which the oracle will say
                forms = operator.input_shapes
                require_shapes(
                    about, shapes, forms(about, len(inputs)) if callable(forms) else forms, operator.shape_rule
                )
        except WrongShape as error:
            return Misfit(str(error), tuple((error.position, *each) for each in enumerate(error.needed)))
        except ValueError as error:
            return Misfit(str(error))
    return None


def _largest(inputs: Operands) -> Iterator[int]:
    """The largest element of each tensor of integers whose elements are known."""
    tensors = (x.tensor for x in inputs if x)
    return (int(x.data.max()) for x in tensors if x and x.dtype.is_integer and x.data.size)


def numbers_at(inputs: Operands) -> set[int]:
    """The numbers that meet at a node: its inputs' sizes, the shapes that they hold, and the rows that they index."""
    numbers = {size for x in inputs if x for size in x.sizes or () if size} | {x + 1 for x in _largest(inputs)}
    for known in filter(None, inputs):
        if (x := known.tensor) and x.dtype.is_integer and x.data.size <= _MOST_FLOATS:
            held = [size for size in x.data.ravel().tolist() if size > 0]
            numbers |= {*held, math.prod(held)}
        numbers.add(math.prod(known.shape or ()))
    return {number for number in numbers if number > 0}


def _inferred(node: onnx.NodeProto, inputs: Operands, opsets: nodes.Opsets) -> list[Known | None]:
    domain, named = models.domain_of(node), {name: x for name, x in zip(node.input, inputs) if x}
    if not (schema := schemas.in_force(domain, node.op_type, opsets.get(domain, 1))):
        is_quantiser = models.quantiser_kind(models.operator_name(node))  # onnxruntime's own, as before a lookup
        return [inputs[0] and Known(dtypes.F32.code, inputs[0].sizes)] if is_quantiser else []
    types = {name: onnx.helper.make_tensor_type_proto(x.code, x.sizes) for name, x in named.items()}
    data = {name: models.tensor_proto(name, tensor) for name, x in named.items() if (tensor := x.tensor)}
    imports = [onnx.helper.make_opsetid(*each) for each in opsets.items()]
    found = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
    return [declared_as(found[name], {}) if name in found else None for name in node.output]


def declared_as(declared: onnx.TypeProto, sizes: dict[str, int]) -> Known | None:
    """`sizes` are those of the symbolic names."""
    tensor = declared.tensor_type
    if not tensor.elem_type:
        return None
    shape = tuple(x.dim_value if x.HasField("dim_value") else sizes.get(x.dim_param) for x in tensor.shape.dim)
    return Known(tensor.elem_type, shape if tensor.HasField("shape") else None)


def _in_the_result(operator: Operator, inputs: Operands, outputs: Operands) -> Misfit | None:
    """Find a misfit that onnx's inference lets through."""
    x, y = (values[0].shape if values and values[0] else None for values in (inputs, outputs))
    if x is None or y is None:
        return None
    if Trait.RESHAPES in operator.traits and math.prod(x) != math.prod(y):
        return Misfit(f"it cannot give the shape {list(y)} to an input of {list(x)}")
    has_window = "kernel_shape" in operator.newest_schema.attributes
    if min(y, default=0) < 0 or (has_window and 0 in y[2:]):
        return Misfit(f"an input of the shape {list(x)} is too small for it")
    return None


def _without_strides(operator: Operator, node: onnx.NodeProto, inputs: Operands, opsets: nodes.Opsets) -> Misfit | None:
    """onnx divides by a stride towards zero, so a convolution whose kernel just fails to fit gets one result."""
    known = operator.newest_schema.attributes
    if not ("strides" in known and "group" in known) or "output_padding" in known:
        return None
    plain = copy.deepcopy(node)
    plain.ClearField("attribute")
    plain.attribute.extend(each for each in node.attribute if each.name != "strides")
    return _in_the_result(operator, inputs, _inferred(plain, inputs, opsets))


def _with_elements(
    node: onnx.NodeProto, about: Node, inputs: Operands, outputs: Operands, opsets: nodes.Opsets
) -> Operands:
    if node.op_type in READ_SIZES and inputs[0] and (shape := inputs[0].shape) is not None:
        sizes = math.prod(shape) if node.op_type == "Size" else shape[about.get("start") : about.get("end")]
        return [Known.of(Tensor.from_numpy(np.array(sizes, np.int64)))]
    tensors = {name: x and x.tensor for name, x in zip(node.input, inputs) if name}
    if not (outputs and all(y and y.may_give_shapes for y in outputs) and all(tensors.values())):
        return outputs
    with np.errstate(all="ignore"):
        results = map(results_of(node, tensors, opsets, {}).get, node.output)
        return [
            Known.of(x.to_tensor()) if isinstance(x, Val) and not x.is_sample else y for x, y in zip(results, outputs)
        ]
