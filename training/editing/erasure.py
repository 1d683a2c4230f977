"""Taking an ignored concept out of the state, where it would go on misleading through the other concepts."""

from collections.abc import Sequence

import numpy as np
from sklearn.covariance import ledoit_wolf

from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.edits import Erasure, ExpertRule
from gcbm_serve.records.packed import Packed
from training.data import Dataset

_LEAST_EXCEPTIONS = 4  # Images' worth in which a concept is not what their class and other concepts suggest.


def ignored_in(rules: Sequence[ExpertRule], schema: ConceptSchema) -> list[int]:
    """The concepts that an image shows, and that these rules ignore for every class."""
    positions = (schema.index[one.concept] for one in rules if one.rule == "ignored" and not one.class_)
    return [at for at in positions if not schema.is_fact[at]]


def fit_erasure(states: Floats, dataset: Dataset, ignored: Sequence[int]) -> Erasure | None:
    """A concept's effect is what it adds to a state within a class.

    None if the labels can't tell that from the class's own, as when the two always go together.
    """
    labels = np.nan_to_num(dataset.concepts - np.ma.masked_invalid(dataset.concepts).mean(0).filled(0))
    own, centred = labels[:, ignored].astype(np.float64), states - (mean := states.mean(0, np.float64))
    others = np.hstack([np.eye(len(dataset.classes))[dataset.labels], np.delete(labels, ignored, axis=1)])
    apart = own - others @ np.linalg.lstsq(others, own, rcond=None)[0]
    _, sizes, directions = np.linalg.svd(apart, full_matrices=False)
    if not len(directions := directions[np.square(sizes) >= _LEAST_EXCEPTIONS]):
        return None
    effects = np.linalg.lstsq(apart @ directions.T, centred, rcond=None)[0]
    # Of all ways to read them that heed each effect in full, this heeds least of anything else.
    weighed = np.linalg.solve(ledoit_wolf(centred - own @ directions.T @ effects)[0], effects.T).T
    readers = np.linalg.solve(weighed @ effects.T, weighed)
    return Erasure(mean=Packed.of(mean), readers=Packed.of(readers), effects=Packed.of(effects))
