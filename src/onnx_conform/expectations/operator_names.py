"""Refuse a misspelt operator in [supports], which would quietly put that operator out of scope."""

import os
from collections.abc import Callable, Iterable, Iterator

from onnx_conform.expectations.config import Config
from onnx_conform.support import op_names
from onnx_conform.support.errors import ConformError, suggest

_VERY_NEAR = 0.9


def require_known_operators(config: Config, in_use: Callable[[], Iterable[str]]) -> None:
    """`in_use` gives the full names in the suite or model at hand. A vendor's own may be named with its domain."""
    supports = config.settings.supports
    for key, names in {"operators": supports.operators, "except_operators": supports.except_operators}.items():
        unknown, known = list(filter(_can_be_looked_up, names or ())), set[str]()
        sources = _sources(in_use)
        while unknown and (more := next(sources, None)) is not None:
            known.update(more)
            unknown = [x for x in unknown if x not in known and not any(op_names.stands_for(x, y) for y in known)]
        for name in unknown:
            if (hint := _hint(name, known)) is not None:
                place = config.provenance.keys.get(f"supports.{key}", "--set")
                raise ConformError(f"{place}: supports.{key}: there is no operator {name!r}{hint}")


def _can_be_looked_up(name: str) -> bool:
    domain, _, op = name.rpartition(".")
    is_known_domain = op_names.full_name(domain, op) == op or domain == op_names.CONTRIB_DOMAIN
    return is_known_domain and not op_names.is_whole_domain(name)


def _hint(name: str, known: set[str]) -> str | None:
    """A hint at the right name. It is None for a name that a later onnxruntime may have."""
    domain, _, op = name.rpartition(".")
    choices = {op_names.bare(each) for each in known if not domain or op_names.stands_for(f"{domain}.*", each)}
    if spelt := {each.lower(): each for each in choices}.get(op.lower()):
        hint = f" (did you mean {spelt!r}?)"
    else:
        hint = suggest(op, choices, _VERY_NEAR) if domain == op_names.CONTRIB_DOMAIN else suggest(op, choices)
    if domain == op_names.CONTRIB_DOMAIN:
        return hint or None
    return f"{hint}; write a vendor's own with its domain, as in acme.{op}"


def _sources(in_use: Callable[[], Iterable[str]]) -> Iterator[Iterable[str]]:
    """The cheapest first."""
    yield in_use()
    from onnx.defs import get_all_schemas

    yield (op_names.full_name(schema.domain, schema.name) for schema in get_all_schemas())
    from onnx_conform.operators import OPERATORS  # which an older onnx may lack

    yield (operator.full_name for operator in OPERATORS.values())
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    yield (op_names.full_name(schema.domain, schema.name) for schema in get_all_operator_schema())
    from onnx_conform.operators.plugins.loading import plugins

    yield (*plugins().operators, *plugins().broken)
