"""Taking an ignored concept out of the state, where it would go on misleading through the other concepts."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from sklearn.covariance import ledoit_wolf

from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Array, Floats, log_softmax
from gcbm_serve.records.edits import Erasure, ExpertRule
from gcbm_serve.records.packed import Packed
from training.data import Dataset

_LEAST_IMAGES = 4  # That have a concept, and that lack it.
_DOUBT_OF_CONCEPT, _DOUBT_OF_CLASS = 1, 3  # Ridge penalties, in images. Chosen on stained wbcatt images.


def ignored_in(rules: Sequence[ExpertRule], schema: ConceptSchema) -> list[int]:
    """The concepts that an image shows, and that these rules ignore for every class."""
    positions = (schema.index[one.concept] for one in rules if one.rule == "ignored" and not one.class_)
    return [at for at in positions if not schema.is_fact[at]]


def fit_erasure(states: Floats, dataset: Dataset, ignored: Sequence[int]) -> Erasure | None:
    """A concept's effect is what it adds to a state beside the class and the other concepts.

    Where it always goes with one class, it is blamed for most of what they share. None without labels.
    """
    labels = np.nan_to_num(dataset.concepts - np.ma.masked_invalid(dataset.concepts).mean(0).filled(0))
    own, centred = labels[:, ignored].astype(np.float64), states - (mean := states.mean(0, np.float64))
    _, sizes, directions = np.linalg.svd(own, full_matrices=False)  # A group's values sum to 1.
    if not (own := own @ directions[np.square(sizes) >= _LEAST_IMAGES].T).size:
        return None
    classes = np.eye(len(dataset.classes))[dataset.labels]
    causes = np.hstack([own, np.delete(labels, ignored, axis=1), classes - classes.mean(0)])
    penalties = np.repeat(
        [_DOUBT_OF_CONCEPT, _DOUBT_OF_CLASS], [causes.shape[1] - classes.shape[1], classes.shape[1]]
    )
    effects = np.linalg.solve(causes.T @ causes + np.diag(penalties), causes.T @ centred)[: own.shape[1]]
    # Of all ways to read them that heed each effect in full, this heeds least of anything else.
    weighed = np.linalg.solve(ledoit_wolf(centred - own @ effects)[0], effects.T).T
    readers = np.linalg.solve(weighed @ effects.T, weighed)
    return Erasure(mean=Packed.of(mean), readers=Packed.of(readers), effects=Packed.of(effects))


def fit_offsets(logits: Floats, labels: Array, temperature: float) -> Array:
    """`[C]`. A class that had leaned on what is erased would otherwise be named too seldom."""
    shares = np.bincount(labels, minlength=logits.shape[1]) / len(labels)

    def loss(offsets: Array) -> tuple[float, Array]:
        log_probs = log_softmax(logits + temperature * offsets, temperature)
        value = offsets @ offsets / len(labels) - log_probs[np.arange(len(labels)), labels].mean()
        return value, (shares > 0) * (np.exp(log_probs).mean(0) - shares + 2 * offsets / len(labels))

    return temperature * minimize(loss, np.zeros(len(shares)), jac=True, method="L-BFGS-B").x
