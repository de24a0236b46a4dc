"""An output replaces only a file of its own kind: a slip on the command line must not cost results or source."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from onnx_conform.support.errors import ConformError

_HEAD_BYTES = 4096


@dataclass(frozen=True)
class FileKind:
    """Every release's files of this kind must match."""

    name: str
    start: bytes  # a regular expression

    def require_replaceable(self, path: Path) -> None:
        try:
            if path.is_dir():
                raise ConformError(f"{path}: a folder, where {self.name} should go")
            if not path.is_file():
                return
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
        except OSError as error:
            raise ConformError(f"{path}: {error.strerror}") from None
        if head and not re.match(self.start, head, re.DOTALL):
            raise ConformError(f"{path}: refusing to overwrite a file that does not hold {self.name}")


def require_distinct(paths: Iterable[Path | None]) -> None:
    seen = set()
    for path in filter(None, paths):
        if path.resolve() in seen and not path.is_char_device():
            raise ConformError(f"{path}: named for two outputs; give each its own file")
        seen.add(path.resolve())
