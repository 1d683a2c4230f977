"""`gcbm train`, `gcbm select-concepts` and `gcbm demo`"""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import Field

from gcbm_serve.commands.display import describe_calibration, show_metrics
from gcbm_serve.commands.flags import with_flags
from gcbm_serve.errors import DataError, OutputError, SettingsError
from gcbm_serve.system.storage import atomic_file
from gcbm_serve.system.terminal import notice, say
from training.commands import Embeddings, Images
from training.settings.data import DataSettings
from training.settings.families import families


class _Flags(DataSettings):
    """The settings that are flags too: all those of the data, and these."""

    model: str | None = Field(None, description=f"{families()}, or graph- before one. [default: graph-cbm]")
    encoder: str | None = None
    """hf:, timm: or open_clip:, then a name or folder. [default: hf:facebook/dinov2-small]"""
    image_size: str | None = None
    """Pixels a side, or a width and a height as 448x224. [default: the encoder's own]"""
    fit: str | None = None
    """crop, pad or squash. [default: pad, unless all images are near square]"""
    roi_margin: float = 0.25
    """What is kept around a --roi, as a share of its longer side."""
    features: str | None = None
    """pooled or spatial. [default: spatial for vip, else pooled]"""
    embeddings: Path | None = None
    """An .npz of the encoder's `features` for these `paths`."""
    fine_tune: bool = False
    """Train the encoder too."""
    concepts_per_class: int | None = None
    """With concepts in words: how many each class may use. [default: all]"""
    epochs: int | None = None
    """[default: 2,500 updates, or fewer for little data]"""
    device: str = "auto"
    """cpu, cuda or cuda:N."""
    precision: str = "auto"
    """The encoder's: fp32, bf16 or fp16. auto is bf16 on a GPU that has it."""
    seed: int = 0
    """Of the splits, the first weights and the order of the images."""


@with_flags(_Flags)
def train(
    data: Annotated[Path, typer.Argument(help="A table, a folder, or a known dataset's root.")],
    out: Annotated[Path | None, typer.Option(help="The run's folder.")] = None,
    config: Annotated[
        str | None, typer.Option(help="A TOML file of settings, or a recipe's name. Flags go over it.")
    ] = None,
    check: Annotated[
        bool,
        typer.Option("--check", help="Only report every problem in the data, and print a config."),
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing run.")] = False,
    window: Annotated[
        tuple[float, float] | None,
        typer.Option(
            metavar="LOW HIGH", help="Black and white, in images of over 8 bits. [default: from the data]"
        ),
    ] = None,
    **flags: Any,
) -> None:
    """Train a concept bottleneck model, and write it as a run."""
    from training.pipeline.train import plan

    training = plan(data, config, flags | {"window": window})
    if check:
        training.check()
        return
    if out is None:
        raise SettingsError("Say where the run goes, with --out RUN.")
    index = training.run(out, force)
    split = "test" if index.metrics else "val"
    say("\n".join(index.verdict))
    print(f"Wrote the run {out}. On its {index.split_sizes[split]:,} {split} images:")
    show_metrics(index.metrics or index.validation_metrics)
    say(describe_calibration(index.calibration))
    notice(f"Next: gcbm export {out} --out BUNDLE")


def select_concepts(
    data: Annotated[Path, typer.Argument(help="The data that the concepts are for.")],
    concepts: Annotated[Path, typer.Option(help="The candidates: a list, or an .npz with their embeddings.")],
    out: Annotated[Path, typer.Option(help="The list to write. An .npz holds the embeddings too.")],
    count: Annotated[
        int | None, typer.Option(min=1, help="Choose this many of those that pass the filters.")
    ] = None,
    encoder: Annotated[str | None, typer.Option(help="A SigLIP or CLIP.")] = None,
    images: Images = None,
    embeddings: Embeddings = None,
    config: Annotated[
        str | None, typer.Option(help="The settings that you will train with, so that the splits agree.")
    ] = None,
    max_length: Annotated[int, typer.Option(help="Drop concepts with more characters.")] = 30,
    class_similarity: Annotated[float, typer.Option(help="Drop concepts nearer to a class name.")] = 0.85,
    concept_similarity: Annotated[float, typer.Option(help="Drop concepts nearer to an earlier one.")] = 0.9,
    least_presence: Annotated[
        float | None,
        typer.Option(
            help="Drop concepts whose five best images score less. [default: 0.25, or SigLIP's own]"
        ),
    ] = None,
    coverage_weight: Annotated[float, typer.Option(min=0, help="Of variety, against specificity.")] = 1.0,
    seed: Annotated[
        int | None, typer.Option(help="Use the seed that you will train with: it draws the splits.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing list.")] = False,
) -> None:
    """Filter a list of concepts in words, and choose a varied few that tell the classes apart."""
    import numpy as np

    from training.encoders import Encoder
    from training.pipeline.train import plan
    from training.words.selection import Filters, filter_concepts, select_submodular

    if out.exists() and not force:
        raise OutputError(f"{out} already exists. Choose another file, or replace it with --force.")
    flags = {"concepts": concepts, "encoder": encoder, "images": images, "embeddings": embeddings}
    inputs = plan(data, config, {"model": "pcbm", "seed": seed, **flags}).inputs()
    dataset, space = inputs.dataset, inputs.space
    assert space is not None
    if least_presence is None:
        least_presence = (inputs.encoder or Encoder).least_presence
    filters = Filters(max_length, class_similarity, concept_similarity, least_presence)
    dropped = filter_concepts(dataset, space, inputs.class_embeddings, filters)
    for reason, number in Counter(dropped.values()).items():
        notice(f"Dropped {number:,}: {reason}")
    kept = [k for k in range(len(space.concepts)) if k not in dropped]
    if not kept:
        raise DataError("No concept passes the filters. Loosen the one that drops the most.")
    if count:
        kept = select_submodular(dataset, space, kept, count, coverage_weight)
    names = [dataset.schema.concepts[k] for k in kept]
    with atomic_file(out) as staged, staged.open("wb") as file:
        if out.suffix == ".npz":
            np.savez(file, names=np.array(names), embeddings=space.concepts[kept])
        else:
            file.write("".join(f"{name}\n" for name in names).encode())
    print(f"Wrote {len(names):,} of {len(space.concepts):,} concepts to {out}.")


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
