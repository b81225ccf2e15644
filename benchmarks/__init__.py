"""Measurements of speed. `python -m benchmarks --help` lists them."""
