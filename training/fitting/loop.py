"""The one training loop, for concept models, fine-tuned encoders and tuning's students."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gcbm_serve.errors import GcbmError
from gcbm_serve.system.terminal import progress
from training.fitting.checkpoint import Checkpoint, Selection, Snapshot

_WARM_UP = 0.05  # A share of the whole of training.
_LOOKS = 25
_SETTLING = 0.1  # The share of its time from which a training knows its pace.
_SAVING = 0.03  # The share of the time that checkpoints may take.


@dataclass(frozen=True)
class Course:
    """What learns, from what, and for how long."""

    title: str
    learners: nn.Module
    optimizer: torch.optim.Optimizer
    """With the peak learning rates."""
    losses: Callable[[np.random.Generator], Iterator[Tensor]]
    """Those of one epoch's batches."""
    epochs: int
    batches: int
    """In an epoch."""
    diverged: Callable[[int], GcbmError]
    seed: int = 0
    in_fp16: bool = False
    review: Callable[[int, float, Tensor], float | None] = lambda epoch, done, losses: None
    """It is called after each epoch, and gives a held-out loss if that epoch's weights may be kept."""


def fit(course: Course, checkpoint: Checkpoint | None = None, deadline: float = math.inf) -> Selection | None:
    """Train in place. The learners end as in their best reviewed epoch, or else as in their last.

    If the steps won't all be made by the `deadline`, which is of `time.monotonic`, the schedule strides over
    some, so that the learning rate has fallen by then.
    """
    learners, optimizer, steps = course.learners, course.optimizer, course.epochs * course.batches
    device, peaks = next(learners.parameters()).device, [group["lr"] for group in optimizer.param_groups]
    scaler = torch.GradScaler(device.type, enabled=course.in_fp16)  # Only there would small gradients vanish.
    state = checkpoint and checkpoint.load()
    if state:
        learners.load_state_dict(state.weights)
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state.optimizer})
        _lay_as_the_weights(optimizer)
        scaler.load_state_dict(state.scaler or scaler.state_dict())
    epoch, _, _, _, best, best_weights, step = state or Snapshot(0, {}, {}, {}, None, {}, 0)

    # To read a loss, the host must wait for the device. So it reads them seldom.
    losses, pace = torch.zeros(course.epochs, course.batches, device=device), _Pace(deadline)
    with progress(course.title, steps, int(step)) as advance:
        while step < steps:
            epoch += 1
            # Seeded anew in each epoch, so that a resumed training draws what an unbroken one would.
            rng = np.random.default_rng([course.seed, epoch])
            torch.manual_seed(int(rng.integers(2**31)))
            for batch, loss in enumerate(course.losses(rng)):
                losses[epoch - 1, batch] = loss.detach()
                for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                    group["lr"] = peak * _rate(step, steps)
                optimizer.zero_grad()
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                before, step = step, min(step + pace.stride(steps - step), steps)
                advance(int(step) - int(before))
                if step == steps:
                    break
            is_saved = checkpoint is not None and pace.may_save()
            if is_saved or step == steps or is_looked_at(epoch, course.epochs):
                _check_finite(losses, course)
            held_out = course.review(epoch, step / steps, losses[epoch - 1, : batch + 1])
            if held_out is not None and (best is None or held_out < best.validation_loss):
                best = Selection(epoch=epoch, validation_loss=held_out)
                best_weights = copy.deepcopy(learners.state_dict())
            if checkpoint and is_saved and step < steps:
                states = learners.state_dict(), optimizer.state_dict()["state"], scaler.state_dict()
                pace.save(checkpoint, Snapshot(epoch, *states, best, best_weights, step))
    learners.load_state_dict(best_weights or learners.state_dict())
    optimizer.zero_grad()
    if checkpoint and pace.steps:
        checkpoint.save(Snapshot(epoch, learners.state_dict(), {}, {}, best, {}, step))
    learners.eval()
    return best


def is_looked_at(epoch: int, epochs: int) -> bool:
    return (epochs - epoch) % max(1, epochs // _LOOKS) == 0


class _Pace:
    def __init__(self, deadline: float) -> None:
        self._began, self._deadline = time.monotonic(), deadline
        self.steps, self._next_save = 0, self._began

    def stride(self, left: float) -> float:
        """How far a step takes the schedule, of which so many steps are `left`."""
        self.steps, now = self.steps + 1, time.monotonic()
        if now >= self._deadline:
            return left
        if (spent := now - self._began) < _SETTLING * (self._deadline - self._began):
            return 1
        return max(1, left * spent / self.steps / (self._deadline - now))

    def may_save(self) -> bool:
        return time.monotonic() >= self._next_save

    def save(self, checkpoint: Checkpoint, snapshot: Snapshot) -> None:
        began = time.monotonic()
        checkpoint.save(snapshot)
        self._next_save = began + (time.monotonic() - began) / _SAVING


def _lay_as_the_weights(optimizer: torch.optim.Optimizer) -> None:
    """A fused step pairs weights and moments by their place in memory, and a checkpoint keeps no layout."""
    for weights, moments in optimizer.state.items():
        for name, moment in moments.items():
            if moment.shape == weights.shape:
                moments[name] = torch.empty_like(weights).copy_(moment)


def _check_finite(losses: Tensor, course: Course) -> None:
    """`losses` has a row for each epoch."""
    if not (is_sound := losses.isfinite().all(1)).all():
        raise course.diverged(is_sound.tolist().index(False) + 1)


def _rate(step: float, steps: int) -> float:
    """A linear warm-up, then a cosine down to 0."""
    return min(1, (step + 1) / (_WARM_UP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2
