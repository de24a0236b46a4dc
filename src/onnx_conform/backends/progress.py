"""What an adapter tells the run while it works. The run reads it without importing numpy."""

import msgspec

from onnx_conform.results.records import Lowering, Stage


class Progress(msgspec.Struct, tag=True, omit_defaults=True):
    """What the run must know if the worker says nothing more."""

    stage: Stage | None = None  # starts a new deadline
    is_our_turn: bool = False  # loading or judging, which is not on the backend's clock
    command: str | None = None
    lowered: Lowering | None = None
    is_changed: bool = False  # the graph, by the transform
    group: int | None = None  # the process group of a program that the worker waits for; 0 when it ends
