"""A plugin's reference as an oracle. Nothing that it returns is trusted before it has been checked."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from onnx_conform import operators as ours
from onnx_conform.bounds import arithmetic, formats, rules
from onnx_conform.bounds.val import Item, Val, computed
from onnx_conform.operators import schemas
from onnx_conform.operators.node import Node
from onnx_conform.operators.plugins.public import CustomOperator, NumpyReference, Tolerance
from onnx_conform.support import op_names
from onnx_conform.support.errors import BrokenPlugin, ConformError, message_of, with_causes
from onnx_conform.support.text import plural
from onnx_conform.values import dtypes, models
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array, Tensor

_MOST_RTOL = 0.25  # two steps of float8
_SPECIALS = (rules.NAN, rules.INF, rules.SUBNORMAL)  # the reference says what they give
_BY_FUNCTION = rules.Rule("the bound of each step, carried through the plugin's function").settling(*_SPECIALS)
_BY_TOLERANCE = rules.Rule("the plugin's tolerance").settling(*_SPECIALS)
_VARIADIC = onnx.defs.OpSchema.FormalParameterOption.Variadic


def reference_of(custom: CustomOperator, origin: str, takes_empty: bool) -> tuple[Callable[..., Any], rules.Rule]:
    """takes_empty: some example has an empty tensor."""
    schema, reference = custom.schema, custom.reference
    if isinstance(reference, onnx.FunctionProto):
        return _Function(schema, origin, takes_empty, _checked_function(reference, schema)), _BY_FUNCTION
    if isinstance(reference, NumpyReference) and callable(reference.function):
        return _Numpy(schema, origin, takes_empty, reference.function, _tolerances(reference, schema)), _BY_TOLERANCE
    raise ValueError("its reference must be an onnx.FunctionProto, or an onnx_conform.NumpyReference of a function")


@dataclass(frozen=True)
class _Reference:
    schema: onnx.defs.OpSchema
    origin: str
    takes_empty: bool

    def __call__(self, node: Node, *inputs: Val | None) -> tuple[Val, ...]:
        node.not_known("an empty tensor, as no example has one", not (self.takes_empty or _are_filled(inputs)))
        node.convention = "as its plugin's reference defines it"
        return tuple(self._outputs(node, list(inputs)))

    def _outputs(self, node: Node, inputs: list[Val | None]) -> Iterator[Val]:
        raise NotImplementedError

    def _fault(self, cause: str) -> BrokenPlugin:
        name = op_names.full_name(self.schema.domain, self.schema.name)
        return BrokenPlugin.of(self.origin, f"{name}: its reference {cause}")

    def _allowed_types(self, position: int, inputs: list[Val | None]) -> tuple[DType, ...]:
        """The types that an output may have, with these inputs."""
        parameter = _parameter(self.schema.outputs, position)
        for at, x in enumerate(inputs):
            other = _parameter(self.schema.inputs, at)
            if x and other.type_str == parameter.type_str and other.is_homogeneous and parameter.is_homogeneous:
                return (arithmetic.declared(x.dtype),)
        return schemas.types_of(self.schema, parameter.type_str)

    def _wrong_type(self, position: int, found: str, allowed: tuple[DType, ...]) -> BrokenPlugin:
        name, wanted = _parameter(self.schema.outputs, position).name, " or ".join(each.name for each in allowed)
        return self._fault(f"gives {found} as {name!r}, where the schema asks for {wanted}")


def _parameter(side: Any, position: int) -> onnx.defs.OpSchema.FormalParameter:
    return side[min(position, len(side) - 1)]


def _are_filled(inputs: tuple[Val | None, ...]) -> bool:
    return all(x.size for x in inputs if x)


@dataclass(frozen=True)
class _Function(_Reference):
    function: onnx.FunctionProto

    def _outputs(self, node: Node, inputs: list[Val | None]) -> Iterator[Val]:
        if len(inputs) > len(self.function.input):
            raise ValueError(f"it has {len(inputs)} inputs, but its function has {len(self.function.input)}")
        for at, y in enumerate(node.call(self.function, list[Item](inputs))[: node.outputs]):
            allowed = self._allowed_types(at, inputs)
            if not (isinstance(y, Val) and arithmetic.declared(y.dtype) in allowed):
                raise self._wrong_type(at, y.dtype.name if isinstance(y, Val) else "no tensor", allowed)
            yield y


def _checked_function(original: onnx.FunctionProto, schema: onnx.defs.OpSchema) -> onnx.FunctionProto:
    """A copy that has the schema's defaults."""
    sides = (("input", original.input, schema.inputs), ("output", original.output, schema.outputs))
    for side, names, parameters in sides:
        if len(names) != len(parameters) and parameters[-1].option != _VARIADIC:
            raise ValueError(f"its function has {plural(len(names), side)}, but its schema has {len(parameters)}")
    opsets = {models.domain_of(entry): entry.version for entry in original.opset_import}
    for node in models.walk(original.node):
        operator, opset = ours.OPERATORS.get((models.domain_of(node), node.op_type)), opsets.get(models.domain_of(node))
        used = operator.schema_at(opset) if operator and opset else None
        if not (operator and used and used.since_version in operator.history):
            at = f"at opset {opset}" if opset else "without an opset"
            raise ValueError(f"its function uses {models.operator_name(node)} {at}, which the oracle does not know")
        for name in sorted({each.ref_attr_name for each in node.attribute} - {"", *schema.attributes}):
            raise ValueError(f"its function refers to the attribute {name!r}, which its schema lacks")
    try:
        onnx.checker.check_function(original, _context_of(original))
    except onnx.checker.ValidationError as error:
        raise ValueError(f"its function is invalid: {error}") from None
    function = onnx.FunctionProto()
    function.CopyFrom(original)
    for name, about in schema.attributes.items():
        if about.default_value.name:
            function.attribute_proto.add().CopyFrom(about.default_value)
            function.attribute_proto[-1].name = name
    return function


def _context_of(function: onnx.FunctionProto) -> Any:
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {entry.domain: entry.version for entry in function.opset_import}
    return context


@dataclass(frozen=True)
class _Numpy(_Reference):
    function: Callable[..., Any]
    tolerances: dict[DType, Tolerance]

    def _outputs(self, node: Node, inputs: list[Val | None]) -> Iterator[Val]:
        """No bound can be carried through code that we cannot see. So its inputs must be beyond doubt."""
        arrays = [_as_array(x.nominal()) if x else None for x in inputs]
        results = self._results(node, arrays)
        is_exact = all(x.is_exact and x.dtype is arithmetic.declared(x.dtype) for x in inputs if x)
        node.disputed(
            "its reference is a numpy function, which can judge only exact inputs, and these may have been rounded",
            not is_exact or self._minds_open_signs(node, inputs, results),
        )
        return (self._bounded(at, y, self._allowed_types(at, inputs)) for at, y in enumerate(results))

    def _minds_open_signs(self, node: Node, inputs: list[Val | None], results: list[Array]) -> bool:
        """An earlier node may give a zero of either sign."""
        if not any(_open_zeros(x).any() for x in inputs if x):
            return False
        flipped = [_with_other_zeros(x) if x else None for x in inputs]
        return not all(map(_are_equal, results, self._results(node, flipped)))

    def _results(self, node: Node, arrays: list[Array | None]) -> list[Array]:
        arrays = arrays + [None] * (len(self.schema.inputs) - len(arrays))
        handed = [None if x is None else x.copy() for x in arrays]
        attributes = {name: _as_argument(node.attributes.get(name)) for name in self.schema.attributes}
        try:
            returned = self.function(*handed, **attributes)
        except (ValueError, IndexError) as error:  # as numpy raises them for shapes that do not fit
            raise ValueError(f"the reference of {self.origin} refuses it: {message_of(error)}") from None
        except (Exception, SystemExit) as error:
            raise self._fault(f"raises {with_causes(error)}") from error
        for at, (before, after) in enumerate(zip(arrays, handed)):
            if before is not None and after is not None and not _are_equal(before, after):
                raise self._fault(f"changes its input {_parameter(self.schema.inputs, at).name!r}")
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        if not node.outputs <= len(results) <= self.schema.max_output:
            raise self._fault(f"gives {plural(len(results), 'output')}, for a node that has {node.outputs}")
        for y in results[: node.outputs]:
            if not isinstance(y, np.ndarray | np.generic) or isinstance(y, np.ma.MaskedArray):
                raise self._fault(f"gives a {type(y).__name__}, where a numpy array is needed")
        return [np.array(y) for y in results[: node.outputs]]

    def _bounded(self, position: int, result: Array, allowed: tuple[DType, ...]) -> Val:
        try:
            y = Tensor.from_numpy(result)
        except (ConformError, TypeError):
            raise self._wrong_type(position, str(result.dtype), allowed) from None
        dtype = allowed[0] if len(allowed) == 1 else y.dtype
        if dtype not in allowed or _family(dtype) != _family(y.dtype):
            raise self._wrong_type(position, y.dtype.name, allowed)
        numbers = y.numbers()
        if dtype.is_float:
            tolerance, size = self.tolerances[dtype], np.abs(np.nan_to_num(numbers, posinf=0, neginf=0))
            error = tolerance.atol + tolerance.rtol * size
            # A reference that works in a narrower type than the output's has an error of its own.
            own = formats.step(y.dtype, size) if y.dtype.precision < dtype.precision else 0
            return computed(dtype, numbers, np.where(np.isfinite(numbers), error + own, 0), ulps=0)
        if dtype.is_integer and numbers.size:
            least, most = formats.integer_range(dtype)
            if int(numbers.min()) < least or int(numbers.max()) > most:
                raise self._fault(f"gives integers that {dtype.name} cannot hold")
        return Val.of(dtype, numbers.astype(object) if dtype.is_integer else numbers)


def _family(dtype: DType) -> str:
    return "integer" if dtype.is_integer else dtype.kind


def _as_array(x: Val) -> Array:
    return np.array(x.floats if x.dtype.is_float else x.to_tensor().numbers())


def _open_zeros(x: Val) -> Array:
    return np.asarray(x.dtype.is_float and (x.floats == 0) & x.zero_sign_is_open)


def _with_other_zeros(x: Val) -> Array:
    return np.where(_open_zeros(x), -x.floats, x.floats) if x.dtype.is_float else _as_array(x)


def _as_argument(attribute: Any) -> Any:
    return _as_array(attribute) if isinstance(attribute, Val) else attribute


def _are_equal(one: Array, other: Array) -> bool:
    return np.array_equal(one, other, equal_nan=one.dtype.kind == other.dtype.kind == "f")


def _tolerances(reference: NumpyReference, schema: onnx.defs.OpSchema) -> dict[DType, Tolerance]:
    try:
        given = {dtypes.by_name(np.dtype(key).name): each for key, each in reference.tolerances.items()}
    except (AttributeError, TypeError, ConformError):
        raise ValueError("its tolerances must go by type, as in {np.float32: Tolerance(1e-5, 1e-6)}") from None
    for dtype in (dtype for output in schema.outputs for dtype in schemas.types_of(schema, output.type_str)):
        if dtype.kind == "complex":
            raise ValueError("a numpy reference cannot give complex numbers")
        if dtype.is_float and not isinstance(given.get(dtype), Tolerance):
            raise ValueError(f"an output may be {dtype.numpy_name}, but its reference has no Tolerance for that type")
    for dtype, each in given.items():
        if not (0 <= each.rtol <= _MOST_RTOL and 0 <= each.atol < math.inf):
            raise ValueError(
                f"in {dtype.numpy_name} it has {each}, but rtol must be from 0 to {_MOST_RTOL}, and atol must be "
                "finite and not negative"
            )
    return given
