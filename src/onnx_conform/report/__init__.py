"""Turn results into something to read."""
