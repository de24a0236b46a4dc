"""Every sound variant in one backend, `faults.mixed`: a model gets a sound rewrite, or each node a sound kernel."""

import zlib
from collections import defaultdict
from random import Random
from typing import Any

import onnx

from faults import discover
from faults.backend import Prepared
from faults.call import Call
from faults.declare import Variant

_SOUND = [variant for variant in discover() if variant.is_sound and not variant.expands]
_REWRITES = [variant for variant in _SOUND if variant.rewrite]
_KERNELS: dict[str, list[Variant]] = defaultdict(list)
for _variant in _SOUND:
    for _op in () if _variant.rewrite else _variant.ops:
        _KERNELS[_op].append(_variant)
_REWRITES_TRIED = 6


def prepare(model: onnx.ModelProto, device: str) -> Prepared:
    random, ops = Random(zlib.crc32(model.SerializeToString())), frozenset(node.op_type for node in model.graph.node)
    suited = [variant for variant in _REWRITES if variant.suits(ops)] if len(model.graph.node) > 1 else []
    for variant in random.sample(suited, min(len(suited), _REWRITES_TRIED)):
        assert variant.rewrite
        if (rewritten := variant.rewrite(model)) is not model and rewritten != model:
            return Prepared(rewritten, variant)

    opset = model.opset_import[0].version

    def kernel(call: Call) -> Any:
        able = [variant for variant in _KERNELS[call.op] if variant.handles(call)]
        # By the node alone, so that it keeps its kernel while the graph shrinks.
        own = Random(repr((call.op, sorted(call.attributes), opset)))
        return own.choice(able).kernel(call) if able else call.right()

    return Prepared(model, Variant("mixed", frozenset(_KERNELS), kernel, lambda _: True, is_sound=True))
