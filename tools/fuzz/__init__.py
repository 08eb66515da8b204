"""Damages stores and uses them. Run it with `python -m tools.fuzz`."""
