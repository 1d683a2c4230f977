"""`python -m benchmarks.lesions REAL_DATA`: the search's small network on BrEaST, over five folds.

Its recipe is fixed here, so no fold chooses anything. The exit code is 1 if a target is missed.
"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from sklearn.metrics import roc_auc_score

from benchmarks.checks import Check, conclude
from benchmarks.small_data import BREAST
from training.data import draw_folds
from training.fitting.folds import Folded
from training.pipeline.train import plan
from training.search.candidates import SMALL_NETWORK

_RECIPE: dict[str, Any] = {
    **{"encoder": SMALL_NETWORK, "drop_last_stage": True, "image_size": 112, "mirror_view": True},
    **{"fine_tune": True, "epochs": 18, "batch_size": 16, "encoder_learning_rate": 2e-3, "concept_weight": 3},
    "augment": "mirror, tilt, zoom, shift, light",
}
_TARGETS = {"lesion": 0.86, "outline": 0.885}


def area(workbook: Path, seed: int, outline: bool) -> float:
    """The mean of the folds' AUCs."""
    flags = {**BREAST, **_RECIPE, "roi": ["Mask_tumor_filename"], "seed": seed, "outline": outline}
    training = plan(workbook, None, flags)
    inputs = training.inputs()
    dataset = replace(inputs.dataset, splits=np.full(len(inputs.dataset), "train"))
    folds = draw_folds(dataset, 5, seed)
    folded = Folded.train(replace(inputs, dataset=dataset), training.settings, folds)
    scores = folded(folded.states).class_log_probs()[:, 1]
    return float(
        np.mean([roc_auc_score(dataset.labels[folds == at], scores[folds == at]) for at in range(5)])
    )


def main(
    real_data: Path, views: Annotated[list[str] | None, typer.Argument()] = None, seeds: int = 3
) -> None:
    (workbook,), checks = (real_data / "breast").glob("*.xlsx"), []
    for view in views or _TARGETS:
        areas = []
        for seed in range(1, seeds + 1):  # The network was chosen on the folds of seed 0.
            areas.append(area(workbook, seed, outline=view == "outline"))
            print(f"{view}, seed {seed}: {areas[-1]:.3f}", flush=True)
        checks.append(Check(f"AUC, {view}", float(np.mean(areas)), ">=", _TARGETS[view]))
    conclude(checks)


if __name__ == "__main__":
    typer.run(main)
