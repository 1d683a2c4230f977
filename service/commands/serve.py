"""`gcbm serve`, `gcbm store` and `gcbm build-bento`"""

import os
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from gcbm_serve.bundle.artifacts import locate
from gcbm_serve.bundle.model_store import is_tag
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.errors import OutputError, first_line
from gcbm_serve.system.entry_points import PACKAGES_ROOT
from service.http.listening import LOOPBACK, listen

_BUNDLE = "A bundle's folder or tag, or a packaged model's name."


def serve(
    bundle: Annotated[str | None, typer.Argument(help=f"{_BUNDLE} [default: GCBM_MODEL, or birds]")] = None,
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
    if is_tag(model := os.environ.get("GCBM_MODEL", "").strip()):  # The user's store is about to be hidden.
        os.environ["GCBM_MODEL"] = str(locate(model)[1].absolute())
    # Servers that share BentoML's home add up, and on start erase, each other's metrics.
    with TemporaryDirectory(prefix="gcbm-serve-") as home:
        os.environ["BENTOML_HOME"] = home
        from bentoml._internal.configuration.containers import BentoMLContainer
        from bentoml_cli.cli import cli as bentoml

        BentoMLContainer.bentoml_home.set(home)  # If it has looked up a tag, it remembers the user's.
        # A worker imports from its working directory first, where the user may have a `service.py`.
        options = ["--host", address, "--port", str(port), "--working-dir", str(PACKAGES_ROOT)]
        bentoml.main(["serve", "service:svc", *options], prog_name="bentoml")


def store(
    bundle: Annotated[str, typer.Argument(help=_BUNDLE)],
    name: Annotated[str, typer.Argument(help="NAME:VERSION, or NAME for a new version of it.")],
) -> None:
    """Copy a bundle, with its engines, into BentoML's model store, and print its tag.

    That tag, or NAME:latest, then works in place of the bundle's folder.
    """
    from service.api.storing import store_bundle

    print(store_bundle(open_bundle(bundle), name))


def build_bento(
    bundle: Annotated[str, typer.Argument(help=_BUNDLE)],
    backend: Annotated[
        str | None,
        typer.Option(help="cpu, cuda, tensorrt or openvino. [default: GCBM_BACKEND, or the CPU]"),
    ] = None,
    name: Annotated[str, typer.Option(help="The bento's name.")] = "gcbm-serve",
    version: Annotated[str | None, typer.Option(help="The bento's version. [default: a new one]")] = None,
) -> None:
    """Pack a bundle and the service into a bento, and print its tag, for `bentoml containerize`.

    This is `bentoml build service:svc` in an empty folder, so that no other file gets into the bento.
    """
    os.environ["GCBM_MODEL"] = bundle
    if backend is not None:
        os.environ["GCBM_BACKEND"] = backend
    import bentoml

    with TemporaryDirectory(prefix="gcbm-bento-") as empty:
        try:
            bento = bentoml.build("service:svc", name=name, version=version, build_ctx=empty)
        except (bentoml.exceptions.BentoMLException, OSError, ValueError) as error:
            raise OutputError(f"Can't build the bento: {first_line(error)}.") from error
    print(bento.tag)
