"""Features that are already computed, in an `.npz`: beside a table (`--embeddings`), or as the whole data."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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
from training.features.encoding import Features, encode_files, encode_pixels
from training.settings.families import family_of
from training.settings.run import Settings

_SAMPLE = 4
_LEAST_COSINE = 0.99  # The right encoder gives over 0.999, whichever library resized the image.
_LENGTH_TOLERANCE = 0.05


@contextmanager
def _opened(path: Path) -> Iterator[np.lib.npyio.NpzFile]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            yield arrays
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        cause = "it holds Python objects, not text arrays" if "pickle" in str(error) else first_line(error)
        raise DataError(f"Can't read {path} as an .npz file: {cause}.") from error


def read_arrays(path: Path, *names: str) -> list[NDArray[Any]]:
    """The named arrays of an `.npz` file."""
    with _opened(path) as arrays:
        if missing := [name for name in names if name not in arrays]:
            raise ValueError(f"it has no array {missing[0]!r}, only {', '.join(arrays)}")
        return [arrays[name] for name in names]


def check_vectors(vectors: NDArray[Any], count: int, path: Path) -> None:
    if vectors.dtype.kind != "f" or vectors.ndim not in (2, 3) or len(vectors) != count or not vectors.size:
        raise DataError(
            f"{path} must hold one row of floats for each of its {count:,} entries, "
            f"but holds {vectors.dtype} of shape {vectors.shape}."
        )
    if not np.isfinite(vectors).all():
        raise DataError(f"{path} holds NaN or infinite values.")


def read_embedded_set(source: Path, schema: ConceptSchema) -> Dataset:
    """From `class_names` and `{train,val,test}_y`. Rows are named as `train/0`, and have no concepts."""
    names, *labels = read_arrays(source, "class_names", *(f"{split}_y" for split in SPLITS))
    classes = tuple(names.astype(str).ravel().tolist())
    if len(set(classes)) != len(classes):
        raise DataError(f"{source}: class_names lists a class twice.")
    for split, y in zip(SPLITS, labels, strict=True):
        if y.ndim != 1 or y.dtype.kind not in "iu" or not np.isin(y, np.arange(len(classes))).all():
            raise DataError(f"{source}: {split}_y must list whole numbers from 0 to {len(classes) - 1}.")
    paths, splits = _row_names(labels), np.repeat(SPLITS, [len(y) for y in labels])
    unknown = np.full((len(paths), len(schema.concepts)), np.nan, np.float32)
    numbers = np.concatenate(labels).astype(np.int64)
    return Dataset(source.parent, paths, classes, numbers, schema, unknown, splits)


def _row_names(labels: list[NDArray[Any]]) -> tuple[str, ...]:
    return tuple(f"{split}/{row}" for split, y in zip(SPLITS, labels, strict=True) for row in range(y.size))


def _named_vectors(path: Path) -> tuple[Iterable[str], Features]:
    """A file's `paths` and `features` or, if it is the whole data, its `{train,val,test}_x`."""
    with _opened(path) as arrays:
        is_whole = "class_names" in arrays and "paths" not in arrays
    if not is_whole:
        paths, features = read_arrays(path, "paths", "features")
        check_vectors(features, paths.size, path)
        return paths.astype(str).ravel(), features
    parts, labels = (read_arrays(path, *(f"{split}_{part}" for split in SPLITS)) for part in "xy")
    for split, x, y in zip(SPLITS, parts, labels, strict=True):
        check_vectors(x, y.size, path)
        if x.shape[1:] != parts[0].shape[1:]:
            raise DataError(f"{path}: the rows of {split}_x and train_x differ in size.")
    return _row_names(labels), np.concatenate(parts)


def read_embeddings(path: Path, dataset: Dataset) -> Features:
    """The features of the dataset's images, in its order."""
    names, features = _named_vectors(path)
    row_of = {_normal(name): row for row, name in enumerate(names)}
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


def verified_embeddings(path: Path, dataset: Dataset, encoder: Encoder, settings: Settings) -> Features:
    """Those of this `encoder`. The images of corrections may be newer than the file, and are then encoded."""
    is_new = np.zeros(len(dataset), bool)
    try:
        given = read_embeddings(path, dataset)
    except DataError:
        is_new = np.isin(dataset.paths, [correction.path for correction in dataset.corrections])
        given = read_embeddings(path, dataset.take(np.flatnonzero(~is_new)))
    _verify(given, dataset.take(np.flatnonzero(~is_new)), encoder, settings)
    if not is_new.any():
        return given
    features = np.empty((len(dataset), *given.shape[1:]), given.dtype)
    features[~is_new] = given
    files = dataset.take(np.flatnonzero(is_new)).images()
    features[is_new] = encode_files(files, encoder, grid_of(given.shape[1:]))
    return features


def _verify(features: Features, dataset: Dataset, encoder: Encoder, settings: Settings) -> None:
    """Encode a few of the images again. A head trained on another encoder's features would serve nonsense."""
    sample = np.unique(np.linspace(0, len(dataset) - 1, _SAMPLE).astype(np.intp))
    present = np.array([row for row in sample if (dataset.root / dataset.paths[row]).is_file()], np.intp)
    files = dict(zip(present, dataset.take(present).images(), strict=True))
    pixels = [encoder.preprocessing(file) for file in files.values()] or list(encoder.blank().numpy())
    encoded = encode_pixels(np.stack(pixels), encoder, grid_of(features.shape[1:]))
    name = encoder.spec.name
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
                f"The embedding of {file} is not what {name} gives (cosine {cosine:.2f}). {advice} "
                "If the file declares a colour profile, a depth or a rotation, make them with that heeded."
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
