"""Make a failing case smaller and simpler, for as long as it fails in the same way."""
