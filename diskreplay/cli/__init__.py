"""The `diskreplay` command. Its commands, options and JSON keys are public; these modules are not."""

from diskreplay.cli.app import main

__all__ = ["main"]
