"""Draw cases without end, run them, and keep one small case for each cause of failure."""
