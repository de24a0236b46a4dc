"""Operators on strings."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from onnx_conform.bounds.choices import truth, unknown_where
from onnx_conform.bounds.rules import EXACT
from onnx_conform.bounds.val import Val
from onnx_conform.operators.declare import Draft, Operator, Target, Trait
from onnx_conform.operators.elementwise.binary import BinaryCases
from onnx_conform.operators.factors import Part, broadcasting, flags, one_of, ranks, unpaired
from onnx_conform.operators.inputs import choice, distinct, values
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import paired, pairwise, shape_at
from onnx_conform.operators.shared_axes import BROADCAST_AXES
from onnx_conform.values import dtypes


def normalise(node: Node, x: Val) -> Val:
    x.certain()
    fold = (lambda word: word) if node.is_case_sensitive else str.lower
    stop = {fold(word) for word in node.stopwords or ()}
    node.silent("how the locale changes other scripts' case", not all(word.isascii() for word in x.data.flat))
    change = {"LOWER": str.lower, "UPPER": str.upper}.get(node.case_change_action, lambda word: word)
    kept = [change(word) for word in x.data.flat if fold(word) not in stop] or [""]
    node.silent_on_shape("whether an empty input counts as one whose words are all dropped", not x.size)
    return Val.of(x.dtype, kept if x.ndim == 1 else [kept])


def normalise_cases(t: Target) -> Iterator[Draft]:
    words = ["The", "cat", "the", "", "Sat On", "THE", "cat"]
    options = {
        "action": ("NONE", "LOWER", "UPPER"),
        "stop": (False, True),
        "sensitive": (False, True),
        "row": (False, True),
    }
    yield Draft("unchanged", values(words), is_case_sensitive=1)
    for s in pairwise(**options):
        settings = {"case_change_action": s.action, "is_case_sensitive": int(s.sensitive), "locale": "C"}
        yield Draft(
            s.name, values([words] if s.row else words), stopwords=["the", "Cat"] if s.stop else None, **settings
        )
    for name, only in (("all_dropped", ["a", "a"]), ("all_dropped_from_a_row", [["a", "a"]])):
        yield Draft(name, values(only), stopwords=["a"], is_case_sensitive=1, locale="C")
    yield Draft("other_scripts", values(["Éa", "Straße"]), case_change_action="UPPER", locale="C.UTF-8", special=True)


def normalise_pairs(s: Any) -> Draft:
    words = ["The", "cat", "the", "Sat On", "Cat"]
    return Draft(
        s.name,
        values(words if s.rank == 1 else [words]),
        case_change_action=s.case_change_action,
        is_case_sensitive=s.is_case_sensitive,
        locale="C" if s.locale else None,
        stopwords=["the", "Cat"] if s.stopwords else None,
    )


_STRING_NORMALIZER_FACTORS: list[Part] = [
    ranks(1, 2),
    one_of("case_change_action", "NONE", "LOWER", "UPPER"),
    flags("is_case_sensitive"),
]


def _needs_the_default_locale(locale: bool) -> bool:
    """Not every machine has the default locale."""
    return not locale


def split(node: Node, x: Val) -> tuple[Val, Val]:
    limit = -1 if node.maxsplit is None else node.maxsplit
    texts = x.certain().data.ravel().tolist()
    if node.delimiter:
        node.silent("whether an empty string has one substring or none", "" in texts)
    else:
        is_cut_short = any(text.split(None, limit) != text.strip().split(None, limit) for text in texts)
        node.silent("whether the suffix after the last split keeps its trailing whitespace", is_cut_short)
        node.silent("which characters but the space are whitespace", any(re.search(r"[^\S ]", text) for text in texts))
    parts = [text.split(node.delimiter, limit) if node.delimiter else text.strip().split(None, limit) for text in texts]
    width = max(map(len, parts), default=0)
    padded = np.array([row + [""] * (width - len(row)) for row in parts], object).reshape(*x.shape, width)
    return Val.of(x.dtype, padded), Val.of(dtypes.I64, np.reshape([len(row) for row in parts], x.shape))


def split_cases(t: Target) -> Iterator[Draft]:
    texts = [["a,b,,c", ",é,日本,"], ["  two   words", "x, ,y, ,z"]]
    for delimiter, name in (
        (",", "comma"),
        (", ", "two_characters"),
        ("é", "other_script"),
        ("", "blank"),
        (None, "absent"),
    ):
        for limit in (None, 1, 9):
            yield Draft(
                f"{name}_at_most_{limit or 'any'}", values(texts), delimiter=delimiter, maxsplit=limit, outputs=2
            )
    yield Draft("no_split", values(texts), delimiter=",", maxsplit=0, outputs=2)
    yield Draft("scalar", values("a b"), outputs=2)
    yield Draft("empty", distinct(0), outputs=2)
    yield Draft("trailing_spaces", values(["a b  "]), outputs=2)
    yield Draft("trailing_spaces_after_the_limit", values(["a b  "]), maxsplit=1, outputs=2, special=True)
    yield Draft("only_spaces", values(["  ", "a b"]), outputs=2)
    yield Draft("empty_string", values(["", "a,b"]), delimiter=",", outputs=2, special=True)
    yield Draft("reshaped", values(["a b"]), outputs=2).then(values(["a b c", "d"]))


def split_strings_pairs(s: Any) -> Draft:
    texts = choice(["a,b c,d e", "f g,h,i  j", "k l m,,n"], *shape_at(s.rank))
    return Draft(s.name, texts, delimiter="," if s.delimiter else None, maxsplit=1 if s.maxsplit else None, outputs=2)


def full_match(node: Node, x: Val) -> Val:
    """Python's syntax is RE2's for all but POSIX and Unicode classes, which `re` refuses or warns of."""
    pattern = re.compile(node.pattern, re.ASCII)
    return truth(np.reshape([bool(pattern.fullmatch(text)) for text in x.data.flat], x.shape), x.unknown)


def match_cases(t: Target) -> Iterator[Draft]:
    texts = values([["ab", "abab", "xab", "abx", ""], ["é", "ab\n", "AB", "12", "٣"]])
    patterns = {
        "whole": "(ab)+",
        "alternatives": "a|ab|abx",
        "one_character": ".",
        "dot": "ab.",
        "nothing": "",
        "digits": r"\d+",
    }
    for name, pattern in (
        patterns | {"ignoring_case": "(?i)ab", "lazy": "a.*?", "anchored": "^ab$", "word": r"\w*"}
    ).items():
        yield Draft(name, texts, pattern=pattern)
    yield Draft("scalar", values("ab"), pattern="ab")
    yield Draft("empty", distinct(2, 0), pattern="a")


def full_match_pairs(s: Any) -> Draft:
    return Draft(
        s.name,
        values(np.resize(np.array(["ab", "abx", "abab", "b", "xab"], object), shape_at(s.rank))),
        pattern="(ab)+",
    )


def concat(node: Node, a: Val, b: Val) -> Val:
    return unknown_where(a.unknown | b.unknown, Val.of(a.dtype, a.data + b.data))


def concat_cases(t: Target) -> Iterator[Draft]:
    return BinaryCases(left=lambda _: distinct, right=lambda _: distinct)(t)


DECLARATIONS = [
    Operator(
        "StringConcat",
        concat,
        EXACT,
        concat_cases,
        factors=broadcasting("a_broadcast", "b_broadcast"),
        shared_axes=BROADCAST_AXES,
    ),
    Operator(
        "StringNormalizer",
        normalise,
        EXACT,
        paired(normalise_cases, normalise_pairs, _needs_the_default_locale),
        factors=_STRING_NORMALIZER_FACTORS,
        traits=Trait.SHAPED_BY_ITS_DATA,
    ),
    Operator("StringSplit", split, EXACT, paired(split_cases, split_strings_pairs), traits=Trait.SHAPED_BY_ITS_DATA),
    Operator(
        "RegexFullMatch",
        full_match,
        EXACT,
        paired(match_cases, full_match_pairs),
        factors=[unpaired("the pattern is the node's data, and none is not a pattern", "pattern")],
    ),
]
