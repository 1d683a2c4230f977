"""What every phase of the benchmark works with, and how it reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benchmarks.load.client import Client
from gcbm_serve import Predictor


class Plan(NamedTuple):
    lone_rounds: int
    throughput_rounds: int
    images_a_round: int
    mixed_requests: int
    overload_seconds: float
    fuzz_examples: int


FULL = Plan(60, 3, 96, 5000, 15, 100)
QUICK = Plan(5, 1, 32, 250, 2, 3)


@dataclass(frozen=True)
class Bench:
    plan: Plan
    model: Predictor
    photos: list[bytes]
    ours: Client
    plain: Client | None
    """None if the bundle's run, which holds the PyTorch model, is gone."""

    def photo(self, number: int) -> bytes:
        return self.photos[number % len(self.photos)]


def show_latency(name: str, seconds: Sequence[float]) -> None:
    p50, p95, p99 = 1000 * np.percentile(seconds, [50, 95, 99])
    print(f"  {name:<28} p50 {p50:7.2f} ms   p95 {p95:7.2f} ms   p99 {p99:7.2f} ms   of {len(seconds)}")
