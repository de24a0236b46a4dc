"""The worker process: loads the backend once, then runs the cases that it is sent."""

import faulthandler
import os
import shlex
import sys
import traceback
from dataclasses import replace
from pathlib import Path

import msgspec

from onnx_conform import backends
from onnx_conform.results.records import Result
from onnx_conform.suite.reader import CaseFiles, Suite
from onnx_conform.support.errors import ConformError
from onnx_conform.support.processes import adopt_orphans, die_with_parent
from onnx_conform.support.text import clean
from onnx_conform.values import dtypes
from onnx_conform.workers import protocol
from onnx_conform.workers.execute import execute
from onnx_conform.workers.protocol import Done, Fatal, Message, Ready, Task


def main(task_descriptor: int, message_descriptor: int) -> None:
    die_with_parent()
    adopt_orphans()
    faulthandler.enable(all_threads=False)
    for descriptor in (task_descriptor, message_descriptor):
        os.set_inheritable(descriptor, False)
    pid = os.getpid()
    with open(task_descriptor, "rb") as tasks, open(message_descriptor, "wb") as messages:

        def tell(message: Message) -> None:
            if os.getpid() != pid:  # a backend forked, and its child came back here
                os._exit(0)
            messages.write(protocol.encode(message))
            messages.flush()

        try:
            setup = protocol.decode_setup(tasks.readline())
            sys.path += [folder for folder in setup.import_path if folder not in sys.path]
            backend = backends.load(setup.backend, setup.options, setup.config)
            suite = Suite(Path(setup.suite))
            tell(Ready(clean(backend.version, 200), backend.settings, backend.files))
            for line in tasks:
                task = msgspec.json.decode(line, type=Task)
                case = suite.case(task.original or task.entry)
                ready = _narrowed(case, task, setup.narrow) if setup.narrow else case
                tell(
                    Done(
                        ready if isinstance(ready, Result) else execute(backend, ready, task, Path(setup.scratch), tell)
                    )
                )
        except ConformError as error:
            tell(Fatal(clean(str(error), 4000)))
        except Exception:
            tell(Fatal(f"a worker failed outside the backend:\n{clean(traceback.format_exc(), 4000)}"))


def _narrowed(case: CaseFiles, task: Task, half: str) -> CaseFiles | Result:
    """Exactly what `generate --narrow` would have stored."""
    from onnx_conform.generate.case import CannotWrite
    from onnx_conform.generate.narrow import narrowed, stored_case
    from onnx_conform.generate.render import manifest_entry, render

    try:
        made = narrowed(stored_case(case), dtypes.by_name(half))
    except CannotWrite as cause:
        return task.result("skipped", message=clean(f"cannot be narrowed: {cause}"))
    files = render(made)
    task.entry = manifest_entry(replace(made, family=task.entry.family), files, "")
    return replace(
        files, copy_command=f": copy {shlex.quote(made.id)} here from a suite made with generate --narrow {half}"
    )
