"""Graphs that optimisers rewrite, and the mutations that turn each into its near misses."""
