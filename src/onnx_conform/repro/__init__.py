"""Shrink a failing case, and write it as a script that needs nothing of ours."""
