"""A backend's message without what differs between cases that fail alike."""

import re
from functools import lru_cache

from onnx_conform.support.text import one_line

_PARTICULARS = re.compile(
    r"""(?:/[\w.+-]+){2,}(?::\d+)*"""  # paths
    r"""|'[^' ]+'|"[^" ]+\""""  # names
    r"""|[\[{][-\d,?. ]*[\]}]|0x[0-9a-f]+"""  # shapes and addresses
    r"""|(?<![A-Za-z\d(])(?<!opset )(?<!stops at )-?\d[\d.x]*"""  # numbers, but not versions
)


@lru_cache(maxsize=4096)
def normalised(message: str) -> str:
    return one_line(without_particulars(one_line(message, 600)), 200).removesuffix(": …")


def without_particulars(message: str) -> str:
    return _PARTICULARS.sub("…", message)
