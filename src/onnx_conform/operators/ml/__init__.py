"""The operators of ai.onnx.ml. Their text is thin, so docs/ml.md says what binds, and why."""
