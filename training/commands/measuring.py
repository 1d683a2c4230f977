"""`gcbm evaluate` and `gcbm compare`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from gcbm_serve.commands.display import show_metrics
from gcbm_serve.system.terminal import say
from training.commands import AsJson, Embeddings, Images, MovedEncoder


def evaluate(
    model: Annotated[str, typer.Argument(help="A run's or bundle's folder, or a packaged model's name.")],
    out: Annotated[Path, typer.Option(help="The folder for metrics.json and report.html.")],
    data: Annotated[Path | None, typer.Argument(help="[default: the data that it was trained on]")] = None,
    folds: Annotated[
        int | None, typer.Option(help="Also cross-validate, on all of the run's images.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(help="Also give the figures for each value of this column.")
    ] = None,
    images: Images = None,
    embeddings: Embeddings = None,
    encoder: MovedEncoder = None,
) -> None:
    """Measure a model on the test split: classes, concepts, and how much corrections help."""
    from training.reports.evaluation.evaluate import evaluate as evaluate_model

    metrics = evaluate_model(
        model, out, folds, by, data=data, images=images, embeddings=embeddings, encoder=encoder
    )
    shown = metrics.get("cross_validation", metrics)
    say("\n".join(shown["verdict"]))
    print(f"Wrote metrics.json and report.html in {out}. On {shown['images']:,} images:")
    show_metrics(shown)


def compare(
    old: Annotated[str, typer.Argument(help="The run, bundle or packaged model in use.")],
    new: Annotated[str, typer.Argument(help="The one that is to replace it.")],
    data: Annotated[Path | None, typer.Argument(help="[default: the data that NEW was trained on]")] = None,
    max_drop: Annotated[
        float,
        typer.Option(help="The points by which accuracy, before review and after, or concept F1 may fall."),
    ] = 0.5,
    sensitivity: Annotated[
        list[str] | None, typer.Option(metavar="CLASS=0.95", help="The share of a class that NEW must find.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A file for the whole comparison, as JSON.")] = None,
    as_json: AsJson = False,
    images: Images = None,
    embeddings: Embeddings = None,
    encoder: MovedEncoder = None,
) -> None:
    """Compare two models on the same test images: classes, concepts, flipped images and schema.

    The exit code is 1 if the new model falls by more than --max-drop, or misses a --sensitivity.
    """
    from training.reports.comparison.compare import compare as compare_models
    from training.reports.comparison.display import show_comparison
    from training.reports.comparison.result import Comparison

    result = compare_models(
        old, new, out, max_drop, sensitivity, data=data, images=images, embeddings=embeddings, encoder=encoder
    )
    if as_json:
        print(json.dumps(result))
    else:
        show_comparison(Comparison.model_validate(result))
    if not result["passed"]:
        raise typer.Exit(1)
