"""Every operator meets an empty tensor on each axis and with each attribute. Measured from the cases on disk."""

from collections import defaultdict
from dataclasses import replace

import onnx
import pytest
from support import operators_in

from onnx_conform.operators import DECLARATIONS, emptying
from onnx_conform.operators.declare import Draft
from onnx_conform.operators.inputs import anything
from onnx_conform.oracle import nodes
from onnx_conform.sources.empty_cases import empty_cases
from onnx_conform.suite.reader import Suite
from onnx_conform.suite.selection import Selection
from onnx_conform.support.patterns import Patterns
from onnx_conform.values.tensors import leaves

# What no case has empty, as `Operator input position` or `Operator with attribute`, and why.
EXCEPTIONS = {
    "It lists sizes, axes or parameters, so its length is fixed": [
        "{AffineGrid size,CenterCropPad shape,Col2Im *_shape,MaxUnpool output_shape,Pad axes,TopK K} last",
        "{If cond,OneHot depth,OneHot values,Resize roi,Resize scales,Resize sizes,Upsample scales} last",
        "{Slice starts,Slice ends,Slice axes,Slice steps,Split split,SplitToSequence split} last",
    ],
    "The spec fixes its size, as that of a box or a complex number": [
        "AffineGrid theta {middle,last}",
        "{DFT input,STFT signal,GridSample grid,MaxRoiPool rois,RoiAlign rois,NonMaxSuppression boxes} last",
        "{GatherND,ScatterND} indices last",
        "StringNormalizer X first",
        "CausalConvWithState weight middle",
    ],
    "A kernel or a frame has at least one element, and the input has room for one": [
        "{Conv W,ConvInteger w,ConvTranspose W,DeformConv W,QLinearConv w,CausalConvWithState weight} last",
        "{Col2Im input last,STFT signal middle,STFT window last}",
        "DeformConv {X last,mask middle,mask last,offset middle,offset last}",
    ],
    "It counts directions, gates or heads, which attributes fix": [
        "{GRU,LSTM,RNN} {B *,P *,R *,W first,W middle,initial_h last,initial_c last}",
        "LinearAttention {query,key,value,decay,beta,past_state} {middle,last}",
        "RotaryEmbedding {X,cos_cache,sin_cache} last",
    ],
    "An index or a sample would be out of range": [
        "{GridSample X last,MaxRoiPool X first,RoiAlign X first,RoiAlign X last,Multinomial input last}",
        "{NegativeLogLikelihoodLoss weight,SoftmaxCrossEntropyLoss weights} last",
        "GroupedMatMul {weights,bias} first",
    ],
    "The fitted model fixes the number of features": [
        "{ArrayFeatureExtractor,FeatureVectorizer,Imputer,Scaler,ZipMap} X last",
        "{Linear*,SVM*,TreeEnsemble*} X last",
    ],
    "The mean of nothing is undefined": [
        "InstanceNormalization input last",
        "{LayerNormalization,RMSNormalization} {X last,Scale *,scale *,B *,with axis=*}",
    ],
    "The same dimension is empty in a case of another rank or layout": [
        "{Attention attn_mask,Gemm C,MatMul B,PRelu slope,Where *,SequenceMap additional_inputs} middle",
        "{MatMulInteger b_zero_point,QLinearMatMul b_*,QuantizeLinear y_*,RotaryEmbedding *_cache} middle",
        "{GRU,LSTM,RNN} initial_* first",
    ],
    "A sparse tensor's dimensions are positive": ["Constant with sparse_value"],
    "It describes a scalar, or a value that is not there": [
        "Constant with value_float",
        "SequenceEmpty with *",
    ],
}


def features(case):
    """The case's axes, each with whether it is empty, and its settings, each with whether any axis is."""
    model = onnx.load_from_string(case.files["model.onnx"])
    (node,), opset = model.graph.node, {entry.domain: entry.version for entry in model.opset_import}
    schema = nodes.schema_at(node.domain, node.op_type, opset[node.domain])
    shapes = defaultdict(list, {x.name: [tuple(x.dims)] for x in model.graph.initializer})
    for value in (value for data_set in case.record.data_sets for value in data_set.inputs):
        shapes[value.name] += [x.shape for x in value.items or [value] if x.shape]
    axes = [
        (schema.inputs[min(at, len(schema.inputs) - 1)].name, position(axis, len(shape)), size == 0)
        for at, name in enumerate(node.input)
        for shape in shapes[name]
        for axis, size in enumerate(shape)
    ]
    results = [y.shape or () for data_set in case.record.data_sets for y in data_set.outputs]
    has_empty = any(is_empty and name != "axes" for name, _, is_empty in axes) or any(0 in each for each in results)
    yield from ((f"{node.op_type} {name} {where}", is_empty) for name, where, is_empty in axes)
    for attribute in node.attribute:
        if attribute != schema.attributes[attribute.name].default_value:
            yield f"{node.op_type} with {attribute.name}{value_that_counts(attribute)}", has_empty


def position(axis, rank):
    return "only" if rank == 1 else "first" if axis == 0 else "last" if axis == rank - 1 else "middle"


def value_that_counts(attribute):
    """A word or a flag does. Any number, list or free text stands for the others."""
    if attribute.type == attribute.STRING and attribute.name not in ("delimiter", "equation", "locale", "pattern"):
        return f"={attribute.s.decode()}"
    return f"={attribute.i}" if attribute.type == attribute.INT and attribute.i in (0, 1) else ""


def features_met(source, suite):
    """Each feature of the lead types' cases, with whether it meets an empty tensor."""
    leads = {
        f"{source}/{target.folder}/{target.version}/{target.dtype.name}"
        for operator in operators_in(source)
        for target in emptying.targets(operator)
    }
    found = defaultdict(bool)
    for entry in suite.manifest.cases:
        if entry.op and entry.id.rpartition("/")[0] in leads:
            for name, is_empty in features(suite.case(entry)):
                found[name.replace(" only", " last")] |= is_empty
    return found


@pytest.mark.exhaustive
def test_each_axis_and_each_attribute_meets_an_empty_tensor(extended):
    missing = sorted(name for name, is_met in features_met("extended", Suite(extended)).items() if not is_met)
    excuses = {glob: Patterns((glob,)) for globs in EXCEPTIONS.values() for glob in globs}
    assert [name for name in missing if not any(excuse.matching(name) for excuse in excuses.values())] == []
    assert [glob for glob, excuse in excuses.items() if not any(map(excuse.matching, missing))] == []


@pytest.mark.exhaustive
def test_each_contrib_operator_and_attribute_meets_an_empty_tensor(contrib):
    """Not each axis: most are those of weights, tables and scales, whose sizes are fixed."""
    found = features_met("contrib", Suite(contrib))
    with_an_empty_axis = {name.split()[0] for name, is_met in found.items() if is_met and " with " not in name}
    assert with_an_empty_axis == {operator.name for operator in operators_in("contrib")}
    assert {name for name, is_met in found.items() if " with " in name and not is_met} <= {
        "GroupQueryAttention with num_heads=1",  # a count that only looks like a flag
        "RotaryEmbedding with num_heads=1",
        "SimplifiedLayerNormalization with axis",  # the mean of nothing is undefined
        "SimplifiedLayerNormalization with axis=0",
    }


def derived(operator, glob="*"):
    return {case.id.rpartition("/")[2]: case for case in empty_cases(operator, Selection((glob,)))}


def shapes(case, data_set=0):
    chosen = case.data_sets[data_set]
    return [[x.shape for x in leaves(side)] for side in (chosen.inputs, [y.value for y in chosen.outputs])]


def test_axes_that_are_one_dimension_become_empty_together():
    cases = derived(DECLARATIONS["MatMul"])
    assert shapes(cases["empty_at_rows"]) == [[(0, 4), (4, 5)], [(0, 5)]]
    assert shapes(cases["empty_at_inner"]) == [[(3, 0), (0, 5)], [(3, 5)]]
    assert not cases["empty_at_inner"].data_sets[0].outputs[0].value.numbers().any()
    sizes = [shapes(cases["empty_at_any_between_runs"], at)[1] for at in range(3)]
    assert [0 in y for (y,) in sizes] == [False, True, False]


def test_what_the_spec_does_not_settle_is_advisory_or_left_out():
    assert derived(DECLARATIONS["ReduceMean"], "*on_axis*") == derived(DECLARATIONS["ArgMax"], "*on_axis*") == {}
    assert derived(DECLARATIONS["ReduceSum"], "*on_axis")["empty_at_data_on_axis"].basis in ("specified", "policy")
    pools = derived(DECLARATIONS["GlobalMaxPool"])
    verdicts = {
        name: (pools[f"empty_at_{name}"].basis, bool(pools[f"empty_at_{name}"].may_refuse))
        for name in ("batch", "channels", "space_last")
    }
    assert verdicts == {
        "batch": ("specified", False),
        "channels": ("specified", True),
        "space_last": ("disputed", True),
    }


def test_a_body_that_cannot_reshape_an_empty_tensor_may_be_refused():
    cases = derived(DECLARATIONS["Attention"], "*/empty_at_batch{,_with_q_num_heads_above_1}")
    assert cases["empty_at_batch"].may_refuse is None
    assert "function body" in cases["empty_at_batch_with_q_num_heads_above_1"].may_refuse


def test_a_new_draft_takes_no_name_away():
    operator = DECLARATIONS["Flatten"]
    new = Draft("new", anything(2, 3, 4, 5), axis=-2)
    more = replace(operator, cases=lambda t: [new, *operator.cases(t)])
    assert derived(operator).keys() <= derived(more).keys()
    assert len(derived(operator)) > 10


def test_a_case_is_the_same_whatever_else_is_selected():
    every = derived(DECLARATIONS["Gather"])
    for name in sorted(every)[::4]:
        (alone,) = derived(DECLARATIONS["Gather"], f"*/{name}").values()
        assert (alone.model, shapes(alone)) == (every[name].model, shapes(every[name]))


@pytest.mark.exhaustive
def test_onnxruntime_dies_on_an_empty_diagonal_and_on_empty_slices(extended, run):
    einsum, unique = "empty_at_diagonal_with_equation_aba_to_ba", "empty_at_x_after_axis_with_axis_0"
    outcome = run(extended, "-k", f"extended/Einsum/12/f32/{einsum}", "-k", f"extended/Unique/11/f32/{unique}")
    assert [outcome[name]["status"] for name in (einsum, unique)] == ["crash", "crash"]
