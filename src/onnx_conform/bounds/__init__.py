"""Values that carry their error, and arithmetic on them. See docs/accuracy.md."""
