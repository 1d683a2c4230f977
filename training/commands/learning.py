"""`gcbm train`, `gcbm select-concepts` and `gcbm demo`"""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from gcbm_serve.commands.display import describe_calibration, show_metrics
from gcbm_serve.errors import DataError, OutputError, SettingsError
from gcbm_serve.options.training import DemoOptions, LabelOptions, SelectConceptsOptions, TrainOptions
from gcbm_serve.system.storage import atomic_file
from gcbm_serve.system.terminal import notice, say
from training.settings.data import DataSettings
from training.settings.families import families

if TYPE_CHECKING:
    from training.pipeline.train import Training


class _Flags(DataSettings):
    """The settings that are flags too: those of the data, and these."""

    model: str | None = Field(None, description=f"{families()}, or graph- before one. [default: graph-cbm]")
    encoder: str | None = None
    """hf:, timm: or open_clip:, then a name or folder. [default: hf:facebook/dinov2-small]"""
    image_size: str | None = None
    """Pixels a side, or a width and a height as 448x224. [default: the encoder's own]"""
    fit: str | None = None
    """crop, pad or squash. [default: pad, unless all images are near square]"""
    roi_margin: float = 0.25
    """What is kept around a --roi, as a share of its longer side."""
    window: Annotated[tuple[float, float] | None, Field(title="LOW HIGH")] = None
    """Black and white, in images of over 8 bits. [default: from the data]"""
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


_ONLY_IN_FILES = ("val_fraction", "test_fraction")
_FLAGS = {name: field for name, field in _Flags.model_fields.items() if name not in _ONLY_IN_FILES}


def train(options: TrainOptions, **settings: Annotated[Any, _FLAGS]) -> None:
    from training.pipeline.train import plan

    training = plan(options.data, options.config, settings)
    if options.check:
        training.check()
        return
    if options.out is None:
        raise SettingsError("Say where the run goes, with --out RUN.")
    index = training.run(Path(options.out), options.force)
    split = "test" if index.metrics else "val"
    say("\n".join(index.verdict))
    print(f"Wrote the run {options.out}. On its {index.split_sizes[split]:,} {split} images:")
    show_metrics(index.metrics or index.validation_metrics)
    say(describe_calibration(index.calibration))
    notice(f"Next: gcbm export {options.out} --out BUNDLE")


def plan_in_words(options: SelectConceptsOptions | LabelOptions) -> "Training":
    """As `gcbm train --concepts` would read the data, split it and encode it."""
    from training.pipeline.train import plan

    flags = {name: getattr(options, name) for name in ("concepts", "encoder", "images", "embeddings", "seed")}
    return plan(options.data, options.config, {"model": "pcbm", **flags})


def select_concepts(options: SelectConceptsOptions) -> None:
    """Of those that pass the filters, it chooses a varied few that tell the classes apart."""
    import numpy as np

    from training.encoders import Encoder
    from training.words.selection import Filters, filter_concepts, select_submodular

    out, least_presence = options.out, options.least_presence
    if out.exists() and not options.force:
        raise OutputError(f"{out} already exists. Choose another file, or replace it with --force.")
    inputs = plan_in_words(options).inputs()
    dataset, space = inputs.dataset, inputs.space
    assert space is not None
    if least_presence is None:
        least_presence = (inputs.encoder or Encoder).least_presence
    filters = Filters(
        options.max_length, options.class_similarity, options.concept_similarity, least_presence
    )
    dropped = filter_concepts(dataset, space, inputs.class_embeddings, filters)
    for reason, number in Counter(dropped.values()).items():
        notice(f"Dropped {number:,}: {reason}")
    kept = [k for k in range(len(space.concepts)) if k not in dropped]
    if not kept:
        raise DataError("No concept passes the filters. Loosen the one that drops the most.")
    if options.count:
        kept = select_submodular(dataset, space, kept, options.count, options.coverage_weight)
    names = [dataset.schema.concepts[k] for k in kept]
    with atomic_file(out) as staged, staged.open("wb") as file:
        if out.suffix == ".npz":
            np.savez(file, names=np.array(names), embeddings=space.concepts[kept])
        else:
            file.write("".join(f"{name}\n" for name in names).encode())
    print(f"Wrote {len(names):,} of {len(space.concepts):,} concepts to {out}.")


def demo(options: DemoOptions) -> None:
    from training.demo.tour import run_tour

    run_tour(options.out, options.encoder)
