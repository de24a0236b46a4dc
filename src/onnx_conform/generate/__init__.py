"""From sources of cases to a suite on disk. Knows no backend."""
