"""How a pattern is declared. See docs/developing.md."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from onnx_conform.operators.building import parse
from onnx_conform.patterns.operands import Operand
from onnx_conform.patterns.sketch import Sketch
from onnx_conform.support.caching import cached_property
from onnx_conform.values import models
from onnx_conform.values.dtypes import DType

Mutant = tuple[str, Sketch]  # with the name that ends its case's id
Setting = Operand | DType | int | str


def edited(sketch: Sketch, text: str, **settings: Setting) -> Sketch:
    """Give a sketch these nodes, operands, sizes, `opset`, `dtype` and `symbolic` letters. Values y* are outputs."""
    nodes = parse(text)
    sizes = {key: value for key, value in settings.items() if isinstance(value, int)}
    dtype = next((value for value in settings.values() if isinstance(value, DType)), sketch.dtype)
    sketch = replace(sketch, opset=sizes.pop("opset", sketch.opset), sizes={**sketch.sizes, **sizes}, dtype=dtype)
    if letters := settings.get("symbolic"):
        sketch = replace(sketch, symbolic=frozenset(str(letters).split()))
    outputs = [name for node in nodes for name in node.output if name.startswith("y")]
    operands = {key: value for key, value in settings.items() if isinstance(value, Operand)}
    result = sketch.changed(*nodes, outputs=outputs, operands=operands)
    if unused := operands.keys() - result.operands.keys():
        raise ValueError(f"no node reads {min(unused)!r}")
    return result


@dataclass(frozen=True)
class Pattern:
    """A graph that some optimiser rewrites. Nothing is parsed or evaluated until its cases are wanted."""

    name: str
    make: Callable[[], Sketch]
    edits: tuple[tuple[str, str, dict[str, Setting]], ...] = ()  # see `near`
    generated: Callable[[], Iterable[Mutant]] = tuple  # further forms of its own, which need not all be valid
    most: int | None = None  # cases for each shared mutation, where a family of patterns is large
    is_mutated: bool = True  # at places taken by chance, in the fixed suite. The fuzzer mutates them all

    @cached_property
    def plain(self) -> Sketch:
        return self.make()

    def near(self, name: str, text: str = "", /, **settings: Setting) -> "Pattern":
        """Add a near miss that the shared mutations do not reach, or must not leave to chance."""
        return replace(self, edits=(*self.edits, (name, text, settings)))

    def operators(self) -> set[str]:
        """The operators of its plain form and its near misses."""
        nodes = [*self.plain.nodes, *(node for _, text, _ in self.edits for node in parse(text))]
        return {node.op_type for node in models.walk(nodes)}

    def near_misses(self) -> list[Mutant]:
        return [(name, edited(self.plain, text, **settings)) for name, text, settings in self.edits]


def pattern(name: str, text: str, /, **settings: Setting) -> Pattern:
    return Pattern(name, lambda: edited(Sketch(), text, **settings))


def listed(name: str, text: str, /, **settings: Setting) -> Pattern:
    """A pattern that gets none of the mutants that are taken by chance, which are some fifty cases."""
    return replace(pattern(name, text, **settings), is_mutated=False)
