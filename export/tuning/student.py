"""A network that learns to stand in for a run's encoder, and its training."""

import math
import time
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from export.tuning.candidate import StandIn
from export.tuning.shrinking import Shrink
from gcbm_serve.errors import EncoderError
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.overrides import LEAVE_ALONE
from gcbm_serve.system.terminal import progress
from training.encoders import Encoder
from training.encoders.device import best_device, quickest_precision
from training.fitting.checkpoint import Checkpoint, Snapshot
from training.fitting.objective import concept_loss
from training.models.model import ConceptModel

_BATCH, _STRANGERS = 32, 2  # The latter join every batch.
_EPOCHS, _LEAST_STEPS = 16, 600
_WARM_UP = 0.05
_CONCEPT_WEIGHT, _CLASS_WEIGHT = 8, 0.3  # Against the squared error of the state, which is of unit spread.
_SHIFT = 1 / 16


class Lessons(NamedTuple):
    """N images, and what the student is to make of them."""

    images: Tensor
    """uint8 `[N, H, W, 3]`, at the student's own size."""
    states: Tensor
    concepts: Tensor
    """`[N, K]`: the label where there is one, and otherwise the original's probability."""
    classes: Tensor
    """`[N, C]`, likewise."""

    def take(self, rows: Tensor) -> "Lessons":
        return Lessons(*(part[rows] for part in self))


class Learner(StandIn, ABC):
    shrink: Shrink
    rate: float
    """Its peak learning rate."""

    def forward(self, pixels: Tensor, grid: int = 0) -> Tensor:
        return self.features(self.shrink(pixels))

    @abstractmethod
    def features(self, images: Tensor) -> Tensor:
        """Such as the original's, from `[B, H, W, 3]` at its own size."""


class StudentEncoder(Learner):
    """A small pretrained network."""

    mean: Tensor
    rate = 1.5e-3

    def __init__(self, backbone: Encoder, shrink: Shrink, features: Floats) -> None:
        """It will give such `features` as the original's."""
        super().__init__()
        self.backbone, self.shrink, self.spread = backbone, shrink, float(features.std(0).mean())
        self.register_buffer("mean", torch.tensor(features.mean(0)))
        self.projection = nn.Linear(backbone(backbone.blank()).shape[1], self.mean.numel())
        nn.init.zeros_(self.projection.weight)

    def features(self, images: Tensor) -> Tensor:
        projected: Tensor = self.projection(self.backbone(images))
        return self.mean + self.spread * projected.view(-1, *self.mean.shape)


def teach(
    student: Learner,
    model: ConceptModel,
    lessons: Lessons,
    strangers: Lessons,
    seconds: float,
    checkpoint: Checkpoint | None,
) -> None:
    """Train in place, through the frozen `model`. The schedule is that of the epochs or of the `seconds`,
    whichever ends first, so that the learning rate has fallen by then.
    """
    device, count = best_device(), len(lessons.images)
    student.to(device, memory_format=torch.channels_last).train().requires_grad_()  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(student.parameters(), student.rate, weight_decay=0.02, fused=True)
    epoch, done = 0, 0.0
    if checkpoint and (snapshot := checkpoint.load()):
        epoch, done = snapshot.epoch, snapshot.progress
        student.load_state_dict(snapshot.weights)
        optimizer.load_state_dict({**optimizer.state_dict(), "state": snapshot.optimizer})
    least, per_second = 1 / max(_LEAST_STEPS, _EPOCHS * count / _BATCH), (1 - done) / seconds
    model.to(device)
    with progress("Teaching the student", 1000, int(1000 * done)) as advance:
        while done < 1:
            epoch += 1
            generator = torch.Generator().manual_seed(epoch)
            for rows in torch.randperm(count, generator=generator).tensor_split(math.ceil(count / _BATCH)):
                began, odd = (
                    time.monotonic(),
                    torch.randint(len(strangers.images), (_STRANGERS,), generator=generator),
                )
                rate = student.rate * min(1, 0.01 + done / _WARM_UP) * (1 + math.cos(math.pi * done)) / 2
                optimizer.param_groups[0]["lr"] = rate
                batch = Lessons(
                    *(
                        torch.cat(pair).to(device)
                        for pair in zip(lessons.take(rows), strangers.take(odd), strict=True)
                    )
                )
                optimizer.zero_grad()
                _loss(student, model, batch._replace(images=_augmented(batch.images, generator))).backward()
                optimizer.step()
                step = min(max(least, per_second * (time.monotonic() - began)), 1 - done)
                advance(int(1000 * (done + step)) - int(1000 * done))
                if (done := done + step) >= 1 - 1e-9:
                    done = 1
                    break
            if checkpoint:
                checkpoint.save(
                    Snapshot(epoch, student.state_dict(), optimizer.state_dict()["state"], {}, None, {}, done)
                )
    model.cpu()
    student.to("cpu", memory_format=torch.contiguous_format).eval().requires_grad_(False)  # type: ignore[call-overload]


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


def _loss(student: Learner, model: ConceptModel, batch: Lessons) -> Tensor:
    with quickest_precision(batch.images.device):
        features = student.features(batch.images)
    state = model.state(features.float())
    answer = model.decide(model.layer.read(state), torch.full_like(batch.concepts, LEAVE_ALONE))
    concepts = answer.concepts
    if model.scale.kind == "probability":
        errors = concept_loss(
            concepts.logits,
            concepts.probs,
            model.scale.exclusive,
            batch.concepts,
            torch.ones_like(batch.concepts),
        )
    else:
        errors = nn.functional.mse_loss(concepts.probs, batch.concepts)
    loss = nn.functional.mse_loss(state, batch.states) + _CONCEPT_WEIGHT * errors
    loss = loss + _CLASS_WEIGHT * nn.functional.cross_entropy(answer.class_logits, batch.classes)
    if not loss.isfinite():
        raise EncoderError("The student's training diverged.")
    return loss
