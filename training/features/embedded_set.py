"""A dataset that is nothing but embeddings: an `.npz` of `class_names` and `{train,val,test}_{x,y}`."""

from pathlib import Path

import numpy as np

from gcbm_serve.errors import DataError
from gcbm_serve.model.concepts import ConceptSchema
from training.data.dataset import SPLITS, Dataset
from training.features.embeddings import check_vectors, read_arrays
from training.features.encoding import Features


def holds_embeddings(source: Path) -> bool:
    return source.suffix.lower() == ".npz"


def read_embedded_set(source: Path, schema: ConceptSchema) -> tuple[Dataset, Features]:
    """Rows are named `train/0` and so on. No concept is labelled."""
    names, *arrays = read_arrays(
        source, "class_names", *(f"{split}_{part}" for split in SPLITS for part in "xy")
    )
    classes = tuple(names.astype(str).ravel().tolist())
    if len(set(classes)) != len(classes):
        raise DataError(f"{source}: class_names lists a class twice.")
    features, labels = arrays[::2], arrays[1::2]
    for split, x, y in zip(SPLITS, features, labels, strict=True):
        check_vectors(x, y.size, source)
        if x.shape[1:] != features[0].shape[1:]:
            raise DataError(f"{source}: the rows of {split}_x and train_x differ in size.")
        if y.ndim != 1 or y.dtype.kind not in "iu" or y.min() < 0 or y.max() >= len(classes):
            raise DataError(f"{source}: {split}_y must list whole numbers from 0 to {len(classes) - 1}.")
    sizes = [len(y) for y in labels]
    dataset = Dataset(
        root=source.parent,
        paths=tuple(
            f"{split}/{row}" for split, size in zip(SPLITS, sizes, strict=True) for row in range(size)
        ),
        classes=classes,
        labels=np.concatenate(labels).astype(np.int64),
        schema=schema,
        concepts=np.full((sum(sizes), len(schema.concepts)), np.nan, np.float32),
        splits=np.repeat(SPLITS, sizes),
    )
    return dataset, np.concatenate(features)
