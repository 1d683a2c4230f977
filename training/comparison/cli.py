"""`gcbm compare`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from training.cli import AsJson, Embeddings, Images, MovedEncoder


def compare(
    old: Annotated[str, typer.Argument(help="The run, bundle or packaged model in use.")],
    new: Annotated[str, typer.Argument(help="The one that is to replace it.")],
    data: Annotated[Path | None, typer.Argument(help="[default: the data that NEW was trained on]")] = None,
    max_drop: Annotated[
        float, typer.Option(help="The points by which class accuracy or concept macro F1 may fall.")
    ] = 0.5,
    out: Annotated[Path | None, typer.Option(help="A file for the whole comparison, as JSON.")] = None,
    as_json: AsJson = False,
    images: Images = None,
    embeddings: Embeddings = None,
    encoder: MovedEncoder = None,
) -> None:
    """Compare two models on the same test images: classes, concepts, flipped images and schema.

    The exit code is 1 if the new model falls by more than --max-drop.
    """
    from training.comparison.compare import compare as compare_models
    from training.comparison.display import show_comparison
    from training.comparison.result import Comparison

    result = compare_models(
        old, new, data, out, max_drop=max_drop, images=images, embeddings=embeddings, encoder=encoder
    )
    if as_json:
        print(json.dumps(result))
    else:
        show_comparison(Comparison.model_validate(result))
    if not result["passed"]:
        raise typer.Exit(1)
