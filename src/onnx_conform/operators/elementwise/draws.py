"""The name under which the fuzzer's reducer knows the drawing of two broadcast operands."""

from onnx_conform.operators.elementwise.binary import binary_drawing

two_operands = binary_drawing
