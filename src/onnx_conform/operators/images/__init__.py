"""Resizing, sampling and decoding images."""
