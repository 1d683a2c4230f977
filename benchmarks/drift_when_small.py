"""`python -m benchmarks.drift_when_small REAL_DATA`: `gcbm drift` for models that learn from few images.

Each model is trained on its own sample of a dataset's training images, from the reference features, and its
batches are drawn from the training images that it never saw. The exit code is 1 if false alarms pass 5%.
"""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import typer

import gcbm_serve
from benchmarks.checks import Check, conclude
from gcbm_serve.monitoring.comparison import compare_rates
from gcbm_serve.records.calibration import Assessor
from gcbm_serve.records.contract import Outputs
from gcbm_serve.records.rates import Tally
from scripts.package_models import SOURCES
from training.data import Dataset, DataSettings, read_for_model
from training.features.embeddings import read_embeddings
from training.models.inference import TorchHead
from training.runs.run import RunIndex, open_run

_IMAGES = {"blood-cells-frozen": 300, "birds": 1000}
_MODELS, _BATCHES, _BATCH = 20, 20, 500


def _alarm(index: RunIndex, answers: Outputs) -> bool:
    tally, assessment = Tally(index.classes, index.concepts), Assessor(index.calibration)(answers)
    tally.add(assessment.labels, answers.concept_probs, assessment.novelty)
    return not compare_rates(index.baseline, tally.rates(), false_alarms=0.05, max_change=0.01).passed


def _table(dataset: Dataset, folder: Path) -> Path:
    rows = zip(dataset.paths, dataset.labels, dataset.concepts, strict=True)
    with (folder / "sample.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerow(["path", "label", *dataset.schema.concepts])
        csv.writer(file).writerows(
            [path, dataset.classes[label], *concepts] for path, label, concepts in rows
        )
    return folder / "sample.csv"


def _alarms(real_data: Path, name: str, scratch: Path) -> tuple[float, float]:
    """The share of alarms among batches as they are, and with the commonest class twice as likely."""
    packaged, (data, embeddings) = open_run(name).index, SOURCES[name]
    dataset = read_for_model(real_data / data, DataSettings(), packaged.classes, packaged)
    dataset = dataset.take(dataset.rows("train"))
    features, found = read_embeddings(real_data / embeddings, dataset), []
    for seed in range(_MODELS):
        rng = np.random.default_rng(seed)
        own, rest = np.split(rng.permutation(len(dataset)), [_IMAGES[name]])
        table = _table(dataset.take(own), scratch)
        how: dict[str, Any] = {"embeddings": real_data / embeddings, "encoder": "none", "steps": 500}
        run = open_run(gcbm_serve.train(table, scratch / "run", force=True, **how))
        states = run.model.state(torch.from_numpy(features[rest]).float()).numpy()
        answers = TorchHead(run.model)(states)
        doubled = 1 + (dataset.labels[rest] == np.bincount(dataset.labels).argmax())
        for _ in range(_BATCHES):
            batches = (rng.choice(len(rest), _BATCH, p=p) for p in (None, doubled / doubled.sum()))
            found.append([_alarm(run.index, answers.take(batch)) for batch in batches])
    false, caught = np.mean(found, 0)
    return false, caught


def main(real_data: Path) -> None:
    checks = []
    for name, images in _IMAGES.items():
        with TemporaryDirectory() as scratch:
            false, caught = _alarms(real_data, name, Path(scratch))
        print(f"{name}, from {images} images: false alarms {false:.1%}, a doubled class caught {caught:.1%}")
        checks.append(Check(f"{name}: false alarms", false, "<=", 0.05))
    conclude(checks)


if __name__ == "__main__":
    typer.run(main)
