"""Teaching a student network to give a trained model what its encoder gave it."""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gcbm_serve.errors import EncoderError
from gcbm_serve.records.overrides import LEAVE_ALONE
from gcbm_serve.system.terminal import progress
from training.encoders.device import best_device, quickest_precision
from training.fitting.checkpoint import Checkpoint, Snapshot
from training.fitting.objective import concept_loss
from training.models.model import ConceptModel

_BATCH = 32
_OOD_ROWS = 2  # They join every batch.
_EPOCHS, _LEAST_STEPS = 16, 600
_WARM_UP = 0.05
_CONCEPT_WEIGHT, _CLASS_WEIGHT = 8, 0.3  # Against the squared error of the state, which is of unit spread.
_SHIFT = 1 / 16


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
) -> None:
    """Train in place, through the frozen `model`, and in the mode that the student is in.

    The schedule is that of the epochs or of the `seconds`, whichever ends first, so that the learning rate
    has fallen by then.
    """
    device = best_device()
    student.to(device, memory_format=torch.channels_last).requires_grad_()  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(student.parameters(), peak_rate, weight_decay=0.02, fused=True)
    epoch, done = 0, 0.0
    if snapshot := checkpoint.load():
        epoch, done = snapshot.epoch, snapshot.progress
        student.load_state_dict(snapshot.weights)
        optimizer.load_state_dict({**optimizer.state_dict(), "state": snapshot.optimizer})
    least, per_second = 1 / max(_LEAST_STEPS, _EPOCHS * len(images.pixels) / _BATCH), (1 - done) / seconds
    model.to(device)
    with progress("Teaching the student", 1000, int(1000 * done)) as advance:
        while done < 1:
            epoch, began = epoch + 1, time.monotonic()
            for batch in _batches(images, ood_frames, epoch, device):
                share = min(1, 0.01 + done / _WARM_UP) * (1 + math.cos(math.pi * done)) / 2
                optimizer.param_groups[0]["lr"] = peak_rate * share
                optimizer.zero_grad()
                _loss(student, model, batch).backward()
                optimizer.step()
                step = min(max(least, per_second * (time.monotonic() - began)), 1 - done)
                advance(int(1000 * (done + step)) - int(1000 * done))
                done, began = done + step, time.monotonic()
                if done >= 1 - 1e-9:
                    done = 1
                    break
            moments = optimizer.state_dict()["state"]
            checkpoint.save(Snapshot(epoch, student.state_dict(), moments, {}, None, {}, done))
    model.cpu()
    student.to("cpu", memory_format=torch.contiguous_format).eval().requires_grad_(False)  # type: ignore[call-overload]


def _batches(images: Targets, ood_frames: Targets, epoch: int, device: torch.device) -> Iterator[Targets]:
    generator, count = torch.Generator().manual_seed(epoch), len(images.pixels)
    for rows in torch.randperm(count, generator=generator).tensor_split(math.ceil(count / _BATCH)):
        odd = torch.randint(len(ood_frames.pixels), (_OOD_ROWS,), generator=generator)
        parts = zip(images, ood_frames, strict=True)
        pixels, *targets = (torch.cat([real[rows], frames[odd]]).to(device) for real, frames in parts)
        yield Targets(_augmented(pixels, generator), *targets)


def _augmented(images: Tensor, generator: torch.Generator) -> Tensor:
    """Mirrored and shifted, which changes the original's state too little to compute that again."""
    _, height, width, _ = images.shape
    reach = math.ceil(_SHIFT * min(height, width))
    padded = nn.functional.pad(images.permute(0, 3, 1, 2).float(), [reach] * 4, "reflect").permute(0, 2, 3, 1)
    corners = torch.randint(2 * reach + 1, (len(images), 2), generator=generator).tolist()
    shifted = torch.stack(
        [one[y : y + height, x : x + width] for one, (x, y) in zip(padded, corners, strict=True)]
    )
    mirrored = torch.rand(len(images), 1, 1, 1, generator=generator).to(images.device) < 0.5
    return torch.where(mirrored, shifted.flip(2), shifted)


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
    loss = loss + _CLASS_WEIGHT * nn.functional.cross_entropy(answer.class_logits, batch.classes)
    if not loss.isfinite():
        raise EncoderError("The student's training diverged.")
    return loss
