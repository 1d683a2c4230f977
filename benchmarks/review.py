"""`python -m benchmarks.review REAL_DATA`: what the packaged models mark for review, and what that costs.

The real images' states come from the reference features, and the frames' from the encoder. The exit code
is 1 if a target is missed.
"""

import time
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer
from PIL import Image
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from benchmarks.checks import Check, conclude
from benchmarks.photos import draw_photos
from gcbm_serve import Predictor
from gcbm_serve.backends import open_backend
from gcbm_serve.bundle.opening import Bundle, open_bundle
from gcbm_serve.records.calibration import NOVEL, UNCALIBRATED, Assessor
from gcbm_serve.records.contract import Outputs
from gcbm_serve.records.overrides import parse_overrides
from scripts.package_models import SOURCES
from training.data import Dataset, DataSettings, read_for_model
from training.features.embeddings import read_embeddings
from training.features.encoding import Features, encode_pixels
from training.models.inference import TorchHead
from training.runs.run import Run, open_run


class Separation(NamedTuple):
    auroc: float
    flagged: float


class Marks(NamedTuple):
    """Of one model, on its test split."""

    accuracy: float
    coverage: float
    unmarked_accuracy: float
    interval: tuple[float, float]
    target_accuracy: float
    false_alarms: float
    strangers: dict[str, Separation]

    def checks(self, name: str) -> list[Check]:
        return [
            Check(
                f"{name}: unmarked accuracy, top of its interval",
                self.interval[1],
                ">=",
                self.target_accuracy,
            ),
            Check(f"{name}: share of its own images that are novel", self.false_alarms, "<=", 0.02),
            *(Check(f"{name}: AUROC, {kind}", one.auroc, ">=", 0.99) for kind, one in self.strangers.items()),
        ]


def read_test_split(root: Path, name: str) -> tuple[Dataset, Features]:
    index, (data, embeddings) = open_run(name).index, SOURCES[name]
    dataset = read_for_model(root / data, DataSettings(), index.classes, index)
    dataset = dataset.take(dataset.rows("test"))
    return dataset, read_embeddings(root / embeddings, dataset)


def encode_frames(run: Run, count: int) -> dict[str, Features]:
    """`count` of each kind. But for black and white, none is among the frames that calibration saw."""
    rng, encoder, shape = np.random.default_rng(1), run.encoder(), (300, 400, 3)
    colours = [0, 255, 200, *rng.integers(0, 256, (count, 3))][:count]
    blank = [np.full(shape, colour, np.uint8) for colour in colours]
    # From single pixels to blotches, and from a faint grain to the whole range.
    noise = [
        Image.fromarray(
            rng.normal(rng.uniform(20, 235), rng.uniform(3, 90), (300 // grain, 400 // grain, 3))
            .clip(0, 255)
            .astype(np.uint8)
        ).resize((400, 300))
        for grain in np.resize([1, 2, 4, 16], count)
    ]
    return {
        kind: np.concatenate(
            [encode_pixels(np.stack([encoder.preprocessing(frame)]), encoder, 0) for frame in frames]
        )
        for kind, frames in (("blank frames", blank), ("noise frames", noise))
    }


def measure_marks(run: Run, dataset: Dataset, features: Features, strangers: dict[str, Features]) -> Marks:
    head, assess = TorchHead(run.model), Assessor(run.index.calibration)

    def answers(features: Features) -> Outputs:
        return head(head.states(features))

    outputs = answers(features)
    own = assess(outputs)
    right = own.labels == dataset.labels
    unmarked = right[[reason is None for reason in own.reasons]]

    def separation(features: Features) -> Separation:
        other = assess(answers(features))
        is_other = np.repeat([False, True], [len(dataset), len(features)])
        auroc = roc_auc_score(is_other, np.r_[own.novelty, other.novelty])
        return Separation(auroc, other.reasons.count(NOVEL) / len(features))

    return Marks(
        accuracy=right.mean(),
        coverage=len(unmarked) / len(right),
        unmarked_accuracy=unmarked.mean(),
        interval=tuple(binomtest(unmarked.sum(), len(unmarked)).proportion_ci()),
        target_accuracy=run.index.calibration.threshold.target_accuracy,
        false_alarms=own.reasons.count(NOVEL) / len(right),
        strangers={name: separation(features) for name, features in strangers.items()},
    )


def measure_cost(source: str, rounds: int) -> tuple[float, float]:
    """The median seconds of a prediction, and of what its three fields add.

    That is far less than the noise of a prediction's time, so the step is timed by itself, with and without
    the bundle's record. Each comes straight after a prediction, whose encoder has emptied the caches.
    """
    bundle = open_bundle(source)
    if not bundle.manifest.calibration.is_fitted:
        raise typer.BadParameter(f"{source} is not calibrated.")
    model, photos = Predictor.load(source, "cpu"), draw_photos()
    uncalibrated = Bundle(bundle.folder, bundle.manifest.model_copy(update={"calibration": UNCALIBRATED}))
    bare = Predictor(uncalibrated, open_backend(model.backend, bundle))
    seconds = []
    for turn in range(1 + rounds):
        for one in (bare, model):
            start = time.perf_counter()
            outputs = one.run(one.manifest.preprocessing(photos[turn % len(photos)])[None])
            encoded = time.perf_counter()
            one.explainer.explain(outputs, parse_overrides(None, one.manifest)[None])
            seconds.append((encoded - start, time.perf_counter() - encoded))
    (encoding, without), (_, with_fields) = np.median(np.reshape(seconds, (-1, 2, 2))[1:], axis=0)
    return encoding + without, with_fields - without


def main(
    real_data: Path,
    frames: Annotated[int, typer.Option(min=1, help="Blank frames, and as many of noise.")] = 40,
    rounds: Annotated[int, typer.Option(min=0, help="Timed predictions. With 0, nothing is timed.")] = 100,
    timed: Annotated[list[str] | None, typer.Option(help="A bundle to time. [default: birds]")] = None,
) -> None:
    tests = {name: read_test_split(real_data, name) for name in SOURCES}
    empty = encode_frames(open_run("birds"), frames)  # Both models stand on one encoder.
    checks: list[Check] = []
    for name, (dataset, features) in tests.items():
        others = {other: tests[other][1] for other in SOURCES if other != name}
        marks = measure_marks(open_run(name), dataset, features, others | empty)
        low, high = marks.interval
        print(f"{name}, on {len(dataset):,} test images, of which {marks.accuracy:.2%} are right")
        print(f"  coverage {marks.coverage:.1%}, at {marks.unmarked_accuracy:.2%} ({low:.2%} to {high:.2%})")
        for kind, one in marks.strangers.items():
            print(f"  {kind}: {one.flagged:.1%} marked as novel")
        checks += marks.checks(name)
    for source in (timed or ["birds"]) if rounds else []:
        whole, added = measure_cost(source, rounds)
        print(f"{source}: the fields add {1000 * added:.3f} ms to {1000 * whole:.1f} ms")
        checks.append(Check(f"{source}: share of a prediction's time", added / whole, "<", 0.02))
    conclude(checks)


if __name__ == "__main__":
    typer.run(main)
