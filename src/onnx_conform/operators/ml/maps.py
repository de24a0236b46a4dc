"""CastMap and DictVectorizer, which take a map, and ZipMap, which gives a sequence of them."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.bounds.choices import either_integer, unknown_where
from onnx_conform.bounds.rules import BITS, ROUNDED
from onnx_conform.bounds.val import Item, Val, ValMap, computed, concatenate, filler
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import Part, one_of, ranks, whether
from onnx_conform.operators.inputs import Input, anything, distinct, mapping, values
from onnx_conform.operators.ml.encoders import ABSENT, note_repeats, places_in
from onnx_conform.operators.ml.operands import EXAMPLE_RANKS, listed, ml_operator, only_one_of, rows_of, strings_factor
from onnx_conform.operators.ml.scores import labels_of
from onnx_conform.operators.node import Node, within_limit
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array

_CAST_TO = {"TO_FLOAT": dtypes.F32, "TO_STRING": dtypes.STRING, "TO_INT64": dtypes.I64}
_PLAIN = {
    dtypes.I64: re.compile(r"-?[0-9]{1,18}"),
    dtypes.F32: re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?"),
}


def _as_row(node: Node, items: Val, places: Array) -> Val:
    """The text says "1-D" and also "[1,C]"; converters expect the second."""
    node.may_lack_batch = True
    return concatenate([items, filler(items).reshape(1)])[places[None]]


def cast_map(node: Node, x: ValMap) -> Val:
    if node.cast_to not in _CAST_TO or node.map_form not in ("DENSE", "SPARSE"):
        raise ValueError(f"there is no cast {node.cast_to!r} in the form {node.map_form!r}")
    keys, items = Val.from_tensor(x.keys), _cast(node, x.values, _CAST_TO[node.cast_to])
    if node.map_form == "DENSE":
        return _as_row(node, items, np.argsort(x.keys.data))
    if np.any((x.keys.data < 0) | (x.keys.data >= node.max_map)):
        raise ValueError(f"a key is outside 0 to {node.max_map - 1}")
    places = places_in(keys, Val.of(dtypes.I64, np.arange(within_limit(node.max_map))))
    node.silent_at("what stands where there is no key", places == ABSENT)
    return _as_row(node, items, places)


def _cast(node: Node, x: Val, to: DType) -> Val:
    if x.dtype.kind == to.kind:
        return x
    if to is dtypes.STRING:
        node.silent("how a float is spelt", x.size)
        return Val.of(to, [f"{number:g}" for number in x.floats])
    if x.dtype.is_float:
        return either_integer(to, x)
    is_plain = np.array([bool(_PLAIN[to].fullmatch(text)) for text in x.data], bool)
    node.silent("what a string that is no plain number gives", ~is_plain)
    texts = np.where(is_plain, x.data, "0")
    if to is dtypes.I64:
        return unknown_where(x.spread > 0, Val.of(to, list(map(int, texts))))
    numbers = texts.astype(np.float64)
    node.silent("what a number past the range of float32 gives", np.abs(numbers) > formats.largest(to))
    return computed(to, numbers, x.spread, exact_if_possible=True)


def cast_map_cases(t: Target) -> Iterator[Draft]:
    def given(keys: list[int], cast_to: str | None) -> Input:
        numbers = [-3, 40, 7, 1000, 12] if cast_to == "TO_INT64" else [-3.25, 40.5, 0.1, 1000, 12]
        if t.dtype is dtypes.STRING:
            return mapping(keys, values(list(map(str, numbers))[: len(keys)]))
        return mapping(keys, values(numbers[: len(keys)]))

    for cast_to in ("TO_FLOAT", None, "TO_INT64", "TO_STRING"):
        name, is_spelt = (cast_to or "default").lower(), cast_to == "TO_STRING" and t.dtype.is_float
        shared: dict[str, Any] = {"cast_to": cast_to, "special": is_spelt}
        # In the order neither of insertion, nor of the keys as text, nor of their low 32 bits.
        scattered = given([10, -4, 2**32, 9, 1], cast_to)
        yield Draft(name, scattered, **shared)
        yield Draft(f"{name}_dense", scattered, map_form="DENSE", max_map=3, **shared)
        yield Draft(f"{name}_sparse_full", given([3, 0, 2, 1], cast_to), map_form="SPARSE", max_map=4, **shared)
        yield Draft(f"{name}_sparse_default_length", given([0], cast_to), map_form="SPARSE", **shared)
        gaps = given([5, 1, 2], cast_to)
        yield Draft(f"{name}_sparse_with_gaps", gaps, map_form="SPARSE", max_map=8, cast_to=cast_to, special=True)
    for cast_to in _CAST_TO:
        nothing = mapping([], distinct(0), dtypes.I64)
        yield Draft(f"{cast_to.lower()}_no_keys", nothing, cast_to=cast_to)
    yield Draft("sparse_no_keys", nothing, map_form="SPARSE", max_map=3, special=True)
    if t.dtype is dtypes.STRING:
        yield Draft("wide_integers", mapping([1, 0], values([str(2**53 + 1), "-4294967297"])), cast_to="TO_INT64")
        yield Draft("exponents", mapping([1, 0], values(["1e-3", "-2.5E+10"])))
    else:
        yield Draft("fractions_to_int64", mapping([1, 0, 2], values([7.25, -3.25, 2.0**40])), cast_to="TO_INT64")


_CAST_MAP_FACTORS: list[Part] = [
    ranks(1, 1),
    one_of("cast_to", "TO_FLOAT", "TO_STRING", "TO_INT64"),
    one_of("map_form", "DENSE", "SPARSE"),
    whether("max_map", lambda sample: sample.value("max_map") != 1),
]


def dict_vectorizer(node: Node, x: ValMap) -> Val:
    vocabulary = listed(only_one_of(node, "int64_vocabulary", "string_vocabulary")[1])
    keys = Val.from_tensor(x.keys)
    found, places = places_in(vocabulary, keys), places_in(keys, vocabulary)
    note_repeats(node, vocabulary, found)
    node.disputed("it forbids a key outside the vocabulary, which converters expect to be ignored", found == ABSENT)
    node.silent("which string is zero", (places == ABSENT) & (x.values.dtype is dtypes.STRING))
    return _as_row(node, x.values, places)


def dict_vectorizer_cases(t: Target) -> Iterator[Draft]:
    vocabularies: dict[str, Any] = {"int64": [7, -2, 2**32 + 7, 0, 3], "string": ["a", "c", "B", "", "日本"]}
    for kind, words in vocabularies.items():
        if kind != t.dtype.onnx_name:
            vocabulary: dict[str, Any] = {f"{kind}_vocabulary": words}
            every, some = [words[at] for at in (3, 0, 4, 2, 1)], [words[4], words[1]]
            yield Draft(f"every_{kind}_key", mapping(every, distinct(5)), **vocabulary)
            is_open = t.dtype is dtypes.STRING
            yield Draft(f"some_{kind}_keys", mapping(some, anything(2)), special=is_open, **vocabulary)
            changing = Draft(f"other_{kind}_keys", mapping(every, distinct(5)), special=is_open, **vocabulary)
            yield changing.then(mapping(some, distinct(2)))
            nothing = mapping([], distinct(0), dtypes.by_name(kind))
            yield Draft(f"no_{kind}_keys", nothing, special=is_open, **vocabulary)
            stranger = mapping([words[1], words[0] * 2], anything(2))
            yield Draft(f"{kind}_key_outside_the_vocabulary", stranger, special=True, **vocabulary)


def zip_map(node: Node, x: Val) -> list[Item]:
    keys, rows = labels_of(node, "classlabels_int64s"), rows_of(x)
    if rows.shape[1] != keys.size:
        raise ValueError(f"it has {keys.size} keys for {rows.shape[1]} columns")
    note_repeats(node, keys, places_in(keys, keys))
    return [ValMap(keys.to_tensor(), rows[at]) for at in range(rows.shape[0])]


def zip_map_cases(t: Target) -> Iterator[Draft]:
    labels: dict[str, Any] = {"int64s": [7, -2, 2**40, 0], "strings": ["b", "", "日本", "A"]}
    for kind, keys in labels.items():
        attribute: dict[str, Any] = {f"classlabels_{kind}": keys}
        yield Draft(kind, anything(3, 4), **attribute)
        yield Draft(f"{kind}_square", distinct(4, 4), **attribute)
        yield Draft(f"{kind}_vector", distinct(4), **attribute)
        yield Draft(f"{kind}_shorter_batch", distinct(3, 4), **attribute).then(distinct(1, 4))
    yield Draft("one_class", distinct(2, 1), classlabels_int64s=[5])


@for_ranks(1, 2)
def zip_map_drawing(d: Draw) -> Draft:
    keys = d.rng.sample(range(-3, d.shape[-1] + 9), d.shape[-1])
    if d.chance(0.5):
        return Draft("", d.x, classlabels_int64s=keys)
    return Draft("", d.x, classlabels_strings=list(map(str, keys)))


DECLARATIONS = [
    ml_operator("CastMap", cast_map, ROUNDED, cast_map_cases, factors=_CAST_MAP_FACTORS),
    ml_operator(
        "DictVectorizer",
        dict_vectorizer,
        BITS,
        dict_vectorizer_cases,
        factors=[ranks(1, 1), strings_factor("string_vocabulary", "int64_vocabulary")],
    ),
    ml_operator(
        "ZipMap",
        zip_map,
        BITS,
        zip_map_cases,
        drawing=zip_map_drawing,
        factors=[EXAMPLE_RANKS, strings_factor("classlabels_strings", "classlabels_int64s")],
        shared_axes="*batch _",
    ),
]
