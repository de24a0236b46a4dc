"""Single nodes from the operators' drawings, with their operands drawn too."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from random import Random as Rng

import onnx

from onnx_conform.bounds.val import Val
from onnx_conform.graph.nodes import rewired
from onnx_conform.operators import building, inputs
from onnx_conform.operators.declare import Draft, Graph, Target
from onnx_conform.operators.drawing import DoesNotFit, Draw, drawing_of
from onnx_conform.operators.inputs import Input, Random
from onnx_conform.operators.varying import varied
from onnx_conform.oracle.evaluate import CannotEvaluate, Held, to_item
from onnx_conform.oracle.expect import PendingNode, Stepwise
from onnx_conform.support import limits
from onnx_conform.support.errors import Unsupported
from onnx_conform.support.unchanging import unchanging
from onnx_conform.values.tensors import Shape, Tensor

# There are few, so that one node's result often has the shape of another's operand. Most have equal sizes, on which
# a wrong axis gives a wrong value and not an error.
SHAPES: tuple[Shape, ...] = (
    (), (1,), (3,), (4,), (3, 3), (4, 4), (2, 3), (3, 1), (3, 3, 3), (2, 3, 4), (1, 4, 4), (3, 1, 3),
    (3, 3, 3, 3), (1, 4, 4, 4), (2, 2, 2, 2), (2, 3, 4, 4), (1, 3, 1, 1),
)  # fmt: skip


@unchanging
class Operand:
    value: Tensor
    is_constant: bool

    def as_input(self) -> Input:
        return Input(inputs.values(self.value).draw, self.value.dtype, self.is_constant)


@unchanging
class DrawnNode:
    """An input that `operands` lacks is another node's result."""

    proto: onnx.NodeProto
    operands: Mapping[str, Operand]

    def operand_at(self, position: int) -> Operand | None:
        return self.operands.get(self.proto.input[position]) if position < len(self.proto.input) else None

    def reading(self, name: str, position: int) -> "DrawnNode":
        names = list(self.proto.input)
        names[position] = name
        return DrawnNode(rewired(self.proto, names), {key: x for key, x in self.operands.items() if key in names})

    def with_constants(self) -> "DrawnNode":
        return replace(self, operands={name: replace(x, is_constant=True) for name, x in self.operands.items()})

    def settled_results(self, oracle: Stepwise, known: Mapping[str, Held] = {}) -> PendingNode:
        """Raises `DoesNotFit` unless the node is valid, and the spec settles every element of its results."""
        held = {name: Held(to_item(x.value), is_constant=x.is_constant) for name, x in self.operands.items()}
        try:
            step = oracle.attempt(self.proto, {**held, **known})
        except (CannotEvaluate, Unsupported):
            raise DoesNotFit from None
        results = (step.values[name] for name in self.proto.output[:] if name)
        if step.evaluation.off_spec or not all(map(_is_settled, results)):
            raise DoesNotFit
        return step


def _is_settled(y: Held) -> bool:
    return not (y.cause or y.is_open) and isinstance(y.item, Val) and y.item.size > 0


def oracle_at(opset: int) -> Stepwise:
    return Stepwise({"": opset}, limits.SHORT_RUN_STEPS)


def drawn_node(
    target: Target, rng: Rng, names: tuple[str, str], given: tuple[str, Val] | None = None, at: int | None = None
) -> DrawnNode:
    """`names` start those of its operands and its results. Raises `DoesNotFit`.

    It is drawn for the `given` value, which must be its input `at` that position, if there is one.
    """
    draft = _draft(target, rng, given)
    if isinstance(draft, Graph):
        raise DoesNotFit
    seed, drafted = rng.getrandbits(32), inputs.trimmed(draft.data_sets[0])
    if given and at is not None and not any(each and each.name == given[0] for each in drafted[at : at + 1]):
        raise DoesNotFit
    random, operands, read = Random(seed), {}, []
    for position, each in enumerate(drafted):
        read.append(each.name or f"{names[0]}{position}" if each else "")
        if each and not each.name:
            value = building.draw(each, random, target.dtype)
            if not isinstance(value, Tensor) or each.is_optional or not value.data.size:
                raise DoesNotFit
            operands[read[-1]] = Operand(value, each.is_constant)
    try:
        (proto,) = building.nodes(target, draft)
    except KeyError:  # an attribute that this version lacks
        raise DoesNotFit from None
    proto.input[:] = read
    proto.output[:] = [name and f"{names[1]}{position or ''}" for position, name in enumerate(proto.output[:])]
    return DrawnNode(proto, operands)


def drawn_nodes(target: Target, rng: Rng, names: tuple[str, str], draws: int) -> list[DrawnNode]:
    """Draw this many times, and give the nodes that came of it. They need not all be valid."""
    found = []
    for _ in range(draws):
        with suppress(DoesNotFit):
            found.append(drawn_node(target, rng, names))
    return found


def _draft(target: Target, rng: Rng, given: tuple[str, Val] | None) -> Draft:
    assert target.operator
    if (drawing := drawing_of(target.operator)) is None:
        return varied(target, rng, given, is_ordinary=True)
    shapes = [shape for shape in ([given[1].shape] if given else SHAPES) if len(shape) in drawing.ranks]
    if not shapes:
        raise DoesNotFit
    return drawing.draft(Draw(target, rng, rng.choice(shapes), given))
