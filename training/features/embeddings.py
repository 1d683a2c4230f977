"""Features that are already computed, in an `.npz`: beside a table (`--embeddings`), or as the whole data."""

from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import DataError, first_line
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.system.terminal import notice
from training.data import SPLITS, Dataset
from training.encoders import Encoder, grid_of
from training.features.encoding import Features, encode_pixels
from training.settings.families import family_of
from training.settings.run import Settings

_SAMPLE = 4
_LEAST_COSINE = 0.99  # The right encoder gives over 0.999, whichever library resized the image.
_LENGTH_TOLERANCE = 0.05


def read_arrays(path: Path, *names: str) -> list[NDArray[Any]]:
    """The named arrays of an `.npz` file."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            if missing := [name for name in names if name not in arrays]:
                raise ValueError(f"it has no array {missing[0]!r}, only {', '.join(arrays)}")
            return [arrays[name] for name in names]
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        cause = "it holds Python objects, not text arrays" if "pickle" in str(error) else first_line(error)
        raise DataError(f"Can't read {path} as an .npz file: {cause}.") from error


def check_vectors(vectors: NDArray[Any], count: int, path: Path) -> None:
    if vectors.dtype.kind != "f" or vectors.ndim not in (2, 3) or len(vectors) != count or not vectors.size:
        raise DataError(
            f"{path} must hold one row of floats for each of its {count:,} entries, "
            f"but holds {vectors.dtype} of shape {vectors.shape}."
        )
    if not np.isfinite(vectors).all():
        raise DataError(f"{path} holds NaN or infinite values.")


def read_embeddings(path: Path, dataset: Dataset) -> Features:
    """The features of the dataset's images, in its order, from a file of `paths` and `features`."""
    paths, features = read_arrays(path, "paths", "features")
    check_vectors(features, paths.size, path)
    row_of = {_normal(name): row for row, name in enumerate(paths.astype(str).ravel())}
    rows = [
        row_of.get(_normal(name), row_of.get(_normal(str(file.absolute()))))
        for name, file in zip(dataset.paths, dataset.files(), strict=True)
    ]
    if absent := [name for name, row in zip(dataset.paths, rows, strict=True) if row is None]:
        raise DataError(
            f"{path} has no features for {len(absent):,} of the {len(dataset):,} images, such as "
            f"{absent[0]!r}. Its own paths look like {next(iter(row_of))!r}."
        )
    ordered: Features = features[np.array(rows)]
    return ordered


def verify_embeddings(features: Features, dataset: Dataset, encoder: Encoder, settings: Settings) -> None:
    """Encode a few of the images again. A head trained on another encoder's features would serve nonsense."""
    sample = np.unique(np.linspace(0, len(dataset) - 1, _SAMPLE).astype(np.intp))
    present = np.array([row for row in sample if (dataset.root / dataset.paths[row]).is_file()], np.intp)
    files = dict(zip(present, dataset.take(present).images(), strict=True))
    pixels = [encoder.preprocessing(file) for file in files.values()] or list(encoder.blank().numpy())
    encoded = encode_pixels(np.stack(pixels), encoder, grid_of(features.shape[1:]))
    name = settings.encoder or "the encoder"
    advice = "Name the encoder that made them with --encoder (and --image-size), or leave out --embeddings."
    if encoded.shape[1:] != features.shape[1:]:
        raise DataError(
            f"The embeddings have shape {features.shape[1:]}, but {name} gives {encoded.shape[1:]}. {advice}"
        )
    if not files:
        notice(f"The images are not in {dataset.root}, so the embeddings can't be checked against {name}.")
    for (row, file), ours in zip(files.items(), encoded, strict=False):
        a, b = ours.ravel().astype(np.float64), features[row].ravel().astype(np.float64)
        cosine = a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-12)
        if cosine < _LEAST_COSINE:
            raise DataError(
                f"The embedding of {file} is not what {name} gives (cosine {cosine:.2f}). {advice}"
            )
        # Label-free models normalise features themselves. The others would be served another scale.
        ratio = np.linalg.norm(b) / np.linalg.norm(a)
        if abs(ratio - 1) > _LENGTH_TOLERANCE and not family_of(settings.model).label_free:
            raise DataError(
                f"The embedding of {file} is {ratio:.2g} times as long as {name} gives it. "
                "Save the features as the encoder gives them, without normalising."
            )


def _normal(name: str) -> str:
    return str(PurePosixPath(name.strip().replace("\\", "/")))


def read_embedded_set(source: Path, schema: ConceptSchema) -> tuple[Dataset, Features]:
    """From `class_names` and `{train,val,test}_{x,y}`. Rows are named as `train/0`, and have no concepts."""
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
    paths = tuple(f"{split}/{row}" for split, size in zip(SPLITS, sizes, strict=True) for row in range(size))
    unknown = np.full((len(paths), len(schema.concepts)), np.nan, np.float32)
    numbers = np.concatenate(labels).astype(np.int64)
    dataset = Dataset(source.parent, paths, classes, numbers, schema, unknown, np.repeat(SPLITS, sizes))
    return dataset, np.concatenate(features)
