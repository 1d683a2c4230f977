"""A labelled set of images: what every table, folder and known layout is read into."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from gcbm_serve.model.concepts import ConceptSchema
from gcbm_serve.model.record import Record

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


class AddedLabel(Record):
    """What a reviewer said of one image."""

    path: str
    label: str | None
    """Blank for none of the classes. None if the class was not checked."""
    concepts: dict[str, float]
    """Only those that were checked."""
    group: str = ""
    sha256: str | None = None
    """Of the image, once the correction is applied. None if there are only embeddings."""


@dataclass(frozen=True)
class Dataset:
    """N images with their classes and K concepts."""

    root: Path
    paths: tuple[str, ...]
    """Relative to `root` unless absolute, with forward slashes. `--embeddings` is keyed by these."""
    classes: tuple[str, ...]
    labels: NDArray[np.int64]
    """`[N]`, positions in `classes`."""
    schema: ConceptSchema
    concepts: NDArray[np.float32]
    """`[N, K]` in 0..1. NaN is unknown."""
    splits: NDArray[np.str_]
    """`[N]`, one of `SPLITS`, or "" where the data doesn't say."""
    certainty: NDArray[np.float32] | None = None
    """`[N, K]` in 0..1: the weight of each concept label, where the data gives one."""
    corrections: tuple[AddedLabel, ...] = ()
    """Those that have been applied, in order."""

    def __len__(self) -> int:
        return len(self.paths)

    def files(self) -> list[Path]:
        return [self.root / path for path in self.paths]

    def rows(self, split: Split) -> NDArray[np.intp]:
        return np.flatnonzero(self.splits == split)

    def take(self, rows: NDArray[np.intp]) -> Self:
        return replace(
            self,
            paths=tuple(self.paths[row] for row in rows),
            labels=self.labels[rows],
            concepts=self.concepts[rows],
            splits=self.splits[rows],
            certainty=None if self.certainty is None else self.certainty[rows],
        )
