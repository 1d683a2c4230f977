"""`gcbm serve`, `gcbm store` and `gcbm build-bento`"""

import os
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_data_path

from gcbm_serve.bundle.artifacts import locate
from gcbm_serve.bundle.model_store import is_tag
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.errors import OutputError, first_line
from gcbm_serve.options.service import BuildBentoOptions, ServeOptions, StoreOptions
from gcbm_serve.system.entry_points import PACKAGES_ROOT
from gcbm_serve.system.terminal import notice
from service.http.listening import listen


def serve(options: ServeOptions) -> None:
    """The review console is at /ui. It runs until Ctrl-C or SIGTERM.

    This is `bentoml serve service:svc`, on loopback. Limits and the API key come from GCBM_* variables.
    """
    if options.bundle is not None:
        os.environ["GCBM_MODEL"] = str(options.bundle)
    if options.workers is not None:
        os.environ["GCBM_WORKERS"] = str(options.workers)
    with listen(options.host, options.port, "--host or --port") as trial:
        address = trial.getsockname()[0]  # BentoML takes no names.
    _choose_store(options.feedback, address)
    if is_tag(model := os.environ.get("GCBM_MODEL", "").strip()):  # The user's store is about to be hidden.
        os.environ["GCBM_MODEL"] = str(locate(model)[1].absolute())
    # Servers that share BentoML's home add up, and on start erase, each other's metrics.
    with TemporaryDirectory(prefix="gcbm-serve-") as home:
        os.environ["BENTOML_HOME"] = home
        from bentoml._internal.configuration.containers import BentoMLContainer
        from bentoml_cli.cli import cli as bentoml

        BentoMLContainer.bentoml_home.set(home)  # If it has looked up a tag, it remembers the user's.
        # A worker imports from its working directory first, where the user may have a `service.py`.
        flags = ["--host", address, "--port", str(options.port), "--working-dir", str(PACKAGES_ROOT)]
        bentoml.main(["serve", "service:svc", *flags], prog_name="bentoml")


def _choose_store(is_wanted: bool, address: str) -> None:
    if not is_wanted:
        for name in ("GCBM_FEEDBACK", "GCBM_FEEDBACK_IMAGES"):
            os.environ.pop(name, None)
    elif not os.environ.get("GCBM_FEEDBACK", "").strip():
        if not (ip_address(address).is_loopback or os.environ.get("GCBM_API_KEY", "").strip()):
            notice("Strangers could fill the disk, so nothing is kept. Set GCBM_API_KEY or GCBM_FEEDBACK.")
            return
        folder = Path.cwd() if os.access(".", os.W_OK) else user_data_path("gcbm-serve", ensure_exists=True)
        os.environ["GCBM_FEEDBACK"] = str(folder / "feedback.sqlite")
        os.environ.setdefault("GCBM_FEEDBACK_IMAGES", "true")


def store(options: StoreOptions) -> None:
    """Its engines go with it. The tag that is printed, or NAME:latest, works in place of its folder."""
    from service.api.storing import store_bundle

    print(store_bundle(open_bundle(options.bundle), options.name))


def build_bento(options: BuildBentoOptions) -> None:
    """It prints the bento's tag, for `bentoml containerize`.

    This is `bentoml build service:svc` in an empty folder, so that no other file gets into the bento.
    """
    os.environ["GCBM_MODEL"] = str(options.bundle)
    if options.backend is not None:
        os.environ["GCBM_BACKEND"] = options.backend
    import bentoml

    with TemporaryDirectory(prefix="gcbm-bento-") as empty:
        try:
            bento = bentoml.build("service:svc", name=options.name, version=options.version, build_ctx=empty)
        except (bentoml.exceptions.BentoMLException, OSError, ValueError) as error:
            raise OutputError(f"Can't build the bento: {first_line(error)}.") from error
    print(bento.tag)
