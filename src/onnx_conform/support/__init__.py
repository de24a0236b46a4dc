"""Plumbing that knows nothing of cases: errors, limits, text, files, processes, patterns and TOML."""
