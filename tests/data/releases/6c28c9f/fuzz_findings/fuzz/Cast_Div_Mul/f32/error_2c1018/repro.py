"""onnxruntime 1.32.0, error: INVALID_ARGUMENT : Invalid model. Node input 'p1_m' is not a graph input, initializer, or
output of a previous node.
It passes with this in disabled_optimizers: CastElimination; or DivMulFusion.
From onnx-conform's fuzz/Cast_Div_Mul/f32/error_2c1018. Exits 1 until this is fixed.
Basis: policy (Cast, Div, Mul at opset 18; the bound is onnx-conform's, as the spec gives none)
"""
import os
import sys
import numpy as np
import onnx
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort

model = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["" : 18]>
case (float[1,1] p1_x) => (float[1,1] p1_y) 
   <float p1_top =  {1}, float p1_bottom =  {1}>
{
   p1_m = Cast <to: int = 1> (p1_x)
   p1_k = Div (p1_top, p1_bottom)
   p1_y = Mul (p1_m, p1_k)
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
outputs = run({'p1_x': np.array([[-0.64239925]], np.float32)})
assert len(outputs) == 1, f"got {len(outputs)} outputs"
expected = np.array([[-0.64239925]], np.float32)
low = np.array([[-0.6423993]], np.float32)
high = np.array([[-0.6423992]], np.float32)
ok &= check('p1_y', outputs[0], expected, "the bound of each step, carried through the spec's formula",
            lambda got, want: (low <= got) & (got <= high))
sys.exit(0 if ok else "MISMATCH")
