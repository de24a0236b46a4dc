"""Find the installed plugins. They are imported only once some work meets an operator that we lack."""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata

import onnx

from onnx_conform import operators as ours
from onnx_conform.operators.declare import Operator
from onnx_conform.operators.plugins.declaring import PluginOperator, declared
from onnx_conform.operators.plugins.public import CustomOperator
from onnx_conform.support import op_names
from onnx_conform.support.errors import BrokenPlugin, with_causes

GROUP = "onnx_conform.operators"


@dataclass
class Plugins:
    operators: dict[str, PluginOperator] = field(default_factory=dict)  # by full name, as the next
    broken: dict[str, list[BrokenPlugin]] = field(default_factory=dict)
    unloaded: list[BrokenPlugin] = field(default_factory=list)  # nobody knows which operators these have

    @property
    def faults(self) -> list[BrokenPlugin]:
        return [*self.unloaded, *(fault for faults in self.broken.values() for fault in faults)]

    @property
    def hint(self) -> str:
        """Words to add to a message about an unknown operator."""
        return "".join(f"; {fault}" for fault in self.unloaded)

    def require_whole(self, full_name: str) -> None:
        for fault in self.broken.get(full_name, ()):
            raise BrokenPlugin(str(fault))


def plugins() -> Plugins:
    return _on_the_path(tuple(sys.path))


def find(domain: str, op: str) -> Operator | None:
    """One of our own declarations, or else a plugin's."""
    name, own = op_names.full_name(domain, op), ours.OPERATORS.get((domain, op))
    return own if own or name == op else plugins().operators.get(name)


def with_plugins() -> list[Operator]:
    return [*ours.OPERATORS.values(), *plugins().operators.values()]


@cache
def _on_the_path(path: tuple[str, ...]) -> Plugins:
    found = Plugins()
    offered = list(_offered(found.unloaded))
    counts = Counter(name for name, _, _ in offered)
    for name, custom, origin in offered:
        try:
            if name in ours.DECLARATIONS:
                raise ValueError("onnx-conform has an operator of this name already")
            if counts[name] > 1:
                origins = " and by ".join(dict.fromkeys(each for other, _, each in offered if other == name))
                raise ValueError(f"it is declared {counts[name]} times, by {origins}")
            found.operators[name] = declared(custom, origin)
        except Exception as error:  # its fields may hold anything
            cause = str(error) if isinstance(error, ValueError) else with_causes(error)
            found.broken.setdefault(name, []).append(BrokenPlugin.of(origin, f"{name}: {cause}"))
    return found


def _offered(unloaded: list[BrokenPlugin]) -> Iterator[tuple[str, CustomOperator, str]]:
    """Each operator's full name, the operator, and the plugin that it comes from."""
    try:
        entries = sorted(metadata.entry_points(group=GROUP), key=_origin_of)
    except Exception as error:
        unloaded.append(BrokenPlugin(f"some installed package's entry points cannot be read: {with_causes(error)}"))
        return
    for entry in entries:
        origin = _origin_of(entry)
        try:
            loaded = entry.load()
        except (Exception, SystemExit) as error:
            unloaded.append(BrokenPlugin.of(origin, f"it cannot be imported: {with_causes(error)}"))
            continue
        for each in loaded if isinstance(loaded, list | tuple) and loaded else [loaded]:
            if cause := _why_nameless(each):
                unloaded.append(BrokenPlugin.of(origin, cause))
            else:
                yield op_names.full_name(each.schema.domain, each.schema.name), each, origin


def _why_nameless(offered: object) -> str | None:
    if not isinstance(offered, CustomOperator):
        what = "an empty list" if isinstance(offered, list | tuple) and not offered else f"a {type(offered).__name__}"
        return f"it gives {what}, where an onnx_conform.CustomOperator or a list of them is needed"
    if not isinstance(offered.schema, onnx.defs.OpSchema):
        return f"a schema must be an onnx.defs.OpSchema, and is of type {type(offered.schema).__name__}"
    return None


def _origin_of(entry: metadata.EntryPoint) -> str:
    distribution = f"{entry.dist.name} {entry.dist.version}" if entry.dist else "of an unknown distribution"
    return f"the plugin {distribution} (entry point {entry.name} = {entry.value})"
