"""Read `--dim NAME=N`."""

import re
from collections.abc import Sequence

from onnx_conform.diagnose.inputs.signature import Parameter
from onnx_conform.diagnose.inputs.sizes import OpenSizes
from onnx_conform.support import limits
from onnx_conform.support.errors import suggest
from onnx_conform.support.text import one_line, some

_MOST_LISTED = 8  # a decoder has two inputs for each layer


def given_sizes(flags: Sequence[str], signature: list[Parameter], sizes: OpenSizes) -> dict[str, int]:
    """The sizes that the flags set, by the names that the model has for them."""
    given: dict[str, int] = {}
    for flag in flags:
        try:
            written, size = _parsed(flag)
            name = _resolved(written, signature, sizes)
            if given.setdefault(name, size) != size:
                raise ValueError(f"{name} is given twice, as {given[name]} and as {size}")
        except ValueError as error:
            raise ValueError(f"--dim {one_line(flag, 100)}: {error}") from None
    return given


def listed(names: Sequence[str]) -> str:
    return some(map(one_line, names), _MOST_LISTED)


def _parsed(flag: str) -> tuple[str, int]:
    name, _, number = (part.strip() for part in flag.rpartition("="))
    if not name:
        raise ValueError("write it as NAME=N")
    if not re.fullmatch("[0-9]+", number):
        raise ValueError("the size must be a whole number, 0 or more")
    if float(number) > limits.TENSOR_ELEMENTS:
        raise ValueError(f"the size is past the limit of {limits.TENSOR_ELEMENTS} elements")
    return name, int(number)


def _resolved(name: str, signature: list[Parameter], sizes: OpenSizes) -> str:
    if name in sizes.usual:
        return name
    place = re.fullmatch(r"(.*)\[(-?[0-9]{1,4})\]", name)
    if place and (owner := next((each for each in signature if each.name == place[1]), None)):
        if not -len(owner.axes) <= int(place[2]) < len(owner.axes):
            raise ValueError(f"{owner.name} has no axis {place[2]}: its shape is {_shape_of(owner)}")
        if isinstance(size := owner.axes[int(place[2])], int):
            raise ValueError(f"the model fixes that axis at {size}: {owner.name} has the shape {_shape_of(owner)}")
        return size
    if not sizes.names:
        raise ValueError("the model fixes every size of its inputs")
    nearest = suggest(name, sizes.names, cutoff=0.3)
    raise ValueError(f"the inputs have no size of that name{nearest}; they have {listed(sizes.names)}")


def _shape_of(parameter: Parameter) -> str:
    return f"[{', '.join(map(str, parameter.axes))}]"
