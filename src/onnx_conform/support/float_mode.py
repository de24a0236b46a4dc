"""Keep a backend's floating-point mode from ours.

A library may tell the processor to take subnormals for zero. In that mode we would read an expected subnormal as zero
too, and pass a backend that lost it.
"""

import ctypes
import math

from onnx_conform.support.system import this_process

_ENVIRONMENT_BYTES = 256  # more than any system's fenv_t


class FloatModes:
    def __init__(self) -> None:
        self._library = this_process.c_library()
        self._ours, self._theirs = (ctypes.create_string_buffer(_ENVIRONMENT_BYTES) for _ in range(2))
        for mode in (self._ours, self._theirs):
            self._library.fegetenv(mode)

    def theirs(self) -> "FloatModes":
        """Run a block in the mode in which the backend last left this thread."""
        return self

    def __enter__(self) -> None:
        self._library.fesetenv(self._theirs)

    def __exit__(self, *_: object) -> None:
        self._library.fegetenv(self._theirs)
        self._library.fesetenv(self._ours)

    def do_they_flush(self) -> bool:
        tiny = math.ulp(0)
        with self.theirs():
            doubled = tiny * 2
        return not doubled
