"""A walk of the oracle that needs the true values and no bounds, which are most of its work."""

from contextlib import AbstractContextManager
from contextvars import ContextVar

from onnx_conform.bounds.arithmetic import set_for_a_block

_IN_FORCE = ContextVar("values_only", default=False)


def in_force() -> AbstractContextManager[None]:
    return set_for_a_block(_IN_FORCE, True)


is_in_force = _IN_FORCE.get
