"""TfIdfVectorizer."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from onnx_conform.bounds.rules import ROUNDED
from onnx_conform.bounds.val import Val
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.factors import Part, forbid, one_of, ranks, unpaired, whether
from onnx_conform.operators.inputs import choice
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import pairwise
from onnx_conform.values import dtypes


def _pooled_grams(node: Node) -> list[tuple[Any, ...]]:
    pool, starts = node.pool_strings or node.pool_int64s, node.ngram_counts
    grams = []
    for length, (start, end) in enumerate(zip(starts, [*starts[1:], len(pool)]), 1):
        if end < start or (end - start) % length:
            raise ValueError(f"its ngram_counts do not cut the pool into whole {length}-grams")
        grams += [tuple(pool[at : at + length]) for at in range(start, end, length)]
    return grams


def count_ngrams(node: Node, x: Val) -> Val:
    if node.min_gram_length > node.max_gram_length:
        raise ValueError("min_gram_length is above max_gram_length")
    grams = _pooled_grams(node)
    columns, gram_weights = node.one_each("ngram_indexes", len(grams)), node.one_each("weights", len(grams), 1)
    x = node.exact(x)
    rows = x.data if x.ndim == 2 else x.data[None]
    counts, weights = np.zeros((len(rows), max(node.ngram_indexes) + 1)), np.ones(max(node.ngram_indexes) + 1)
    for gram, column, weight in zip(grams, columns, gram_weights):
        weights[column] = weight
        if node.min_gram_length <= len(gram) <= node.max_gram_length:
            for stride in range(1, node.max_skip_count + 2 if len(gram) > 1 else 2):
                for row, words in enumerate(rows.tolist()):
                    counts[row, column] += sum(
                        tuple(words[at::stride][: len(gram)]) == gram for at in range(len(words))
                    )
    is_reordered = node.ngram_indexes != sorted(node.ngram_indexes)
    node.disputed("weights follow the pool, but its example has them follow the output", node.weights and is_reordered)
    result = Val.of(dtypes.F32, np.minimum(counts, 1) if node.mode == "IDF" else counts)
    result = result if node.mode == "TF" else result * Val.of(dtypes.F32, weights)
    return result if x.ndim == 2 else result[0]


def ngram_cases(t: Target) -> Iterator[Draft]:
    words: list[Any] = ["a", "é", "b c"] if t.dtype is dtypes.STRING else [3, -1, 2 ** (t.dtype.bits - 2) + 1]
    a, b, c = words
    pool: dict[str, Any] = {
        "pool_strings" if t.dtype is dtypes.STRING else "pool_int64s": [a, c, a, b, b, b, c, a, a, b, c]
    }
    lengths = ((1, 3), (1, 1), (2, 2), (2, 3))
    flags = {"batch": (False, True), "weights": (False, True), "reordered": (False, True)}
    for s in pairwise(
        lambda s: not (s.weights and s.reordered), mode=("TF", "IDF", "TFIDF"), lengths=lengths, skip=(0, 2), **flags
    ):
        yield Draft(
            s.name,
            choice(words, *((3, 19) if s.batch else (19,))),
            mode=s.mode,
            min_gram_length=s.lengths[0],
            max_gram_length=s.lengths[1],
            max_skip_count=s.skip,
            ngram_counts=[0, 2, 8],
            ngram_indexes=[6, 0, 2, 1, 4, 3] if s.reordered else range(6),
            weights=[0.5, 2.0, 3.0, 0.25, 1.5, 4.0] if s.weights else None,
            **pool,
        )
    grams: dict[str, Any] = {"ngram_counts": [0, 2, 8], "ngram_indexes": range(6), "max_skip_count": 0, **pool}
    yield Draft("empty_batch", choice(words, 0, 5), mode="TF", min_gram_length=1, max_gram_length=2, **grams)


_TF_IDF_VECTORIZER_FACTORS: list[Part] = [
    ranks(1, 2),
    one_of("mode", "TF", "IDF", "TFIDF"),
    whether("max_skip_count", lambda sample: sample.value("max_skip_count")),
    whether("pool_strings", lambda sample: sample.has("pool_strings"), "pool_int64s"),
    unpaired("they lay out the pool, which is the node's data", "ngram_counts", "ngram_indexes"),
    forbid(
        "the shortest n-gram is no longer than the longest",
        lambda min_gram_length, max_gram_length: (min_gram_length, max_gram_length) == ("other", "one"),
    ),
]


DECLARATIONS = [Operator("TfIdfVectorizer", count_ngrams, ROUNDED, ngram_cases, factors=_TF_IDF_VECTORIZER_FACTORS)]
