"""Any program as a backend. docs/command-backend.md gives the protocol."""

import os
import re
import shutil
from pathlib import Path

import msgspec

from onnx_conform.backends import value_lists
from onnx_conform.backends.base import Failed, Inference, Job, Origin
from onnx_conform.backends.programs import record_command, run_program
from onnx_conform.suite.records import MODEL
from onnx_conform.support.errors import ConformError, Unsupported
from onnx_conform.support.toml_config import Section
from onnx_conform.values.tensors import Value

DECLINED = 77  # the exit code for "skipped" in automake, meson and ctest
_PLACEHOLDER = re.compile(r"\{(model|folder|ops|id|config_dir)\}")


class Options(Section, kw_only=True):
    run: list[str] = msgspec.field(default_factory=list)
    compile: list[str] = msgspec.field(default_factory=list)
    env: dict[str, str] = msgspec.field(default_factory=dict)
    version: str = "unknown"


class Adapter:
    optimises = False

    def __init__(self, options: Options, origin: Origin) -> None:
        if not options.run:
            raise ConformError('the command backend needs --config FILE with options.run = ["PROGRAM", ...]')
        self.version, self._options, self._origin = options.version, options, origin
        self._folder = origin.folder_of("run")
        self._compile = self._located(options.compile, may_be_built=False)
        self._run = self._located(options.run, may_be_built=bool(options.compile))
        self.settings = {"compile": self._compile, "run": self._run, "env": options.env, "folder": str(self._folder)}
        words = (word.replace("{config_dir}", str(self._folder)) for word in (*self._compile, *self._run))
        self.files = [word for word in words if os.path.isabs(word) and os.path.isfile(word)]

    def _located(self, command: list[str], may_be_built: bool) -> list[str]:
        """A relative path starts at the config file, since the program runs elsewhere."""
        if not command:
            return []
        program = command[0].replace("{config_dir}", str(self._folder))
        if found := shutil.which(self._folder / program if "/" in program else program):
            return [os.path.abspath(found), *command[1:]]
        if may_be_built and program.startswith("{folder}/"):
            return command
        raise ConformError(
            f"{self._origin.config}: no program {command[0]!r}; install it on PATH, "
            "or give its path, absolute or from the config file's folder"
        )

    def prepare(self, job: Job) -> Inference:
        folder = job.write({MODEL: job.model})  # never the expected outputs: a program could pass them off as its own
        if self._compile:
            job.enter("compile")
            self._call(job, self._compile, folder)
        prepared = set(os.listdir(folder))

        def run(inputs: list[Value], number: int) -> list[Value]:
            for leftover in (folder / name for name in set(os.listdir(folder)) - prepared):
                shutil.rmtree(leftover) if leftover.is_dir() and not leftover.is_symlink() else leftover.unlink()
            files = value_lists.input_files(inputs)
            job.write(files)
            self._call(job, self._run, folder, files[value_lists.INPUTS].decode(), number)
            if not (folder / value_lists.OUTPUTS).exists():
                raise Failed(f"the program exited with code 0, but wrote no {value_lists.OUTPUTS}")
            return value_lists.read_outputs(folder)

        return run

    def _call(self, job: Job, command: list[str], folder: Path, listing: str | None = None, number: int = 0) -> None:
        def filled(place: Path) -> list[str]:
            record = job.case.record
            words = {"model": place / MODEL, "folder": place, "ops": ",".join(record.ops), "id": record.id}
            words["config_dir"] = self._folder
            return [_PLACEHOLDER.sub(lambda found: str(words[found[1]]), argument) for argument in command]

        if number:
            record_command(job, ["cp", "-R", f"data_set_{number}/.", "."])
        if listing is not None:
            record_command(job, ["sh", "-c", f'printf %s "$0" > {value_lists.INPUTS}', listing])
        settings = [f"{name}={value}" for name, value in self._options.env.items()]
        arguments = filled(Path())
        arguments[0] = arguments[0] if "/" in arguments[0] else f"./{arguments[0]}"
        record_command(job, ["env", *settings, *arguments] if settings else arguments)
        finished = run_program(job, filled(folder), folder, self._options.env)
        job.log = finished.output
        if finished.code == DECLINED:
            raise Unsupported(finished.output.strip().rpartition("\n")[2] or f"exit code {DECLINED}")
        finished.require_success(job)
