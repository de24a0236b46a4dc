"""Compiled modules on disk, by a hash of all that went into them. The least recently used go first."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec

from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import write_atomically
from onnx_conform.support.text import warn

_OURS = re.compile(r"[0-9a-f]{64}\.cached")
_DIGEST_BYTES = 32


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "onnx-conform"


class ModuleCache:
    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self._limit = folder, limit
        self._unchecked = 0
        self._prune()

    def _path(self, key: object) -> Path:
        return self._folder / f"{hashlib.sha256(msgspec.msgpack.encode(key)).hexdigest()}.cached"

    def get(self, key: object) -> bytes | None:
        path = self._path(key)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            path.touch()
        content = stored[_DIGEST_BYTES:]
        return content if self._limit and hashlib.sha256(content).digest() == stored[:_DIGEST_BYTES] else None

    def put(self, key: object, content: bytes) -> None:
        if len(content) >= self._limit:
            return
        try:
            write_atomically(self._path(key), hashlib.sha256(content).digest() + content)
        except ConformError as error:
            warn(str(error))
        self._unchecked += len(content) + _DIGEST_BYTES
        if self._unchecked > self._limit // 100:
            self._prune()

    def fingerprint(self, path: Path) -> bytes:
        """A hash of the file's content, remembered for as long as the file is untouched."""
        info = path.stat()
        key = ("file", os.fsencode(path), info.st_size, info.st_mtime_ns, info.st_ctime_ns)
        if (digest := self.get(key)) is None:
            with path.open("rb") as file:
                self.put(key, digest := hashlib.file_digest(file, "sha256").digest())
        return digest

    def _prune(self) -> None:
        self._unchecked, entries = 0, []
        with suppress(OSError):
            for entry in os.scandir(self._folder) if self._limit else ():
                with suppress(FileNotFoundError):  # another worker was quicker
                    if _OURS.fullmatch(entry.name):
                        entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
            excess = sum(size for _, size, _ in entries) - self._limit
            for _, size, path in sorted(entries):
                if excess <= 0:
                    break
                Path(path).unlink(missing_ok=True)
                excess -= size
