"""Control flow, containers, strings and randomness."""
