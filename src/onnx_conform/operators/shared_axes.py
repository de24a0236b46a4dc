"""Which axes of a node's inputs are one dimension, and so become empty together.

An operator's form has a part for each input, with `|` between choices by rank. In a part:

    batch     an axis. It goes with every axis of that name, even one of another size, as a group's channels are
    depth?    the spec neither allows nor forbids that it is empty, so a backend may refuse that
    window!   nor does it say what the result then is, as of a mean of nothing
    _, *_     an axis, or the remaining ones, never emptied
    *, *name  the remaining axes. They broadcast against those of the same name, and are named by their position
    [...]     the input is a list of sizes, and its entries are the axes

An operator needs no form if only its first input holds data, or if all its inputs are one variadic list.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from onnx_conform.values.tensors import Shape, Tensor


@dataclass(frozen=True)
class Sample:
    """A node with its inputs drawn. Its first item stands for a sequence."""

    op: str
    attributes: dict[str, Any]  # with the defaults
    names: list[str]  # the schema's, for each input
    tensors: list[Tensor | None]

    def tensor(self, position: int) -> Tensor | None:
        return self.tensors[position] if position < len(self.tensors) else None

    def shape(self, position: int) -> Shape:
        return x.shape if (x := self.tensor(position)) else ()

    def named(self, name: str) -> Any:
        """An attribute, or the numbers of the input that replaced it."""
        x = dict(zip(self.names, self.tensors)).get(name)
        return self.attributes.get(name) if x is None else x.numbers().tolist()

    @property
    def axes(self) -> list[int]:
        """Those of the first input along which the node works, counted from the front."""
        given = self.named("axes") if self.named("axis") is None else self.named("axis")
        rank = len(self.shape(0))
        listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
        return [axis + rank * (axis < 0) for axis in listed]


def form_parts(sample: Sample) -> list[str]:
    """One for each input."""
    form = _FORMS.get(sample.op)
    if form is None:
        return ["*" if name == sample.names[0] else "" for name in sample.names]
    return (form if isinstance(form, str) else form(sample)).split(",")[: len(sample.tensors)]


def _einsum(sample: Sample) -> str:
    """A letter is named by what happens to it, and by its turn among those to which the same happens."""
    left, arrow, right = sample.attributes["equation"].replace(" ", "").partition("->")
    names: dict[str, str] = {"*": "*ellipsis"}
    roles: list[str] = []
    for letter in dict.fromkeys(filter(str.isalpha, left)):
        is_kept = letter in right if arrow else left.count(letter) == 1
        is_repeated = any(term.count(letter) > 1 for term in left.split(","))
        roles.append("diagonal" if is_repeated else "kept" if is_kept else "summed")
        names[letter] = f"{roles[-1]}_{roles.count(roles[-1])}"
    return ",".join(" ".join(names[symbol] for symbol in term) for term in left.replace("...", "*").split(","))


def _product(form: str, sample: Sample) -> str:
    """Stacks of matrices have kernels of their own."""
    is_stacked = any(len(sample.shape(at)) > 2 for at in range(len(sample.tensors)))
    return re.sub("rows|inner|columns", r"stacked_\g<0>", form) if is_stacked else form


def _gemm(sample: Sample) -> str:
    a = "inner | * inner rows" if sample.attributes["transA"] else _LEFT
    b = "columns inner" if sample.attributes["transB"] else "inner columns"
    c = ["_" if size == 1 else word for size, word in zip(sample.shape(2)[::-1], ("columns", "rows"))]
    return f"{a}, {b}, * {' '.join(c[::-1])}"


def _grouped_product(sample: Sample) -> str:
    weights = "columns inner" if sample.attributes["transB"] else "inner columns"
    return f"tokens inner, groups? {weights}, tokens choices, groups? columns"


def _recurrent(sample: Sample) -> str:
    x, state = ("batch steps!", "batch _ _") if sample.attributes.get("layout") else ("steps! batch", "_ batch _")
    return f"{x} features?, _ _ features?, , , batch, {state}, {state}"


def _quantiser(sample: Sample) -> str:
    """A scale has one element, one for each place on the axis, or one for each block."""
    rank = len(sample.shape(0))
    if sample.shape(1) in ((), (1,)):
        return "*"
    is_blocked = bool(sample.attributes.get("block_size"))
    stem = "blocks" if is_blocked else "scales"
    words = [stem if axis in sample.axes else f"axis_{axis}_beside_{stem}" for axis in range(rank)]
    scale = " ".join(words) if is_blocked else stem
    return f"{' '.join(words)}, {scale}, {scale}"


def _resize(sample: Sample) -> str:
    rank = len(sample.shape(0))
    sizes = sample.named("sizes")
    axes, wanted = sample.axes or range(rank), sizes or sample.named("scales")
    is_resized = {axis: number != (sample.shape(0)[axis] if sizes else 1) for axis, number in zip(axes, wanted)}
    words = [f"resized_{axis}?" if is_resized.get(axis) else f"kept_{axis}" for axis in range(rank)]
    return f"{' '.join(words)}, , , [{' '.join(words[axis] for axis in axes)}]"


def _fourier(sample: Sample) -> str:
    rank = len(sample.shape(0))
    (along,) = sample.axes or [rank - 2]
    return " ".join("signal!" if axis == along else f"batch_{axis}" for axis in range(rank - 1)) + " _"


def _reverse_sequence(sample: Sample) -> str:
    return "steps batch *, batch" if sample.attributes["batch_axis"] else "batch steps *, batch"


def _gather_nd(sample: Sample) -> str:
    batch = " ".join(f"batch_{axis}" for axis in range(sample.attributes.get("batch_dims", 0)))
    return f"{batch} *data, {batch} *indices _"


def _scatter_nd(sample: Sample) -> str:
    listing = " ".join(f"list_{axis}" for axis in range(len(sample.shape(1)) - 1))
    return f"{'_ ' * sample.shape(1)[-1]} *slice, {listing} _, {listing} *slice"


def _counted(sample: Sample) -> str:
    """The second input gives the length along the axis, or those of its parts."""
    (axis,), rank = sample.axes, len(sample.shape(0))
    words = ["before_axis"] * axis + ["on_axis"] + ["after_axis"] * (rank - axis - 1)
    words = [word if at == axis else f"{word}_{at}" for at, word in enumerate(words)]
    return f"{' '.join(words)}, [{'on_axis ' * math.prod(sample.shape(1))}]"


_BROADCASTING = """
    Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal GeGLU Greater GreaterOrEqual Less LessOrEqual Mod Mul Or
    PRelu Pow StringConcat Sub SwiGLU Where Xor
    GatherElements Scatter ScatterElements LayerNormalization RMSNormalization
"""
_FITTED_TO_FEATURES = """
    Imputer LinearClassifier LinearRegressor SVMClassifier SVMRegressor Scaler TreeEnsemble TreeEnsembleClassifier
    TreeEnsembleRegressor ZipMap
"""
_IMAGE = "batch channels? *space!"
_BY_CHANNEL = "batch channels? *space?" + ", channels?" * 4
_LEFT, _RIGHT = "inner | * rows inner", "inner | * inner columns"
_BY_ROW, _BY_COLUMN = "rows | * rows _", "columns | * _ columns"
_LOSS = "batch classes? *space, batch *space, classes?"
_KEYS = "batch _ keys! {0} | batch keys! {0}"

_FORMS: dict[str, str | Callable[[Sample], str]] = {
    **dict.fromkeys(_BROADCASTING.split(), "*, *, *"),
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool", "LRN"), _IMAGE),
    **dict.fromkeys(("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"), _IMAGE),
    **dict.fromkeys(("BatchNormalization", "GroupNormalization", "InstanceNormalization"), _BY_CHANNEL),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), _quantiser),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), "batch channels height width"),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    **dict.fromkeys(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), _LOSS),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow"), "[size!]"),
    **dict.fromkeys(_FITTED_TO_FEATURES.split(), "*batch _"),
    "ArrayFeatureExtractor": "*batch _, *indices?",
    "FeatureVectorizer": ", ".join(["_ | batch _"] * 3),
    "Normalizer": "features? | batch features?",
    "AffineGrid": "batch _ _, [batch channels? *space?]",
    "Attention": (
        f"batch _ queries head! | batch queries head!, {_KEYS.format('head!')}, {_KEYS.format('values?')},"
        "keys! | queries keys! | _ queries keys! | batch _ queries keys!,"
        "batch _ past head!, batch _ past values?, batch"
    ),
    "CastLike": "*input, *target",
    "CausalConvWithState": "batch channels? length?, channels? _ _, channels?, batch channels? _",
    "CenterCropPad": "*input, [*shape]",
    "Col2Im": "batch channels? _",
    "Compress": "*, *",
    "ConstantOfShape": "[*]",
    "Conv": f"{_IMAGE}, filters? channels? *_, filters?",
    "ConvInteger": f"{_IMAGE}, filters? channels? *_, , filters?",
    "ConvTranspose": f"{_IMAGE}, channels? filters? *_, filters?",
    "DeformConv": "batch channels? *_, filters? channels? *_, batch *_, filters?, batch *_",
    "Det": "* side? side?",
    "DFT": _fourier,
    "Einsum": _einsum,
    "Expand": "*, [*]",
    "Gather": "*data, *indices",
    "GatherND": _gather_nd,
    "Gemm": _gemm,
    "GridSample": f"{_IMAGE}, batch *grid _",
    "GroupedMatMul": _grouped_product,
    "LinearAttention": "batch steps _, batch steps _, batch steps _, batch _ _ _, batch steps _, batch steps _",
    "Loop": ", , *state, *state, *state",
    "MatMul": partial(_product, f"{_LEFT}, {_RIGHT}"),
    "MatMulInteger": partial(_product, f"{_LEFT}, {_RIGHT}, {_BY_ROW}, {_BY_COLUMN}"),
    "MaxRoiPool": "_ channels? *space!, regions _",
    "MaxUnpool": f"{_IMAGE}, {_IMAGE}, [batch channels? *_]",
    "MelWeightMatrix": "[bins!]",
    "Multinomial": "batch _",
    "NonMaxSuppression": "batch boxes _, batch classes boxes",
    "QLinearConv": f"{_IMAGE}, , , filters? channels? *_, filters?, filters?, , , filters?",
    "QLinearMatMul": partial(_product, f"{_LEFT}, {_BY_ROW}, {_BY_ROW}, {_RIGHT}, {_BY_COLUMN}, {_BY_COLUMN}"),
    "ReverseSequence": _reverse_sequence,
    "RoiAlign": "_ channels? *space!, regions _, regions",
    "RotaryEmbedding": "batch heads? steps _ | batch steps _" + ", batch steps _" * 2 + ", batch steps",
    "ScatterND": _scatter_nd,
    "Scan": "*input, *input, *input",
    "SequenceInsert": "*sequence, *tensor",
    "SequenceMap": "*input, *input, *input, *input",
    "Split": _counted,
    "STFT": "batch _ _",
    "TensorScatter": "batch *, batch *, batch",
    "Tile": "*input, [*repeats]",
    "TopK": "*, [k?]",
    "Unpack": _counted,
}


@dataclass(frozen=True)
class InputAxis:
    input: int
    position: int
    size: int
    is_listed: bool  # it is an entry of the input, not one of its axes


@dataclass(frozen=True)
class Dimension:
    name: str
    axes: tuple[InputAxis, ...]
    kind: str  # the name of those like it, for which it stands beside a setting
    mark: str = ""  # `?` or `!`

    @property
    def may_be_refused(self) -> bool:
        return bool(self.mark)

    @property
    def leaves_result_open(self) -> bool:
        return self.mark == "!"


def dimensions(sample: Sample) -> list[Dimension]:
    named: dict[str, list[InputAxis]] = defaultdict(list)
    starred: dict[tuple[str, int, int], list[tuple[InputAxis, str]]] = defaultdict(list)
    for at, part in enumerate(form_parts(sample)):
        for word, axes in _words(part, at, sample):
            if word.lstrip("*") == "_":
                continue
            if word.startswith("*"):
                for count, axis in enumerate(axes):
                    starred[word, len(axes) - count, axis.size].append((axis, _position_name(count, len(axes))))
            else:
                named[word] += axes
    return [
        *(_named(word, axes) for word, axes in named.items()),
        *(_starred(sample, word, holders) for (word, _, _), holders in starred.items()),
    ]


def _unmarked(word: str) -> tuple[str, str]:
    return word.strip("*?!"), word[-1] if word[-1] in "?!" else ""


def _named(word: str, axes: list[InputAxis]) -> Dimension:
    name, mark = _unmarked(word)
    return Dimension(name, tuple(axes), re.sub(r"_\d+", "", name), mark)


def _starred(sample: Sample, word: str, holders: list[tuple[InputAxis, str]]) -> Dimension:
    first, position = holders[0]
    given, mark = _unmarked(word)
    stem = given or sample.names[first.input].lower()
    name = f"{stem}_{position}" + "_shared" * (len(holders) > 1 and not given)
    kind = given or f"{stem}_{position}"
    if first.input == 0 and not first.is_listed and sample.axes:
        side = "on" if first.position in sample.axes else "before" if first.position < max(sample.axes) else "after"
        kind = f"{stem}_{side}_axis"
    return Dimension(name, tuple(axis for axis, _ in holders), kind, mark)


def _position_name(position: int, count: int) -> str:
    return "last" if position == count - 1 else "first" if position == 0 else "middle"


def _words(part: str, at: int, sample: Sample) -> Iterator[tuple[str, list[InputAxis]]]:
    """Each word with its axes, by the first choice that has the input's rank."""
    if (x := sample.tensors[at]) is None:
        return
    is_listed = "[" in part
    sizes = x.numbers().ravel().tolist() if is_listed else x.shape
    axes = [InputAxis(at, position, size, is_listed) for position, size in enumerate(sizes)]
    for words in map(str.split, part.strip(" []").split("|")):
        spare = len(axes) - sum(not word.startswith("*") for word in words)
        if spare == 0 or (spare > 0 and any(word.startswith("*") for word in words)):
            for word in words:
                count = spare if word.startswith("*") else 1
                yield word, axes[:count]
                axes = axes[count:]
            return
