"""Refuse a misspelt operator in [supports], which would quietly put that operator out of scope."""

import os
from collections.abc import Callable, Iterable, Iterator

from onnx_conform.expectations.config import Config
from onnx_conform.support.errors import ConformError, suggest


def require_known_operators(config: Config, in_use: Callable[[], Iterable[str]]) -> None:
    """`in_use` gives the operators of the suite or model at hand. A vendor's own may also be named with its domain."""
    supports = config.settings.supports
    for key, names in {"operators": supports.operators, "except_operators": supports.except_operators}.items():
        unknown, known = [name for name in names or () if "." not in name], set[str]()
        sources = _sources(in_use)
        while unknown and (more := next(sources, None)) is not None:
            known.update(more)
            unknown = [name for name in unknown if name not in known]
        for name in unknown:
            spelt = {each.lower(): each for each in known}.get(name.lower())
            hint = f" (did you mean {spelt!r}?)" if spelt else suggest(name, known)
            raise ConformError(
                f"{config.provenance.keys.get(f'supports.{key}', '--set')}: supports.{key}: there is no operator "
                f"{name!r}{hint}; write a vendor's own with its domain, as in acme.{name}"
            )


def _sources(in_use: Callable[[], Iterable[str]]) -> Iterator[Iterable[str]]:
    """The cheapest first."""
    yield in_use()
    from onnx.defs import get_all_schemas

    yield (schema.name for schema in get_all_schemas())
    from onnx_conform.operators import OPERATORS  # which an older onnx may lack

    yield (name for _, name in OPERATORS)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    yield (schema.name for schema in get_all_operator_schema())
