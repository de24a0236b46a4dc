"""A case as text for a person."""

import sys
import textwrap
from collections.abc import Iterator

import numpy as np
import onnx

from onnx_conform.suite import records
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.suite.values import data_sets
from onnx_conform.values.checks import ADVISORY, axis_of_free_length
from onnx_conform.values.expected import NAN_ACCEPTED, UNCHECKED, Expected
from onnx_conform.values.tensors import Map, Tensor, Value, describe_value, format_element

_MODEL_CHARACTERS, _PLACES = 6000, 8


def describe_case(case: CaseFiles, every_element: bool) -> str:
    record = case.record
    lines = [record.id, f"basis: {record.basis}" + (f" ({record.note})" if record.note else "")]
    lines += ["advisory: its values cannot fail a backend"] if record.basis in ADVISORY else []
    lines += [f"in part {record.doubt.basis} ({record.doubt.reason})"] if record.doubt else []
    lines += [f"a backend may refuse it: {record.may_refuse}"] if record.may_refuse else []
    lines += [f"skipped: {record.skip}"] if record.skip else []
    lines += [f"no flag file: {record.no_flag_file}"] if record.no_flag_file else []
    lines += [f"override {o.pattern!r}: {', '.join(o.changes)} ({o.reason})" for o in record.overrides]
    model = onnx.printer.to_text(onnx.load_from_string(case.files[records.MODEL]))
    if len(model) > _MODEL_CHARACTERS and not every_element:
        model = f"{model[:_MODEL_CHARACTERS]} ... (--all prints the rest)"
    lines += ["", model]
    for number, (described, data_set) in enumerate(zip(record.data_sets, data_sets(case))):
        lines += ["", f"data set {number}"] if len(record.data_sets) > 1 else [""]
        for position, (about, value) in enumerate(zip(described.inputs, data_set.inputs)):
            lines += _value(f"input {position} ({about.name})", value, every_element)
        for position, (about, expected) in enumerate(zip(described.outputs, data_set.outputs)):
            lines += _value(f"expected output {position} ({about.name})", expected.value, every_element)
            lines += _rule(expected, every_element)
    return "\n".join(lines)


def _rule(expected: Expected, every_element: bool) -> Iterator[str]:
    yield f"  rule: {expected.check.description}"
    if expected.check.or_shape is not None:
        shape = expected.value.shape if isinstance(expected.value, Tensor) else ()
        is_free = axis_of_free_length(shape, expected.check.or_shape) is not None
        yield f"  also right in the shape {list(expected.check.or_shape)}" + (", or longer" if is_free else "")
    if free := expected.check.any_order:
        yield f"  in any order along axis {free.axis}, if that is the order of output {free.by}"
    if expected.check.basis:
        yield f"  basis: {expected.check.basis}, so its values cannot fail a backend"
    if bound := expected.bound:
        yield from _value("  only imprecise down to", bound.low, every_element)
        yield from _value("  only imprecise up to", bound.high, every_element)
    if interval := expected.interval:
        yield from _value("  lowest accepted", interval.low, every_element)
        yield from _value("  highest accepted", interval.high, every_element)
        unchecked = interval.flags & UNCHECKED != 0
        may_be_nan = (interval.flags & NAN_ACCEPTED != 0) & (interval.low.numbers() <= interval.high.numbers())
        for title, mask in (("cannot fail a backend", unchecked), ("may also be NaN", may_be_nan & ~unchecked)):
            if len(places := np.argwhere(mask).tolist()):
                shown = " ".join(map(str, places if every_element else places[:_PLACES]))
                yield f"  {title}: {len(places)} of {mask.size}, at {shown}" + (
                    " ..." if len(places) > _PLACES and not every_element else ""
                )


def _value(title: str, value: Value, every_element: bool) -> Iterator[str]:
    yield f"{title}: {describe_value(value)}"
    if isinstance(value, list):
        for position, item in enumerate(value):
            yield from _value(f"  item {position}", item, every_element)
    elif isinstance(value, Map):
        yield from _value("  keys", value.keys, every_element)
        yield from _value("  values", value.values, every_element)
    elif isinstance(value, Tensor) and value.data.size:
        text = np.array2string(
            value.numbers(),
            max_line_width=100,
            threshold=sys.maxsize if every_element else 100,
            formatter={"all": lambda element: format_element(value.dtype, element)},
        )
        yield textwrap.indent(text, "    ")
