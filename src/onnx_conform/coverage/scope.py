"""Which operators a suite is measured against."""

from collections.abc import Set

from onnx_conform.operators import OPERATORS
from onnx_conform.operators.declare import Operator
from onnx_conform.operators.plugins.loading import with_plugins
from onnx_conform.values import models


def vendor_of(operator: Operator) -> str:
    """The operator's domain, or "" for the standard. onnxruntime's few in the default domain count as its others."""
    return "" if operator.is_standard else operator.domain or models.CONTRIB_DOMAIN


def operators_beside(names: Set[str]) -> list[Operator]:
    """All of each vendor that has one of these full names. So a suite of the standard is not said to lack others."""
    vendors = {each.full_name: vendor_of(each) for each in OPERATORS.values()}
    present = {vendors.get(name, name.rpartition(".")[0]) for name in names}
    return [each for each in (with_plugins() if present - {""} else OPERATORS.values()) if vendor_of(each) in present]
