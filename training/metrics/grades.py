"""How near a model comes on grades, where a near miss is better than a far one."""

from typing import Any

import numpy as np

from gcbm_serve.monitoring.gate import Bootstrap, Measure
from training.metrics.classes import Labels


def grade_figures(name: str, predicted: Labels, truth: Labels, units: Labels) -> dict[str, Any]:
    """The mean error in steps, and Cohen's kappa with quadratic weights, each with its 95% interval."""
    bootstrap = Bootstrap(units)
    ours, theirs = bootstrap.mean(predicted), bootstrap.mean(truth)
    by_chance = bootstrap.mean(np.square(predicted) + np.square(truth)) - 2 * ours * theirs
    measures: dict[str, Measure] = {
        "mean_error": bootstrap.mean(np.abs(predicted - truth)),
        "weighted_kappa": 1
        - bootstrap.mean(np.square(predicted - truth)) / np.ma.masked_less(by_chance, 1e-9),
    }
    figures: dict[str, Any] = {"name": name, "images": len(truth)}
    for (key, measure), bounds in zip(measures.items(), [(0, None), (-1, 1)], strict=True):
        is_known = measure[0] is not np.ma.masked
        figures[key] = float(measure[0]) if is_known else None
        figures[f"{key}_interval"] = (
            np.clip(bootstrap.interval(measure), *bounds).tolist() if is_known else None
        )
    return figures
