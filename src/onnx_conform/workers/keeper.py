"""The small process above each worker. It outlives both the worker and the run, and ends what the backend started."""

import os
import resource
import shutil
import signal
from contextlib import suppress

from onnx_conform.support import processes

_AWAITED = {signal.SIGCHLD, signal.SIGTERM}


def main(task_descriptor: int, message_descriptor: int, scratch: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    processes.reset_signals(blocked={*_AWAITED, *processes.STOP_SIGNALS})
    processes.die_with_parent(signal.SIGTERM)
    processes.adopt_orphans()
    if (worker_id := os.fork()) == 0:
        processes.reset_signals()
        from onnx_conform.workers import worker

        worker.main(task_descriptor, message_descriptor)
        return
    os.close(task_descriptor)
    os.close(message_descriptor)
    code = _wait(worker_id)
    processes.kill_descendants()
    shutil.rmtree(scratch, ignore_errors=True)
    _end_alike(code)


def _wait(worker_id: int) -> int:
    """The worker's exit code. SIGTERM comes from the run, or from the kernel when the run has died."""
    signal.signal(signal.SIGCHLD, lambda *_: None)  # some systems drop a signal that has no handler
    while True:
        if signal.sigwait(_AWAITED) == signal.SIGTERM:
            os.kill(worker_id, signal.SIGKILL)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == worker_id:
                return os.waitstatus_to_exitcode(ended[1])


def _end_alike(code: int) -> None:
    if code < 0:
        with suppress(OSError):  # SIGKILL takes no handler
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-code})
        signal.raise_signal(-code)
    os._exit(code)
