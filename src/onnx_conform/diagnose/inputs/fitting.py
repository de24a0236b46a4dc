"""Choose the open sizes so that every node takes its inputs.

The usual sizes are carried through the model. At a node that they do not fit, the sizes that reach it are changed to
the numbers that meet there, until it and all before it fit.
"""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations, product

from onnx_conform.diagnose.inputs.decoding import Decoding
from onnx_conform.diagnose.inputs.lengths import Lengths
from onnx_conform.diagnose.inputs.node_shapes import Known, Misfit, numbers_at
from onnx_conform.diagnose.inputs.shape_walk import ShapeWalker, Step, Stop, Walk
from onnx_conform.diagnose.inputs.signature import Parameter
from onnx_conform.diagnose.inputs.sizes import OpenSizes
from onnx_conform.oracle.nodes import name_of
from onnx_conform.suite.records import check_shape
from onnx_conform.support import limits
from onnx_conform.support.text import one_line
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Tensor, converted

Change = dict[str, int]
_MOST_NAMES = 8  # that are tried at one node, the nearest first
_LARGEST_TRIED = 1 << 17
_MOST_FOLLOWED = 1 << 18  # elements of a mask or of positions
# In the walker's cost, of which a million take a few seconds. Past the second, misfits are left to the oracle.
_COST_OF_A_NODE, _COST_OF_ALL = 500_000, 5_000_000


@dataclass
class Fitting:
    signature: list[Parameter]
    decoding: Decoding | None
    open_sizes: OpenSizes
    walker: ShapeWalker
    given: Mapping[str, int]
    _chosen: Change = field(default_factory=dict)
    _hopeless: set[Step] = field(default_factory=set)  # no size mends them, and a backend may run them all the same
    _flaws: set[tuple[int, Misfit]] = field(default_factory=set)  # of those steps, each with its form

    def run(self) -> Walk:
        """The walk on the sizes that were chosen. Raises a ValueError where the given ones cannot hold."""
        try:
            walk = self._walk({})
            while stop := walk.stop:
                self._require_within_limits(walk)
                self._mend(stop, walk.sizes)
                walk = self._walk({})
            self._require_within_limits(walk)
        except ValueError as error:
            flags = " ".join(f"--dim {name}={size}" for name, size in self.given.items())
            raise ValueError(f"{one_line(flags)}: {error}" if flags else str(error)) from None
        return walk

    def _walk(self, change: Change, last: float = math.inf) -> Walk:
        sizes = self.open_sizes.settled({**self._chosen, **self.given, **change})
        lengths, inputs, total = Lengths(self.signature, self.decoding, sizes), {}, 0
        for each in self.signature:
            shape = lengths.shape_of(each)
            _require_within_limits(f"the input {each.name}", each.dtype, shape)
            total += each.dtype.byte_size(math.prod(shape))
            if each.type.HasField("tensor_type"):
                inputs[each.name] = _known(each, lengths)
        if total > limits.DRAWN_BYTES:
            raise ValueError(f"the inputs would have {total} bytes, which is past the limit of {limits.DRAWN_BYTES}")
        return self.walker.walk(sizes, inputs, self._hopeless, last)

    def _require_within_limits(self, walk: Walk) -> None:
        """Now, and not after minutes of work. A tensor that is as large on the usual sizes is not the user's doing."""
        usual = None
        for step in walk.taken if self.given else ():
            for name in step.outputs:
                if (y := walk.values.get(name)) and y.shape and math.prod(y.shape) > limits.TENSOR_ELEMENTS:
                    usual = usual or Fitting(self.signature, self.decoding, self.open_sizes, self.walker, {}).run()
                    if usual.values.get(name) != y:
                        _require_within_limits(f"the result of {_described(step)}", dtypes.by_code(y.code), y.shape)

    def _mend(self, stop: Stop, sizes: dict[str, int]) -> None:
        reaching, flaw = self._names_reaching(stop.step), (stop.step.form, stop.misfit)
        roots = dict.fromkeys(root for name in reaching for root in self.open_sizes.roots(name))
        if flaw in self._flaws:  # as in an earlier layer
            self._hopeless.add(stop.step)
        elif change := self._search(stop, [name for name in roots if name not in self.given], sizes):
            self._chosen |= change
        elif change := self._search(stop, [name for name in self.given if name in {*reaching, *roots}], sizes):
            better = ", ".join(f"{name} = {size}" for name, size in change.items())
            cause = one_line(stop.misfit.cause, 300).removesuffix(".")
            raise ValueError(f"at {_described(stop.step)}, {cause}. That node takes {better}")
        else:
            self._flaws.add(flaw)
            self._hopeless.add(stop.step)

    def _names_reaching(self, step: Step) -> list[str]:
        """The open sizes of the model's inputs that reach this step, the nearest first."""
        counts = (self.decoding.new, self.decoding.past) if self.decoding else ()  # which positions and lengths hold
        axes = {each.name: (*each.axes, *(counts if each.role else ())) for each in self.signature}
        waiting, seen, names = deque(step.inputs), {""}, []
        while waiting:
            if (value := waiting.popleft()) not in seen:
                seen.add(value)
                names += [size for size in axes.get(value, ()) if isinstance(size, str)]
                if maker := self.walker.makers.get(value):
                    waiting += [*maker.inputs, *(name for body in maker.branches.values() for name in body.outputs)]
        return list(dict.fromkeys(names))

    def _search(self, stop: Stop, names: list[str], sizes: dict[str, int]) -> Change | None:
        axes = {each.name: each.axes for each in self.signature}
        needs = [(axes.get(stop.step.inputs[at], ()), axis, size) for at, axis, size in stop.misfit.needs]
        declared = {str(x[axis]): size for x, axis, size in needs if x and axis < len(x) and x[axis] in names}
        if declared and self._fits(declared, stop, is_declared=True):
            return {name: size for name, size in declared.items() if size != sizes[name]}
        most, tried = min(self.walker.cost + _COST_OF_A_NODE, _COST_OF_ALL), set()
        for change in self._guesses(stop, names[:_MOST_NAMES], sizes):
            change = {name: size for name, size in change.items() if size != sizes[name]}
            if self.walker.cost > most:
                break
            is_allowed = all(self.open_sizes.least(name) <= size <= _LARGEST_TRIED for name, size in change.items())
            if change and is_allowed and (key := frozenset(change.items())) not in tried:
                tried.add(key)
                if self._fits(change, stop):
                    return change
        return None

    def _fits(self, change: Change, stop: Stop, is_declared: bool = False) -> bool:
        """Sizes that a declaration asks for hold even if the node has another misfit."""
        try:
            walk = self._walk(change, stop.step.order)
        except ValueError:
            return False
        if walk.stop:
            is_nearer = walk.stop.step is stop.step and len(walk.stop.misfit.needs) < len(stop.misfit.needs)
            return is_declared and is_nearer
        # It is no cure to go round the node by another branch, or to have more elements than a walk follows.
        followed = (walk.values.get(name) for name, x in zip(stop.step.inputs, stop.inputs) if x and x.tensor)
        return stop.step in walk.taken and (not stop.misfit.is_in_elements or all(x and x.tensor for x in followed))

    def _guesses(self, stop: Stop, names: list[str], sizes: dict[str, int]) -> Iterator[Change]:
        """Changes of the sizes that may mend the misfit, the likeliest first."""
        numbers = numbers_at(stop.inputs) | {size for _, _, size in stop.misfit.needs if size > 0}
        vague = [name for name in names if name not in self.open_sizes.understood]
        yield from _to_the_numbers(vague, sizes, numbers - {1})
        for some in (vague, names):
            yield from _by_the_numbers(some, sizes, numbers)
        yield {name: self.open_sizes.usual[name] for name in names}
        for doublings, group in product(range(1, 14), _groups(names, sizes)):  # for a window, or a chain of strides
            yield {name: sizes[name] << doublings for name in group}
        # Last, since 1 broadcasts: it fits much that it was not meant for.
        yield from ({name: least} for least in (1, 0) for name in names)


def _groups(names: list[str], sizes: dict[str, int]) -> list[list[str]]:
    """Each alone, and those of one size together, as an image's height and width."""
    alike = ([name for name in names if sizes[name] == size] for size in dict.fromkeys(map(sizes.get, names)))
    return [*([name] for name in names), *(group for group in alike if len(group) > 1)]


def _to_the_numbers(names: list[str], sizes: dict[str, int], numbers: set[int]) -> Iterator[Change]:
    """Guess for a size that reaches the node unchanged."""
    for group in _groups(names, sizes):
        yield from (dict.fromkeys(group, size) for size in _nearest_first(numbers, sizes[group[0]]))


def _by_the_numbers(names: list[str], sizes: dict[str, int], numbers: set[int]) -> Iterator[Change]:
    """Guess for a size that is added to or multiplied on the way, and then for two sizes at once."""
    pairs = list(product(numbers, repeat=2))
    for group in sorted(_groups(names, sizes), key=len, reverse=True):
        now = sizes[group[0]]
        moved = {now + wanted - had for had, wanted in pairs}
        scaled = {round(now * (wanted / had) ** (1 / power)) for had, wanted in pairs for power in {1, len(group)}}
        yield from (dict.fromkeys(group, size) for size in _nearest_first((numbers | moved | scaled) - {1}, now))
    for two in combinations(names, 2):
        yield from (dict(zip(two, pair)) for pair in sorted(pairs))


def _nearest_first(sizes: set[int], now: int) -> list[int]:
    return sorted((size for size in sizes if size >= 0), key=lambda size: (abs(math.log((size + 1) / (now + 1))), size))


def _known(parameter: Parameter, lengths: Lengths) -> Known:
    shape = lengths.shape_of(parameter)
    is_followed = not parameter.dtype.is_inexact and math.prod(shape) <= _MOST_FOLLOWED
    numbers = lengths.numbers(parameter) if is_followed else None
    tensor = None if numbers is None else converted(Tensor.from_numpy(numbers), parameter.dtype)
    return Known.of(tensor) if tensor else Known(parameter.dtype.code, shape)


def _described(step: Step) -> str:
    return f"{one_line(name_of(step.node))} ({one_line(step.node.op_type)})"


def _require_within_limits(what: str, dtype: dtypes.DType, shape: tuple[int, ...]) -> None:
    try:
        check_shape(dtype, shape)
    except ValueError as error:
        raise ValueError(f"{what} is too large: {error}") from None
