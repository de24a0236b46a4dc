"""An operator's full name is `DOMAIN.NAME`, and only `NAME` in onnx's own domains, which share no name."""

from collections.abc import Callable
from functools import cache

CONTRIB_DOMAIN = "com.microsoft"  # onnxruntime's
_ONNX_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "ai.onnx.preview", "ai.onnx.preview.training", "ai.onnx.training")
_WHOLE_DOMAIN = "*"


def full_name(domain: str, op: str) -> str:
    return op if domain in _ONNX_DOMAINS else f"{domain}.{op}"


def bare(name: str) -> str:
    return name.rpartition(".")[2]


def is_whole_domain(given: str) -> bool:
    return given.endswith(f".{_WHOLE_DOMAIN}")


def stands_for(given: str, name: str, is_standard: Callable[[str], bool] = lambda op: False) -> bool:
    """Whether what a user gave, `NAME`, `DOMAIN.NAME` or `DOMAIN.*`, takes in the operator of this full name.

    A bare name takes that of every domain, unless `is_standard` says that it is the standard's.
    """
    given_domain, _, given_op = given.rpartition(".")
    domain, _, op = name.rpartition(".")
    if not given_domain:
        return given == op and not (domain and is_standard(op))
    is_in_domain = given_domain == domain or (given_domain in _ONNX_DOMAINS and not domain)
    return is_in_domain and given_op in (op, _WHOLE_DOMAIN)


@cache
def is_selected(given: str, name: str) -> bool:
    """Whether `--op` with this name selects the operator. It ignores the case of letters."""
    return stands_for(given.lower(), name.lower())
