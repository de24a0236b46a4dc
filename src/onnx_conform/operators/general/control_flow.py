"""If, Loop and Scan."""

import math
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from onnx_conform.bounds.rules import BITS
from onnx_conform.bounds.val import Item, Val, stack
from onnx_conform.operators.declare import Draft, Graph, Operator, Target
from onnx_conform.operators.factors import (
    HIGHEST_RANK,
    Factor,
    Part,
    classes,
    count_of,
    forbid,
    result_ranks,
    unpaired,
    whether,
)
from onnx_conform.operators.inputs import Input, anything, distinct, ints, small, values
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import paired, pairwise, shape_at
from onnx_conform.operators.sample import Sample
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Shape

_THOROUGH = (dtypes.F32, dtypes.I64)


def flag(value: Any) -> Input:
    return values(value).of(dtypes.BOOL)


def branch(node: Node, condition: Val) -> tuple[Item, ...]:
    return tuple(node.run_graph(node.then_branch if condition.item() else node.else_branch, []))


def _if(condition: str, then: str, otherwise: str) -> str:
    return f"y = If({condition}) <then_branch = yes () => {then}, else_branch = no () => {otherwise}>"


def if_cases(t: Target) -> Iterator[Draft]:
    def picking(name: str, shape: str) -> str:
        return f"($t{shape} picked_{name}) {{ picked_{name} = Identity({name}) }}"

    choose = _if("cond", picking("a", "[2, 3]"), picking("b", "[2, 3]"))
    operands = {"a": anything(2, 3), "b": anything(2, 3)}
    for_each = Graph("each_branch", choose, cond=flag(True), **operands)
    yield for_each.then(flag(False), *operands.values()).then(flag(True), *operands.values())
    yield Graph("constant_false", choose, cond=flag(False).constant(), **operands)
    yield Graph("condition_of_rank_1", choose, cond=flag([True]), **operands)
    if t.version >= 11:
        shapes = _if("cond", picking("a", "[2, 3]"), picking("b", "[0, 3]"))
        unlike = Graph("other_shapes", shapes, cond=flag(False), a=anything(2, 3), b=anything(0, 3))
        yield unlike.then(flag(True), anything(2, 3), anything(0, 3))
    if t.is_lead:
        inner = _if("inner", "($t[3] p) { p = Sub(a, b) }", "($t[3] q) { q = Mul(a, b) }").replace("y =", "z =")
        text = _if("cond", f"($t[3] z) {{ {inner} }}", "($t[3] r) { r = Neg(a) }")
        nested = Graph("nested", text, cond=flag(True), inner=flag(False), a=small(3), b=small(3))
        yield nested.then(flag(True), flag(True), small(3), small(3)).then(flag(False), flag(True), small(3), small(3))


def typed(names: list[str], rank: int, sizes: str = "D") -> list[str]:
    """Declarations in a subgraph, of sizes that it leaves open."""
    shape = f"[{', '.join(f'{sizes}{axis}' for axis in range(rank))}]" if rank else ""
    return [f"$t{shape} {name}" for name in names]


def graph(inputs: list[str], outputs: list[str], nodes: list[str], name: str = "body") -> str:
    return f"{name} ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {' '.join(nodes)} }}"


def numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}{at}" for at in range(count)]


def branch_pairs(s: Any) -> Draft:
    def side(name: str, sources: str) -> str:
        picked = numbered(name, s.outputs)
        nodes = [f"{y} = Identity({x})" for y, x in zip(picked, sources)]
        return f"{name}_branch = {graph([], typed(picked, s.rank), nodes, f'{name}_graph')}"

    text = f"{', '.join(numbered('y', s.outputs))} = If(cond) <{side('then', 'abc')}, {side('else', 'cab')}>"
    operands = dict.fromkeys("abc", anything(*shape_at(s.rank)))
    yes, no = (values(flag).of(dtypes.BOOL) for flag in (True, False))
    return Graph(s.name, text, cond=yes, **operands).then(no, *operands.values())


BODY_IS_DATA = "a subgraph is the node's data"


def _stacked(node: Node, items: list[Any], declared: Any, axis: int = 0) -> Val:
    if items:
        return stack(items, axis)
    node.disputed("the shape of a scan output after no iteration is not stated")
    tensor = declared.type.tensor_type
    shape = [dimension.dim_value for dimension in tensor.shape.dim]
    shape.insert(axis % (len(shape) + 1), 0)
    return Val.of(dtypes.by_code(tensor.elem_type), np.zeros(shape))


def loop(node: Node, trips: Val | None = None, condition: Val | None = None, *initial: Item) -> tuple[Item, ...]:
    state, scanned = list(initial), []
    going: Any = condition or Val.of(dtypes.BOOL, True)
    for number in count() if trips is None else range(trips.item()):
        if condition is not None and not going.item():
            break
        going, *outputs = node.run_graph(node.body, [Val.of(dtypes.I64, number), going, *state])
        state, more = outputs[: len(state)], outputs[len(state) :]
        scanned.append(more)
    declared = node.body.output[1 + len(state) :]
    return *state, *(_stacked(node, [row[at] for row in scanned], info) for at, info in enumerate(declared))


def loop_cases(t: Target) -> Iterator[Draft]:
    swap = """body (int64 i, bool go, $t[3] a, $t[3] b) => (bool still, $t[3] next_a, $t[3] next_b, $t[3] seen) {
        still = Identity(go) next_a = Identity(b) next_b = Identity(a) seen = Identity(a) }"""

    def swapping(name: str, trips: Input, condition: Input | None, **options: Any) -> Draft:
        return Draft(name, trips, condition, anything(3), anything(3), body=swap, outputs=3, **options)

    yield swapping("three_trips", ints(3).fed(), flag(True))
    yield swapping("constant_trips", ints(2), flag(True).constant())
    yield swapping("no_condition", ints(3).fed(), None)
    yield swapping("no_trip", ints(0).fed(), flag(True), special=True)
    yield swapping("other_trips", ints(1).fed(), flag(True)).then(ints(4), flag(True), anything(3), anything(3))
    only_swap = swap.replace(", $t[3] seen", "").replace(" seen = Identity(a)", "")
    operands = ints(3).fed(), flag(False), anything(3), anything(3)
    yield Draft("never_starts", *operands, body=only_swap, outputs=2, core=t.is_lead)
    if not t.is_lead or t.version < 11:
        return
    counting = """body (int64 i, bool go, $t[3] sum) => (bool still, $t[3] next{more}) {{
        two = Constant<value = int64 {{2}}>() still = Less(i, two) step = Cast<to = $T>(i) next = Add(sum, step)
        seen = Identity(i) }}"""
    plain, listing = counting.format(more=""), counting.format(more=", int64 seen")
    yield Draft("while", None, flag(True), small(3), body=listing, outputs=2)
    yield Draft("condition_stops_it", ints(9).fed(), flag(True), small(3), body=listing, outputs=2)
    yield Draft("trips_stop_it", ints(2).fed(), flag(True), small(3), body=listing, outputs=2)
    yield Draft("condition_is_ignored_without_its_input", ints(5).fed(), None, small(3), body=plain)
    yield Draft("false_from_the_start", ints(5).fed(), flag(False), small(3), body=plain)
    yield Draft("negative_trips", ints(-1).fed(), flag(True), small(3), body=plain)
    growing = """body (int64 i, bool go, $t[N] so_far) => (bool still, $t[M] longer) {
        still = Identity(go) longer = Concat<axis = 0>(so_far, so_far) }"""
    yield Draft("growing_state", ints(3).fed(), flag(True), distinct(2), body=growing)


def loop_pairs(s: Any) -> Draft:
    """The count would stop it after four trips, and the condition after three."""
    states, following = numbered("state", s.carried), numbered("next", s.carried)
    nodes = ["two = Constant<value = int64 {2}>() still = Less(i, two)" if s.cond else "still = Identity(go)"]
    nodes += ["step = Cast<to = $T>(i)"]
    nodes += [f"{y} = Sum({x}, {x}, step)" for y, x in zip(following, [*states[1:], *states[:1]])]
    outputs = ["bool still", *typed(following, s.rank)]
    if s.scan_outputs and states:
        nodes += ["seen = Identity(state0)"]
        outputs += typed(["seen"], s.rank)
    elif s.scan_outputs:
        nodes += ["seen = Add(step, offsets)"]
        nodes.insert(0, f"offsets = {_counting(shape_at(s.rank - 1))}")
        outputs += typed(["seen"], s.rank - 1)
    body = graph(["int64 i", "bool go", *typed(states, s.rank)], outputs, nodes)
    controls = [ints(4).fed() if s.M else None, values(True).of(dtypes.BOOL) if s.cond else None]
    initial = [small(*shape_at(s.rank), limit=9)] * s.carried
    return Draft(s.name, *controls, *initial, body=body, outputs=s.carried + s.scan_outputs)


def _carried(sample: Sample) -> int:
    return sum(at >= 2 for at in sample.inputs)


_LOOP_FACTORS: list[Part] = [
    result_ranks(),
    unpaired(BODY_IS_DATA, "body"),
    count_of("carried", _carried, "v_initial", low=0),
    whether("scan_outputs", lambda sample: len(sample.outputs) > _carried(sample), "v_final_and_scan_outputs"),
    forbid("a node has an output", lambda carried, scan_outputs: not carried and not scan_outputs),
    forbid("a scan output has an axis for the iterations", lambda carried, rank: not carried and rank == 0),
    forbid("with neither, the loop never ends", lambda M, cond: not M and not cond),
]


def _counting(shape: Shape) -> str:
    """A Constant node of 1, 2, 3 and so on."""
    numbers = ", ".join(str(at + 1) for at in range(math.prod(shape)))
    return f"Constant<value = $t{list(shape) if shape else ''} {{{numbers}}}>()"


def scan(node: Node, *inputs: Any) -> tuple[Item, ...]:
    if node.version >= 9:
        return _scan(node, inputs, "scan_input_directions")
    lengths, *batched = inputs
    node.silent(
        "what pads the outputs of a shorter sequence", lengths and set(lengths.integers()) != {batched[-1].shape[1]}
    )
    samples = [_scan(node, [x[at] for x in batched], "directions") for at in range(batched[0].shape[0])]
    return tuple(stack(outputs) for outputs in zip(*samples))


def _scan(node: Node, inputs: Any, directions: str) -> tuple[Val, ...]:
    """`directions` is the name that this version gives to the attribute."""

    def in_order(x: Val, axis: int, is_reversed: int) -> Val:
        return x.moved(lambda array: np.moveaxis(array, axis, 0)[:: -1 if is_reversed else 1])

    states = len(inputs) - node.num_scan_inputs
    state, rows, infos = list(inputs[:states]), [], node.body.output[states:]
    input_axes, are_reversed = (node.one_each(name, node.num_scan_inputs) for name in ("scan_input_axes", directions))
    output_axes, are_prepended = (node.one_each(f"scan_output_{name}", len(infos)) for name in ("axes", "directions"))
    scanned = list(map(in_order, inputs[states:], input_axes, are_reversed))
    for position in range(scanned[0].shape[0]):
        outputs = node.run_graph(node.body, [*state, *(x[position] for x in scanned)])
        state = outputs[:states]
        rows.append(outputs[states:])
    gathered = [
        _stacked(node, [row[at] for row in rows][:: -1 if are_prepended[at] else 1], info, output_axes[at])
        for at, info in enumerate(infos)
    ]
    return *state, *gathered


def scan_cases(t: Target) -> Iterator[Draft]:
    delay = """body ($t[2, 3] last, $t[2, 3] item) => ($t[2, 3] next, $t[2, 3] seen) {
        next = Identity(item) seen = Identity(last) }"""
    common: dict[str, Any] = {"body": delay, "num_scan_inputs": 1, "outputs": 2}
    if t.version == 8:
        yield Draft("forward", None, anything(2, 2, 3), anything(2, 4, 2, 3), **common)
        yield Draft("reverse", None, anything(2, 2, 3), anything(2, 4, 2, 3), directions=[1], **common)
        yield Draft("full_lengths", ints([4, 4]).fed(), anything(2, 2, 3), anything(2, 4, 2, 3), **common)
        return
    yield Draft("forward", anything(2, 3), anything(4, 2, 3), **common)
    yield Draft("other_lengths", anything(2, 3), anything(1, 2, 3), **common).then(anything(2, 3), anything(5, 2, 3))
    yield Draft("no_item", anything(2, 3), anything(0, 2, 3), special=True, **common)
    axes = (0, 1, -1) if t.version >= 11 else (0, 1, 2)
    for s in pairwise(input_axis=axes, output_axis=axes, reverse=(False, True), prepend=(False, True)):
        shape = [2, 3]
        shape.insert(s.input_axis % 3, 4)
        settings: dict[str, Any] = {"scan_input_axes": [s.input_axis], "scan_output_axes": [s.output_axis]}
        settings |= {"scan_input_directions": [int(s.reverse)], "scan_output_directions": [int(s.prepend)]}
        yield Draft(s.name, anything(2, 3), anything(*shape), **settings, **common)
    both = (
        """body ($t[3] sum, $t[3] a, $t[3] b) => ($t[3] next, $t[3] seen) { seen = Sub(a, b) next = Add(sum, seen) }"""
    )
    if t.dtype in _THOROUGH:
        operands = small(3), small(4, 3), small(4, 3)
        yield Draft("two_directions", *operands, body=both, num_scan_inputs=2, scan_input_directions=[0, 1], outputs=2)


def scan_pairs(s: Any) -> Draft:
    """A scan output has one axis more than an item, so that even one of scalars has a later axis."""
    count, axis = 1 if s.num_scan_inputs == "one" else 2, {"first": 0, "later": 1, "negative": -1}[s.scan_input_axes]
    items = [shape_at(s.rank - 1)] * count
    axes = [axis] * count
    if s.rank == 1 and axis == 1:  # only the second input can have that axis
        items, axes = [(), (3,)], [0, 1]
    rank = len(items[-1])
    scanned = [small(*np.insert(item, at % (len(item) + 1), 5).astype(int), limit=9) for item, at in zip(items, axes)]
    inputs = [each for at, item in enumerate(items) for each in typed([f"item{at}"], len(item))]
    nodes, outputs = ["mixed = Sub(item0, item1)" if count == 2 else "mixed = Neg(item0)"], []
    if s.states:
        nodes += ["next = Sum(state, state, mixed)"]
        inputs, outputs = typed(["state"], rank) + inputs, typed(["next"], rank)
    if s.scan_outputs:
        nodes += [f"weights = {_counting((2, *[1] * rank))}", f"seen = Mul({'next' if s.states else 'mixed'}, weights)"]
        outputs += typed(["seen"], rank + 1, "E")
    return Draft(
        s.name,
        *[small(*items[-1], limit=9)] * s.states,
        *scanned,
        body=graph(inputs, outputs, nodes),
        num_scan_inputs=count,
        scan_input_axes=axes if any(axes) else None,
        scan_input_directions=[1, 0][:count] if s.scan_input_directions else None,
        scan_output_axes={"later": [1], "negative": [-1]}.get(s.scan_output_axes),
        scan_output_directions=[1] if s.scan_output_directions else None,
        outputs=s.states + s.scan_outputs,
    )


def _any_nonzero(name: str) -> Factor:
    return whether(name, lambda sample: any(sample.numbers(name)))


def _scan_axes(name: str) -> Factor:
    def place(axes: list[int] | None) -> str:
        return "first" if not any(axes or ()) else "negative" if min(axes or ()) < 0 else "later"

    return classes(name, ("first", "later", "negative"), place)


def _states(sample: Sample) -> int:
    return len(sample.inputs) - int(sample.value("num_scan_inputs"))


_SCAN_FACTORS: list[Part] = [
    Factor("rank", tuple(range(1, HIGHEST_RANK + 1)), lambda sample: sample.rank(_states(sample))),
    unpaired(BODY_IS_DATA, "body"),
    whether("states", _states, "initial_state_and_scan_inputs"),
    whether("scan_outputs", lambda sample: len(sample.outputs) > _states(sample), "final_state_and_scan_outputs"),
    _scan_axes("scan_input_axes"),
    _scan_axes("scan_output_axes"),
    _any_nonzero("scan_input_directions"),
    _any_nonzero("scan_output_directions"),
    forbid("a node has an output", lambda states, scan_outputs: not states and not scan_outputs),
    forbid(
        "these lists have an item for each scan output",
        lambda scan_outputs, scan_output_axes, scan_output_directions: (
            not scan_outputs and (scan_output_axes != "first" or scan_output_directions)
        ),
    ),
    forbid(
        "a vector has no later axis",
        lambda rank, num_scan_inputs, scan_input_axes: (rank, num_scan_inputs, scan_input_axes) == (1, "one", "later"),
    ),
]


def _scan_shapes(node: Node, count: int) -> tuple[str, ...]:
    """Version 8 has a batch axis."""
    return ("B *_",) * count if node.version < 9 else ()


DECLARATIONS = [
    Operator(
        "If",
        branch,
        BITS,
        paired(if_cases, branch_pairs),
        typed_by="V",
        thorough=_THOROUGH,
        factors=[result_ranks(), unpaired(BODY_IS_DATA, "then_branch", "else_branch")],
    ),
    Operator(
        "Loop",
        loop,
        BITS,
        paired(loop_cases, loop_pairs),
        typed_by="V",
        thorough=_THOROUGH,
        factors=_LOOP_FACTORS,
        shared_axes=", , *state, *state, *state",
        shape_inputs=("M",),
    ),
    Operator(
        "Scan",
        scan,
        BITS,
        paired(scan_cases, scan_pairs),
        typed_by="V",
        thorough=_THOROUGH,
        factors=_SCAN_FACTORS,
        input_shapes=_scan_shapes,
        shared_axes="*input, *input, *input",
    ),
]
