"""How an output is judged, and what that rests on. The run reads these without importing numpy."""

from typing import Literal

import msgspec

Basis = Literal["upstream", "specified", "policy", "random", "undefined", "silent", "disputed"]
# With these, values can only give `differs`.
ADVISORY: frozenset[Basis] = frozenset({"random", "undefined", "silent", "disputed"})


class Check(msgspec.Struct, omit_defaults=True, kw_only=True):
    """How an output's elements are judged. Only floats get a tolerance."""

    rule: Literal["tolerance", "bits", "value", "interval", "sorted"]
    rtol: float | None = None
    atol: float | None = None
    file: str | None = None  # the interval's ends
    text: str | None = None  # where the interval comes from

    @property
    def description(self) -> str:
        if self.rule == "tolerance":
            return f"rtol {self.rtol or 0:g}, atol {self.atol or 0:g}"
        fixed = {"bits": "the same bits (any NaN matches)", "value": "the same value"}
        return self.text or fixed.get(self.rule, "an interval")


class Allowance(msgspec.Struct, frozen=True):
    """A tolerance that a backend's config accepts besides the case's own rule."""

    rtol: float
    atol: float
    reason: str = ""
