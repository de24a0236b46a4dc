"""`--like MODEL`."""

from pathlib import Path

from support import write

from onnx_conform.suite.reader import Suite


def model(opset, graph):
    return write("model.onnxtxt", f'<ir_version: 8, opset_import: ["" : {opset}, "acme": 1]>\n{graph}')


def test_it_takes_the_models_operators_in_its_types(conform, extended_sample):
    path = model(18, "g (float[2] x, double[2] z) => (float[2] y, double[2] w) { y = Exp(x) w = Neg(z) }")
    outcome = conform("list", extended_sample, "--like", path)
    assert {tuple(line.split("/")[1:4:2]) for line in outcome.out.split()} == {("Exp", "f32"), ("Neg", "f64")}
    assert not outcome.err


def test_it_takes_the_versions_that_mean_the_same(conform, official):
    def softmaxes(opset):
        path = model(opset, "g (float[2, 2] x) => (float[2, 2] y) { s = Softmax(x) y = Add(s, x) }")
        return conform("list", official, "--like", path)

    new, old = softmaxes(13), softmaxes(11)
    assert "official/test_softmax_axis_1\n" in new.out and "test_softmax" not in old.out
    assert "official/test_add\n" in old.out and "test_add_uint8" not in old.out  # Add-14 only adds types
    assert "no case for these of the model's operators: Softmax in f32;" in old.err


def test_a_cast_to_a_type_that_the_model_lacks_is_left_out(conform, official):
    path = model(25, "g (float[2] x) => (float16[2] y) { y = Cast<to = 10>(x) }")
    assert conform("list", official, "--like", path).out.split() == [
        "official/test_cast_FLOAT_to_FLOAT16",
        "official/test_castlike_FLOAT_to_FLOAT16_expanded",
    ]


def test_a_vendors_operator_is_not_the_standards(conform, official):
    outcome = conform(
        "list", official, "--like", model(18, "g (float[2] x) => (float[2] y) { a = Exp(x) y = acme.Neg(a) }")
    )
    assert "test_exp\n" in outcome.out and "test_neg" not in outcome.out and "acme.Neg in f32" in outcome.err


def test_generate_writes_what_run_would_select(conform, extended_sample):
    path = model(18, "g (float16[2] x) => (float16[2] y) { y = Sigmoid(x) }")
    assert (
        conform("generate", "--source", "extended", "--like", path, "-k", "extended/{Sigmoid,Neg}/*", "--out", "s").code
        == 0
    )
    written = [entry.id for entry in Suite(Path("s")).manifest.cases]
    assert written == conform("list", extended_sample, "--like", path).out.split() != []


def test_a_file_that_is_no_model_is_named(conform, official):
    for content in (b"", b"not a model"):
        outcome = conform("list", official, "--like", write("m.onnx", content))
        assert outcome.code == 2 and "error: m.onnx: " in outcome.err
