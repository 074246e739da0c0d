"""Timings. `python -m benchmarks --out DIR` runs them all."""
