"""What the runner asks of an adapter, and what it offers in return."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from onnx_conform.backends.description import Implied
from onnx_conform.backends.progress import Progress
from onnx_conform.results.records import Stage
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.suite.records import MODEL
from onnx_conform.support.errors import Unsupported
from onnx_conform.support.files import write_temporary
from onnx_conform.support.system import files as system_files
from onnx_conform.support.text import clean
from onnx_conform.values.tensors import Value, from_python, to_python

# Takes a data set's inputs and its number; gives the outputs.
Inference = Callable[[list[Value], int], list[Value]]

_INLINED = "its external data was put inside the model, as the backend is handed no files"


class PastOpset(Unsupported):
    """This release of the backend stops at an earlier opset than the model's."""


class Crashed(Exception):
    """A program that the adapter started was killed by a signal."""


class Failed(Exception):
    """An error whose message needs no exception name before it."""


class Replied(Failed):
    """The backend said that it failed, and why. Nothing else that it printed can make that a refusal."""


class Malformed(Exception):
    """The backend claimed success, but what it returned is not a list of values."""


class NeverReached(Exception):
    """Something in front of the backend under test would answer in its place."""


@dataclass(frozen=True)
class Origin:
    """The name by which a backend was asked for, and where its options came from."""

    name: str
    config: str  # for messages
    files: Mapping[str, str]  # the config file that gave each option

    def folder_of(self, option: str) -> Path:
        """Where a relative path in this option starts: at its file, or in the working directory."""
        return Path(self.files[option]).absolute().parent if option in self.files else Path.cwd()


class Job:
    """One case on its way through a backend."""

    def __init__(self, case: CaseFiles, scratch: Path, tell: Callable[[Progress], None]) -> None:
        self.case, self.tell = case, tell
        self.stage: Stage = "prepare"
        self.notes: list[str] = []
        self.commands: list[str] = []
        self.log = ""
        self.is_unoptimised = False  # these two are for a backend that `optimises`
        self.disabled_passes: tuple[str, ...] = ()
        # An adapter that hands the backend its inputs in memory sets this. It reads them back, by position.
        self.inputs_now: Callable[[], Mapping[int, Value]] = dict
        self.scratch = scratch
        self.used_folder = False

    @property
    def _folder(self) -> Path:
        return self.scratch / "case"

    @property
    def model(self) -> bytes:
        """The model, with any external data inside it. An adapter whose backend loads files takes `model_files`."""
        if not self.case.record.external_data:
            return self.case.files[MODEL]
        from onnx_conform.cases.render import self_contained  # a plain run does not import onnx

        self.notes += [_INLINED] if _INLINED not in self.notes else []
        return self_contained(self.case).files[MODEL]

    @property
    def model_files(self) -> dict[str, bytes]:
        return {MODEL: self.case.files[MODEL]} | self.case.external_data

    def model_or_path(self) -> bytes | str:
        """A path where it has external data, which a backend looks for beside it."""
        return str(self.write(self.model_files) / MODEL) if self.case.record.external_data else self.model

    def require_no_fed_default(self) -> None:
        """An interface that feeds by position can feed only the inputs that have no initializer."""
        for name in self.case.record.fed_defaults:
            raise NeverReached(f"this interface has no way to feed {name!r}, an input that has an initializer")

    def as_python(self, inputs: list[Value]) -> list[Any]:
        """Copies for the backend, which are looked at again after the run."""
        handed = [to_python(value) for value in inputs]
        self.inputs_now = lambda: dict(enumerate(map(from_python, handed)))
        return list(handed)

    def enter(self, stage: Stage) -> None:
        self.stage = stage
        self.tell(Progress(stage))

    @contextmanager
    def off_the_clock(self, is_long: bool) -> Iterator[None]:
        """Keep our own work out of the backend's timeout. Short work is not worth the two messages."""
        if is_long:
            self.tell(Progress(is_our_turn=True))
        yield
        if is_long:
            self.enter(self.stage)

    def record(self, command: str) -> None:
        """Note a shell command that repeats a step."""
        self.commands.append(clean(command, 8000))
        self.tell(Progress(command=self.commands[-1]))

    def write(self, files: dict[str, bytes]) -> Path:
        """Put files in a folder that lasts as long as the job."""
        self.used_folder = True
        write_temporary(self._folder, files)
        return self._folder

    def clean_up(self) -> None:
        if self.used_folder:
            system_files.remove_tree(self._folder)


class Backend(Protocol):
    version: str
    settings: dict[str, Any]  # its options with every default resolved, for templates/repro/; must survive JSON
    files: list[str]  # the backend's own code, where that can change while its version does not
    optimises: bool  # it rewrites graphs, and a job can turn that off

    def prepare(self, job: Job) -> Inference: ...


def implied_by(backend: Backend) -> Implied:
    """An adapter that knows its backend's limits or arithmetic has them in `implied`."""
    return getattr(backend, "implied", Implied())
