"""The `gcbm` command. It loads only the subcommand that is asked for."""

import os
import sys
from contextlib import ExitStack
from inspect import getdoc
from typing import Annotated

import typer

from gcbm_serve import __version__
from gcbm_serve.errors import GcbmError
from gcbm_serve.system.entry_points import ENTRY_POINTS, entered


def main(args: list[str] | None = None) -> None:
    # PyTorch's threads spin while they wait, which on a shared machine slows training tenfold.
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    args = sys.argv[1:] if args is None else args
    chosen = next((arg for arg in args if not arg.startswith("-")), None)
    try:
        with ExitStack() as stack:
            build_app(stack, chosen)(args, prog_name="gcbm")
    except GcbmError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(error.exit_code)


def build_app(stack: ExitStack, chosen: str | None) -> typer.Typer:
    """An app that lists every subcommand, and can run the `chosen` one while `stack` is open."""
    app = typer.Typer(
        no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_root)
    for name, entry in ENTRY_POINTS.items():
        if name != chosen:
            app.command(name, short_help=entry.summary)(lambda: None)
            continue
        from gcbm_serve.commands.flags import as_command  # `gcbm --help` need not wait for the records.

        function = stack.enter_context(entered(name, f"{entry.module}:{name.replace('-', '_')}"))
        app.command(name, help=f"{entry.summary}\n\n{getdoc(function) or ''}")(as_command(function))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"gcbm-serve {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train, export and serve concept bottleneck models that a person can correct."""
