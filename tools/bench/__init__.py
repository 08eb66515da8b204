"""Benchmarks: `python -m tools.bench --help`. docs/performance.md gives the method and the figures."""
