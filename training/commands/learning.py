"""`gcbm train`, `gcbm select-concepts` and `gcbm demo`"""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

from gcbm_serve.commands.display import describe_calibration, show_results
from gcbm_serve.errors import DataError, OutputError
from gcbm_serve.options.training import DemoOptions, SelectConceptsOptions, TrainOptions, WordsOptions
from gcbm_serve.system.entry_points import call
from gcbm_serve.system.storage import atomic_file
from gcbm_serve.system.terminal import notice, say
from training.settings.data import DataSettings
from training.settings.run import Settings

if TYPE_CHECKING:
    from training.pipeline.train import Training


_DATA_FLAGS = [name for name in DataSettings.model_fields if name not in ("val_fraction", "test_fraction")]
_MODEL_FLAGS = [
    "model",
    "rules",
    "encoder",
    "image_size",
    "fit",
    "roi_margin",
    "outline",
    "window",
    "concepts_per_class",
]
_FITTING_FLAGS = ["embeddings", "fine_tune", "augment", "epochs", "device", "precision", "seed"]
_FIELDS = DataSettings.model_fields | Settings.model_fields
SETTING_FLAGS = {name: _FIELDS[name] for name in _DATA_FLAGS + _MODEL_FLAGS + _FITTING_FLAGS}
"""Few people change the other settings, which are left to --config."""


def train(options: TrainOptions, **settings: Annotated[Any, SETTING_FLAGS]) -> None:
    index = call("train", options, **settings)
    if options.check:
        return
    if index.search:
        say("\n".join(index.search.lines()))
    say("\n".join(index.verdict) or "It has no test images. gcbm evaluate --folds 5 says how good it is.")
    for edit in index.edits:
        say("\n".join(edit.outcome))
    print(f"Wrote the run {options.out}.")
    show_results(index)
    say(describe_calibration(index))
    notice(f"Next: gcbm export {options.out} --out BUNDLE")


def plan_in_words(options: WordsOptions) -> "Training":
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
