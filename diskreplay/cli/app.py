"""Finds the command, runs it, and turns whatever stops it into one line and a status."""

from __future__ import annotations

import importlib
import io
import keyword
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from diskreplay import DiskReplayError
from diskreplay.cli.text import printable

# Each is the `run` of the module of its name. Only the one asked for is imported, to start quickly.
COMMANDS = ("info", "episodes", "show", "stats", "watch", "verify", "checkpoints", "copy", "import", "export")
FAILED = 2  # 1 is left to `verify`, for damage


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *where: _complain(f"warning: {message}")
            status = _run(list(sys.argv[1:] if arguments is None else arguments) or ["--help"])
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would fail aloud
        return 128 + signal.SIGPIPE
    except typer.TyperException as error:
        _complain(" ".join(error.format_message().split()))
        return FAILED
    except OSError as error:
        _complain(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
        return FAILED
    except DiskReplayError as error:
        _complain(str(error))
        return FAILED
    return status


def _run(arguments: list[str]) -> int:
    app = typer.Typer(
        add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback()(_root)
    for name in arguments[:1] if arguments[0] in COMMANDS else COMMANDS:
        module = importlib.import_module(f"diskreplay.cli.{name}{'_' if keyword.iskeyword(name) else ''}")
        app.command(name)(module.run)
    command = typer.main.get_command(app)
    try:
        with command.make_context("diskreplay", arguments) as context:
            command.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    return 0


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        installed = next(iter(metadata.distributions(name="diskreplay")), None)
        print(f"diskreplay {'(a source tree that is not installed)' if installed is None else installed.version}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Look into replay stores, check them, and move data in and out."""


def _complain(message: str) -> None:
    print(f"diskreplay: {printable(message)}", file=sys.stderr)
