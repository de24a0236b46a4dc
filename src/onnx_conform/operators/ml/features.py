"""ArrayFeatureExtractor and FeatureVectorizer, which pick columns and join them."""

from collections.abc import Iterator

import numpy as np

from onnx_conform.bounds.choices import unknown_where
from onnx_conform.bounds.rules import BITS, ROUNDED
from onnx_conform.bounds.val import Val, concatenate
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import count_of, ranks
from onnx_conform.operators.inputs import anything, distinct, integers, ints, values
from onnx_conform.operators.ml.operands import EXAMPLE_RANKS, as_float, ml_operator, rows_of
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import covering, shape_at
from onnx_conform.values import dtypes


def array_feature_extractor(node: Node, x: Val, indices: Val) -> Val:
    """onnx's shape inference says that the result keeps its rank, with the indices flattened, unless that is 1."""
    wanted = indices.reshape(indices.size)
    at = wanted.data.astype(np.int64)
    if not x.ndim or np.any((at >= x.shape[-1]) | (at < -x.shape[-1])):
        raise ValueError(f"an index is outside the shape {list(x.shape)}")
    node.disputed("indices start at 0", at < 0)
    if x.ndim == 1:
        x, node.may_lack_batch = rows_of(x), True
    return unknown_where(wanted.spread > 0, x[..., at])


def array_feature_extractor_cases(t: Target) -> Iterator[Draft]:
    yield Draft("matrix", anything(3, 6), ints([4, 0, 5, 4]))
    yield Draft("fed_indices", distinct(3, 6), integers(0, 5, 9).of(dtypes.I64), core=True)
    yield Draft("one_index", distinct(3, 3), ints([2]))
    yield Draft("shuffled_run", distinct(2, 6), ints([1, 3, 2, 4]))
    first, second = (values(each).of(dtypes.I64) for each in ([4, 0], [1, 5]))
    yield Draft("other_indices", distinct(3, 6), first).then(distinct(3, 6), second)
    yield Draft("vector", distinct(5), ints([3, 1, 1]))
    yield Draft("labels_by_column_of_indices", distinct(3).constant(), integers(0, 2, 6, 1).of(dtypes.I64))
    yield Draft("rank_3", distinct(4, 4, 4), ints([3, 0]))
    yield Draft("rank_4", distinct(2, 3, 2, 4), ints([1, 3, 2]))
    yield Draft("matrix_of_indices", distinct(2, 6), ints([[5, 0, 2], [1, 1, 4]]))
    for s in covering(t):
        yield Draft(s.name, distinct(*shape_at(s.rank)), ints([2, 0, 2, 1] if s.index_rank == 1 else [[2, 0], [1, 2]]))
    yield Draft("scalar_index", distinct(2, 6), ints(4))
    yield Draft("negative_index", distinct(2, 6), ints([-1, 0]), special=True)


@for_ranks(1)
def array_feature_extractor_drawing(d: Draw) -> Draft:
    return Draft("", d.x, d.ints([d.between(0, d.shape[-1] - 1) for _ in range(d.size())]))


def feature_vectorizer(node: Node, *parts: Val) -> Val:
    rows = [as_float(rows_of(x)) for x in parts]
    node.silent_on_shape("what sizes other than the inputs' own do", node.inputdimensions != [x.shape[1] for x in rows])
    return concatenate(rows, 1)


def feature_vectorizer_cases(t: Target) -> Iterator[Draft]:
    yield Draft("three", distinct(3, 2), distinct(3, 5), distinct(3, 1), inputdimensions=[2, 5, 1])
    yield Draft("one", distinct(2, 4), inputdimensions=[4])
    yield Draft("two", distinct(2, 4), distinct(2, 3).constant(), inputdimensions=[4, 3])
    yield Draft("vector", distinct(3), inputdimensions=[3])
    yield Draft("vectors", distinct(3), distinct(2), distinct(4), inputdimensions=[3, 2, 4])
    yield Draft("vector_and_row", distinct(3), distinct(1, 2), inputdimensions=[3, 2])
    yield Draft("rounded_to_float", values([[2**24 + 3, -(2**31) + 1, 7]]), inputdimensions=[3])
    if t.dtype is dtypes.I64:
        yield Draft("past_int32", values([[2**40, -(2**33), 7]]), inputdimensions=[3])
    yield Draft("without_sizes", distinct(2, 4), distinct(2, 3), special=True)


@for_ranks(1, 2)
def feature_vectorizer_drawing(d: Draw) -> Draft:
    sizes = [d.size() for _ in range(d.between(0, 2))]
    return Draft("", d.x, *(d.operand(*d.shape[:-1], size) for size in sizes), inputdimensions=[d.shape[-1], *sizes])


DECLARATIONS = [
    ml_operator(
        "ArrayFeatureExtractor",
        array_feature_extractor,
        BITS,
        array_feature_extractor_cases,
        drawing=array_feature_extractor_drawing,
        factors=[ranks(1), ranks(1, 2, of="Y", name="index_rank")],
        shared_axes="*batch _, *indices?",
    ),
    ml_operator(
        "FeatureVectorizer",
        feature_vectorizer,
        ROUNDED,
        feature_vectorizer_cases,
        drawing=feature_vectorizer_drawing,
        factors=[EXAMPLE_RANKS, count_of("inputs", lambda sample: len(sample.inputs), "X", "inputdimensions")],
        shared_axes=", ".join(["_ | batch _"] * 3),
    ),
]
