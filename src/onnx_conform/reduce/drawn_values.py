"""A case with drawn values in place of the user's."""

import copy
import math
import re
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import numpy as np
import onnx

from onnx_conform.cases.case import Case
from onnx_conform.cases.shape_operands import shape_operands_of
from onnx_conform.graph.nodes import spell_as_a_tensor
from onnx_conform.operators import OPERATORS
from onnx_conform.operators.input_roles import Role
from onnx_conform.operators.plugins.declaring import PluginOperator
from onnx_conform.operators.plugins.loading import find
from onnx_conform.oracle.nodes import schema_at
from onnx_conform.reduce.candidates import Edit
from onnx_conform.reduce.tensors import with_changed_tensors
from onnx_conform.support import limits
from onnx_conform.support.caching import cached_property
from onnx_conform.values import dtypes, models
from onnx_conform.values.tensors import Array, Map, Tensor, converted

PERIOD = 61  # a prime, so that rows differ. Values that repeat take little room in a script
_BITS_OF_A_ROUND_NUMBER = 4
_ANY_OPSET = 10_000  # at which the newest version is in force
_SMALL = 16  # an integer up to this is a count or an index, and tells nothing
_LENGTHS = (Role.PAST_LENGTH, Role.NEW_LENGTH, Role.TOTAL_LENGTH, Role.LAST_POSITION)
_EINSUM = re.compile(r"[A-Za-z,. ]*(?:->[A-Za-z. ]*)?")

# What stays as the user has it. Each takes in those before it.
Kept = Literal["none", "scalars", "attributes", "all"]
KEPT: tuple[Kept, ...] = get_args(Kept)


def with_drawn_values(case: Case, seed: int, period: int | None, kept: Kept) -> Edit:
    """Each tensor keeps its type, shape and rough range. Only what is known to be no secret stays, or is `kept`."""
    model = copy.deepcopy(case.model)
    drawer = _Drawer(model, np.random.default_rng(seed), period, KEPT.index(kept))
    for node in models.every_node(model):
        spell_as_a_tensor(node)
    for owner, attribute in models.every_attribute(model):
        drawer.change(owner, attribute)
    return with_changed_tensors(replace(case, model=model), drawer.tensor)


def undrawable_in(case: Case) -> Kept:
    """Nothing is drawn in place of a fitted model's integers, or of a map's keys."""
    maps = [x for x in case.data_sets[0].inputs if isinstance(x, Map)]
    if not all(each.keys.dtype is dtypes.STRING or _is_plain(each.keys) for each in maps):
        return "all"
    fitted = (x for owner, x in models.every_attribute(case.model) if not _holds_settings(owner, x))
    return "attributes" if any(abs(number) > _SMALL for x in fitted for number in (x.i, *x.ints)) else "none"


def _holds_settings(node: onnx.NodeProto | None, attribute: onnx.AttributeProto) -> bool:
    """Whether the attribute holds settings such as axes and modes, and not a vocabulary or coefficients."""
    if node is None:
        return False
    if _is_a_plugins(node):  # whose lists may hold anything
        return attribute.type in (attribute.INT, attribute.FLOAT, attribute.STRING)
    is_known = _is_onnxruntimes(node) or (not models.domain_of(node) and onnx.defs.has(node.op_type))
    return is_known and not attribute.name.startswith(("pool_", "value_", "weights", "stopwords"))


def _is_a_plugins(node: onnx.NodeProto) -> bool:
    return isinstance(find(models.domain_of(node), node.op_type), PluginOperator)


def _is_onnxruntimes(node: onnx.NodeProto) -> bool:
    """Whether it is a contrib operator that the oracle knows. None of those has a fitted value or a free text."""
    operator = OPERATORS.get((models.domain_of(node), node.op_type))
    return operator is not None and not operator.is_standard


def _lengths_read_by(node: onnx.NodeProto) -> list[str]:
    """How much of a cache is in use. Other numbers would not fit its shape."""
    operator = find(models.domain_of(node), node.op_type)
    return [name for at, name in enumerate(node.input) if operator and operator.roles.get(at) in _LENGTHS]


def _is_plain(x: Tensor) -> bool:
    """Whether the numbers are ordinary settings, such as an index, a factor of 0.5 or an epsilon of 1e-5."""
    if x.dtype is dtypes.STRING or x.dtype.kind == "complex":
        return False
    if not x.dtype.is_float:
        return all(abs(number) <= _SMALL for number in x.numbers().ravel().tolist())
    numbers = x.numbers()[np.isfinite(x.numbers())]
    further_bits, _ = np.modf(np.frexp(numbers)[0] * 2**_BITS_OF_A_ROUND_NUMBER)
    return all(math.isclose(each, float(f"{each:.0e}"), rel_tol=1e-7) for each in numbers[further_bits != 0])


@dataclass
class _Drawer:
    model: onnx.ModelProto
    random: np.random.Generator
    period: int | None
    kept: int  # a position in KEPT
    _words: dict[str, str] = field(default_factory=lambda: {"": ""})

    @cached_property
    def _shapes(self) -> set[str]:
        lengths = (name for node in models.every_node(self.model) for name in _lengths_read_by(node))
        return shape_operands_of(models.every_node(self.model), self.model).union(lengths)

    @cached_property
    def _scales(self) -> set[str]:
        """The names of the quantisers' scales and zero points."""
        return {
            name
            for node in models.every_node(self.model)
            if models.quantiser_kind(models.operator_name(node))
            for name in node.input[1:]
        }

    @cached_property
    def _fed(self) -> set[str]:
        return {info.name for info in models.fed_inputs(self.model.graph)}

    def _keeps(self, kept: Kept) -> bool:
        return self.kept >= KEPT.index(kept)

    def tensor(self, name: str, x: Tensor) -> Tensor:
        is_shape = name in self._shapes and x.data.size <= 2 * limits.TENSOR_RANK
        is_scale = name in self._scales
        if not x.data.size or (x.dtype.is_integer and (is_shape or (is_scale and x.dtype.bits <= 8))):
            return x
        is_scalar = (x.data.size == 1 or is_shape or is_scale) and x.dtype is not dtypes.STRING
        is_data = name in self._fed and not (is_shape or is_scale)  # however small, it is not the model's
        if is_scalar and (_is_plain(x) or (self._keeps("scalars") and not is_data)):
            return x
        if not name and self._keeps("attributes"):
            return x
        return self._drawn(x)

    def change(self, node: onnx.NodeProto | None, attribute: onnx.AttributeProto) -> None:
        """Draw the attribute's floats and strings anew. A tensor is drawn with the other tensors."""
        is_setting = _holds_settings(node, attribute)
        if self._keeps("attributes"):
            return
        floats = Tensor.from_numpy(np.array([attribute.f] if attribute.HasField("f") else attribute.floats, np.float32))
        if not (_is_plain(floats) or (is_setting and self._keeps("scalars"))):
            if attribute.HasField("f"):
                attribute.f = float(f"{attribute.f:.0e}")
            else:
                attribute.floats[:] = self._drawn(floats).data.tolist()
        if attribute.HasField("s"):
            attribute.s = self._setting(node, attribute.name, attribute.s)
        attribute.strings[:] = [self._setting(node, attribute.name, text) for text in attribute.strings]

    def _setting(self, node: onnx.NodeProto | None, name: str, raw: bytes) -> bytes:
        """A word stays if it is one of those that the operator's text offers."""
        if node and _is_onnxruntimes(node):
            return raw
        text = raw.decode(errors="surrogateescape")
        is_free = name.startswith(("pool_", "stopwords", "keys_", "values_", "default_", "cats_", "class"))
        schema = node and schema_at(models.domain_of(node), node.op_type, _ANY_OPSET)
        if schema and not (is_free or "vocabulary" in name):
            about = f"{schema.doc} {schema.attributes[name].description if name in schema.attributes else ''}"
            if text in re.findall(r"\w+", about) or (name == "equation" and _EINSUM.fullmatch(text)):
                return raw
        return self._word(text).encode()

    def _word(self, text: str) -> str:
        """Equal strings stay equal, so that an input still finds its entry in a vocabulary."""
        start = "" if re.fullmatch(r"[-+.\deE]+", text) else "w"
        return self._words.setdefault(text, f"{start}{len(self._words)}")

    def _drawn(self, x: Tensor) -> Tensor:
        if x.dtype is dtypes.STRING:
            return Tensor(x.dtype, np.array(list(map(self._word, x.data.flat)), object).reshape(x.shape))
        numbers = np.resize(_like(x, min(self.period or x.data.size, x.data.size), self.random), x.shape)
        if x.dtype.kind == "complex":
            return Tensor(x.dtype, numbers.astype(x.data.dtype))
        return converted(Tensor.from_numpy(numbers), x.dtype) or Tensor(x.dtype, np.zeros_like(x.data))


def _like(x: Tensor, count: int, random: np.random.Generator) -> Array:
    numbers = x.numbers()
    if x.dtype.kind == "complex":
        return random.standard_normal(count) + 1j * random.standard_normal(count)
    if not x.dtype.is_float:
        low, high = int(numbers.min()), int(numbers.max())
        if x.dtype.bits > 8:  # the ends are values of the user's too. Inwards, so that an index stays inside
            low, high = min(_rough(low), 1), max(_rough(high), -1)
        low, high = (low, high) if low < high else (min(low, 0), max(high, 0))
        return random.integers(low, high, count, np.uint64 if high >= 2**63 else np.int64, endpoint=True)
    finite = numbers[np.isfinite(numbers)]
    scale = 2.0 ** np.floor(np.log2(np.abs(finite).mean())) if finite.any() else 0.0
    if finite.min(initial=0) < 0 < finite.max(initial=0):
        return random.uniform(-2, 2, count) * scale
    return random.uniform(0.25, 2, count) * (-scale if finite.min(initial=0) < 0 else scale)


def _rough(number: int) -> int:
    return number if abs(number) <= _SMALL else (1 if number > 0 else -1) << (abs(number).bit_length() - 1)
