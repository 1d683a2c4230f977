"""The images that a search works on, and what the original makes of them. No test image is among them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gcbm_serve.errors import DataError, SettingsError
from gcbm_serve.images.formats import image_files
from gcbm_serve.model.contract import Floats
from gcbm_serve.system.terminal import notice
from training.data import Dataset
from training.features.embeddings import holds_embeddings
from training.fitting.examples import Rows
from training.fitting.procedure import train_model
from training.inference import TorchHead
from training.inputs import Inputs
from training.measuring.held_out import tuning_images
from training.run import Run

FEWEST_IMAGES = 20
_FOLDS = 4


@dataclass(frozen=True)
class SearchSet:
    dataset: Dataset
    """Validation images first, then training images, each in random order."""
    features: Floats
    """The original encoder's."""
    labelled: bool
    """If not, the dataset's labels mean nothing."""

    @property
    def has_concept_labels(self) -> bool:
        return self.labelled and not np.isnan(self.dataset.concepts).all()


def gather_pool(
    run: Run, data: Path | None, images: Path | None, embeddings: Path | None, most: int
) -> SearchSet:
    """Up to `most` images, of which at most half are validation images."""
    own = run.index.data
    source = data or (own.source if own and not holds_embeddings(own.source) else None)
    if source is not None:
        dataset = tuning_images(run, source, images)
    elif images is not None:
        dataset = _unlabelled(run, images)
    else:
        raise SettingsError(
            f"{run.folder.name} doesn't come with its images. Give the data that it was trained on after it, "
            "or with --images a folder of images like those that it will see."
        )
    rng = np.random.default_rng(0)
    validation = rng.permutation(dataset.rows("val"))[: most // 2]
    rows = np.concatenate([validation, rng.permutation(dataset.rows("train"))])[:most]
    if len(rows) < FEWEST_IMAGES or not 0 < len(validation) < len(rows):
        raise DataError(
            f"Tuning needs {FEWEST_IMAGES} images or more, from both the training and the validation split. "
            f"{source or images} gives {len(rows) - len(validation)} and {len(validation)}."
        )
    dataset, recorded = dataset.take(rows), run.index.settings.embeddings
    # The file needn't hold the images that corrections added.
    if embeddings is None and source and recorded and recorded.is_file() and not run.corrections():
        embeddings = recorded
    return SearchSet(
        dataset, np.asarray(run.features(dataset, embeddings), np.float32), labelled=source is not None
    )


def _unlabelled(run: Run, folder: Path) -> Dataset:
    paths = image_files(folder)
    return Dataset(
        root=folder,
        paths=tuple(paths),
        classes=run.index.classes,
        labels=np.zeros(len(paths), np.int64),
        schema=run.index,
        concepts=np.full((len(paths), len(run.index.concepts)), np.nan, np.float32),
        splits=np.where(np.arange(len(paths)) % 4, "train", "val"),
    )


def fold_heads(run: Run, pool: SearchSet) -> list[tuple[TorchHead, Rows]]:
    """For the validation images, and each part of the others, the run's model as it is without them."""
    validation, training = pool.dataset.rows("val"), pool.dataset.rows("train")
    learned = run.index.settings.learn_from_validation
    folds = [] if learned else [(run.head, validation)]
    parts = [validation] * learned + np.array_split(training, min(_FOLDS, len(training)))
    for number, rows in enumerate(parts, 1):
        notice(f"Cross-validation, fold {number} of {len(parts)}")
        splits = pool.dataset.splits.copy()
        splits[rows] = ""
        trained = train_model(Inputs(replace(pool.dataset, splits=splits), pool.features), run.index.settings)
        folds.append((TorchHead(trained.model.cpu(), run.index), rows))
    return folds
