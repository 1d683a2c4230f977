"""Where a dataset's features come from: a frozen encoder, a file, or an encoder that is being fine-tuned."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.system.terminal import notice
from training.data import Dataset
from training.encoders import Encoder
from training.encoders.device import best_device, encoder_dtype, mixed_precision
from training.features.augmentation import augment
from training.features.batches import DeviceArrays, Rows, uploaded
from training.features.embeddings import read_embeddings, verified_embeddings
from training.features.encoding import Features, decoded_ahead, encode_files
from training.settings.run import Settings


class FeatureSource(ABC):
    trainable: nn.Module = nn.Identity()
    """What learns along with the model. It computes in `dtype`."""
    dtype = torch.float32
    sample_size = sys.maxsize
    """The most images that it should be asked for only to measure their features."""

    @abstractmethod
    def batches(self, groups: Sequence[Rows], training: bool = False) -> Iterator[Tensor]:
        """The float32 features of each group of the dataset's rows, on the device."""


def feature_source(dataset: Dataset, encoder: Encoder | None, settings: Settings) -> FeatureSource:
    """For training."""
    if encoder and settings.fine_tune:
        return FineTunedFeatures(dataset, encoder, settings)
    array = frozen_features(dataset, encoder, settings.encoder_grid, settings.embeddings, settings)
    if settings.spatial and array.ndim == 2:
        notice("The embeddings are pooled, so the model reads them in place of a spatial map.")
    return FrozenFeatures(array)


def frozen_features(
    dataset: Dataset, encoder: Encoder | None, grid: int, embeddings: Path | None, settings: Settings
) -> Features:
    """From the `embeddings` or else the `encoder`. Given both, it checks that they agree."""
    if dataset.views:
        return dataset.per_row(lambda images: frozen_features(images, encoder, grid, embeddings, settings))
    if embeddings is None:
        assert encoder is not None
        return encode_files(dataset.images(), encoder, grid)
    if encoder is None:
        return read_embeddings(embeddings, dataset)
    return verified_embeddings(embeddings, dataset, encoder, settings)


class FrozenFeatures(FeatureSource):
    def __init__(self, array: Features) -> None:
        self.array = array

    def batches(self, groups: Sequence[Rows], training: bool = False) -> Iterator[Tensor]:
        for taken in self._on_device.take(groups):
            yield taken.pop().float()  # Popped, so that the float16 copy is freed before the step.

    @cached_property
    def _on_device(self) -> DeviceArrays:
        return DeviceArrays([self.array])


class FineTunedFeatures(FeatureSource):
    """The encoder sees the images anew every time, and in training they are augmented."""

    trainable: Encoder
    sample_size = 256

    def __init__(self, dataset: Dataset, encoder: Encoder, settings: Settings) -> None:
        self._files, self._settings, self._device = dataset.images(), settings, best_device()
        self.trainable, self.dtype = encoder.to(self._device).requires_grad_(), encoder_dtype()

    def batches(self, groups: Sequence[Rows], training: bool = False) -> Iterator[Tensor]:
        self.trainable.train(training)
        # Each image has a generator of its own, so the threads' timing changes nothing.
        seed = int(torch.randint(2**31, ())) if training else None
        for pixels in decoded_ahead(groups, lambda row: self._pixels(row, seed)):
            with torch.set_grad_enabled(training), mixed_precision(self._device):
                features = self.trainable(uploaded(pixels, self._device), self._settings.encoder_grid)
            yield features.float()

    def _pixels(self, row: int, seed: int | None) -> Pixels:
        preprocessing = self.trainable.preprocessing
        image = preprocessing.seen(self._files[row])
        if seed is None:
            return preprocessing(image)
        return augment(image, preprocessing, self._settings.colour_jitter, np.random.default_rng([seed, row]))
