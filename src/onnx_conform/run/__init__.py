"""One run: its cases, console and results file, from the command line or pytest."""
