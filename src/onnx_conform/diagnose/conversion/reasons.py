"""The likely reason why a place loses accuracy."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.diagnose.conversion.grids import Grid, in_short, scale_and_zero
from onnx_conform.diagnose.conversion.loss import MASKED, loss, masked, typical
from onnx_conform.diagnose.conversion.places import Trial
from onnx_conform.diagnose.conversion.side import Side
from onnx_conform.diagnose.conversion.weights import Reason, rounding_to, weight_reasons
from onnx_conform.operators.declare import Trait
from onnx_conform.oracle import nodes
from onnx_conform.support.text import one_line
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array

_MOST_OF_IT, _SOME_OF_IT = 0.5, 0.1  # of the place's loss
_SLIGHT = 16  # roundings
_FEW_STEPS = 0.25  # of those that the type has
_OUTLYING = 4  # times as large as 99% of the values
_LEAVE_THE_MASK = "Leave the mask, and the nodes that add it, out of the quantisation"
_CALIBRATE = "Calibrate on inputs like these"
_ONLY_A_MASK = -1e30  # reaches so low
_NONE = Reason("no reason found", "", 0)


def reason_for(trial: Trial) -> Reason:
    """The first that explains most of the loss. Those that are measured on the place's own result come first."""
    size, best, narrowest = min(trial.loss.size, 1), _NONE, _narrowest_float(trial)
    if size <= 2 * formats.unit_roundoff(narrowest):
        return rounding_to(narrowest, size)
    for reasons in (_other_grids, _narrow_floats, _quantisers, weight_reasons, _special_values):
        best = max([best, *reasons(trial)], key=lambda reason: reason.explains)
        if best.explains >= _MOST_OF_IT * size:
            return best
    if best.explains < _SOME_OF_IT * size:
        best = rounding_to(narrowest, size) if size <= _SLIGHT * formats.unit_roundoff(narrowest) else _NONE
    return best if size <= _SLIGHT * formats.unit_roundoff(narrowest) else next(_other_nodes(trial), best)


def unused_mask(trial: Trial) -> Reason | None:
    """A quantised mask loses nothing while it hides nothing, and drawn inputs have no padding."""
    side = trial.pair.converted
    if not side.grid(trial.tensor) or trial.wanted.any():
        return None
    return _quantised_mask(trial)


def _quantised_mask(trial: Trial) -> Reason | None:
    side, own = trial.pair.converted, trial.pair.converted.grid(trial.tensor)
    for name in (name for at in trial.ours.nodes for name in side.region.operands[at] if not side.varies(name)):
        grid = side.grid(name) if side.region.values.elements(name) == 1 else None
        if own and grid and (value := side.numbers(name).item()) <= MASKED < own.ends[0].min():
            words = (
                f"its constant {value:.3g} has the scale {in_short(grid.scale)}, but its result has the range "
                f"{_range_of(own)}, so it lowers a masked score by at most {-own.ends[0].min():.3g}. {_LEAVE_THE_MASK}"
            )
            return Reason("an attention mask is quantised", words, np.inf)
    return None


def _narrowest_float(trial: Trial) -> DType:
    """The narrowest float type of the place in either model, since the original rounds too."""
    ours, theirs = trial.pair.converted, trial.pair.original
    types = [ours.region.values.dtype(name) for name in trial.values]
    types += [theirs.dtype(trial.pair.matches[trial.tensor].original)]
    floats = (dtype for dtype in types if dtype in dtypes.FLOATS)
    return min((dtypes.F32, *filter(None, floats)), key=lambda dtype: dtype.precision)


def _other_grids(trial: Trial) -> Iterator[Reason]:
    side = trial.pair.converted
    for at in trial.ours.nodes:
        for name in (name for name in side.region.operands[at] if name in trial.values and side.may_hold_codes(name)):
            written, read = side.grid(name), side.grid_in(at, name)
            if written and read:
                codes = side.as_stored(name, trial.values[name])
                words = f"{one_line(name)} is written with {written}, but read with {read}"
                yield Reason(
                    "scales or zero points disagree", words, loss(*(x.numbers(codes) for x in (written, read))).size
                )


def _narrow_floats(trial: Trial) -> Iterator[Reason]:
    side, region = trial.pair.converted, trial.pair.converted.region
    yield from _stored_as(side.dtype(trial.tensor), trial.wanted)
    for at in filter(side.is_wrapper, trial.ours.nodes):
        source, result = region.nodes[at].input[0], region.nodes[at].output[0]
        if side.has_numbers(source) and side.has_numbers(result) and not side.grid(result):
            yield from _stored_as(side.dtype(result), side.as_stored(source, trial.values.get(source)))


def _stored_as(dtype: DType, numbers: Array) -> Iterator[Reason]:
    if not dtype.is_float or dtype.bits > 16:
        return
    sizes, largest = np.abs(numbers[np.isfinite(numbers) & ~masked(numbers)]), formats.largest(dtype)
    lost = loss(numbers, stored := formats.round_to(dtype, numbers)).size
    if sizes.max(initial=0) > largest:
        words = f"values reach {sizes.max():.3g}, and {dtype.name} ends at {largest:g}. Keep this place in float32"
        yield Reason("an overflow", words, lost)
    elif lost > 2 * formats.unit_roundoff(dtype) and (is_tiny := formats.is_subnormal(dtype, numbers)).any():
        words = (
            f"{_share(is_tiny)} of the values are below {formats.smallest_normal(dtype):.2g}, where {dtype.name} "
            f"loses digits, and {_share(is_tiny & (stored == 0))} become 0. Keep this place in float32"
        )
        yield Reason("an underflow", words, lost)
    else:
        yield rounding_to(dtype, lost)


def _quantisers(trial: Trial) -> Iterator[Reason]:
    side, region = trial.pair.converted, trial.pair.converted.region
    if masked(trial.wanted).any() and (of_a_mask := _quantised_mask(trial)):
        yield of_a_mask
    outputs = [name for at in trial.ours.nodes for name in region.nodes[at].output if side.may_hold_codes(name)]
    # A lookup in a quantised table has a grid too, but it is that of the weights.
    if (own := side.grid(trial.tensor)) and any(map(side.is_quantised_anew, outputs)):
        # On what the original gives, since the range may do the work of a Relu.
        yield from _on_grid(own, trial.wanted, "")
    for at in trial.ours.nodes:
        node = region.nodes[at]
        if not (node.input and side.has_numbers(source := node.input[0]) and side.may_hold_codes(node.output[0])):
            continue
        is_dynamic = scale_and_zero(node, node.output[0])[0] in node.output
        grid = side.grid_in(at, node.output[0], trial.values)
        if grid and (is_dynamic or (side.has(at, Trait.QUANTISES) and not own)):
            yield from _on_grid(grid, side.as_stored(source, trial.values.get(source)), f"for {one_line(source)}, ")


def _on_grid(grid: Grid, numbers: Array, about: str) -> Iterator[Reason]:
    (low, high), is_seen = grid.ends, np.isfinite(numbers) & ~masked(numbers)
    if not np.isfinite(numbers).any():
        return
    seen = numbers[is_seen] if is_seen.any() else numbers
    lost, values = loss(numbers, np.clip(numbers, low, high)).size, in_short(seen)
    rounded = np.where(np.isfinite(numbers), grid.rounded(numbers), numbers)
    lost_by_rounding, scale = loss(numbers, rounded).size, in_short(grid.scale)
    if low.min() <= _ONLY_A_MASK or (masked(numbers).any() and low.min() <= MASKED):
        words = f"{about}the range is {_range_of(grid)} and the scale {scale}, so values of {values} become "
        words += f"{in_short(rounded[is_seen] if is_seen.any() else rounded)}. {_LEAVE_THE_MASK}"
        yield Reason("an attention mask sets the scale", words, max(lost, lost_by_rounding))
        return
    is_outside = (numbers < low - np.abs(grid.scale) / 2) | (numbers > high + np.abs(grid.scale) / 2)
    words = (
        f"{about}the range is {_range_of(grid)} ({grid}), but the values are {in_short(numbers)}, and "
        f"{_share(is_outside)} lie outside. {_LEAVE_THE_MASK if masked(numbers).any() else _CALIBRATE}"
    )
    yield Reason("a range is clipped", words, lost)
    words = f"{about}the scale is {scale} for values of {values}, half of them smaller than {typical(seen):.2g}"
    if np.ptp(seen) < _FEW_STEPS * np.min(high - low):
        steps = f"{np.unique(grid.codes(numbers)).size} of {2**grid.dtype.bits} steps"
        words += f". They use {steps} of the range {_range_of(grid)}. {_CALIBRATE}"
        yield Reason("a scale is too coarse", words, lost_by_rounding)
    elif np.abs(seen).max() > _OUTLYING * typical(seen, 0.99):
        words += ". Use more bits here, or leave this node out of the quantisation"
        yield Reason("outliers make a scale too coarse", words, lost_by_rounding, is_rounding=True)
    else:
        yield Reason(f"rounding to {grid.dtype.bits} bits", words, lost_by_rounding, is_rounding=True)


def _range_of(grid: Grid) -> str:
    return in_short(np.array([end(numbers) for end, numbers in zip((np.min, np.max), grid.ends)]))


def _special_values(trial: Trial) -> Iterator[Reason]:
    """Inside a place there is no value of the original's to say how large a number should be."""
    side, region = trial.pair.converted, trial.pair.converted.region

    def numbers(name: str) -> Array:
        return side.as_stored(name, trial.values.get(name))

    for at in trial.ours.nodes:
        for name in filter(side.has_numbers, region.nodes[at].output):
            is_special = ~np.isfinite(numbers(name)) & ~masked(numbers(name))
            if name == trial.tensor:
                is_special &= np.isfinite(trial.wanted)
            if is_special.any():
                kind = "NaN" if np.isnan(numbers(name)).any() else "infinite"
                read = ", ".join(in_short(numbers(x)) for x in region.operands[at][:3] if side.has_numbers(x))
                words = f"{_share(is_special)} of {one_line(name)} are {kind} in {side.dtype(name).name}"
                yield Reason("a NaN" if kind == "NaN" else "an overflow", f"{words}; its node reads {read}", np.inf)
                return


def _other_nodes(trial: Trial) -> Iterator[Reason]:
    pair = trial.pair
    ours, theirs = _computing(pair.converted, trial.ours.nodes), _computing(pair.original, trial.theirs.nodes)
    if Counter(ours.values()) == Counter(theirs.values()):
        for at, other in zip(sorted(ours, key=ours.__getitem__), sorted(theirs, key=theirs.__getitem__)):
            given, wanted = _attributes(pair.converted, at), _attributes(pair.original, other)
            for key in (key for key in given if key in wanted and given[key] != wanted[key]):
                words = f"{key} of {pair.converted.region.name(at)} is {given[key]}, and {wanted[key]} in the original"
                yield Reason("an attribute differs", words, np.inf)
    # MatMul may have become MatMulInteger or QLinearMatMul, and the range may do the work of a Relu.
    is_quantised = pair.converted.grid(trial.tensor) or any(map(pair.converted.may_hold_codes, trial.values))
    lacking = [
        at
        for at, op in theirs.items()
        if not any(op in each for each in ours.values()) and not (is_quantised and pair.original.has(at, Trait.CLAMPS))
    ]
    is_recounted = set(ours.values()) <= set(theirs.values()) or set(theirs.values()) <= set(ours.values())
    if lacking or (is_recounted and len(ours) != len(theirs) and not is_quantised):
        has, had = (one_line(" + ".join(ops.values())) or "no node" for ops in (ours, theirs))
        yield Reason("operators differ", f"it has {has} where the original has {had}", np.inf)
    read = [pair.matches[name].original for name in trial.ours.edge]
    if set(read) != set(trial.theirs.edge):
        has, had = (one_line(", ".join(names), 400) or "nothing" for names in (read, trial.theirs.edge))
        yield Reason("inputs differ", f"it reads {has} where the original reads {had}", np.inf)


def _computing(side: Side, positions: list[int]) -> dict[int, str]:
    return {at: side.region.nodes[at].op_type for at in positions if not side.is_wrapper(at)}


def _attributes(side: Side, at: int) -> dict[str, str]:
    """The node's attributes as text, with the defaults, and without tensors and subgraphs."""
    given: dict[str, Any] = nodes.version_and_attributes(side.region.nodes[at], nodes.opsets_of(side.model))[1]
    simple = {key: x for key, x in given.items() if isinstance(x, int | float | str | list)}
    return {key: f"{x:.6g}" if isinstance(x, float) else one_line(str(x), 60) for key, x in simple.items()}


def _share(flags: Array) -> str:
    return f"{100 * np.mean(flags):.3g}%"
