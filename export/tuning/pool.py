"""The images that a search works on, and what the original makes of them. No test image is among them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from export.checks.images import pictures_in
from gcbm_serve.errors import DataError, SettingsError
from gcbm_serve.model.contract import Floats
from gcbm_serve.tables import is_image_name
from training.data import Dataset, load_dataset, read_for_model
from training.encoders import Encoder, grid_of
from training.features.embedded_set import holds_embeddings
from training.features.embeddings import read_embeddings, verify_embeddings
from training.features.encoding import encode_files
from training.fitting.examples import Rows
from training.run import Run

FEWEST_IMAGES = 20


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
    run: Run, encoder: Encoder, data: Path | None, images: Path | None, embeddings: Path | None, most: int
) -> SearchSet:
    """Up to `most` images, of which at most half are validation images."""
    own = run.index.data
    source = data or (own.source if own and not holds_embeddings(own.source) else None)
    if source is not None:
        dataset = _labelled(run, source, images)
    elif images is not None:
        dataset = _unlabelled(run, images)
    else:
        raise SettingsError(
            f"{run.folder.name} doesn't come with its images. Give the data that it was trained on after it, "
            "or with --images a folder of images like those that it will see."
        )
    rng = np.random.default_rng(0)
    validation = rng.permutation(dataset.rows("val"))[: most // 2]
    rows: Rows = np.concatenate([validation, rng.permutation(dataset.rows("train"))])[:most]
    if len(rows) < FEWEST_IMAGES or not 0 < len(validation) < len(rows):
        raise DataError(
            f"Tuning needs {FEWEST_IMAGES} images or more, from both the training and the validation split. "
            f"{source or images} gives {len(rows) - len(validation)} and {len(validation)}."
        )
    dataset = dataset.take(rows)
    features = _features(run, encoder, dataset, embeddings, use_recorded=source is not None)
    return SearchSet(dataset, features, labelled=source is not None)


def _labelled(run: Run, source: Path, images: Path | None) -> Dataset:
    index = run.index
    changes = {"images": images or index.settings.data.images, "add": (), "splits_from": None}
    settings = index.settings.data.model_copy(update=changes)
    if index.data and not run.corrections():
        dataset = read_for_model(source, settings.model_copy(update={"concepts": None}), index.classes, index)
        split_of = {path: split for split, paths in run.splits().items() for path in paths}
        return replace(dataset, splits=np.array([split_of.get(path, "") for path in dataset.paths]))
    # As training read it: with the run's corrections, or for a packaged model with the splits of its seed.
    precedent = run.precedent() if index.data else None
    dataset = load_dataset(source, settings, index.settings.seed, need_images=False, precedent=precedent)
    if settings.concepts:  # Concepts in words have no labels, and training may have dropped some.
        dataset = replace(dataset, schema=index, concepts=dataset.concepts[:, : len(index.concepts)])
    if (dataset.classes, dataset.schema.concepts) != (index.classes, index.concepts):
        raise DataError(
            f"{source} has other classes or concepts than {run.folder.name} was trained on. "
            "Give the data that it was trained on, or for a packaged model only --images."
        )
    return dataset


def _unlabelled(run: Run, folder: Path) -> Dataset:
    paths = [file.relative_to(folder).as_posix() for file in pictures_in(folder) if is_image_name(file.name)]
    return Dataset(
        root=folder,
        paths=tuple(paths),
        classes=run.index.classes,
        labels=np.zeros(len(paths), np.int64),
        schema=run.index,
        concepts=np.full((len(paths), len(run.index.concepts)), np.nan, np.float32),
        splits=np.where(np.arange(len(paths)) % 4, "train", "val"),
    )


def _features(
    run: Run, encoder: Encoder, dataset: Dataset, embeddings: Path | None, use_recorded: bool
) -> Floats:
    recorded, shape = run.index.settings.embeddings, run.index.feature_shape
    # The file needn't hold the images that corrections added.
    if embeddings is None and use_recorded and recorded and recorded.is_file() and not run.corrections():
        embeddings = recorded
    if embeddings is None:
        features = encode_files(dataset.files(), encoder, run.encoder_identity(), grid_of(shape))
    else:
        features = read_embeddings(embeddings, dataset)
        verify_embeddings(features, dataset, encoder, run.index.settings)
        if features.shape[1:] != shape:
            raise DataError(f"The embeddings have shape {features.shape[1:]}, not {shape}.")
    return np.asarray(features, np.float32)
