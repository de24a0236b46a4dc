"""A model in brief, as a failing result carries it, so that a report needs no suite."""

import msgspec


class _Brief(msgspec.Struct, omit_defaults=True, kw_only=True, gc=False):
    pass


class ValueOutline(_Brief, kw_only=True):
    name: str
    type: str  # with the shape, and the elements of a small constant


class NodeOutline(_Brief, kw_only=True):
    op: str
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    attributes: dict[str, str] = {}
    captures: tuple[str, ...] = ()  # the outer values that its subgraphs read


class Outline(_Brief, kw_only=True):
    opsets: dict[str, int] = {}  # by domain
    inputs: tuple[ValueOutline, ...] = ()
    constants: tuple[ValueOutline, ...] = ()
    nodes: tuple[NodeOutline, ...] = ()
    outputs: tuple[ValueOutline, ...] = ()
    nodes_left_out: int = 0
