"""Teaching a student network to give a trained model what its encoder gave it."""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gcbm_serve.errors import EncoderError
from gcbm_serve.records.overrides import LEAVE_ALONE
from training.encoders.device import best_device, quickest_precision
from training.features.augmentation import Augmenter
from training.features.batches import in_batches
from training.fitting.checkpoint import Checkpoint
from training.fitting.loop import Course, fit
from training.fitting.objective import concept_loss
from training.models.model import ConceptModel

_BATCH = 32
_OOD_ROWS = 2  # They join every batch.
_EPOCHS, _LEAST_STEPS = 16, 600
_CONCEPT_WEIGHT, _CLASS_WEIGHT = 8, 0.3  # Against the squared error of the state, which is of unit spread.


class Targets(NamedTuple):
    """N images, and what the student is to make of them."""

    pixels: Tensor
    """uint8 `[N, H, W, 3]`, at the student's own size."""
    states: Tensor
    concepts: Tensor
    """`[N, K]`: the label where there is one, and otherwise the original's probability."""
    classes: Tensor
    """`[N, C]`, likewise."""


class StudentNetwork(nn.Module):
    """A backbone and a projection: from `[B, H, W, 3]` at its own size to such features as the original's."""

    mean: Tensor

    def __init__(self, backbone: nn.Module, projection: nn.Linear, mean: Tensor, spread: float = 1) -> None:
        super().__init__()
        self.backbone, self.projection, self.spread = backbone, projection, spread
        self.register_buffer("mean", mean)

    def forward(self, images: Tensor) -> Tensor:
        projected: Tensor = self.projection(self.backbone(images))
        return self.mean + self.spread * projected.view(-1, *self.mean.shape)


def distil(
    student: nn.Module,
    model: ConceptModel,
    images: Targets,
    ood_frames: Targets,
    peak_rate: float,
    seconds: float,
    checkpoint: Checkpoint,
    augment: Augmenter,
) -> None:
    """Train in place, through the frozen `model`, and in the mode that the student is in.

    It takes 16 epochs or the `seconds`, whichever end first.
    """
    device, batches = best_device(), math.ceil(len(images.pixels) / _BATCH)
    student.to(device, memory_format=torch.channels_last).requires_grad_()  # type: ignore[call-overload]
    model.to(device)

    def losses(rng: np.random.Generator) -> Iterator[Tensor]:
        for rows in in_batches(rng.permutation(len(images.pixels)), _BATCH):
            odd = rng.integers(len(ood_frames.pixels), size=_OOD_ROWS)
            parts = zip(images, ood_frames, strict=True)
            pixels, *targets = (torch.cat([real[rows], frames[odd]]).to(device) for real, frames in parts)
            yield _loss(student, model, Targets(augment(pixels), *targets))

    course = Course(
        title="Teaching the student",
        learners=student,
        optimizer=torch.optim.AdamW(student.parameters(), peak_rate, weight_decay=0.02, fused=True),
        losses=losses,
        epochs=max(_EPOCHS, math.ceil(_LEAST_STEPS / batches)),
        batches=batches,
        diverged=lambda epoch: EncoderError("The student's training diverged."),
    )
    with torch.random.fork_rng(devices=[]):
        fit(course, checkpoint, time.monotonic() + seconds)
    model.cpu()
    student.to("cpu", memory_format=torch.contiguous_format).requires_grad_(False)  # type: ignore[call-overload]


def _loss(student: nn.Module, model: ConceptModel, batch: Targets) -> Tensor:
    with quickest_precision(batch.pixels.device):
        features = student(batch.pixels)
    state = model.state(features.float())
    answer = model.classify(model.read(state), torch.full_like(batch.concepts, LEAVE_ALONE))
    concepts = answer.concepts
    if model.scale.kind == "probability":
        weights = torch.ones_like(batch.concepts)
        errors = concept_loss(concepts.logits, concepts.probs, model.scale.exclusive, batch.concepts, weights)
    else:
        errors = nn.functional.mse_loss(concepts.probs, batch.concepts)
    loss = nn.functional.mse_loss(state, batch.states) + _CONCEPT_WEIGHT * errors
    return loss + _CLASS_WEIGHT * nn.functional.cross_entropy(answer.class_logits, batch.classes)
