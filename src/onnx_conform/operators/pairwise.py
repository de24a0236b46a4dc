"""Choose few settings among which every pair of two options' values occurs.

`pairwise` takes its options from the caller, and searches their whole product, so it suits a few short lists.
`covering` takes an operator's factors and rules, and builds each setting a factor at a time.

The two searches choose different settings, and a setting gives its case's id. So neither can replace the other.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, cycle, product
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import onnx

from onnx_conform.operators import schemas
from onnx_conform.operators.declare import Cases, Draft, Operator, Target
from onnx_conform.operators.factors import (
    HIGHEST_RANK,
    Condition,
    Factor,
    Level,
    Part,
    Prohibition,
    Unpaired,
    axis_place,
    classes,
    count_of,
    presence,
    ranks,
    result_ranks,
    whether,
)
from onnx_conform.operators.sample import Sample
from onnx_conform.support.caching import cached_property
from onnx_conform.values.tensors import Shape

Row = tuple[int, ...]  # which value each option has


def label(value: Any) -> str:
    """A value as part of an id, which must be a portable path."""
    if isinstance(value, list | tuple):
        return "_".join(map(label, value)) or "none"
    return str(int(value) if isinstance(value, bool) else value).replace("-", "m").replace(".", "p").lower()


def pairwise(valid: Callable[[Any], bool] | None = None, /, **options: Sequence[Any]) -> Iterator[Any]:
    """Settings among which every valid pair of two options' values occurs. Each has a `name` that spells it out."""
    keys = list(options)

    def setting_of(row: Row) -> SimpleNamespace:
        return SimpleNamespace(**{key: options[key][at] for key, at in zip(keys, row)})

    rows = product(*(range(len(choices)) for choices in options.values()))
    for setting in map(setting_of, _covering(tuple(row for row in rows if valid is None or valid(setting_of(row))))):
        setting.name = "_".join(filter(None, (_part(key, getattr(setting, key)) for key in keys))) or "plain"
        yield setting


@cache  # each type and version asks again
def _covering(valid: tuple[Row, ...]) -> list[Row]:
    """Keep choosing the first row that has the most pairs which no chosen row has."""
    if not (valid and valid[0]):
        return list(valid)
    values, chosen = np.array(valid), []
    values += np.cumsum([0, *values.max(0)[:-1] + 1])  # so that each value of each option has its own number
    first, second = np.triu_indices(values.shape[1], min(1, values.shape[1] - 1))
    pairs = values[:, first] * (values.max() + 1) + values[:, second]
    is_lacking = np.ones(pairs.max() + 1, bool)
    while (gains := is_lacking[pairs].sum(1)).any():
        chosen.append(valid[best := gains.argmax()])
        is_lacking[pairs[best]] = False
    return chosen


def _part(key: str, value: Any) -> str:
    if value is None or value is False:
        return ""
    return key if value is True else label(value) if isinstance(value, str) else f"{key}_{label(value)}"


Setting: TypeAlias = dict[str, Any]  # a level for each factor
Pair: TypeAlias = tuple[tuple[str, Level], ...]  # or one level alone, where an operator has only one factor
Apart: TypeAlias = Callable[..., Any] | Condition
_OPTION, _KIND = onnx.defs.OpSchema.FormalParameterOption, onnx.defs.OpSchema.AttrType


@dataclass(frozen=True)
class FactorSpace:
    factors: dict[str, Factor]
    rules: Sequence[Prohibition]

    def setting_of(self, sample: Sample) -> Setting:
        """The node's setting, without the factors that the node has at no level."""
        read = ((factor, factor.read(sample)) for factor in self.factors.values())
        return {factor.name: level for factor, level in read if level in factor.levels}

    def broken_rule(self, setting: Setting) -> Prohibition | None:
        return next((rule for rule in self.rules if _is_known_to_hold(rule.forbids, setting)), None)

    def pairs_in(self, setting: Setting) -> Iterator[Pair]:
        """A factor that is ignored in this setting pairs only with those that have it ignored."""
        idle = {
            name: factor.acts.names
            for name, factor in self.factors.items()
            if factor.acts and not _is_known_to_hold(factor.acts, setting)
        }
        for pair in combinations([(name, setting[name]) for name in self._varying if name in setting], self._arity):
            (first, _), (second, _) = pair[0], pair[-1]
            if second in idle.get(first, (second,)) and first in idle.get(second, (first,)):
                yield pair

    @cached_property
    def allowed(self) -> list[Pair]:
        """The pairs that some valid node has. The rules together may exclude one that no single rule forbids."""
        found: set[Pair] = set()
        for pair in self._all_pairs:
            if pair not in found and (setting := self.completed(dict(pair), self.voiding(pair))):
                found.update(self.pairs_in(setting))
        return [pair for pair in self._all_pairs if pair in found]

    def voiding(self, pair: Pair) -> list[Condition]:
        """What forbids a setting, or keeps it from showing this pair."""
        conditions = [rule.forbids for rule in self.rules]
        for (name, _), (other, _) in zip(pair, pair[::-1]):
            if (acts := self.factors[name].acts) and other not in acts.names:
                conditions.append(_negated(acts))
        return conditions

    def completed(self, setting: Setting, avoided: Sequence[Condition]) -> Setting | None:
        """The setting with levels for the other factors at which none of the conditions holds, if there are any."""
        choices = {name: list(factor.levels) for name, factor in self.factors.items() if name not in setting}
        undecided = []
        for condition in avoided:
            unset = [name for name in condition.names if name not in setting]
            if not unset and condition.holds(setting):
                return None
            if len(unset) == 1:
                name = unset[0]
                choices[name] = [level for level in choices[name] if not condition.holds(setting | {name: level})]
            undecided += [condition] if len(unset) > 1 else []
        if not all(choices.values()):
            return None
        if not undecided:
            return setting | {name: levels[0] for name, levels in choices.items()}
        tied = (name for condition in undecided for name in condition.names if name in choices)
        narrowest = min(tied, key=lambda name: len(choices[name]))
        attempts = (self.completed(setting | {narrowest: level}, avoided) for level in choices[narrowest])
        return next(filter(None, attempts), None)

    @cached_property
    def _varying(self) -> list[str]:
        """A factor of one level would count each of the others' levels once more."""
        return [name for name, factor in self.factors.items() if len(factor.levels) > 1]

    @property
    def _arity(self) -> int:
        return 2 if len(self._varying) != 1 else 1

    @cached_property
    def _all_pairs(self) -> list[Pair]:
        levels = [(name, level) for name in self._varying for level in self.factors[name].levels]
        return [pair for pair in combinations(levels, self._arity) if len(dict(pair)) == len(pair)]


def _is_known_to_hold(condition: Condition, setting: Mapping[str, Any]) -> bool:
    return all(name in setting for name in condition.names) and condition.holds(setting)


def _negated(condition: Condition) -> Condition:
    return Condition(lambda *levels: not condition.test(*levels), condition.names)


@cache
def space_of(operator: Operator) -> FactorSpace:
    """The factors of the operator's newest version."""
    return space_from(operator.newest_schema, operator.factors)


def space_from(schema: onnx.defs.OpSchema, description: Sequence[Part]) -> FactorSpace:
    parts = list(_flattened(description))
    covered = {name for part in parts if not isinstance(part, Prohibition) for name in part.covers}
    covered.update(part.name for part in parts if isinstance(part, Factor))
    parts += _flattened([part for name, part in _derived(schema) if name not in covered])
    found = sorted((part for part in parts if isinstance(part, Factor)), key=lambda factor: factor.name != "rank")
    return FactorSpace(
        {factor.name: factor for factor in found}, [part for part in parts if isinstance(part, Prohibition)]
    )


def _flattened(parts: Sequence[Part]) -> Iterator[Factor | Prohibition | Unpaired]:
    for part in parts:
        yield from [part] if isinstance(part, Factor | Prohibition | Unpaired) else _flattened(part)


def _derived(schema: onnx.defs.OpSchema) -> Iterator[tuple[str, Part]]:
    """What a schema shows without its prose, by the name under which a description replaces it."""
    if not schema.inputs:
        yield "rank", result_ranks()
    elif any("tensor(" in text for text in schema.inputs[0].types):
        yield "rank", ranks()
    defaults = schemas.defaults(schema)
    for name, attribute in sorted(schema.attributes.items()):
        yield name, axis_place() if name == "axis" else _of_attribute(name, attribute, defaults.get(name))
    for at, parameter in enumerate(schema.inputs):
        if parameter.option == _OPTION.Optional:
            yield parameter.name, presence(parameter.name)
        elif parameter.option == _OPTION.Variadic:
            yield parameter.name, _counted("inputs", at, parameter.min_arity)
    for at, parameter in enumerate(schema.outputs):
        if parameter.option == _OPTION.Optional:
            yield parameter.name, _produced(parameter.name, at)
        elif parameter.option == _OPTION.Variadic:
            yield parameter.name, _counted("outputs", at, parameter.min_arity)


def _produced(name: str, position: int) -> Factor:
    return whether(name, lambda sample: position in sample.outputs)


def _counted(side: str, start: int, low: int) -> Factor:
    return count_of(side, lambda sample: sum(at >= start for at in getattr(sample, side)), low=low)


def _of_attribute(name: str, attribute: Any, default: Any) -> Factor:
    """One with a default is changed or not, and another optional one is given or not."""
    if default is not None:
        return whether(name, lambda sample: sample.value(name) != default)
    if not attribute.required:
        return presence(name)
    if attribute.type in (_KIND.INT, _KIND.FLOAT):
        return classes(name, ("one", "other"), lambda number: "one" if number == 1 else "other")
    if attribute.type in (_KIND.INTS, _KIND.FLOATS, _KIND.STRINGS):
        return classes(name, ("one", "several"), lambda items: "one" if len(items) == 1 else "several")
    # No case can have these levels, so the attribute is missing until its family describes it.
    return Factor(name, ("undescribed", "undescribed_too"), lambda sample: None)


_LONGEST_NAME = 90  # an id is a path


def covering(t: Target, *apart: Apart, version: int | None = None) -> list[Any]:
    """Each has a field for each factor, and a `name`. There are some only for the lead type, at one version.

    apart: tests of factors, like those of `forbid`, for settings that are advisory or that few backends run. Such a
    setting is used only for pairs that no other has, so that it hides none. Each test must be one object on every call.
    version: another than the newest. It must be one that gets every case, as those in `Operator.also` do.
    """
    assert t.operator
    return _settings(t.operator, apart) if t.is_lead and (t.version == version if version else t.is_newest) else []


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
    """The axes of a setting. Where there are several, not all are negative."""
    chosen = {"empty": [], "one": [rank // 2], "several": [max(rank - 3, 0), rank - 1]}.get(amount)
    if chosen and is_negative:
        chosen[-1] -= rank
    return chosen and chosen[:: -1 if is_unsorted else 1]


@cache
def _settings(operator: Operator, apart: tuple[Apart, ...]) -> list[Any]:
    space = space_of(operator)
    return [SimpleNamespace(name=_name(space, setting), **setting) for setting in cover(space, apart)]


def _as_condition(test: Apart) -> Condition:
    return test if isinstance(test, Condition) else Condition(test)


def cover(space: FactorSpace, apart: Sequence[Apart] = ()) -> list[Setting]:
    settings, wanted, conditions = [], set(space.allowed), [_as_condition(test) for test in apart]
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
    """The levels that are not their factor's simplest."""
    words = ["pairs"]
    for name, factor in space.factors.items():
        level = setting[name]
        if len(factor.levels) > 1 and (name == "rank" or level != factor.levels[0]):
            words.append(name.lower() if factor.levels == (0, 1) else f"{name.lower()}_{label(level)}")
    name = "_".join(words)
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 7].rpartition('_')[0]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def paired(
    cases: Cases, build: Callable[[Any], Draft], *apart: Callable[..., Any], version: int | None = None
) -> Cases:
    """`build` makes a draft from a setting."""

    def with_pairs(t: Target) -> Iterator[Draft]:
        yield from cases(t)
        yield from map(build, covering(t, *apart, version=version))

    return with_pairs
