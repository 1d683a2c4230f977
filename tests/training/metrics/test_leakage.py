from pathlib import Path

import numpy as np
import pytest

from gcbm_serve.records.concepts import ConceptSchema
from training.data import Dataset
from training.metrics.concepts import concept_aucs
from training.metrics.leakage import measure_leakage

RNG = np.random.default_rng(0)
TRUTH = RNG.integers(2, size=(400, 2)).astype(np.float32)
HIDDEN = RNG.integers(2, size=400)


def dataset_of(labels, concepts=TRUTH):
    paths, schema = tuple(map(str, range(400))), ConceptSchema.from_names("xy")
    return Dataset(
        Path(), paths, tuple("abcd"), labels.astype(np.int64), schema, concepts, np.full(400, "test")
    )


@pytest.mark.parametrize(
    ("labels", "probs", "meaning"),
    [
        (HIDDEN, np.c_[TRUTH[:, 0], HIDDEN], "carry something besides their names"),
        (TRUTH[:, 0], np.c_[HIDDEN, TRUTH[:, 1]], "right corrections should help"),
        (TRUTH[:, 0], TRUTH, "no sign of leakage"),
    ],
)
def test_leakage_is_what_the_probabilities_tell_beyond_the_labels(labels, probs, meaning):
    assert meaning in measure_leakage(probs, dataset_of(labels)).meaning


def test_without_labels_there_is_no_figure():
    unlabelled = dataset_of(HIDDEN, TRUTH * np.nan)
    assert (measure_leakage(TRUTH, unlabelled), concept_aucs(TRUTH, unlabelled)) == (None, [])


def test_a_concept_is_near_chance_if_it_is_poor_or_too_seldom_labelled_to_tell():
    found = concept_aucs(np.c_[TRUTH[:, 0], HIDDEN], dataset_of(HIDDEN))
    assert [(one.name, one.near_chance) for one in found] == [("y", True), ("x", False)]
    few = np.full_like(TRUTH, np.nan)
    few[:3, 0] = 0, 1, 1
    ((only),) = concept_aucs(np.nan_to_num(few), dataset_of(HIDDEN, few))
    assert (only.auc, only.near_chance) == (1, True)
