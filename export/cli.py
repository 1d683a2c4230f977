"""`gcbm export`"""

from pathlib import Path
from typing import Annotated

import typer

from gcbm_serve.terminal import notice


def export(
    run: Annotated[str, typer.Argument(help="A run's folder, or a packaged model's name.")],
    out: Annotated[Path, typer.Option(help="The bundle's folder.")],
    images: Annotated[
        Path | None, typer.Option(help="Where the run's images are, if they have moved.")
    ] = None,
    encoder: Annotated[
        str | None, typer.Option(help="The run's encoder, if it has moved or was never named.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing bundle.")] = False,
) -> None:
    """Write a run as a bundle of ONNX graphs. No bundle is written unless they agree with PyTorch."""
    from export.bundle import export_run

    export_run(run, out, images=images, encoder=encoder, force=force)
    print(f"Wrote the bundle {out}.")
    notice(f"Next: gcbm predict {out} IMAGE, or gcbm serve {out}")
