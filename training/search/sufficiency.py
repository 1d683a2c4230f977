"""Whether the concepts can decide the class at all. Where they can't, the head must read more."""

from typing import Any

import numpy as np

from gcbm_serve.system.terminal import notice
from training.data import Dataset

_LEAST_IMAGES = 50
ENOUGH = 0.8
# As in the ViP-CBM paper's task of too few concepts: the class must teach the network too, and freely.
_EMBEDDINGS = {
    "model": "graph-probcbm",
    "concept_weight": 3.0,
    "remainder_weight": 0.0,
    "learning_rate": 3e-3,
    "head_learning_rate_scale": 2.0,
}


def settled_share(dataset: Dataset) -> float:
    """The most training images that any rule on their true concepts gets right. 1 if too few have them all.

    An image whose concepts no other shares counts as right, so with little data this errs on the high side.
    """
    train = dataset.take(dataset.rows("train"))
    concepts = train.labels_and_facts()
    is_whole = ~np.isnan(concepts).any(1)
    if is_whole.sum() < _LEAST_IMAGES:
        return 1
    _, descriptions = np.unique(concepts[is_whole], axis=0, return_inverse=True)
    pairs, counts = np.unique([descriptions.ravel(), train.labels[is_whole]], axis=1, return_counts=True)
    commonest = np.zeros(descriptions.max() + 1)
    np.maximum.at(commonest, pairs[0], counts)
    return float(commonest.sum() / is_whole.sum())


def beyond_the_concepts(dataset: Dataset, may_choose: bool) -> dict[str, Any]:
    """Say if the concepts are too few. If it `may_choose`, give settings in place of the default model's."""
    if (share := settled_share(dataset)) >= ENOUGH:
        return {}
    chosen = (
        f" So the model is {_EMBEDDINGS['model']}, whose head also reads what they leave out, and which "
        "corrections move less. --model graph-cbm reads the concepts alone."
    )
    notice(
        f"Warning: Even from their true concepts, at most {share:.0%} of the training images could be "
        "classified. More images won't change that: add concepts that tell the classes apart."
        + chosen
        * may_choose
    )
    return dict(_EMBEDDINGS) if may_choose else {}
