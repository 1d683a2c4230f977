"""Encoder features on disk, keyed by image content, encoder and preprocessing."""

import hashlib
import io
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.bundle.manifest import EncoderSpec
from gcbm_serve.errors import OutputError
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.system.storage import cache_folder

# Raise this when a change to the decoder, to an encoder's code or to what it is given changes the features.
_VERSION = 3


class FeatureCache:
    """One encoder's features, by the SHA-256 of the image file.

    Each batch is one SQLite transaction: a killed pass loses at most that batch, and several
    processes can share the cache.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE IF NOT EXISTS features (image TEXT PRIMARY KEY, npy BLOB NOT NULL)")

    def __contains__(self, image: str) -> bool:
        return bool(self._database.execute("SELECT 1 FROM features WHERE image = ?", [image]).fetchone())

    def __getitem__(self, image: str) -> NDArray[np.float16]:
        (blob,) = self._database.execute("SELECT npy FROM features WHERE image = ?", [image]).fetchone()
        features: NDArray[np.float16] = np.load(io.BytesIO(blob), allow_pickle=False)
        return features

    def update(self, features: Mapping[str, NDArray[np.float16]]) -> None:
        with self._database:
            for image, array in features.items():
                np.save(blob := io.BytesIO(), array, allow_pickle=False)
                self._database.execute("REPLACE INTO features VALUES (?, ?)", [image, blob.getvalue()])


@contextmanager
def open_cache(
    encoder: EncoderSpec, preprocessing: Preprocessing | None, grid: int
) -> Iterator[FeatureCache]:
    """Without a `preprocessing` it is for texts, which are their own keys."""
    # A local encoder is known by its content, wherever its folder lies.
    name = encoder.name.partition(":")[0] if encoder.is_local else encoder.name
    how = preprocessing and preprocessing.model_dump_json()
    key = f"{_VERSION} {name} {encoder.revision} {encoder.projected} {how} {grid}"
    key += " shortened" * encoder.shortened + " mirrored" * encoder.mirrored
    path = cache_folder("features") / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.sqlite"
    try:
        with closing(sqlite3.connect(path, timeout=120)) as database:
            yield FeatureCache(database)
    except sqlite3.Error as error:
        raise OutputError(
            f"Can't use the feature cache {path}: {error}. Delete it, or move the cache with GCBM_CACHE."
        ) from error
