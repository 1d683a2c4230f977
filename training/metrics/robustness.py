"""Graph CBM appendix F: do concepts with edges stand damage better than isolated ones?"""

from typing import Any

import numpy as np

from gcbm_serve.bundle.manifest import edge_weights
from gcbm_serve.records.contract import Outputs
from gcbm_serve.records.overrides import LEAVE_ALONE
from training.data import Dataset
from training.metrics.summary import class_accuracy
from training.runs.opened import OpenedModel

_DRAWS = 3


def damage_concepts(opened: OpenedModel, dataset: Dataset, answers: Outputs) -> list[dict[str, Any]]:
    """The class accuracy when some random concepts of a pool are set to 0 (mask) or a random value (noise).

    Both go in as overrides, as a careless reviewer's would. So the graph can't repair the concept itself,
    and may spread the damage: this measures what the served model would do.
    """
    model, states = opened.description, answers.state
    degree = np.zeros(len(model.concepts))
    for pair, weight in edge_weights(model.edges).items():
        degree[[model.index[name] for name in pair]] += abs(weight)
    count = max(1, len(degree) // 10)
    pools = {"connected": np.flatnonzero(degree), "isolated": np.flatnonzero(degree == 0)}
    if len(pools["isolated"]) < count:  # As in most pruned graphs.
        least, most = np.array_split(np.argsort(degree, kind="stable"), 2)
        pools = {"most connected half": most, "least connected half": least}
    pools = {name: pool for name, pool in pools.items() if len(pool) >= count}
    rng, results = np.random.default_rng(0), []
    for attack in ("mask", "noise"):
        for name, pool in pools.items():
            accuracies = []
            for _ in range(_DRAWS):
                hit = pool[rng.random((len(states), len(pool))).argsort(1)[:, :count]]
                override = np.full((len(states), len(degree)), LEAVE_ALONE, np.float32)
                np.put_along_axis(override, hit, 0 if attack == "mask" else rng.random(hit.shape), axis=1)
                accuracies.append(class_accuracy(opened.head(states, override), dataset))
            accuracy = float(np.mean(accuracies))
            results.append({"attack": attack, "pool": name, "concepts": count, "class_accuracy": accuracy})
    return results
