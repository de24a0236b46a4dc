"""Find what onnxruntime leaves to the CPU beside another provider, and whether that is only shape arithmetic."""

import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from onnx_conform.backends.onnxruntime_provider import CPU, tells_placement
from onnx_conform.support.files import scratch_folder
from onnx_conform.values.size_operators import ON_SIZES, READ_SIZES

_NAME = "onnx_conform_node_"


class Placed(NamedTuple):
    name: str
    op: str
    is_on_cpu: bool


def as_told(session: Any) -> list[Placed]:
    """The nodes that the session reports, in bodies too. It has all of the CPU's, but may lack the provider's."""
    parts = session.get_provider_graph_assignment_info()
    return [Placed(node.name, node.op_type, part.ep_name == CPU) for part in parts for node in part.get_nodes()]


@dataclass(frozen=True)
class Placement:
    """It asks sessions of its own, which may use the CPU."""

    fresh_options: Callable[[], Any]
    session: Callable[[bytes | str, Any], Any]
    run_all: Callable[[Any], object]

    def left_to_cpu(self, model: bytes | str, ops: list[str]) -> list[str]:
        """The operators that the provider does not take. Shape arithmetic is on the CPU by design, and is left out."""
        with scratch_folder() as folder:
            nodes = self._placed(model, self.fresh_options(), Path(folder))
            on_cpu = {node.op for node in nodes if node.is_on_cpu}
            if on_cpu & ON_SIZES and READ_SIZES & {*ops, *(node.op for node in nodes)}:
                with suppress(Exception):  # what a provider has compiled cannot be saved
                    on_cpu = self._beyond_shape_arithmetic(model, Path(folder))
        return sorted(on_cpu)

    def _beyond_shape_arithmetic(self, model: bytes | str, folder: Path) -> set[str]:
        """Look in the optimised graph, where functions are expanded. onnxruntime's own nodes can only be counted."""
        import onnx

        from onnx_conform.values import models
        from onnx_conform.values.shape_arithmetic import shape_arithmetic

        named = onnx.load(model) if isinstance(model, str) else onnx.load_from_string(model)
        names = set()
        for number, node in enumerate(models.every_node(named)):
            node.name = f"{_NAME}{number}"
            names.add(node.name)

        def key(name: str, op: str) -> tuple[str, str]:
            return name if name in names else "", op

        options, saved = self.fresh_options(), folder / "optimised.onnx"
        options.optimized_model_filepath = str(saved)
        nodes = self._placed(named.SerializeToString(), options, folder)
        on_cpu = Counter(key(node.name, node.op) for node in nodes if node.is_on_cpu)
        graph = onnx.load(saved, load_external_data=False).graph
        return {op for _, op in on_cpu - Counter(key(node.name, node.op_type) for node in shape_arithmetic(graph))}

    def _placed(self, model: bytes | str, options: Any, folder: Path) -> list[Placed]:
        if tells_placement():
            return as_told(self.session(model, options))
        options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
        session = self.session(model, options)
        with suppress(Exception):  # the nodes before a failure have run all the same
            self.run_all(session)
        return _as_profiled(Path(session.end_profiling()))


def _as_profiled(profile: Path) -> list[Placed]:
    """Each node that ran, once. Without a name, it is called after its operator and its index."""
    events = json.loads(profile.read_bytes().decode(errors="replace"), strict=False)
    kernels = ((event["name"], event["args"]) for event in events if "provider" in event.get("args", ()))
    ran = (Placed(name.removesuffix("_kernel_time"), how["op_name"], how["provider"] == CPU) for name, how in kernels)
    return list(dict.fromkeys(ran))
