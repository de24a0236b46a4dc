"""CategoryMapper, LabelEncoder and OneHotEncoder, which look each element up in a table."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.bounds.choices import either_integer, unknown_where
from onnx_conform.bounds.rules import EXACT, INF, NAN
from onnx_conform.bounds.val import Val, concatenate
from onnx_conform.operators.declare import Draft, Family, Graph, Target
from onnx_conform.operators.factors import Factor, Part, flags, forbid, whether
from onnx_conform.operators.inputs import Input, values, with_neighbours
from onnx_conform.operators.ml.operands import EXAMPLE_RANKS, fitted, listed, ml_operator, only_one_of, strings_factor
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import covering, shape_at
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array, Tensor

ABSENT = -1
_QUIET_NAN = 0x7FC00000
_SUFFIXES = {dtypes.STRING: "string", dtypes.I64: "int64", dtypes.F32: "float"}
_DEFAULTS = {"string": "_Unused", "int": -1, "float": -0.0}  # by the kind of type


def places_in(keys: Val, x: Val) -> Array:
    """For each element, the last key that equals it. NaN equals NaN."""
    if keys.dtype.kind != x.dtype.kind and keys.size:
        raise ValueError(f"its keys are {keys.dtype.name}, but its input is {x.dtype.name}")
    places = {_hashable(key): at for at, key in enumerate(keys.data.tolist())}
    return np.array([places.get(_hashable(item), ABSENT) for item in x.data.flat], np.int64).reshape(x.shape)


def _hashable(item: Any) -> Any:
    return item if item == item else None


def note_repeats(node: Node, keys: Val, places: Array) -> None:
    repeats = np.bincount(places_in(keys, keys), minlength=keys.size + 1)  # the last stands for those absent
    node.silent("which of two equal keys counts", repeats[places] > 1)


def _mapped(keys: Val, results: Val, default: Any, x: Val, places: Array) -> Val:
    if keys.shape != results.shape or keys.ndim != 1:
        raise ValueError(f"it has keys of shape {list(keys.shape)} and values of shape {list(results.shape)}")
    return unknown_where(x.spread > 0, concatenate([results, Val.of(results.dtype, [default])])[places])


def _between_strings_and_integers(node: Node, x: Val, strings: list[str], integers: list[int]) -> Val:
    sides = Val.of(dtypes.STRING, strings), Val.of(dtypes.I64, integers)
    keys, results = sides if x.dtype is dtypes.STRING else sides[::-1]
    places = places_in(keys, x)
    note_repeats(node, keys, places)
    return _mapped(keys, results, node.default_int64 if x.dtype is dtypes.STRING else node.default_string, x, places)


def category_mapper(node: Node, x: Val) -> Val:
    if x.ndim not in (1, 2):
        node.may_be_refused("its input must be [N, C] or [C]")
    return _between_strings_and_integers(node, x, node.cats_strings or [], node.cats_int64s or [])


def label_encoder(node: Node, x: Val) -> Val:
    if node.version == 1:
        classes = node.classes_strings or []
        return _between_strings_and_integers(node, x, classes, list(range(len(classes))))
    keys = listed(only_one_of(node, "keys_tensor", "keys_strings", "keys_int64s", "keys_floats")[1])
    form, given = only_one_of(node, "values_tensor", "values_strings", "values_int64s", "values_floats")
    results, places = listed(given), places_in(keys, x)
    if node.version < 4:
        note_repeats(node, keys, places)
    if x.dtype.is_float:
        _note_special_keys(node, keys, x, places)
    node.signed_zeros = np.ones((), bool)
    return _mapped(keys, results, _default(node, form, results.dtype, places == ABSENT), x, places)


def _note_special_keys(node: Node, keys: Val, x: Val, places: Array) -> None:
    """Version 2 compares bits so that NaN can be a key. Version 4 says only that any NaN matches any other."""
    signs = np.signbit(keys.floats[keys.floats == 0])
    may_differ = x.zero_sign_is_open | np.isin(~np.signbit(x.floats), signs)
    node.silent_at("whether -0 matches 0", (x.floats == 0) & bool(signs.size) & may_differ)
    if node.version < 4:
        is_quiet = x.source is not None and x.source.data.view(np.uint32) == _QUIET_NAN
        node.silent_at("which bits a NaN key has", np.isnan(x.floats) & (places != ABSENT) & np.logical_not(is_quiet))


def _default(node: Node, form: str, dtype: DType, is_used: Array) -> Any:
    """The default that "matches" the values is the one of the same form."""
    built_in = _DEFAULTS[dtype.kind]
    plain = node.get(f"default_{_SUFFIXES[dtype]}") if dtype in _SUFFIXES else built_in
    tensor = built_in if node.default_tensor is None else node.default_tensor.item()
    own, other = (tensor, plain) if form == "values_tensor" else (plain, tensor)
    node.silent_at("whether a default of another form than the values counts", is_used & (other not in (own, built_in)))
    return other if own == built_in != other else own


def one_hot_encoder(node: Node, x: Val) -> Val:
    categories = listed(only_one_of(node, "cats_int64s", "cats_strings")[1])
    x = either_integer(dtypes.I64, x) if x.dtype.is_float else x
    places = places_in(categories, x)
    note_repeats(node, categories, places)
    if not node.zeros:
        if np.any((places == ABSENT) & (x.spread == 0)):
            raise ValueError("an element is in no category, and zeros is 0")
        node.undefined("an element that may be in no category", x.spread > 0)
    node.silent_at("how a fraction is cast to an integer", (x.spread > 0)[..., None])
    return Val.of(dtypes.F32, places[..., None] == np.arange(categories.size))


def _table(dtype: DType) -> list[Any]:
    """Five keys or values in no order, some of which a narrower type or a C string would confuse; then two others."""
    if dtype is dtypes.STRING:
        return ["b", "", "日本", "B", "b ", "bb", "a"]
    if dtype.is_float:
        return [2.5, -1.0, 0.1, 3e38, 2.25, 2.0, 1.0]
    low, high = formats.integer_range(dtype)
    return [7, high, -3, low, 0, high - 1, 3]


def _looked_up(dtype: DType, *shape: int, has_strangers: bool = True) -> Input:
    items = _table(dtype)[: None if has_strangers else 5]
    return Input(lambda random, _: np.resize(random.permutation(np.array(items, object)), shape))


def _own_default(dtype: DType) -> Any:
    return {"string": "stranger", "int": 42, "float": 6.5}[dtype.kind]


_SHAPES = {
    "matrix": (3, 5),
    "vector": (8,),
    "scalar": (),
    "rank_3": (2, 2, 3),
    "rank_4": (2, 1, 2, 3),
    "rank_5": (2, 1, 2, 1, 2),
}


def category_mapper_cases(t: Target) -> Iterator[Draft]:
    other = dtypes.I64 if t.dtype is dtypes.STRING else dtypes.STRING
    table: dict[str, Any] = {"cats_strings": _table(dtypes.STRING)[:5], "cats_int64s": _table(dtypes.I64)[:5]}
    default = {f"default_{_SUFFIXES[other]}": _own_default(other)}
    for name in ("matrix", "vector"):
        yield Draft(name, _looked_up(t.dtype, *_SHAPES[name]), **table, **default)
    merged: dict[str, Any] = table | {f"cats_{_SUFFIXES[other]}s": [_table(other)[at] for at in (0, 2, 0, 2, 4)]}
    yield Draft("many_to_one", _looked_up(t.dtype, 8), **merged, **default)


def _first_label_encoder_cases(t: Target) -> Iterator[Draft]:
    other = dtypes.I64 if t.dtype is dtypes.STRING else dtypes.STRING
    table: dict[str, Any] = {"classes_strings": _table(dtypes.STRING)[:5]}
    table[f"default_{_SUFFIXES[other]}"] = _own_default(other)
    for name, shape in _SHAPES.items():
        indices = values(np.resize([3, 0, 4, 1, 5, 2, -1, 2**32], shape))
        yield Draft(name, _looked_up(t.dtype, *shape) if t.dtype is dtypes.STRING else indices, core=True, **table)


def _spelt(prefix: str, dtype: DType, items: Any, as_tensor: bool) -> dict[str, Any]:
    if as_tensor or dtype not in _SUFFIXES:
        return {f"{prefix}_tensor": Val.of(dtype, np.atleast_1d(np.array(items, object))).to_tensor()}
    return {f"{prefix}_{_SUFFIXES[dtype]}{'' if prefix == 'default' else 's'}": items}


def label_encoder_cases(t: Target) -> Iterator[Draft]:
    if t.version == 1:
        yield from _first_label_encoder_cases(t)
        return

    def case(name: str, x: Input, keys: list[Any], to: DType = dtypes.I64, form: str = "", **more: Any) -> Draft:
        table = _spelt("keys", t.dtype, keys, "keys" in form)
        table |= _spelt("values", to, _table(to)[::-1][: len(keys)], "values" in form)
        return Draft(name, x, core=True, **table, **more)

    keys = _table(t.dtype)[:5]
    for to in t.types("T2"):
        for form in ("lists", "keys_and_values_as_tensors") if t.has("keys_tensor") else ("lists",):
            if form != "lists" or (t.dtype in _SUFFIXES and to in _SUFFIXES):
                default = _spelt("default", to, _own_default(to), form != "lists")
                yield case(f"to_{to.name}_{form}", _looked_up(t.dtype, 3, 5), keys, to, form, **default)
                yield case(f"to_{to.name}_{form}_default", _looked_up(t.dtype, 8), keys, to, form)
    for name, shape in _SHAPES.items():
        yield case(name, _looked_up(t.dtype, *shape, has_strangers=bool(shape)), keys)
    yield case("repeated_key", _looked_up(t.dtype, 8), [*keys[:3], keys[0], keys[1]], special=t.version < 4)
    for s in covering(t):
        form = "keys" * s.keys_tensor + "values" * s.values_tensor
        default = _spelt("default", dtypes.I64, 42, as_tensor=True) if s.default_tensor else {}
        yield case(s.name, _looked_up(t.dtype, *shape_at(s.rank)), keys, form=form, **default)
    if t.has("keys_tensor"):
        yield case("values_as_tensor", _looked_up(t.dtype, 8), keys, form="values")
        yield case("keys_as_tensor", _looked_up(t.dtype, 8), keys, form="keys")
    if t.dtype.is_float:
        odd = values([np.nan, np.inf, 1, -np.inf, 2])
        yield case("nan_and_infinity_as_keys", odd, [1.0, np.nan, -np.inf])
        yield case("nan_is_no_key", odd, [1.0, 2.0])
        yield case("beside_a_key", values(with_neighbours(t.dtype, [2.5])), [2.5, 1.0])
        yield case("negative_zero", values([0.0, -0.0, 1]), [0.0, 1.0], special=True)
        if t.version >= 4:
            signed_nan = Tensor.from_numpy(np.copysign([np.nan, np.nan, 1], [-1, 1, 1]).astype(t.dtype.storage))
            yield case("negative_nan", values(signed_nan), [1.0, np.nan])


def _form_of(prefix: str, ending: str = "s") -> Factor:
    names = [f"{prefix}_{kind}{ending}" for kind in ("int64", "float", "string")]
    return whether(f"{prefix}_tensor", lambda sample: sample.has(f"{prefix}_tensor"), *names)


_LABEL_ENCODER_FACTORS: list[Part] = [
    _form_of("keys"),
    _form_of("values"),
    _form_of("default", ending=""),
    forbid("a default matches the values", lambda default_tensor, values_tensor: default_tensor > values_tensor),
]


def one_hot_encoder_cases(t: Target) -> Iterator[Draft]:
    if t.dtype.is_float:
        categories: dict[str, Any] = {"cats_int64s": [7, 2**24, -3, 1, 0]}
        known, others = [-3, 0, 2**24, 1, 7], [2, -1]
    else:
        categories = {f"cats_{'strings' if t.dtype is dtypes.STRING else 'int64s'}": _table(t.dtype)[:5]}
        known, others = _table(t.dtype)[4::-1], _table(t.dtype)[5:]
    for name, shape in _SHAPES.items():
        with_others, without = (values(np.resize(np.array(each, object), shape)) for each in (known + others, known))
        yield Draft(name, with_others, **categories)
        yield Draft(f"{name}_zeros_1", with_others, zeros=1, **categories)
        yield Draft(f"{name}_zeros_0", without, zeros=0, **categories)
    if t.dtype.is_float:
        yield Draft("fractions", values([7.25, -3.25, 0.25, -0.25, 1.25]), **categories)
        yield Draft("fractions_past_a_half", values([6.75, -3.75, 0.75, -0.75]), special=True, **categories)
    if t.dtype is dtypes.I32:
        yield Draft("category_past_int32", values([7, 1]), cats_int64s=[2**32 + 7, 1, 7])


_ITEMS: dict[str, list[Any]] = {"string": list("pqrstu"), "int64": [7, -2, 2**40, 0, 3, 11]}


def _encoder(line: str, keys: tuple[str, list[int]], results: tuple[str, list[int]], default: int | None) -> str:
    """Keys, values and the default are places in `_ITEMS`."""
    tables = {"keys": keys, "values": results}
    spelt = [
        f"{name}_{kind}s={json.dumps([_ITEMS[kind][at] for at in places])}" for name, (kind, places) in tables.items()
    ]
    if default is not None:
        spelt.append(f"default_{results[0]}={json.dumps(_ITEMS[results[0]][default])}")
    return line.replace("Encode", f"ai.onnx.ml.LabelEncoder<{', '.join(spelt)}>")


def two_label_encoders(dtype: DType) -> Iterator[Graph]:
    """Two in a row, which an optimiser may compose into one table."""
    x = values(_ITEMS[dtype.onnx_name])
    for middle, last in (("string", "int64"), ("int64", "string"), ("int64", "int64")):
        # The second encoder lacks one of the first's values, and has one key that is none of them.
        for name, default in {"default_is_a_key": 5, "default_is_no_key": 4, "built_in_default": None}.items():
            first = _encoder("m = Encode(x)", (dtype.onnx_name, [0, 1, 2]), (middle, [2, 3, 0]), default)
            second = _encoder("y = Encode(m)", (middle, [0, 5, 2]), (last, [1, 2, 3]), 4)
            yield Graph(f"through_{middle}_to_{last}_{name}", f"{first}\n{second}", x=x)
        if middle == last:
            yield Graph("middle_read_twice", f"{first}\n{second}\nz = Concat<axis=0>(m, y)", x=x)


DECLARATIONS = [
    ml_operator(
        "CategoryMapper",
        category_mapper,
        EXACT,
        category_mapper_cases,
        factors=[EXAMPLE_RANKS, fitted("cats_int64s", "cats_strings", "default_int64", "default_string")],
    ),
    ml_operator(
        "LabelEncoder", label_encoder, EXACT.settling(NAN, INF), label_encoder_cases, factors=_LABEL_ENCODER_FACTORS
    ),
    ml_operator(
        "OneHotEncoder",
        one_hot_encoder,
        EXACT,
        one_hot_encoder_cases,
        factors=[flags("zeros"), strings_factor("cats_strings", "cats_int64s")],
    ),
    Family("two_label_encoders", 20, (dtypes.STRING, dtypes.I64), two_label_encoders),
]
