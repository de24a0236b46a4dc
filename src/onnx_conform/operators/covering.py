"""Settings of an operator's factors among which every allowed pair occurs, for its cases to be built from."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache
from itertools import cycle
from types import SimpleNamespace
from typing import Any

from onnx_conform.operators.combinations import label
from onnx_conform.operators.declare import Target
from onnx_conform.operators.factor_space import FactorSpace, Pair, Setting, newest_schema, space_of
from onnx_conform.operators.factors import HIGHEST_RANK, Condition
from onnx_conform.values.tensors import Shape

_LONGEST_NAME = 90  # an id is a path


def covering(t: Target, *apart: Callable[..., Any], version: int | None = None) -> list[Any]:
    """Each has a field for each factor, and a `name`. There are some only for the lead type, at one version.

    apart: tests of factors, like those of `forbid`, for settings that are advisory or that few backends run. Such a
    setting is used only for pairs that no other has, so that it hides none. Each test must be one object on every call.
    version: another than the newest. It must be one that gets every case, as those in `Operator.also` do.
    """
    return _settings(t.op, apart) if t.is_lead and t.version == (version or newest_schema(t.op).since_version) else []


def shape_at(rank: int) -> Shape:
    """Neighbouring axes differ, and none has length 1."""
    return (2, 3, 2, 4, 3)[HIGHEST_RANK - rank :]


def broadcast_shapes_at(rank: int, *are_broadcast: bool) -> list[Shape]:
    """Inputs whose result has `shape_at(rank)`. Those that are broadcast lack, in turn, the last and the first axis."""
    full = shape_at(rank)
    partial = cycle([(*full[:-1], 1), full[1:]])
    return [next(partial) if is_broadcast else full for is_broadcast in are_broadcast]


def axis_at(place: str, is_negative: bool, places: int) -> int | None:
    at = {"first": 0, "inner": places // 2, "last": places - 1}.get(place)
    return None if at is None else at - places * is_negative


def axes_at(amount: str, is_negative: bool, is_unsorted: bool, rank: int) -> list[int] | None:
    """Where there are several, not all are negative."""
    chosen = {"empty": [], "one": [rank // 2], "several": [max(rank - 3, 0), rank - 1]}.get(amount)
    if chosen and is_negative:
        chosen[-1] -= rank
    return chosen and chosen[:: -1 if is_unsorted else 1]


@cache
def _settings(op: str, apart: tuple[Callable[..., Any], ...]) -> list[Any]:
    space = space_of(op)
    return [SimpleNamespace(name=_name(space, setting), **setting) for setting in cover(space, apart)]


def cover(space: FactorSpace, apart: Sequence[Callable[..., Any]] = ()) -> list[Setting]:
    settings, wanted, conditions = [], set(space.allowed), [Condition(test) for test in apart]
    # First with none of them, then with each alone, and last with any.
    for avoided in (conditions, *([other for other in conditions if other is not one] for one in conditions), []):
        for pair in space.allowed:
            if pair in wanted and (setting := _grown(space, pair, [*space.voiding(pair), *avoided], wanted)):
                settings.append(setting)
                wanted.difference_update(space.pairs_in(setting))
    return settings


def _grown(space: FactorSpace, pair: Pair, avoided: list[Condition], wanted: set[Pair]) -> Setting | None:
    """Each further factor takes the level that adds the most wanted pairs, and then the one that most still lack."""
    setting: Setting = dict(pair)
    if not space.completed(setting, avoided):
        return None
    lacking = [level for each in wanted for level in each]

    def gain(chosen: tuple[str, Any]) -> tuple[int, int]:
        added = sum((chosen, other) in wanted or (other, chosen) in wanted for other in setting.items())
        return added, lacking.count(chosen)

    for name, factor in space.factors.items():
        if name not in setting:
            ranked = sorted(((name, level) for level in factor.levels), key=gain, reverse=True)
            setting[name] = next(level for _, level in ranked if space.completed(setting | {name: level}, avoided))
    return setting


def _name(space: FactorSpace, setting: Setting) -> str:
    """The levels that are not their factor's plainest."""
    words = ["pairs"]
    for name, factor in space.factors.items():
        level = setting[name]
        if len(factor.levels) > 1 and (name == "rank" or level != factor.levels[0]):
            words.append(name.lower() if factor.levels == (0, 1) else f"{name.lower()}_{label(level)}")
    name = "_".join(words)
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 7].rpartition('_')[0]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"
