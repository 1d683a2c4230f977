"""`gcbm serve`"""

import os
import socket
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from gcbm_serve.entry_points import PACKAGES_ROOT
from gcbm_serve.errors import SettingsError, first_line, quoted


def serve(
    bundle: Annotated[
        str | None,
        typer.Argument(help="A bundle's folder, or a packaged model's name. [default: GCBM_MODEL, or birds]"),
    ] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. 0.0.0.0 is all of them.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 3000,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Processes that share the cores. [default: GCBM_WORKERS, or 1]")
    ] = None,
) -> None:
    """Serve a bundle over HTTP, with the review console at /ui, until Ctrl-C or SIGTERM.

    This is `bentoml serve service:svc`, on loopback. Limits and the API key come from GCBM_* variables.
    """
    if bundle is not None:
        os.environ["GCBM_MODEL"] = bundle
    if workers is not None:
        os.environ["GCBM_WORKERS"] = str(workers)
    address = _free_address(host, port)
    # Servers that share BentoML's home add up, and on start erase, each other's metrics.
    with TemporaryDirectory(prefix="gcbm-serve-") as home:
        os.environ["BENTOML_HOME"] = home
        from bentoml_cli.cli import cli as bentoml

        # A worker imports from its working directory first, where the user may have a `service.py`.
        options = ["--host", address, "--port", str(port), "--working-dir", str(PACKAGES_ROOT)]
        bentoml.main(["serve", "service:svc", *options], prog_name="bentoml")


def _free_address(host: str, port: int) -> str:
    """`host` as the IP address that BentoML wants, once it is clear that we can listen there."""
    try:
        # IPv4 first, as for "localhost".
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        cause = first_line(error).partition(" (while")[0]
        raise SettingsError(
            f"Can't listen on {quoted(host)}, port {port}: {cause}. Choose another --host or --port."
        ) from error
    return str(address[0])
