"""`gcbm serve`"""

import os
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from gcbm_serve.entry_points import PACKAGES_ROOT
from service.http.listening import LOOPBACK, listen


def serve(
    bundle: Annotated[
        str | None,
        typer.Argument(help="A bundle's folder, or a packaged model's name. [default: GCBM_MODEL, or birds]"),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 is all of them.")] = LOOPBACK,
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
    with listen(host, port, "--host or --port") as trial:
        address = trial.getsockname()[0]  # BentoML takes no names.
    # Servers that share BentoML's home add up, and on start erase, each other's metrics.
    with TemporaryDirectory(prefix="gcbm-serve-") as home:
        os.environ["BENTOML_HOME"] = home
        from bentoml_cli.cli import cli as bentoml

        # A worker imports from its working directory first, where the user may have a `service.py`.
        options = ["--host", address, "--port", str(port), "--working-dir", str(PACKAGES_ROOT)]
        bentoml.main(["serve", "service:svc", *options], prog_name="bentoml")
