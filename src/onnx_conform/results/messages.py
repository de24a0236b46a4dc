"""A backend's message without what differs between cases that fail alike."""

import re
from collections.abc import Collection
from functools import lru_cache

from onnx_conform.support import op_names
from onnx_conform.support.text import one_line

_PARTICULARS = re.compile(
    r"""(?:/[\w.+-]+){2,}(?::\d+)*"""  # paths
    r"""|'[^' ]+'|"[^" ]+\""""  # names
    r"""|[\[{][-\d,?. ]*[\]}]|0x[0-9a-f]+"""  # shapes and addresses
    r"""|(?<![A-Za-z\d(])(?<!opset )(?<!stops at )-?\d[\d.x]*"""  # numbers, but not versions
)
_DETAIL = re.compile(
    r"\{[^{}]*\}"  # a structure, printed for debugging
    r"|\b(?i:b?float|u?int|bool|double|string|complex)(?:\d\w*|_t)?\b|\b(?i:b?f|u?i|u)\d+(?:e\d\w*)?\b"  # a type
    r"|#?\d+(?=:? [A-Z\"])"  # the number of a node, or of a cause
)
_VALUE_NAME = re.compile(r"(?<= )\((?:[a-z]\w*)?\)|\b[vxkp]\d\w*")  # in brackets, or as we name those that we draw
# Ids of findings hold a hash of `skeleton`, and users' configs hold those ids. So this list never changes.
_OPERATOR_WORDS = frozenset(re.findall(r"\w+", """
Abs Acos Acosh Add AffineGrid And ArgMax ArgMin ArrayFeatureExtractor Asin Asinh Atan Atanh Attention AveragePool
BatchNormalization Bernoulli Binarizer BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow Cast
CastLike CastMap CategoryMapper CausalConvWithState Ceil Celu CenterCropPad Clip Col2Im Compress Concat
ConcatFromSequence Constant ConstantOfShape Conv ConvInteger ConvTranspose Cos Cosh CumProd CumSum DFT DeformConv
DepthToSpace DequantizeLinear DequantizePacked Det DictVectorizer Div Dropout DynamicQuantizeLinear Einsum Elu Equal Erf
Exp Expand Expm1 EyeLike FeatureVectorizer Flatten Floor GRU Gather GatherElements GatherND GeGLU Gelu Gemm
GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization GroupedMatMul
HammingWindow HannWindow HardSigmoid HardSwish Hardmax Identity If ImageDecoder Imputer InstanceNormalization IsInf
IsNaN LRN LSTM LabelEncoder LayerNormalization LeakyRelu Less LessOrEqual LinearAttention LinearClassifier
LinearRegressor Log Log1p LogCumSumExp LogSoftmax Loop LpNormalization LpPool MatMul MatMulInteger Max MaxPool
MaxRoiPool MaxUnpool Mean MeanVarianceNormalization MelWeightMatrix Min Mish Mod Mul Multinomial Neg
NegativeLogLikelihoodLoss NonMaxSuppression NonZero Normalizer Not OneHot OneHotEncoder Optional OptionalGetElement
OptionalHasElement Or PRelu Pack Pad Pow QLinearConv QLinearMatMul QuantizeLinear RMSNormalization RNN RandomNormal
RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp
ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare RegexFullMatch Relu Reshape Resize ReverseSequence
RoiAlign RotaryEmbedding Round STFT SVMClassifier SVMRegressor Scaler Scan Scatter ScatterElements ScatterND Selu
SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap Shape Shrink Sigmoid
Sign Sin Sinh Size Slice Softmax SoftmaxCrossEntropyLoss Softplus Softsign SpaceToDepth Split SplitToSequence Sqrt
Squeeze StringConcat StringNormalizer StringSplit Sub Sum SwiGLU Swish Tan Tanh TensorScatter TfIdfVectorizer
ThresholdedRelu Tile TopK Transpose TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor Trilu Unique Unpack
Unsqueeze Upsample Where Xor ZipMap
"""))  # fmt: skip


@lru_cache(maxsize=4096)
def normalised(message: str) -> str:
    """Without paths, quoted names, shapes and numbers."""
    return one_line(_PARTICULARS.sub("…", one_line(message, 600)), 200).removesuffix(": …")


def gist(message: str, operators: Collection[str], limit: int) -> str:
    """Also without types and these operators."""
    words = set(map(op_names.bare, operators))
    message = re.sub(r"\w+", lambda word: "…" if word[0] in words else word[0], one_line(message, 2000))
    return one_line(_without_details(message), limit).removesuffix(": …")


@lru_cache(maxsize=4096)
def _without_details(message: str) -> str:
    while (shorter := _DETAIL.sub("…", message)) != message:
        message = shorter
    return re.sub(r"…(?:[ ,:]*…)+", "…", _PARTICULARS.sub("…", message))


@lru_cache(maxsize=4096)
def skeleton(message: str) -> str:
    """Without anything that a smaller case could change. It is for comparing, and is hard to read."""
    # onnx's shape inference has the same words for every operator, and goes on to what follows from the first error.
    head, *inferred = message.split("(op_type:")
    first = _VALUE_NAME.sub("", head + "".join(each.partition("):")[2] for each in inferred[:1]))
    return re.sub(r"\d+", "", gist(first, _OPERATOR_WORDS, 400))
