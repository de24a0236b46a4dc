"""Evaluate a model from the spec, with a bound on what a sound backend may return. See docs/accuracy.md."""
