"""Start keepers. It imports little, so that a command can start one before its own imports."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from onnx_conform.support.system import keeper_process, signals, this_process

_early: list[keeper_process.Keeper] = []


def new_keeper(output: int) -> keeper_process.Keeper:
    environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    return keeper_process.Keeper("onnx_conform.workers.worker", environment, output)


@contextmanager
def one_started_early() -> Iterator[None]:
    """Start a keeper for the block's first pool. It imports a worker's modules while we read config and suite."""
    try:
        if this_process.START_METHOD == "fork":
            with signals.uninterrupted(), suppress(OSError):  # the pool will try again, and say why
                _early.append(new_keeper(subprocess.DEVNULL))
        yield
    finally:
        with signals.uninterrupted():
            for keeper in take_early():
                keeper.close()


def take_early() -> list[keeper_process.Keeper]:
    return [_early.pop()] if _early else []
