"""`gcbm calibrate`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from gcbm_serve.commands.display import describe_triage
from training.cli import AsJson, Embeddings, Images, MovedEncoder


def calibrate(
    model: Annotated[str, typer.Argument(help="A bundle's or run's folder.")],
    data: Annotated[
        Path | None,
        typer.Argument(help="Labelled images that it was not trained on. [default: its validation split]"),
    ] = None,
    target_accuracy: Annotated[
        float | None,
        typer.Option(help="Of the answers that need no review. [default: as before, at first 0.99]"),
    ] = None,
    images: Images = None,
    embeddings: Embeddings = None,
    encoder: MovedEncoder = None,
    as_json: AsJson = False,
) -> None:
    """Set the confidence up to which an answer needs review, and report the share that needs none."""
    from training.calibration.calibrate import recalibrate, summary

    triage = recalibrate(model, data, target_accuracy, images, embeddings, encoder)
    if as_json:
        print(json.dumps(summary(triage)))
    else:
        print(f"Calibrated {model}, at temperature {triage.temperature:.2f}.\n{describe_triage(triage)}")
