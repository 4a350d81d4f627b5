"""The asv suite, and `python -m benchmarks.compare` for the comparison with peers."""
