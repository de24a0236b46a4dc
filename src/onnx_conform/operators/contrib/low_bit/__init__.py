"""Operators on weights that are quantised in blocks, and packed into bytes."""
