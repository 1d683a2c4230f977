"""A result that was made, measured and refused."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from gcbm_serve.errors import ExportError
from gcbm_serve.system.terminal import notice


class GateError(ExportError):
    """A variant or an engine strays too far from its reference."""


@contextmanager
def exit_if_refused() -> Iterator[None]:
    """It is no mistake of the user's, so the exit code is 1."""
    try:
        yield
    except GateError as error:
        notice(f"Error: {error}")
        raise typer.Exit(1) from error
