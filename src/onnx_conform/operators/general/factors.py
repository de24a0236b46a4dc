"""What can vary in a node of containers, control flow, randomness or strings."""

from onnx_conform.operators.factors import (
    HIGHEST_RANK,
    SIGNS,
    Described,
    Factor,
    Part,
    axis_place,
    broadcasting,
    classes,
    count_of,
    flag,
    flags,
    forbid,
    one_of,
    ranks,
    result_ranks,
    sign_of,
    type_among,
    type_kind,
    unpaired,
    whether,
)
from onnx_conform.operators.sample import Sighting

_FLOATS = ("f32", "f64", "f16", "bf16")
_BODY = "a subgraph is the node's data"
_SHAPE = unpaired("its length is the result's rank", "shape")


def _any_nonzero(name: str) -> Factor:
    return whether(name, lambda seen: any(seen.numbers(name)))


def _scan_axes(name: str) -> Factor:
    def place(axes: list[int] | None) -> str:
        return "first" if not any(axes or ()) else "negative" if min(axes or ()) < 0 else "later"

    return classes(name, ("first", "later", "negative"), place)


def _states(seen: Sighting) -> int:
    return len(seen.inputs) - int(seen.value("num_scan_inputs"))


def _carried(seen: Sighting) -> int:
    return sum(at >= 2 for at in seen.inputs)


def _joined_axis(seen: Sighting) -> str | None:
    if not (places := seen.result_rank):
        return None
    at = seen.value("axis") % places
    return "first" if at == 0 else "last" if at == places - 1 else "inner"


_RANK_OR_ABSENT = Factor(
    "rank", ("absent", *range(HIGHEST_RANK + 1)), lambda seen: seen.rank() if seen.inputs else "absent", ("input",)
)
_POSITION = classes("position", SIGNS, sign_of)
_RANDOM_LIKE: list[Part] = [type_among("dtype", "absent", *_FLOATS)]
_RANDOM: list[Part] = [_SHAPE, type_among("dtype", *_FLOATS)]

FACTORS: Described = {
    "Bernoulli": [type_kind("dtype", "absent", "float", "integer", "bool")],
    "ConcatFromSequence": [
        flags("new_axis"),
        Factor("axis", ("first", "inner", "last"), _joined_axis),
        whether("axis_negative", lambda seen: seen.value("axis") < 0),
        forbid(
            "the result has no such axis",
            lambda rank, new_axis, axis: rank + new_axis < {"first": 1, "last": 2, "inner": 3}[axis],
        ),
    ],
    "Dropout": [
        classes("training_mode", ("absent", "off", "on"), lambda on: "absent" if on is None else "on" if on else "off")
    ],
    "If": [result_ranks(), unpaired(_BODY, "then_branch", "else_branch")],
    "Loop": [
        result_ranks(),
        unpaired(_BODY, "body"),
        count_of("carried", _carried, "v_initial", low=0),
        whether("scan_outputs", lambda seen: len(seen.outputs) > _carried(seen), "v_final_and_scan_outputs"),
        forbid("a node has an output", lambda carried, scan_outputs: not carried and not scan_outputs),
        forbid("a scan output has an axis for the iterations", lambda carried, rank: not carried and rank == 0),
        forbid("with neither, the loop never ends", lambda M, cond: not M and not cond),
    ],
    "Multinomial": [ranks(2, 2), type_among("dtype", "i32", "i64")],
    "Optional": [
        _RANK_OR_ABSENT,
        forbid("one of the two gives the type", lambda rank, type: rank == "absent" and not type),
    ],
    "OptionalHasElement": [_RANK_OR_ABSENT],
    "RandomNormal": _RANDOM,
    "RandomNormalLike": _RANDOM_LIKE,
    "RandomUniform": _RANDOM,
    "RandomUniformLike": _RANDOM_LIKE,
    "RegexFullMatch": [unpaired("the pattern is the node's data, and none is not a pattern", "pattern")],
    "Scan": [
        Factor("rank", tuple(range(1, HIGHEST_RANK + 1)), lambda seen: seen.rank(_states(seen))),
        unpaired(_BODY, "body"),
        whether("states", _states, "initial_state_and_scan_inputs"),
        whether("scan_outputs", lambda seen: len(seen.outputs) > _states(seen), "final_state_and_scan_outputs"),
        _scan_axes("scan_input_axes"),
        _scan_axes("scan_output_axes"),
        _any_nonzero("scan_input_directions"),
        _any_nonzero("scan_output_directions"),
        forbid("a node has an output", lambda states, scan_outputs: not states and not scan_outputs),
        forbid(
            "these lists have an item for each scan output",
            lambda scan_outputs, scan_output_axes, scan_output_directions: (
                not scan_outputs and (scan_output_axes != "first" or scan_output_directions)
            ),
        ),
        forbid(
            "a vector has no later axis",
            lambda rank, num_scan_inputs, scan_input_axes: (
                (rank, num_scan_inputs, scan_input_axes) == (1, "one", "later")
            ),
        ),
    ],
    "SequenceAt": [whether("position_negative", lambda seen: seen.numbers("position")[0] < 0)],
    "SequenceEmpty": [
        unpaired("an empty sequence has no rank", "rank"),
        type_kind("dtype", "absent", "float", "integer", "bool", "string", "complex"),
    ],
    "SequenceErase": [_POSITION],
    "SequenceInsert": [ranks(of="tensor"), _POSITION],
    "SequenceMap": [unpaired(_BODY, "body")],
    "SplitToSequence": [
        ranks(1),
        axis_place(),
        classes(
            "split",
            ("absent", "scalar", "list"),
            lambda split: "absent" if split is None else "list" if isinstance(split, list) else "scalar",
        ),
        flag("keepdims").only_acts_if(lambda split: split == "absent"),
    ],
    "StringConcat": broadcasting("a_broadcast", "b_broadcast"),
    "StringNormalizer": [
        ranks(1, 2),
        one_of("case_change_action", "NONE", "LOWER", "UPPER"),
        flags("is_case_sensitive"),
    ],
    "TfIdfVectorizer": [
        ranks(1, 2),
        one_of("mode", "TF", "IDF", "TFIDF"),
        whether("max_skip_count", lambda seen: seen.value("max_skip_count")),
        whether("pool_strings", lambda seen: seen.has("pool_strings"), "pool_int64s"),
        unpaired("they lay out the pool, which is the node's data", "ngram_counts", "ngram_indexes"),
        forbid(
            "the shortest n-gram is no longer than the longest",
            lambda min_gram_length, max_gram_length: (min_gram_length, max_gram_length) == ("other", "one"),
        ),
    ],
}
