"""`gcbm train` and `gcbm evaluate`. PyTorch loads only once one of them runs."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gcbm_serve.commands.display import describe_triage, show_metrics
from gcbm_serve.errors import SettingsError
from gcbm_serve.system.terminal import notice

Images = Annotated[Path | None, typer.Option(help="The folder that the image paths are relative to.")]
Embeddings = Annotated[
    Path | None, typer.Option(help="An .npz of the encoder's `features` for these `paths`.")
]
MovedEncoder = Annotated[
    str | None, typer.Option(help="The run's encoder, if it has moved or was never named.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def _option(text: str, *names: str, **options: Any) -> Any:
    return typer.Option(*names, help=text, show_default=False, **options)


def train(
    context: typer.Context,
    data: Annotated[Path, typer.Argument(help="A table, a folder, or a known dataset's root.")],
    out: Annotated[Path | None, _option("The run's folder.")] = None,
    model: Annotated[
        str | None,
        _option(
            "cbm, cem, probcbm, vip, vip-lp, pcbm, lf-cbm or cdm, or graph- before one. [default: graph-cbm]"
        ),
    ] = None,
    encoder: Annotated[
        str | None,
        _option("hf:, timm: or open_clip:, then a name or folder. [default: hf:facebook/dinov2-small]"),
    ] = None,
    image_size: Annotated[int | None, _option("Pixels a side. [default: the encoder's own]")] = None,
    features: Annotated[
        str | None, _option("pooled or spatial. [default: spatial for vip, else pooled]")
    ] = None,
    images: Images = None,
    embeddings: Embeddings = None,
    fine_tune: Annotated[bool | None, _option("Train the encoder too.", "--fine-tune")] = None,
    epochs: Annotated[int | None, _option("[default: enough for 2,500 updates]")] = None,
    seed: Annotated[int | None, _option("[default: 0]")] = None,
    config: Annotated[
        str | None, _option("A TOML file of settings, or a recipe's name. Flags go over it.")
    ] = None,
    image_column: Annotated[str | None, _option("The column of image paths.")] = None,
    label_column: Annotated[str | None, _option("The column of classes.")] = None,
    split_column: Annotated[str | None, _option("The column that says train, val or test.")] = None,
    ignore_columns: Annotated[
        list[str] | None, _option("A column that is not a concept. Repeat for more.")
    ] = None,
    category_columns: Annotated[
        list[str] | None,
        _option("A column of categories that looks like numbers or free text. Repeat for more."),
    ] = None,
    group_by: Annotated[
        str | None, _option("A column, such as the patient, whose rows stay in one split.")
    ] = None,
    class_concepts: Annotated[Path | None, _option("A class-by-concept matrix.")] = None,
    concepts: Annotated[Path | None, _option("A list of concepts in words, for label-free models.")] = None,
    val_fraction: Annotated[float | None, _option("If there is no validation split. [default: 0.1]")] = None,
    test_fraction: Annotated[float | None, _option("If there are no splits. [default: 0.2]")] = None,
    add: Annotated[list[Path] | None, _option("A table of corrections. Repeat for more.")] = None,
    splits_from: Annotated[
        Path | None, _option("A run whose splits, corrections and, without --config, settings are kept.")
    ] = None,
    skip_bad: Annotated[bool | None, _option("List bad rows and go on without them.", "--skip-bad")] = None,
    check: Annotated[bool, _option("Report every problem in the data, and don't train.", "--check")] = False,
    force: Annotated[bool, _option("Replace an existing run.", "--force")] = False,
) -> None:
    """Train a concept bottleneck model, and write it as a run."""
    from training.train import plan

    own = ("data", "out", "config", "check", "force")
    flags = {
        name: value
        for name, value in context.params.items()
        if name not in own and value not in (None, (), [])
    }
    training = plan(data, config, flags)
    if check:
        training.check()
        return
    if out is None:
        raise SettingsError("Say where the run goes, with --out RUN.")
    index = training.run(out, force)
    split = "test" if index.metrics else "val"
    print(f"Wrote the run {out}. On its {index.split_sizes[split]:,} {split} images:")
    show_metrics(index.metrics or index.validation_metrics)
    if index.triage:
        print(describe_triage(index.triage))
    notice(f"Next: gcbm export {out} --out BUNDLE")


def evaluate(
    model: Annotated[str, typer.Argument(help="A run's or bundle's folder, or a packaged model's name.")],
    out: Annotated[Path, typer.Option(help="The folder for metrics.json and report.html.")],
    data: Annotated[Path | None, typer.Argument(help="[default: the data that it was trained on]")] = None,
    images: Images = None,
    embeddings: Embeddings = None,
    encoder: MovedEncoder = None,
) -> None:
    """Measure a model on the test split: classes, concepts, and how much corrections help."""
    from training.evaluation.evaluate import evaluate as evaluate_model

    metrics = evaluate_model(model, data, out, images=images, embeddings=embeddings, encoder=encoder)
    print(f"Wrote metrics.json and report.html in {out}. On {metrics['images']:,} images:")
    show_metrics(metrics)
