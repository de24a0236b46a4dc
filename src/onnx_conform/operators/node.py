"""What an operator's oracle is told about its node, and how it says that the spec gives no answer."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from onnx_conform.bounds.arrays import some
from onnx_conform.bounds.val import Item, Val
from onnx_conform.operators import schemas
from onnx_conform.support import limits
from onnx_conform.support.errors import PastLimit, Unsupported
from onnx_conform.values.checks import Basis, Doubt
from onnx_conform.values.tensors import Array

_FIRST_WITH_NEGATIVE_AXES = 11


@dataclass(frozen=True)
class Gap:
    """A doubt, and the part of a node's outputs that it leaves open."""

    doubt: Doubt
    elements: Array | None = None  # broadcasts to the output; None for all
    output: int | None = None  # None for all
    is_rounding: bool = False  # the spec is clear, but a sound backend's rounding decides
    is_unspecified: bool = False  # the spec says that any value is right, so none `differs`


@dataclass
class Node:
    """Attributes read as fields: `node.axis`. One that is absent and has no default is None.

    A doubt leaves all the node's values open. Its form with `_at` leaves open only the elements of a mask.
    With `usually`, what the oracle returns there is the usual answer, and those words describe it.
    """

    op: str
    version: int
    attributes: dict[str, Any]
    outputs: int = 1
    run_graph: Callable[[Any, list[Item]], list[Item]] = lambda graph, inputs: []
    domain: str = ""
    schemas: tuple[onnx.defs.OpSchema, ...] = ()  # of its operator, where onnx has none
    gaps: list[Gap] = field(default_factory=list)
    signed_zeros: Array | None = None  # set by an operator whose text fixes the sign of these zeros in its output
    refusal: str | None = None  # why a backend may raise, although any values that it returns bind
    off_spec: str | None = None  # a form that the spec does not allow, but that exporters write and backends run
    convention: str | None = None  # what gives the result a meaning, where the text only names it
    may_lack_batch: bool = False  # its output's first axis, of length 1, may be left out
    # By output: one axis may have any length from that in this shape on, as all that lies beyond is unspecified.
    least_shapes: dict[int, tuple[int, ...]] = field(default_factory=dict)
    symbolic_inputs: frozenset[int] = frozenset()  # graph inputs that leave some size unstated
    free_axis: int | None = None  # the outputs' common order along it is all that is open; the last holds indices
    reads_dequantised: bool = False  # its first input comes straight from DequantizeLinear
    kernel_steps: float = 0.0  # how far a quantiser may be off, as the end of a fused integer kernel
    reads_quantised_weights: bool = False
    allows_trades: bool = False  # this walk gives the wider bound, inside which a result is only imprecise
    may_round_activations: bool = False
    wants_usual: bool = False  # this walk gives the usual answer, where the spec gives none
    usual_answers: frozenset[str] = frozenset()  # that it has taken, in words
    # Outside the standard, an operator may be said in terms of it: as in `node.standard("Conv", x, w, group=2)`,
    # which also takes `version` and `outputs`, or as an ONNX function.
    standard: Callable[..., Any] = lambda op, *inputs, **attributes: None
    call: Callable[[onnx.FunctionProto, list[Item]], list[Item]] = lambda function, inputs: []

    def __getattr__(self, name: str) -> Any:
        return self._attribute(name, self.op)

    def get(self, name: str) -> Any:
        """Read an attribute that only some of the operators that share this code have."""
        return self._attribute(name, None)

    def one_each(self, name: str, count: int, default: Any = 0) -> list[Any]:
        """A list attribute that must have `count` values, which onnx's checker does not see to."""
        given: list[Any] = self.get(name) or [default] * count
        if len(given) != count:
            raise ValueError(f"its {name} has {len(given)} values, but needs {count}")
        return given

    def _attribute(self, name: str, op: str | None) -> Any:
        if name not in self.attributes and not self._may_have(name, op):
            raise AttributeError(f"no version of {op or 'any operator'} has an attribute {name!r}")
        return self.attributes.get(name)

    def _may_have(self, name: str, op: str | None) -> bool:
        if self.schemas:  # those of the operators that share its code are not at hand
            return op is None or any(name in schema.attributes for schema in self.schemas)
        return schemas.may_have_attribute(name, op, self.domain)

    def take_remarks(self, part: "Node") -> None:
        """Take over the remarks of a copy that has worked out a part of the result."""
        self.gaps += [replace(gap, elements=None) for gap in part.gaps]
        self.refusal, self.convention = self.refusal or part.refusal, self.convention or part.convention
        self.may_round_activations |= part.may_round_activations
        self.usual_answers |= part.usual_answers

    def takes_usual(self, answer: str | None, when: Any = True) -> bool:
        """Whether to give now what IEEE 754, numpy and PyTorch agree on. `answer` says what that is, if anything."""
        if not (self.wants_usual and answer and some(when)):
            return False
        self.usual_answers |= {answer}
        return True

    def silent(self, about: str, when: Any = True, usually: str | None = None) -> None:
        if not self.takes_usual(usually, when):
            self._note("silent", f"does not say {about}", when)

    def silent_at(self, about: str, elements: Any, output: int | None = None, usually: str | None = None) -> None:
        if not self.takes_usual(usually, elements):
            self._note("silent", f"does not say {about}", elements, np.asarray(elements, bool), output)

    def silent_on_shape(self, about: str, when: Any = True) -> None:
        """Under `silent` the output's shape would still bind."""
        self._note("disputed", f"does not say {about}", when)

    def undefined(self, what: str, when: Any = True) -> None:
        self._note("undefined", f"leaves {what} undefined", when)

    def undefined_at(self, what: str, elements: Any) -> None:
        self._note("undefined", f"leaves {what} undefined", elements, np.asarray(elements, bool))

    def unspecified_at(self, what: str, elements: Any, output: int) -> None:
        if some(elements):
            doubt = Doubt("silent", f"{self.op}-{self.version} leaves {what} unspecified")
            self.gaps.append(Gap(doubt, np.asarray(elements, bool), output, is_unspecified=True))

    def disputed(self, why: str, when: Any = True) -> None:
        if some(when):
            self.gaps.append(Gap(Doubt("disputed", f"{self.op}-{self.version}: {why}")))

    def disputed_output(self, output: int, why: str) -> None:
        self.gaps.append(Gap(Doubt("disputed", f"{self.op}-{self.version}: {why}"), output=output))

    def disputed_at(self, why: str, elements: Any) -> None:
        if some(elements):
            self.gaps.append(Gap(Doubt("disputed", f"{self.op}-{self.version}: {why}"), np.asarray(elements, bool)))

    def may_be_refused(self, why: str) -> None:
        self.refusal = f"{self.op}-{self.version}: {why}"

    def outside_the_spec(self, form: str) -> None:
        """Accept a form whose meaning is beyond doubt. We never generate it, but a user's model may have it."""
        self.off_spec = f"{self.op} with {form}"
        self.may_be_refused(f"it does not allow {form}")

    def takes_scalars(self, **inputs: Val | None) -> None:
        """Exporters often write a vector of one element for a scalar."""
        for name, x in inputs.items():
            if x is not None and x.size != 1:
                raise ValueError(f"its {name} has the shape {list(x.shape)}, but must be a scalar")
            if x is not None and x.ndim:
                self.outside_the_spec(f"{name} of shape {list(x.shape)} in place of a scalar")

    def rounds_activations(self) -> bool:
        """Whether to allow now for a kernel that rounds the activations to 8 bits, more coarsely than it was asked."""
        self.may_round_activations = True
        return self.allows_trades

    def by_convention(self, what: str, when: Any = True) -> None:
        """The text is silent, and onnxruntime's CPU kernel and its own tests agree on this."""
        if some(when) and what not in (self.convention or ""):
            self.convention = (
                f"{self.convention}; {what}" if self.convention else f"by onnxruntime's convention, {what}"
            )

    def not_known(self, what: str, when: Any = True) -> None:
        """Decline a valid form of the operator that we leave out."""
        if some(when):
            raise Unsupported(f"the oracle does not know {self.op} with {what}")

    def beyond_policy_at(self, why: str, elements: Any, usually: str | None = None) -> None:
        """The spec has an answer, but we do not hold a backend to it."""
        if some(elements) and not self.takes_usual(usually, elements):
            self.gaps.append(Gap(Doubt("silent", why), np.asarray(elements, bool)))

    @property
    def random_doubt(self) -> Doubt:
        return Doubt("random", f"the values at {self.op} are random, and cannot be judged as one distribution")

    def random(self, when: Any = True) -> None:
        if some(when):
            self.gaps.append(Gap(self.random_doubt))

    def near_threshold(self, when: Any) -> None:
        if some(when):
            self.gaps.append(Gap(threshold_doubt(self.op), is_rounding=True))

    def near_threshold_at(self, elements: Any, output: int | None = None) -> None:
        if some(elements):
            self.gaps.append(Gap(threshold_doubt(self.op), np.asarray(elements, bool), output, is_rounding=True))

    def exact(self, x: Val) -> Val:
        """Take the input as exact, for an operator that turns any small error in it into a large one anywhere."""
        self.near_threshold(not x.is_exact)
        return x.nominal()

    def negative_axes(self, axes: Any) -> None:
        if self.version < _FIRST_WITH_NEGATIVE_AXES and axes is not None and some(np.asarray(axes) < 0):
            self.disputed("negative axes are not allowed yet")

    def _note(
        self, basis: Basis, text: str, when: Any, elements: Array | None = None, output: int | None = None
    ) -> None:
        if some(when):
            self.gaps.append(Gap(Doubt(basis, f"{self.op}-{self.version} {text}"), elements, output))


def within_limit(elements: int) -> int:
    if elements > limits.ORACLE_ELEMENTS:
        raise PastLimit(f"{elements} elements are past the oracle's limit of {limits.ORACLE_ELEMENTS}")
    return elements


def threshold_doubt(op: str) -> Doubt:
    return Doubt("silent", f"rounding decides on which side of a threshold an input of {op} falls")
