"""What every phase of the benchmark works with, and how it reports."""

import io
import operator
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from PIL import ImageOps

from benchmarks.load.client import Client
from gcbm_serve import Predictor
from training.demo.signs import SIGNS, photograph

_PHOTO_SIZE = (500, 375)  # The commonest size in CUB.
_RELATIONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt, "=": operator.eq}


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


class Check(NamedTuple):
    subject: str
    value: float
    """NaN if it couldn't be measured, which fails."""
    relation: Literal[">=", ">", "<=", "<", "="]
    target: float

    @property
    def passed(self) -> bool:
        return bool(_RELATIONS[self.relation](self.value, self.target))

    def __str__(self) -> str:
        verdict = "pass" if self.passed else "FAIL"
        return f"{verdict}  {self.subject:<62} {self.value:>8.4g}   target {self.relation} {self.target:.4g}"


def draw_photos() -> list[bytes]:
    rng, photos = random.Random(0), []
    for sign in [*SIGNS.values()] * 3:
        file = io.BytesIO()
        ImageOps.fit(photograph(sign, rng), _PHOTO_SIZE).save(file, "JPEG", quality=95)
        photos.append(file.getvalue())
    return photos


def show_latency(name: str, seconds: Sequence[float]) -> None:
    p50, p95, p99 = 1000 * np.percentile(seconds, [50, 95, 99])
    print(f"  {name:<28} p50 {p50:7.2f} ms   p95 {p95:7.2f} ms   p99 {p99:7.2f} ms   of {len(seconds)}")
