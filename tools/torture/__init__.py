"""Kills, power losses and failed I/O calls against a real store. Run it with `python -m tools.torture`."""
