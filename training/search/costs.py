"""What an encoder costs: in operations, which choose among equals, and in seconds, which plan the budget."""

import copy
import time

import torch
from torch.utils.flop_counter import FlopCounterMode

from training.encoders import Encoder
from training.encoders.device import best_device, quickest_precision

_BATCH = 16
_STEPS = 3
_ENOUGH_SECONDS = 2
_SIDE = 1536


def operations(encoder: Encoder | None) -> float:
    """In billions, for one image."""
    if encoder is None:
        return 0
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        encoder(encoder.blank().to(encoder.mean.device))
    return round(float(counter.get_total_flops()) / 1e9, 3)


def least_seconds(billions: float) -> float:
    """For so many operations, at the pace of a large matrix product. It costs far less to know."""
    device, times = best_device(), []
    matrix = torch.ones(_SIDE, _SIDE, device=device)
    for _ in range(_STEPS):
        began = time.monotonic()
        with quickest_precision(device):
            (matrix @ matrix)[0, 0].item()
        times.append(time.monotonic() - began)
    return min(times) * billions * 1e9 / (2 * _SIDE**3)


def seconds_to_learn(encoder: Encoder) -> float:
    """From one image, in the quickest of a few updates."""
    device, times = best_device(), list[float]()
    learner = copy.deepcopy(encoder).to(device).train().requires_grad_()
    optimizer = torch.optim.AdamW(learner.parameters(), fused=True)
    with torch.random.fork_rng(devices=[]):
        pixels = torch.randint(256, (_BATCH, *encoder.preprocessing.shape)).to(device)
        while len(times) <= _STEPS and sum(times) < _ENOUGH_SECONDS:
            began = time.monotonic()
            with quickest_precision(device):
                loss = learner(pixels).float().square().mean()
            loss.backward()
            optimizer.step()
            learner.mean.sum().item()  # It waits for the device.
            times.append(time.monotonic() - began)
    return min(times) / _BATCH
