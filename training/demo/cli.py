"""`gcbm demo`"""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    out: Annotated[
        Path | None,
        typer.Option(help="The folder for the images, run and bundle. [default: in the user's cache]"),
    ] = None,
    encoder: Annotated[str, typer.Option(help="The encoder to train on.")] = "timm:resnet18.a1_in1k",
) -> None:
    """Draw road signs, train on them, export, serve, predict, and correct a mistake."""
    from training.demo.tour import run_tour

    run_tour(out, encoder)
