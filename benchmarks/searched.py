"""`python -m benchmarks.searched RUN QUICK`: a searched run against the quick model of its data and seed.

Both are judged on the test split. The exit code is 1 if a target is missed.
"""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
import typer

import gcbm_serve
from benchmarks.checks import Check, conclude
from benchmarks.reviewers import Trial
from benchmarks.tuning.peers import Classifier, in_pytorch
from benchmarks.tuning.speed import EAGER, UNTUNED, Contender, take_turns
from gcbm_serve.monitoring.gate import Bootstrap
from training.metrics.concepts import concept_metrics
from training.metrics.leakage import measure_leakage
from training.runs.opened import open_model
from training.runs.run import open_run

_TIMED = 100


def quality(run: Path, quick: Path) -> Iterator[Check]:
    ours, theirs = (Trial(opened, opened.data) for opened in map(open_model, (run, quick)))
    print("| | Accuracy | Concept F1 | A quarter answered | 10% wrong | Mistakes mended | Leakage |")
    corrected, leaks = [], []
    for name, trial in (("Searched", ours), ("Quick", theirs)):
        f1 = concept_metrics(trial.plain.concept_probs, trial.test)["concept_macro_f1"] or np.nan
        after = [trial.after(trial.reviews.answers(trial.reviews.quarter, wrong))[0] for wrong in (0, 0.1)]
        leakage = measure_leakage(trial.plain.concept_probs, trial.test)
        assert leakage is not None
        print(
            f"| {name} | {trial.uncorrected:.2f} | {100 * f1:.2f} | {after[0]:.2f} | {after[1]:.2f} | "
            f"{trial.mended_by_all()} of {len(trial.mistakes)} | {leakage.difference} |"
        )
        corrected.append(after[0])
        leaks.append(leakage.difference)
    right = (trial.plain.labels == trial.test.labels for trial in (theirs, ours))
    change = Bootstrap(ours.test.units()).paired(*right)
    yield Check(f"Accuracy over the quick model's, {change}: at best", 100 * change.high, ">=", 0)
    yield Check("Accuracy after true answers, over the quick model's", corrected[0] - corrected[1], ">=", 0)
    yield Check("Leakage, in points", leaks[0].points, "<=", max(0, leaks[1].high))


def speed(run: Path, quick: Path) -> Iterator[Check]:
    """From the file to the answer."""
    original = open_run(quick)
    assert original.index.data is not None
    eager, prepare = in_pytorch(Classifier(original)), original.encoder().preprocessing
    files = [original.index.data.images / path for path in original.splits()["test"][:_TIMED]]
    with TemporaryDirectory() as scratch:
        model = gcbm_serve.Predictor.load(gcbm_serve.export(run, Path(scratch, "bundle")), "cpu")
        contenders: dict[str, Contender] = {
            EAGER: lambda some: eager(np.stack([prepare(some[0])])),
            UNTUNED: lambda some: model.predict(some[0]),
        }
        times = {name: 1000 * fmean(each) for name, each in take_turns(contenders, files, 1).items()}
    metrics = {name: model.manifest.metrics.get(name) for name in ("class_accuracy", "concept_macro_f1")}
    print(f"The plain export is {model.manifest.precision}, with {metrics}. In ms: {times}")
    yield Check("The plain export over the quick model in PyTorch", times[EAGER] / times[UNTUNED], ">=", 10)


def main(run: Path, quick: Path, timed: bool = True) -> None:
    conclude([*quality(run, quick), *(speed(run, quick) if timed else ())])


if __name__ == "__main__":
    typer.run(main)
