"""Moving, picking and writing elements."""
