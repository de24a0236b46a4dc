"""How much of what the spec allows has a case."""
