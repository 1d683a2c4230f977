"""Images and concepts as unit vectors in one space, which is CLIP's unless the vectors were fitted."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from gcbm_serve.errors import DataError
from gcbm_serve.records.contract import Floats
from training.features.embeddings import check_vectors, read_arrays
from training.features.encoding import Features


def unit(vectors: Features) -> Floats:
    widened = np.asarray(vectors, np.float32)
    scaled: Floats = widened / np.linalg.norm(widened, axis=-1, keepdims=True).clip(min=1e-12)
    return scaled


@dataclass(frozen=True)
class JointSpace:
    images: Floats
    """`[N, d]`"""
    concepts: Floats
    """`[K, d]`"""

    @classmethod
    def of(cls, images: Features, concepts: Features) -> Self:
        if images.shape[1:] != concepts.shape[1:]:
            raise DataError(
                f"The image embeddings have shape {images.shape[1:]} and the concepts' {concepts.shape[1:]}. "
                "Both must come from one CLIP model."
            )
        return cls(unit(images), unit(concepts))

    def scores(self, rows: NDArray[np.intp]) -> Floats:
        scores: Floats = self.images[rows] @ self.concepts.T
        return scores


def read_text_embeddings(path: Path) -> dict[str, Floats]:
    """An `.npz` of concept `names` and their `embeddings`."""
    names, embeddings = read_arrays(path, "names", "embeddings")
    check_vectors(embeddings, names.size, path)
    return dict(zip(names.astype(str).ravel().tolist(), unit(embeddings), strict=True))
