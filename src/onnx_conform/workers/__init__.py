"""Run cases on a backend in worker processes, and judge what it returns."""
