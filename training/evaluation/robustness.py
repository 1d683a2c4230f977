"""Graph CBM appendix F: do concepts with edges stand damage better than isolated ones?"""

import numpy as np

from gcbm_serve.bundle.manifest import ModelDescription, edge_weights
from gcbm_serve.inference.suggestions import HeadFunction
from gcbm_serve.model.contract import Floats
from gcbm_serve.model.overrides import LEAVE_ALONE
from gcbm_serve.model.record import Record
from training.data.dataset import Dataset
from training.measuring.metrics import class_accuracy

_DRAWS = 3


class Damage(Record):
    """The class accuracy when `concepts` random concepts of one `pool` are masked or noised in each image."""

    attack: str
    pool: str
    concepts: int
    class_accuracy: float


def damage_concepts(
    head: HeadFunction, states: Floats, dataset: Dataset, model: ModelDescription
) -> list[Damage]:
    """Masking sets a concept to 0, and noise to a random value.

    Both go in as overrides, as a careless reviewer's would. So the graph can't repair the concept itself,
    and may spread the damage: this measures what the served model would do.
    """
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
                accuracies.append(class_accuracy(head(states, override), dataset))
            results.append(
                Damage(attack=attack, pool=name, concepts=count, class_accuracy=float(np.mean(accuracies)))
            )
    return results
