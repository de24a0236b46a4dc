"""What an adapter tells the run while it works. The run reads it without importing numpy."""

import msgspec

from onnx_conform.results.records import Lowering, Stage


class Progress(msgspec.Struct, tag=True, omit_defaults=True):
    """What the run must know if the worker says nothing more."""

    stage: Stage | None = None  # starts a new deadline
    command: str | None = None
    lowered: Lowering | None = None
    group: int | None = None  # the process group of a program that the worker waits for; 0 when it ends
