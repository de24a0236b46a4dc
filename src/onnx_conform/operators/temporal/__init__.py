"""Attention, recurrence and signals."""
