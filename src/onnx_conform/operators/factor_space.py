"""An operator's factors, and the pairs of their levels that some valid node has."""

import importlib.util
import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations
from typing import Any, TypeAlias

import onnx

from onnx_conform import operators
from onnx_conform.operators import factors, schemas
from onnx_conform.operators.factors import Condition, Described, Factor, Level, Part, Prohibition, Unpaired
from onnx_conform.operators.sighting import Sighting

Setting: TypeAlias = dict[str, Any]  # a level for each factor
Pair: TypeAlias = tuple[tuple[str, Level], ...]  # or one level alone, where an operator has only one factor
_OPTION, _KIND = onnx.defs.OpSchema.FormalParameterOption, onnx.defs.OpSchema.AttrType


@dataclass(frozen=True)
class FactorSpace:
    factors: dict[str, Factor]
    rules: Sequence[Prohibition]

    def setting_of(self, seen: Sighting) -> Setting:
        """Without the factors that the node has at no level."""
        read = ((factor, factor.read(seen)) for factor in self.factors.values())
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
        """So a pair that no single rule forbids is left out if the rules together leave it no node."""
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
        """With levels for the other factors at which none of the conditions holds, if there are any."""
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


def newest_schema(op: str) -> onnx.defs.OpSchema:
    return schemas.schema(op, schemas.live_versions(op)[-1])


@cache
def space_of(op: str) -> FactorSpace:
    """At the operator's newest version."""
    return space_from(newest_schema(op), described().get(op, ()))


def space_from(schema: onnx.defs.OpSchema, description: Sequence[Part]) -> FactorSpace:
    parts = list(_flattened(description))
    covered = {name for part in parts if not isinstance(part, Prohibition) for name in part.covers}
    covered.update(part.name for part in parts if isinstance(part, Factor))
    parts += _flattened([part for name, part in _derived(schema) if name not in covered])
    found = sorted((part for part in parts if isinstance(part, Factor)), key=lambda factor: factor.name != "rank")
    return FactorSpace(
        {factor.name: factor for factor in found}, [part for part in parts if isinstance(part, Prohibition)]
    )


@cache
def described() -> Described:
    families = [found.name for found in pkgutil.iter_modules(operators.__path__) if found.ispkg]
    names = [f"{operators.__name__}.{family}.factors" for family in families]
    modules = [importlib.import_module(name) for name in names if importlib.util.find_spec(name)]
    return {op: parts for module in modules for op, parts in module.FACTORS.items()}


def _flattened(parts: Sequence[Part]) -> Iterator[Factor | Prohibition | Unpaired]:
    for part in parts:
        yield from [part] if isinstance(part, Factor | Prohibition | Unpaired) else _flattened(part)


def _derived(schema: onnx.defs.OpSchema) -> Iterator[tuple[str, Part]]:
    """What a schema shows without its prose, by the name under which a description replaces it."""
    if not schema.inputs:
        yield "rank", factors.result_ranks()
    elif any("tensor(" in text for text in schema.inputs[0].types):
        yield "rank", factors.ranks()
    defaults = schemas.defaults(schema)
    for name, attribute in sorted(schema.attributes.items()):
        yield name, factors.axis() if name == "axis" else _of_attribute(name, attribute, defaults.get(name))
    for at, parameter in enumerate(schema.inputs):
        if parameter.option == _OPTION.Optional:
            yield parameter.name, factors.given(parameter.name)
        elif parameter.option == _OPTION.Variadic:
            yield parameter.name, _counted("inputs", at, parameter.min_arity)
    for at, parameter in enumerate(schema.outputs):
        if parameter.option == _OPTION.Optional:
            yield parameter.name, _produced(parameter.name, at)
        elif parameter.option == _OPTION.Variadic:
            yield parameter.name, _counted("outputs", at, parameter.min_arity)


def _produced(name: str, position: int) -> Factor:
    return factors.whether(name, lambda seen: position in seen.outputs)


def _counted(side: str, start: int, low: int) -> Factor:
    return factors.count_of(side, lambda seen: sum(at >= start for at in getattr(seen, side)), low=low)


def _of_attribute(name: str, attribute: Any, default: Any) -> Factor:
    """One with a default is changed or not, and another optional one is given or not."""
    if default is not None:
        return factors.whether(name, lambda seen: seen.value(name) != default)
    if not attribute.required:
        return factors.given(name)
    if attribute.type in (_KIND.INT, _KIND.FLOAT):
        return factors.classes(name, ("one", "other"), lambda number: "one" if number == 1 else "other")
    if attribute.type in (_KIND.INTS, _KIND.FLOATS, _KIND.STRINGS):
        return factors.classes(name, ("one", "several"), lambda items: "one" if len(items) == 1 else "several")
    # No case can have these levels, so the attribute is missing until its family describes it.
    return Factor(name, ("undescribed", "undescribed_too"), lambda seen: None)
