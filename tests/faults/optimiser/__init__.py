"""A small graph optimiser, whose rules in `families/optimiser_*.py` can each be run with one flaw."""
