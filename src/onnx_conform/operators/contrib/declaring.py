"""Declare one of onnxruntime's operators, with the schema that `schemas.json` holds for it.

Releases change a schema without a new version, so cases are made from the stored one and not from the installed one.
"""

import json
from collections.abc import Callable
from functools import cache
from importlib import resources
from typing import Any

from onnx import helper
from onnx.defs import OpSchema

from onnx_conform.bounds.rules import Rule
from onnx_conform.operators.declare import Cases, Operator


def contrib(name: str, oracle: Callable[..., Any], rule: Rule, cases: Cases, **keywords: Any) -> Operator:
    schema = _schema(name, _stored()[name])
    return Operator(name, oracle, rule, cases, domain=schema.domain, schemas=(schema,), **keywords)


@cache
def _stored() -> dict[str, Any]:
    return json.loads((resources.files(__package__) / "schemas.json").read_bytes())["operators"]


def _schema(name: str, stored: dict[str, Any]) -> OpSchema:
    return OpSchema(
        name,
        stored["domain"],
        1,
        inputs=[_parameter(*each) for each in stored["inputs"]],
        outputs=[_parameter(*each) for each in stored["outputs"]],
        type_constraints=[(key, [f"tensor({each})" for each in types], "") for key, *types in stored["types"]],
        attributes=[_attribute(*each) for each in stored["attributes"]],
    )


def _parameter(name: str, types: str, option: str) -> OpSchema.FormalParameter:
    # The one variadic list, QLinearConcat's, mixes types.
    option_kind = getattr(OpSchema.FormalParameterOption, option)
    return OpSchema.FormalParameter(name, types, param_option=option_kind, is_homogeneous=option != "Variadic")


def _attribute(name: str, kind: str, is_required: bool, default: Any) -> OpSchema.Attribute:
    if default is None:
        return OpSchema.Attribute(name, getattr(OpSchema.AttrType, kind), required=is_required)
    return OpSchema.Attribute(name, helper.make_attribute(name, default))
