"""Norms, fused with the sums before them."""
