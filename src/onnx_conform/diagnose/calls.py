"""Each call of a local function as a region of its own. A backend may have a kernel for it, and ignore the body."""

from collections import defaultdict
from collections.abc import Iterable

import onnx

from onnx_conform.diagnose.regions import Region


def regions_of_calls(calls: Iterable[onnx.NodeProto], regions: list[Region]) -> list[Region]:
    """Of those that these inputs reach, the smallest first."""
    makers = defaultdict[str, list[Region]](list)
    for region in regions:
        for name in region.makers:
            makers[name].append(region)
    found = []
    for call in calls:
        outputs = [onnx.ValueInfoProto(name=name) for name in call.output if name]
        for region in dict.fromkeys(region for info in outputs for region in makers[info.name]):
            own = Region(onnx.GraphProto(node=[call], output=outputs), region.values, region.holder)
            body = _body_of(call, region)
            if body and all(name in region.values for name in (*own.operands[0], *own.outputs)):
                own.body, own.random = (region, body), {0} if region.random.intersection(body) else set()
                found.append((len(body), own))
    return [own for _, own in sorted(found, key=lambda pair: pair[0])]


def _body_of(call: onnx.NodeProto, region: Region) -> tuple[int, ...]:
    """Back from its outputs to its inputs."""
    body, waiting, edge = set[int](), list(call.output), set(call.input)
    while waiting:
        if (name := waiting.pop()) not in edge and (at := region.makers.get(name)) is not None and at not in body:
            body.add(at)
            waiting += region.operands[at]
    return tuple(sorted(body))
