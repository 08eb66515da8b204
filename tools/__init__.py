"""Commands for developing, measuring and demonstrating diskreplay. They are not installed."""
