"""What is known of a backend before any case runs: what its config declares, and what its options imply."""

from functools import cache
from typing import TYPE_CHECKING, Annotated

import msgspec

from onnx_conform.support import op_names
from onnx_conform.support.errors import ConformError
from onnx_conform.support.toml_config import Section
from onnx_conform.values import dtypes
from onnx_conform.values.checks import Arithmetic

if TYPE_CHECKING:
    from onnx_conform.values.needs import Needs

Version = Annotated[int, msgspec.Meta(ge=1, le=10_000)]
Names = Annotated[list[str], msgspec.Meta(min_length=1)]
FEATURES = {"symbolic_shapes": "symbolic shapes", "sequences": "sequences", "optionals": "optionals", "maps": "maps"}


class Supports(Section, kw_only=True):
    """A key that is absent sets no limit."""

    types: Names | None = None
    operators: Names | None = None
    except_operators: list[str] | None = None
    max_opset: Version | None = None
    max_ir_version: Version | None = None
    symbolic_shapes: bool | None = None
    sequences: bool | None = None
    optionals: bool | None = None
    maps: bool | None = None

    def __post_init__(self) -> None:
        try:
            self.types = self.types and [dtypes.by_name(name).name for name in self.types]
        except ConformError as error:
            raise ValueError(str(error)) from None

    @property
    def given(self) -> dict[str, object]:
        return {key: value for key, value in msgspec.structs.asdict(self).items() if value is not None}

    def has_operator(self, name: str) -> bool:
        """Whether the operator of this full name is in scope."""
        is_listed = not self.operators or self.lists(name)
        return is_listed and not _is_among(self.except_operators or [], name)

    def lists(self, name: str) -> bool:
        return _is_among(self.operators or [], name)

    def lacks(self, needs: "Needs", ir_version: int | None) -> list[str]:
        """What puts a model out of scope, in words. `ir_version` is the limit that goes with `max_opset`."""
        lacking = sorted(name for name in needs.operators if not self.has_operator(name))
        lacking += sorted(needs.types - set(self.types or needs.types))
        lacking += [words for key, words in FEATURES.items() if getattr(needs, key) and getattr(self, key) is False]
        if needs.opset > (self.max_opset or needs.opset):
            lacking.append(f"opset {needs.opset}")
        elif needs.ir_version > (ir_version or needs.ir_version):
            lacking.append(f"IR version {needs.ir_version}")
        return lacking


def _is_among(given: list[str], name: str) -> bool:
    """`Attention` is the standard's, and says nothing of a vendor's. `MatMulNBits` can only be a vendor's."""
    return name in given or any(op_names.stands_for(each, name, _is_standard) for each in given)


@cache
def _is_standard(op: str) -> bool:
    from onnx.defs import get_all_schemas

    return any(op_names.full_name(schema.domain, schema.name) == op for schema in get_all_schemas())


class Implied(msgspec.Struct, frozen=True, kw_only=True):
    """The limits and the arithmetic that follow from an adapter's options and its backend's release."""

    max_opset: int | None = None
    max_ir_version: int | None = None
    may_lower: bool = True  # a model's versions to those
    arithmetic: tuple[Arithmetic, ...] = ()
