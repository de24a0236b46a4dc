"""Random graphs on inputs that nobody picked, as a source of cases."""
