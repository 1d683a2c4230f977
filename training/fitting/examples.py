"""Batches for the training loop, from cached features."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from training.data.dataset import Dataset
from training.features.encoding import Features

Rows = NDArray[np.intp]


class Batch(NamedTuple):
    features: Tensor
    classes: Tensor
    """`[B]`"""
    concepts: Tensor
    """`[B, K]`, 0 where unknown."""
    weights: Tensor
    """`[B, K]`: each label's certainty, 0 where unknown."""


class Examples:
    """A dataset with its features."""

    def __init__(self, dataset: Dataset, features: Features, device: torch.device) -> None:
        self.dataset, self.device = dataset, device
        self._features = features
        certainty = 1 if dataset.certainty is None else dataset.certainty
        self._weights = (~np.isnan(dataset.concepts) * certainty).astype(np.float32)
        self._concepts = np.nan_to_num(dataset.concepts)

    def batches(self, groups: Iterable[Rows], training: bool = False) -> Iterator[Batch]:
        for rows in groups:
            yield self._labelled(
                torch.from_numpy(np.asarray(self._features[rows])).to(self.device).float(), rows
            )

    def _labelled(self, features: Tensor, rows: Rows) -> Batch:
        labels = (self.dataset.labels, self._concepts, self._weights)
        return Batch(features, *(torch.from_numpy(array[rows]).to(self.device) for array in labels))


def in_batches(rows: Rows, size: int) -> list[Rows]:
    """Batches of nearly equal size, so that no update rests on a last one of a few images."""
    return np.array_split(rows, -(-len(rows) // size))
