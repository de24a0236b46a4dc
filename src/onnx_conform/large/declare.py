"""How an operator's large cases are declared."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnx_conform.operators import OPERATORS, schemas
from onnx_conform.operators.declare import Cases, Draft, Target
from onnx_conform.values.dtypes import BF16, F16, F32, I8, U8, DType

FLOATS, BYTES = (F32, F16, BF16), (U8, I8)
_FIRST_WITH_BF16_IN_CONV = 22


@dataclass(frozen=True)
class AtSize:
    """`name` is an operator's, or that of a family of graphs."""

    name: str
    cases: Cases
    types: tuple[DType, ...] = FLOATS
    first_opset: int = 18  # which nearly every backend reaches

    def planned(self) -> Iterator[tuple[Target, Draft]]:
        for dtype in self.types:
            if version := self._version_for(dtype):
                target = Target(self.name, version, dtype, dtype is self.types[0])
                yield from ((target, draft) for draft in self.cases(target))

    def _version_for(self, dtype: DType) -> int | None:
        """That of the first opset, or the first later one that has the type."""
        if (operator := OPERATORS.get(("", self.name))) is None:
            return _FIRST_WITH_BF16_IN_CONV if dtype is BF16 else self.first_opset
        versions = schemas.known_versions(self.name)
        usual = max((version for version in versions if version <= self.first_opset), default=0)
        later = (v for v in versions if v >= usual and not schemas.history()[self.name][v].deprecated)
        return next((v for v in later if dtype in schemas.tensor_types(self.name, v, operator.typed_by)), None)
