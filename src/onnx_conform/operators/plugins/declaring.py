"""Make one of our declarations of a plugin's operator. Whatever is amiss in it raises a ValueError that says so."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx

from onnx_conform.operators import inputs, schemas
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.plugins.public import CustomOperator, Example
from onnx_conform.operators.plugins.references import reference_of
from onnx_conform.support import op_names
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Tensor, converted

_NAME = re.compile(r"[A-Za-z_]\w{0,79}", re.ASCII)
_DOMAIN = re.compile(r"[\w-]+(\.[\w-]+)*", re.ASCII)
_EXAMPLE_NAME = re.compile(r"\w{1,80}", re.ASCII)
_GRAPHS = (onnx.defs.OpSchema.AttrType.GRAPH, onnx.defs.OpSchema.AttrType.GRAPHS)


@dataclass(frozen=True)
class Given:
    """An example, with copies of its inputs."""

    example: Example
    tensors: list[Tensor | None]
    dtype: DType  # of the first


@dataclass(frozen=True, eq=False, kw_only=True)
class PluginOperator(Operator):
    origin: str  # the plugin, for messages
    examples: dict[str, Given]

    @property
    def folder(self) -> str:
        return self.full_name

    def planned(self) -> Iterator[tuple[Target, Draft]]:
        """The cases are only the plugin's examples: nothing says what else is valid."""
        (version,) = self.versions
        for target in (self.target(version, dtype) for dtype in self.types(version)):
            yield from ((target, draft) for draft in self.cases(target))


def declared(custom: CustomOperator, origin: str) -> PluginOperator:
    schema = custom.schema
    _require_usable(schema)
    if not (isinstance(custom.examples, list | tuple) and custom.examples):
        raise ValueError("it needs a list of at least one onnx_conform.Example")
    given = [_given(example, schema) for example in custom.examples]
    for name, count in Counter(each.example.name.lower() for each in given).most_common(1):
        if count > 1:
            raise ValueError(f"{count} examples have the name {name!r}")
    takes_empty = any(not x.data.size for each in given for x in each.tensors if x)
    oracle, rule = reference_of(custom, origin, takes_empty)
    return PluginOperator(
        schema.name,
        oracle,
        rule,
        partial(_cases, given),
        domain=schema.domain,
        schemas=(schema,),
        origin=origin,
        examples={each.example.name: each for each in given},
    )


def _require_usable(schema: onnx.defs.OpSchema) -> None:
    if op_names.full_name(schema.domain, schema.name) == schema.name:
        raise ValueError(f"the domain {schema.domain!r} is onnx's; give the schema one of your own")
    if not (_NAME.fullmatch(schema.name) and _DOMAIN.fullmatch(schema.domain)):
        raise ValueError("its name must be an identifier, and its domain must be words with dots between them")
    if schema.since_version < 1:
        raise ValueError("its version must be 1 or more")
    if not (schema.inputs and schema.outputs):
        raise ValueError("its schema needs at least one input and one output")
    for side in (schema.inputs, schema.outputs):
        if len({parameter.name for parameter in side} - {""}) < len(side):
            raise ValueError("each input and each output of its schema needs a name of its own")
        for parameter in side:
            if not (schemas.types_of(schema, parameter.type_str) and _takes_only_tensors(parameter)):
                raise ValueError(f"{parameter.name!r} has the type {parameter.type_str!r}, but must be a tensor")
    for name in (name for name, about in schema.attributes.items() if about.type in _GRAPHS):
        raise ValueError(f"the attribute {name!r} is a graph, which a plugin's operator cannot have")


def _takes_only_tensors(parameter: onnx.defs.OpSchema.FormalParameter) -> bool:
    return all(spelt.startswith("tensor(") for spelt in parameter.types)


def _given(example: Example, schema: onnx.defs.OpSchema) -> Given:
    if not isinstance(example, Example):
        raise ValueError(f"an example must be an onnx_conform.Example, and is of type {type(example).__name__}")
    try:
        if not _EXAMPLE_NAME.fullmatch(example.name):
            raise ValueError("its name may have only letters, digits and _")
        tensors = _tensors(example, schema)
        _require_fit(example, schema)
        if not (tensors and (first := tensors[0])):
            raise ValueError("it must have the first input")
        if first.dtype not in schemas.types_of(schema):
            raise ValueError(f"{schema.inputs[0].name!r} is {first.dtype.name}, which the schema does not allow")
    except Exception as error:
        raise ValueError(f"the example {example.name!r}: {error}") from None
    return Given(example, tensors, first.dtype)


def _tensors(example: Example, schema: onnx.defs.OpSchema) -> list[Tensor | None]:
    are_arrays = all(x is None or isinstance(x, np.ndarray | np.generic) for x in example.inputs)
    if not (isinstance(example.inputs, list | tuple) and are_arrays):
        raise ValueError("its inputs must be a list of numpy arrays")
    if len(example.inputs) > schema.max_input:
        raise ValueError(f"it has {len(example.inputs)} inputs, but the schema has {schema.max_input}")
    return [None if x is None else Tensor.from_numpy(np.array(x, order="C")) for x in example.inputs]


def _require_fit(example: Example, schema: onnx.defs.OpSchema) -> None:
    """The oracle checks the rest of the signature when it runs the example."""
    shapes = example.output_shapes
    if not all(isinstance(shape, list | tuple) for shape in shapes):
        raise ValueError("its output_shapes must be a list of shapes, as in [(2, 3)]")
    if not max(schema.min_output, 1) <= len(shapes) <= schema.max_output:
        raise ValueError(f"it has {len(shapes)} output_shapes, which the schema does not allow")
    for name in sorted(example.attributes.keys() - schema.attributes.keys()):
        raise ValueError(f"the schema has no attribute {name!r}")
    for name in sorted(set(example.constants) - {parameter.name for parameter in schema.inputs}):
        raise ValueError(f"its constants name {name!r}, but the schema has no such input")


def _cases(examples: list[Given], target: Target) -> Iterator[Draft]:
    for given in examples:
        if given.dtype is target.dtype or {given.dtype, target.dtype} <= set(dtypes.FLOATS):
            example = given.example
            recipes = [_recipe(given, at, x, target) if x else None for at, x in enumerate(given.tensors)]
            draft = Draft(example.name, *inputs.trimmed(recipes), outputs=len(example.output_shapes))
            # Not as keywords, since an attribute may have the name of one of Draft's own.
            draft.attributes = {key: _attribute(x) for key, x in example.attributes.items() if x is not None}
            yield draft


def _recipe(given: Given, position: int, x: Tensor, target: Target) -> inputs.Input:
    """The inputs that must have the type of the first take on the target's."""
    parameters = target.schema.inputs
    parameter = parameters[min(position, len(parameters) - 1)]
    is_constant = parameter.name in given.example.constants
    if parameter.type_str == parameters[0].type_str and x.dtype is given.dtype:
        return inputs.values(x if x.dtype is target.dtype else converted(x, target.dtype)).constant(is_constant)
    return inputs.values(x).of(x.dtype).constant(is_constant)


def _attribute(value: Any) -> Any:
    return Tensor.from_numpy(value) if isinstance(value, np.ndarray) else value
