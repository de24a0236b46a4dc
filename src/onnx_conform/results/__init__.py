"""What happened to each case, as records and as a file."""
