"""`python -m benchmarks.small_data REAL_DATA [PART]...`: default training on little data, against a probe.

The probe is `training.metrics.probe`, on the same features and the same images. The exit code is 1 if a
target is missed.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

import gcbm_serve
from benchmarks.checks import Check, conclude
from gcbm_serve.records.calibration import decide
from gcbm_serve.records.contract import Outputs
from scripts.package_models import SOURCES
from training.calibration.classes import fit_rule
from training.data import draw_folds
from training.data.records.listing import Entry
from training.data.splitting.splits import assign_splits
from training.features.batches import Rows
from training.features.source import FrozenFeatures
from training.fitting.procedure import UNHURRIED
from training.fitting.rarity import preferences
from training.metrics.classes import balanced_accuracy
from training.metrics.probe import probe
from training.models.inference import TorchHead
from training.models.inputs import Inputs
from training.pipeline.train import plan
from training.runs.run import open_run
from training.search.judging import judge
from training.settings.configuration import resolve_settings
from training.settings.data import DataSettings

_PER_CLASS = {"birds": (5, 10, 25), "blood-cells-frozen": (10, 25, 100)}
BREAST = {
    "label_column": "Classification",
    "classes": ["benign", "malignant"],
    "concept_columns": [
        *(
            "Shape",
            "Margin",
            "Echogenicity",
            "Posterior_features",
            "Halo",
            "Calcifications",
            "Skin_thickening",
        )
    ],
}


class Trial:
    """Default training on `train`, from which a validation split is drawn, and the answers for `test`."""

    def __init__(self, inputs: Inputs, train: Rows, test: Rows, seed: int) -> None:
        whole, features = inputs.dataset, np.asarray(inputs.features)
        entries = [Entry("", whole.paths[row], whole.classes[whole.labels[row]], "") for row in train]
        splits = np.array(assign_splits(entries, [], DataSettings(test_fraction=0), seed))
        self.seen = replace(whole.take(train), splits=splits, drawn=("val",))
        resolve = partial(resolve_settings, None, None, seed=seed)
        judged = judge(Inputs(self.seen, FrozenFeatures(features[train])), resolve)
        model = judged.finish(UNHURRIED).model
        head = TorchHead(model)
        self.answers: Outputs = head(head.states(features[test]))
        self.probe, self.truth = probe(whole, features, train, test), whole.labels[test]
        self._evidence = judged.answers.class_logits, self.seen.labels[judged.rows]
        learned_from = self.seen.take(self.seen.rows("train"))
        self._preferences = preferences(learned_from, model.settings.balance, *self._evidence)

    def labels(self, **sensitivities: float) -> NDArray[np.intp]:
        rule = fit_rule(*self._evidence, self.seen.classes, sensitivities, self._preferences)
        return decide(self.answers.class_logits, rule)


def _reference(name: str, real_data: Path) -> Inputs:
    data, embeddings = (real_data / path for path in SOURCES[name])
    return plan(data, None, {"embeddings": embeddings, "encoder": "none"}).inputs()


def _sample(inputs: Inputs, counts: list[int], seed: int) -> Rows:
    dataset = inputs.dataset
    pool = np.random.default_rng(seed).permutation(np.flatnonzero(dataset.splits != "test"))
    return np.concatenate([pool[dataset.labels[pool] == label][:count] for label, count in enumerate(counts)])


def few(real_data: Path, seeds: int) -> Iterator[Check]:
    for name, sizes in _PER_CLASS.items():
        inputs = _reference(name, real_data)
        for size in sizes:
            scores = []
            for seed in range(seeds):
                train = _sample(inputs, [size] * len(inputs.dataset.classes), seed)
                trial = Trial(inputs, train, inputs.dataset.rows("test"), seed)
                both = trial.labels(), trial.probe.argmax(1)
                scores.append([100 * balanced_accuracy(labels, trial.truth) for labels in both])
            ours, theirs = np.mean(scores, axis=0)
            yield Check(f"{name}, {size} a class (the probe has {theirs:.2f})", ours, ">=", theirs - 1)


def rare(real_data: Path, seeds: int) -> Iterator[Check]:
    inputs = _reference("blood-cells-frozen", real_data)
    dataset, recalls = inputs.dataset, []
    cut, counts = dataset.classes.index("Monocyte"), np.bincount(dataset.labels[dataset.splits != "test"])
    counts[cut] = round(np.delete(counts, cut).mean() / 50)
    for seed in range(seeds):
        trial = Trial(inputs, _sample(inputs, counts.tolist(), seed), dataset.rows("test"), seed)
        both = trial.labels(), trial.probe.argmax(1)
        recalls.append(
            [
                [100 * np.mean((labels == trial.truth)[(trial.truth == cut) == own]) for own in (True, False)]
                for labels in both
            ]
        )
    (ours, our_others), (theirs, their_others) = np.mean(recalls, axis=0)
    print(f"The other classes: {our_others:.2f}, and {their_others:.2f} for the probe")
    yield Check(f"Recall of {counts[cut]} monocytes (the probe has {theirs:.2f})", ours, ">=", theirs - 3)


def full(real_data: Path, seeds: int) -> Iterator[Check]:
    """The default against the same without `balance`, which is all that differs at this size."""
    for name in SOURCES:
        (data, embeddings), scores = (real_data / path for path in SOURCES[name]), []
        for seed, balance in np.ndindex(seeds, 2):
            with TemporaryDirectory() as run:
                flags: dict[str, Any] = {"seed": seed, "balance": None if balance else 0}
                gcbm_serve.train(data, run, embeddings=embeddings, encoder="none", **flags)
                found = open_run(run).index.metrics
            scores.append([found["class_accuracy"], found["concept_macro_f1"]])
        plain, ours = 100 * np.reshape(np.array(scores), (seeds, 2, 2)).mean(0)
        for metric, before, now in zip(("accuracy", "concept F1"), plain, ours, strict=True):
            yield Check(f"{name}, whole: {metric} ({before:.2f} without balance)", now, ">=", before - 0.2)


def breast(real_data: Path, seeds: int) -> Iterator[Check]:
    (workbook,) = (real_data / "breast").glob("*.xlsx")
    for view, roi in (("whole image", None), ("lesion", ["Mask_tumor_filename"])):
        inputs, areas, found = plan(workbook, None, {**BREAST, "roi": roi}).inputs(), [], []
        truth = inputs.dataset.labels
        for seed in range(seeds):
            folds, labels = draw_folds(inputs.dataset, 5, seed), np.zeros_like(truth)
            for fold in range(5):
                trial = Trial(inputs, np.flatnonzero(folds != fold), np.flatnonzero(folds == fold), seed)
                both = trial.answers.class_log_probs(), trial.probe
                areas.append([roc_auc_score(trial.truth, scores[:, 1]) for scores in both])
                labels[folds == fold] = trial.labels(malignant=0.95)
            found.append([100 * np.mean(labels[truth == label] == label) for label in (1, 0)])
        (ours, theirs), (sensitivity, specificity) = np.mean(areas, axis=0), np.mean(found, axis=0)
        yield Check(f"breast, {view}: AUC (the probe has {theirs:.3f})", ours, ">=", theirs - 0.01)
        yield Check(f"breast, {view}: sensitivity (specificity {specificity:.1f})", sensitivity, ">=", 92)


_PARTS = {part.__name__: part for part in (breast, few, rare, full)}


def main(
    real_data: Path, parts: Annotated[list[str] | None, typer.Argument()] = None, seeds: int = 3
) -> None:
    conclude([check for part in parts or _PARTS for check in _PARTS[part](real_data, seeds)])


if __name__ == "__main__":
    typer.run(main)
