"""onnxruntime 1.32.0, wrong: output 0 (n): 2 of 2 elements differ; worst at [0, 1, 0]: expected 1.9898515, got
0.4444714 (bound: 1.9898474 to 1.9898555)
It passes with this in disabled_optimizers: SkipLayerNormFusion.
From onnx-conform's diagnose/skip_norm/Add_LayerNormalization/f32/wrong. Exits 1 until this is fixed.
Basis: policy (Add, LayerNormalization at opset 18; the bound is onnx-conform's, as the spec gives none)
"""
import os
import sys
import numpy as np
import onnx
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort

model = onnx.parser.parse_model("""
<
   ir_version: 8,
   opset_import: ["" : 18],
   metadata_props: ["onnx-conform.sums": "probable"]
>
piece (float[1,2,1] r, float[1,2,1] skip) => (float[1,2,1] n) 
   <float[1] scale =  {1.5454365}, float[1] bias =  {0.4444714}>
{
   [add] s = Add (r, skip)
   [norm] n = LayerNormalization <axis: int = 1> (s, scale, bias)
}
""")
options = ort.SessionOptions()
options.intra_op_num_threads = 1
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
session = ort.InferenceSession(model.SerializeToString(), options, ['CPUExecutionProvider'], enable_fallback=False)

def run(inputs):
    return session.run(None, inputs)

def check(name, got, want, rule, accepts):
    for label, array in [("expected", want), ("got     ", got)]:
        print(name, label, array.dtype, array.shape, array.tolist() if array.size <= 64 else array)
    print(name, "rule    ", rule)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    if want.dtype.kind not in "biuO":  # compare in double precision
        got, want = (array.astype(float) for array in (got, want))
    wrong = np.argwhere(np.atleast_1d(np.logical_not(accepts(got, want))))
    print(name, "wrong at", wrong[:10].tolist() or "no index")
    return not len(wrong)

ok = True
outputs = run({
    'r': np.array([[[0.17058536], [0.20915286]]], np.float32),
    'skip': np.array([[[-0.729807], [-0.028329283]]], np.float32),
})
assert len(outputs) == 1, f"got {len(outputs)} outputs"
expected = np.array([[[-1.1009086], [1.9898515]]], np.float32)
low = np.array([[[-1.100913], [1.9898474]]], np.float32)
high = np.array([[[-1.1009042], [1.9898555]]], np.float32)
ok &= check('n', outputs[0], expected, "the bound of each step, carried through the spec's formula",
            lambda got, want: (low <= got) & (got <= high))
sys.exit(0 if ok else "MISMATCH")
