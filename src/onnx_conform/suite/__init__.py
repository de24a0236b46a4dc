"""The suite on disk: its records, and how it is read and replaced."""
