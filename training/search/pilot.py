"""What the labels say about the images before any network learns: which changes are safe, and what to see.

Each question is put to a ridge regression on the untaught encoder's features of some training images.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import solve
from scipy.stats import norm

from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.records.contract import Floats
from gcbm_serve.system.terminal import notice
from training.data import Dataset
from training.encoders import Encoder
from training.features.augmentation import Augmenter
from training.features.batches import Rows
from training.features.encoding import encode_pixels, pixels_of
from training.models.inputs import Inputs
from training.settings.run import CHANGES, Change

_IMAGES = 400
_FOLDS = 10
_PENALTIES = (0.03, 0.3, 3)  # For each feature, all being of unit spread.
_BATCH = 16
_BY_CHANCE = 0.01  # That any label seems to suffer, or a crop to help.
_SPOILT = 0.1  # The share by which a label's error must grow, and
_OF_ITS_SPREAD = 0.02  # the share of its variance.
_CLEAR = 0.02  # The share of the whole error that a crop must save, and that a turn may add.
_GRID = 2  # The features keep this much of the layout, so that a side can be told.


def pilot_rows(dataset: Dataset) -> Rows:
    return np.sort(np.random.default_rng(0).permutation(dataset.rows("train"))[:_IMAGES])


def safe_changes(inputs: Inputs, jitter: float) -> tuple[Change, ...]:
    """For a model that is to be fine-tuned."""
    assert inputs.encoder is not None
    dataset = inputs.dataset.take(pilot_rows(inputs.dataset))
    pixels = pixels_of(dataset.images(), inputs.encoder.preprocessing)
    return Pilot(dataset, inputs.encoder).safe_changes(pixels, jitter)


@dataclass(frozen=True)
class Pilot:
    dataset: Dataset
    encoder: Encoder

    def safe_changes(
        self, pixels: Pixels, jitter: float = 0, among: Sequence[Change] = CHANGES
    ) -> tuple[Change, ...]:
        """Those after which every concept and class can be read about as well as before."""
        errors, reasons = self._errors(self.features(pixels)), {}
        for change in among:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                changed = self._errors(self.features(pixels, Augmenter([change], jitter)))
            if spoilt := self._spoilt(errors, changed):
                reasons[change] = f"it seems to spoil {spoilt}"
            elif change == "turn" and changed.mean() > (1 + _CLEAR) * errors.mean():
                reasons[change] = "the images have a way up"
        safe = tuple(change for change in among if change not in reasons)
        left_out = "".join(f" Not {change}, as {reason}." for change, reason in reasons.items())
        notice(f"Training images are varied by: {', '.join(safe) or 'none'}.{left_out}")
        return safe

    def best_crop(self, whole: Pixels, crops: Mapping[float, Pixels]) -> float | None:
        """None, unless one is surely better than the `whole` image, and spoils nothing."""
        errors = self._errors(self.features(whole))
        best, least = None, (1 - _CLEAR) * errors.mean()
        for share, pixels in crops.items():
            own = self._errors(self.features(pixels))
            is_better = own.mean() < least and _is_sure((errors - own).mean(1))
            if is_better and not self._spoilt(errors, own):
                best, least = share, (1 - _CLEAR) * own.mean()
        return best

    def accuracy(self, features: Floats) -> float:
        scores = self._held_out(features)[:, -len(self.dataset.classes) :]
        return float(np.mean(scores.argmax(1) == self.dataset.labels))

    def features(self, pixels: Pixels, change: Augmenter | None = None) -> Floats:
        batches = (pixels[at : at + _BATCH].copy() for at in range(0, len(pixels), _BATCH))
        if change:
            batches = (change(torch.from_numpy(one)).round().byte().numpy() for one in batches)
        encoded = np.concatenate(
            [encode_pixels(one, self.encoder, _GRID) for one in batches], dtype=np.float32
        )
        return encoded.reshape(len(pixels), -1)

    @cached_property
    def _labels(self) -> Floats:
        return np.hstack([self.dataset.concepts, np.eye(len(self.dataset.classes))[self.dataset.labels]])

    @cached_property
    def _targets(self) -> Floats:
        """With a label's mean where it is unknown."""
        known = np.ma.masked_invalid(self._labels)
        return np.asarray(known.filled(known.mean(0).filled(0)))

    def _errors(self, features: Floats) -> Floats:
        """`[N, K + C]`"""
        errors: Floats = np.square(self._held_out(features).clip(0, 1) - self._labels)
        return np.nan_to_num(errors)

    def _held_out(self, features: Floats) -> Floats:
        folds, targets = self.dataset.units() % _FOLDS, self._targets
        centred = features - features.mean(0)
        scaled = centred / (centred.std(0) + 0.1 * centred.std() + 1e-9)
        kernel = (scaled @ scaled.T).astype(np.float64) / scaled.shape[1]
        answers = np.zeros((len(_PENALTIES), *targets.shape), np.float32)
        for fold in np.unique(folds) if folds.any() else ():
            held, rest = folds == fold, folds != fold
            mean = targets[rest].mean(0)
            for at, penalty in enumerate(_PENALTIES):
                system = kernel[rest][:, rest] + penalty * np.eye(rest.sum())
                answers[at, held] = mean + kernel[held][:, rest] @ solve(system, targets[rest] - mean)
        return np.asarray(answers[np.square(answers - targets).mean((1, 2)).argmin()])

    def _spoilt(self, before: Floats, after: Floats) -> str | None:
        """The label that suffers most, if any clearly does."""
        growth, spread = (after - before).mean(0), self._targets.var(0) + 1e-9
        is_spoilt = (growth > np.maximum(_SPOILT * before.mean(0), _OF_ITS_SPREAD * spread)) & _is_sure(
            after - before
        )
        names = (*self.dataset.schema.concepts, *self.dataset.classes)
        return names[int(np.argmax(is_spoilt * growth / spread))] if is_spoilt.any() else None


def _is_sure(differences: Floats) -> NDArray[np.bool_]:
    errors = norm.isf(_BY_CHANCE / differences[0].size) * differences.std(0) / np.sqrt(len(differences))
    return np.asarray(differences.mean(0) > errors)
