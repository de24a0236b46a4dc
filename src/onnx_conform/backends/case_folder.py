"""The folder through which a program is given one case."""

import os
import shutil

from onnx_conform.backends.base import Job
from onnx_conform.backends.programs import record_command
from onnx_conform.backends.value_lists import INPUTS, OUTPUTS
from onnx_conform.suite.records import MODEL


class CaseFolder:
    """It never holds the expected outputs: a program could pass them off as its own."""

    def __init__(self, job: Job, name: str, has_external_data: bool) -> None:
        self._job, self._name = job, name
        self.path = job.write({}).absolute() / name
        self.write(job.model_files if has_external_data else {MODEL: job.model})

    def write(self, files: dict[str, bytes]) -> None:
        self._job.write({f"{self._name}/{name}": data for name, data in files.items()})

    def names(self) -> set[str]:
        """The names that the next step may use. An outputs.txt from before a run is never that run's."""
        return set(os.listdir(self.path)) - {OUTPUTS}

    def keep_only(self, names: set[str]) -> None:
        for leftover in (self.path / name for name in set(os.listdir(self.path)) - names):
            if leftover.is_dir() and not leftover.is_symlink():
                shutil.rmtree(leftover)
            else:
                leftover.unlink()

    def has_outputs(self) -> bool:
        return (self.path / OUTPUTS).exists()

    def record_inputs(self, files: dict[str, bytes], number: int) -> None:
        if number:
            record_command(self._job, ["cp", "-R", f"data_set_{number}/.", "."])
        record_command(self._job, ["sh", "-c", f'printf %s "$0" > {INPUTS}', files[INPUTS].decode()])
