"""For each operator on sequences, optionals, subgraphs and strings, the draft of a setting of its factors."""

import math
from typing import Any

import numpy as np
from onnx import helper

from onnx_conform.operators.covering import axis_at, shape_at
from onnx_conform.operators.declare import Draft, Graph
from onnx_conform.operators.inputs import Input, anything, choice, distinct, ints, optional, sequence, small, values
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Shape


def _items(rank: int) -> Input:
    return sequence(
        *(anything(*(size + (at == 0) * extra for at, size in enumerate(shape_at(rank)))) for extra in range(4))
    )


def _position(level: str) -> list[Input]:
    return [] if level == "absent" else [ints(-3 if level == "negative" else 2)]


def sequence_at(s: Any) -> Draft:
    return Draft(s.name, _items(s.rank), ints(-3 if s.position_negative else 2))


def sequence_construct(s: Any) -> Draft:
    return Draft(s.name, *[anything(*shape_at(s.rank))] * s.inputs)


def sequence_erase(s: Any) -> Draft:
    return Draft(s.name, _items(s.rank), *_position(s.position))


def sequence_insert(s: Any) -> Draft:
    return Draft(s.name, _items(s.rank), anything(*shape_at(s.rank)), *_position(s.position))


def sequence_length(s: Any) -> Draft:
    return Draft(s.name, _items(s.rank))


def split_to_sequence(s: Any) -> Draft:
    shape, axis = list(shape_at(s.rank)), axis_at(s.axis, s.axis_negative, s.rank)
    shape[axis or 0] = 3 if s.split == "absent" else 7
    split = {"absent": [], "scalar": [ints(5)], "list": [ints([2, 1, 4])]}[s.split]
    return Draft(s.name, anything(*shape), *split, axis=axis, keepdims=s.keepdims)


def concat_from_sequence(s: Any) -> Draft:
    axis = axis_at(s.axis, s.axis_negative, s.rank + s.new_axis)
    return Draft(s.name, sequence(*[anything(*shape_at(s.rank))] * 5), axis=axis, new_axis=s.new_axis)


def make_optional(s: Any) -> Draft:
    shape = () if s.rank == "absent" else shape_at(s.rank)
    declared = helper.make_tensor_type_proto(dtypes.F32.code, shape) if s.type else None
    return Draft(s.name, *([] if s.rank == "absent" else [anything(*shape)]), type=declared)


def held(s: Any) -> Draft:
    return Draft(s.name, *([] if s.rank == "absent" else [optional(distinct(*shape_at(s.rank)))]))


def _typed(names: list[str], rank: int, sizes: str = "D") -> list[str]:
    """Declarations in a subgraph, of sizes that it leaves open."""
    shape = f"[{', '.join(f'{sizes}{axis}' for axis in range(rank))}]" if rank else ""
    return [f"$t{shape} {name}" for name in names]


def _graph(inputs: list[str], outputs: list[str], nodes: list[str], name: str = "body") -> str:
    return f"{name} ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {' '.join(nodes)} }}"


def _numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}{at}" for at in range(count)]


def sequence_map(s: Any) -> Draft:
    """The further inputs are a tensor, a sequence and a tensor. Each output takes them all in, with other weights."""
    shape, names, results = shape_at(s.rank), _numbered("x", s.inputs + 1), _numbered("y", s.outputs)
    nodes = ["t0 = Neg(x0)", *(f"t{at} = Sub(x{at}, t{at - 1})" for at in range(1, len(names)))]
    nodes += [f"{y} = Sum({', '.join([f't{s.inputs}'] * (at + 1))})" for at, y in enumerate(results)]
    operands = [
        small(*shape, limit=9) if at % 2 else sequence(*[small(*shape, limit=9)] * 3) for at in range(len(names))
    ]
    body = _graph(_typed(names, s.rank), _typed(results, s.rank), nodes)
    return Draft(s.name, *operands, body=body, outputs=s.outputs)


def branch(s: Any) -> Draft:
    def side(name: str, sources: str) -> str:
        picked = _numbered(name, s.outputs)
        nodes = [f"{y} = Identity({x})" for y, x in zip(picked, sources)]
        return f"{name}_branch = {_graph([], _typed(picked, s.rank), nodes, f'{name}_graph')}"

    text = f"{', '.join(_numbered('y', s.outputs))} = If(cond) <{side('then', 'abc')}, {side('else', 'cab')}>"
    operands = dict.fromkeys("abc", anything(*shape_at(s.rank)))
    yes, no = (values(flag).of(dtypes.BOOL) for flag in (True, False))
    return Graph(s.name, text, cond=yes, **operands).then(no, *operands.values())


def loop(s: Any) -> Draft:
    """The count would stop it after four trips, and the condition after three."""
    states, following = _numbered("state", s.carried), _numbered("next", s.carried)
    nodes = ["two = Constant<value = int64 {2}>() still = Less(i, two)" if s.cond else "still = Identity(go)"]
    nodes += ["step = Cast<to = $T>(i)"]
    nodes += [f"{y} = Sum({x}, {x}, step)" for y, x in zip(following, [*states[1:], *states[:1]])]
    outputs = ["bool still", *_typed(following, s.rank)]
    if s.scan_outputs and states:
        nodes += ["seen = Identity(state0)"]
        outputs += _typed(["seen"], s.rank)
    elif s.scan_outputs:
        nodes += ["seen = Add(step, offsets)"]
        nodes.insert(0, f"offsets = {_counting(shape_at(s.rank - 1))}")
        outputs += _typed(["seen"], s.rank - 1)
    body = _graph(["int64 i", "bool go", *_typed(states, s.rank)], outputs, nodes)
    controls = [ints(4).fed() if s.M else None, values(True).of(dtypes.BOOL) if s.cond else None]
    initial = [small(*shape_at(s.rank), limit=9)] * s.carried
    return Draft(s.name, *controls, *initial, body=body, outputs=s.carried + s.scan_outputs)


def _counting(shape: Shape) -> str:
    """A Constant node of 1, 2, 3 and so on."""
    numbers = ", ".join(str(at + 1) for at in range(math.prod(shape)))
    return f"Constant<value = $t{list(shape) if shape else ''} {{{numbers}}}>()"


def scan(s: Any) -> Draft:
    """A scan output has one axis more than an item, so that even one of scalars has a later axis."""
    count, axis = 1 if s.num_scan_inputs == "one" else 2, {"first": 0, "later": 1, "negative": -1}[s.scan_input_axes]
    items = [shape_at(s.rank - 1)] * count
    axes = [axis] * count
    if s.rank == 1 and axis == 1:  # only the second input can have that axis
        items, axes = [(), (3,)], [0, 1]
    rank = len(items[-1])
    scanned = [small(*np.insert(item, at % (len(item) + 1), 5).astype(int), limit=9) for item, at in zip(items, axes)]
    inputs = [each for at, item in enumerate(items) for each in _typed([f"item{at}"], len(item))]
    nodes, outputs = ["mixed = Sub(item0, item1)" if count == 2 else "mixed = Neg(item0)"], []
    if s.states:
        nodes += ["next = Sum(state, state, mixed)"]
        inputs, outputs = _typed(["state"], rank) + inputs, _typed(["next"], rank)
    if s.scan_outputs:
        nodes += [f"weights = {_counting((2, *[1] * rank))}", f"seen = Mul({'next' if s.states else 'mixed'}, weights)"]
        outputs += _typed(["seen"], rank + 1, "E")
    return Draft(
        s.name,
        *[small(*items[-1], limit=9)] * s.states,
        *scanned,
        body=_graph(inputs, outputs, nodes),
        num_scan_inputs=count,
        scan_input_axes=axes if any(axes) else None,
        scan_input_directions=[1, 0][:count] if s.scan_input_directions else None,
        scan_output_axes={"later": [1], "negative": [-1]}.get(s.scan_output_axes),
        scan_output_directions=[1] if s.scan_output_directions else None,
        outputs=s.states + s.scan_outputs,
    )


def normalise(s: Any) -> Draft:
    words = ["The", "cat", "the", "Sat On", "Cat"]
    return Draft(
        s.name,
        values(words if s.rank == 1 else [words]),
        case_change_action=s.case_change_action,
        is_case_sensitive=s.is_case_sensitive,
        locale="C" if s.locale else None,
        stopwords=["the", "Cat"] if s.stopwords else None,
    )


def split_strings(s: Any) -> Draft:
    texts = choice(["a,b c,d e", "f g,h,i  j", "k l m,,n"], *shape_at(s.rank))
    return Draft(s.name, texts, delimiter="," if s.delimiter else None, maxsplit=1 if s.maxsplit else None, outputs=2)


def full_match(s: Any) -> Draft:
    return Draft(
        s.name,
        values(np.resize(np.array(["ab", "abx", "abab", "b", "xab"], object), shape_at(s.rank))),
        pattern="(ab)+",
    )
