"""Random graphs as cases, with the oracle's expected values."""

from collections.abc import Iterator
from dataclasses import dataclass

from graphs.steps import grown
from onnx_conform.cases.answered import answered
from onnx_conform.cases.case import Case, LeftOut
from onnx_conform.oracle.expect import expect
from onnx_conform.suite.selection import Selection
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import from_python

_PART = 250


@dataclass
class RandomGraphs:
    float_type: str
    seeds: range
    nodes: int = 5
    name = "imported"
    is_fixed = False

    def __post_init__(self) -> None:
        self.origin = f"random {self.float_type} graphs"

    def parts(self, selection: Selection) -> list[str]:
        return [str(start) for start in range(0, len(self.seeds), _PART)]

    def load(self, part: str, selection: Selection) -> Iterator[Case | LeftOut]:
        for seed in self.seeds[int(part) :][:_PART]:
            yield self.case(seed)

    def id_of(self, seed: int) -> str:
        return f"{self.name}/{dtypes.by_name(self.float_type).name}/{seed}"

    def case(self, seed: int) -> Case | LeftOut:
        case_id = self.id_of(seed)
        graph = grown(seed, self.float_type, self.nodes)
        model, inputs = graph.model(), [from_python(x) for x in graph.inputs.values()]
        answer = expect(model, inputs)
        if len(answer.too_wide) == len(answer.outputs):
            return LeftOut(case_id, "its bounds are too wide to check anything")
        return answered(Case(case_id, model, [], "specified"), [inputs], [answer])
