"""Quantising, packing, and arithmetic on quantised values."""
