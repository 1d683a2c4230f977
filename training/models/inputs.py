"""Everything that a model learns from, and its batches."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Floats
from training.data import Dataset, Split
from training.encoders import Encoder
from training.features.batches import DeviceArrays, Rows
from training.features.encoding import Features
from training.features.source import FeatureSource, FineTunedFeatures
from training.settings.run import Settings
from training.words.space import JointSpace


class Batch(NamedTuple):
    """What is known of B images, beside their features."""

    classes: Tensor
    """`[B]`"""
    concepts: Tensor
    """`[B, K]`, 0 where unknown."""
    weights: Tensor
    """`[B, K]`: each label's certainty, 0 where unknown."""
    joint: Tensor
    """`[B, d]`: the images in the space of the concepts' embeddings. d is 0 if there is none."""

    def softened(self, taught: Tensor) -> "Batch":
        """With labels that are half a teacher's probabilities."""
        return self._replace(concepts=(self.concepts + taught) / 2)


Teacher = Callable[[Tensor], Tensor]
"""From a batch's pixels to the probabilities of its concepts."""


@dataclass(frozen=True)
class Inputs:
    dataset: Dataset
    source: FeatureSource
    encoder: Encoder | None = None
    space: JointSpace | None = None
    """For label-free concepts."""
    class_embeddings: Mapping[str, Floats] = field(default_factory=dict)
    """Those class names whose text embedding is known."""
    directions: Floats | None = None
    """`[K, D]`: those that a label-free model has found. `shares` is what `follow_labels` said of them."""
    unclassified: "Inputs | None" = None
    """Those of `Dataset.unclassified`."""
    shares: Floats | None = None
    teacher: Teacher | None = None

    @property
    def features(self) -> Features:
        return self.source.array

    @property
    def judged(self) -> Split:
        """The split that a model is judged on: validation, unless it learns from all."""
        return "val" if "val" in self.dataset.splits else "train"

    def batches(self, groups: Sequence[Rows], training: bool = False) -> Iterator[tuple[Tensor, Batch]]:
        labels = (Batch(*taken) for taken in self._labels.take(groups))
        if not (training and self.teacher):
            return zip(self.source.batches(groups, training), labels, strict=True)
        source, teacher = self.source, self.teacher
        assert isinstance(source, FineTunedFeatures)
        images = zip(source.images(groups, training), labels, strict=True)
        return (
            (source.encode(pixels, training), batch.softened(teacher(pixels))) for pixels, batch in images
        )

    def fine_tuning(self, settings: Settings, teacher: Teacher | None) -> "Inputs":
        """With a copy of the encoder, which is to learn."""
        assert self.encoder is not None
        encoder = copy.deepcopy(self.encoder).requires_grad_()
        encoder.mirror(False)

        def seen_by_it(inputs: Inputs) -> Inputs:
            assert isinstance(inputs.source, FineTunedFeatures)
            return replace(inputs, source=FineTunedFeatures(inputs.source.pixels, encoder, settings))

        unclassified = self.unclassified and seen_by_it(self.unclassified)
        return replace(seen_by_it(self), encoder=encoder, unclassified=unclassified, teacher=teacher)

    def concept_batches(
        self, count: int, size: int, rng: np.random.Generator
    ) -> Iterator[tuple[Tensor, Batch, float] | None]:
        """For each of `count` steps, some `unclassified` images, and their weight beside the training images.

        None where there are none. Those of a group that is held out are left out.
        """
        more, dataset = self.unclassified, self.dataset
        rows = np.arange(len(more.dataset) if more else 0)
        if more and more.dataset.groups is not None and dataset.groups is not None:
            rows = rows[
                ~np.isin(more.dataset.groups, [*set(dataset.groups[dataset.splits != "train"]) - {""}])
            ]
        if more is None or not len(rows):
            return repeat(None)
        weight = min(1, len(rows) / len(dataset.rows("train")))
        drawn = [rng.choice(rows, min(size, len(rows)), replace=False) for _ in range(count)]
        return ((*batch, weight) for batch in more.batches(drawn, training=True))

    def with_splits(self, splits: NDArray[np.str_]) -> "Inputs":
        return replace(self, dataset=replace(self.dataset, splits=splits))

    def with_concepts(self, kept: list[int]) -> "Inputs":
        """Only the concepts at these positions, with no group declared exclusive."""
        dataset, space = self.dataset, self.space
        schema = ConceptSchema.from_names(dataset.schema.concepts[k] for k in kept)
        return replace(
            self,
            dataset=replace(dataset, schema=schema, concepts=dataset.concepts[:, kept]),
            space=space and replace(space, concepts=space.concepts[kept]),
            directions=None if self.directions is None else self.directions[kept],
            shares=None if self.shares is None else self.shares[kept],
            unclassified=self.unclassified and self.unclassified.with_concepts(kept),
        )

    @cached_property
    def _labels(self) -> DeviceArrays:
        dataset = self.dataset
        weights = (~np.isnan(dataset.concepts) * dataset.certainties()).astype(np.float32)
        joint = self.space.images if self.space else np.empty((len(dataset), 0), np.float32)
        return DeviceArrays([dataset.labels, np.nan_to_num(dataset.concepts), weights, joint])
