"""The worker process: loads the backend once, then runs the cases that it is sent."""

import faulthandler
import os
import resource
import sys
import traceback
from pathlib import Path

import msgspec

from onnx_conform import backends
from onnx_conform.errors import ConformError
from onnx_conform.processes import adopt_orphans, die_with_parent
from onnx_conform.run.execute import execute
from onnx_conform.run.protocol import Done, Fatal, Message, Ready, Setup, Task
from onnx_conform.suite.reader import Suite
from onnx_conform.text import clean


def main(task_descriptor: int, message_descriptor: int) -> None:
    die_with_parent()
    adopt_orphans()
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    faulthandler.enable(all_threads=False)
    for descriptor in (task_descriptor, message_descriptor):
        os.set_inheritable(descriptor, False)
    pid = os.getpid()
    with open(task_descriptor, "rb") as tasks, open(message_descriptor, "wb") as messages:

        def tell(message: Message) -> None:
            if os.getpid() != pid:  # a backend forked, and its child came back here
                os._exit(0)
            messages.write(msgspec.json.encode(message) + b"\n")
            messages.flush()

        try:
            setup = msgspec.json.decode(tasks.readline(), type=Setup)
            sys.path += [folder for folder in setup.import_path if folder not in sys.path]
            backend = backends.load(setup.backend, setup.options, setup.config)
            suite = Suite(Path(setup.suite))
            tell(Ready(clean(backend.version, 200)))
            for line in tasks:
                task = msgspec.json.decode(line, type=Task)
                tell(Done(execute(backend, suite.case(task.entry), task, Path(setup.scratch), tell)))
        except ConformError as error:
            tell(Fatal(clean(str(error), 4000)))
        except Exception:
            tell(Fatal(f"a worker failed outside the backend:\n{clean(traceback.format_exc(), 4000)}"))
