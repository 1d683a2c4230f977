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
from training.encoders.device import best_device, encoder_dtype, mixed_precision, quickest_precision
from training.features.augmentation import Augmenter
from training.features.batches import DeviceArrays, Rows, in_batches, uploaded
from training.features.embeddings import read_embeddings, verified_embeddings
from training.features.encoding import Features, encode_files, pixels_of
from training.settings.run import Settings


class FeatureSource(ABC):
    trainable: nn.Module = nn.Identity()
    """What learns along with the model. It computes in `dtype`."""
    dtype = torch.float32
    sample_size = sys.maxsize
    """The most images that it should be asked for only to measure their features."""

    @property
    @abstractmethod
    def array(self) -> Features:
        """Those of all the rows."""

    @abstractmethod
    def batches(self, groups: Sequence[Rows], training: bool = False) -> Iterator[Tensor]:
        """The float32 features of each group of the dataset's rows, on the device."""


def feature_source(dataset: Dataset, encoder: Encoder | None, settings: Settings) -> FeatureSource:
    """For training."""
    if encoder and settings.fine_tune:
        return FineTunedFeatures(pixels_of(dataset.images(), encoder.preprocessing), encoder, settings)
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
        self._array = array

    @property
    def array(self) -> Features:
        return self._array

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

    def __init__(self, pixels: Pixels, encoder: Encoder, settings: Settings) -> None:
        self.pixels, self._settings, self._device = pixels, settings, best_device()
        self.trainable, self.dtype = encoder.to(self._device), encoder_dtype()
        # As the images lie, or every step would reorder them. `finish` lays them back.
        nn.utils.convert_conv2d_weight_memory_format(encoder, torch.channels_last)
        self._augment = Augmenter(settings.augment or (), settings.colour_jitter)

    def batches(self, groups: Sequence[Rows], training: bool = False) -> Iterator[Tensor]:
        return (self.encode(pixels, training) for pixels in self.images(groups, training))

    def images(self, groups: Sequence[Rows], training: bool) -> Iterator[Tensor]:
        for rows in groups:
            pixels = uploaded(np.asarray(self.pixels[rows]), self._device)
            yield self._augment(pixels) if training else pixels

    def encode(self, pixels: Tensor, training: bool = False) -> Tensor:
        """Outside training, they are rounded as cached ones are, so that a run measures the same later."""
        precision = quickest_precision if training else mixed_precision
        with torch.set_grad_enabled(training), precision(self._device):
            features: Tensor = self.trainable.train(training)(pixels, self._settings.encoder_grid)
        return (features if training else features.half()).float()

    @cached_property
    def array(self) -> Features:
        groups = in_batches(np.arange(len(self.pixels)), self._settings.batch_size)
        return torch.cat([batch.half().cpu() for batch in self.batches(groups)]).numpy()

    @torch.no_grad()
    def finish(self) -> None:
        """Its matrices are rounded to float16, which halves the run."""
        for weights in self.trainable.requires_grad_(False).parameters():
            weights.copy_(weights.half() if weights.ndim > 1 else weights)
        nn.utils.convert_conv2d_weight_memory_format(self.trainable, torch.contiguous_format)
        self.trainable.mirror(self._settings.mirror_view)
