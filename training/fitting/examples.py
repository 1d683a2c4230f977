"""Batches for the training loop: from cached features, or from images while the encoder is fine-tuned."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from gcbm_serve.records.contract import Floats
from training.data import Dataset, Split
from training.encoders import Encoder
from training.encoders.device import best_device
from training.features.encoding import Features
from training.fitting.device_arrays import DeviceArrays

Rows = NDArray[np.intp]


class Batch(NamedTuple):
    features: Tensor
    classes: Tensor
    """`[B]`"""
    concepts: Tensor
    """`[B, K]`, 0 where unknown."""
    weights: Tensor
    """`[B, K]`: each label's certainty, 0 where unknown."""
    joint: Tensor
    """`[B, d]`: the images in the space of the concepts' embeddings. d is 0 if there is none."""


class Examples(ABC):
    tuned: Encoder | None = None
    """The encoder, if it learns along with the model."""

    def __init__(self, dataset: Dataset, joint: Floats | None = None) -> None:
        self.dataset, self.device = dataset, best_device()
        certainty = 1 if dataset.certainty is None else np.nan_to_num(dataset.certainty, nan=1)
        labels = (
            dataset.labels,
            np.nan_to_num(dataset.concepts),
            (~np.isnan(dataset.concepts) * certainty).astype(np.float32),
            np.empty((len(dataset), 0), np.float32) if joint is None else joint,
        )
        self._labels = DeviceArrays(labels, self.device)

    @property
    def judged(self) -> Split:
        """The split that a model is judged on: validation, unless it learns from all."""
        return "val" if "val" in self.dataset.splits else "train"

    @abstractmethod
    def features(self, groups: Sequence[Rows], training: bool = False) -> Iterator[Tensor]:
        """The float32 features of each group of rows."""

    def batches(self, groups: Sequence[Rows], training: bool = False) -> Iterator[Batch]:
        for features, labels in zip(self.features(groups, training), self._labels.take(groups), strict=True):
            yield Batch(features, *labels)


class FrozenExamples(Examples):
    def __init__(self, dataset: Dataset, features: Features, joint: Floats | None = None) -> None:
        super().__init__(dataset, joint)
        self._features = DeviceArrays([features], self.device)

    def features(self, groups: Sequence[Rows], training: bool = False) -> Iterator[Tensor]:
        for taken in self._features.take(groups):
            yield taken.pop().float()  # Popped, so that the float16 copy is freed before the step.


def in_batches(rows: Rows, size: int) -> list[Rows]:
    """Batches of nearly equal size, so that no update rests on a last one of a few images."""
    return np.array_split(rows, -(-len(rows) // size))
