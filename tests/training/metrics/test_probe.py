from pathlib import Path

import numpy as np
import pytest

from gcbm_serve.records.concepts import ConceptSchema
from training.data import Dataset
from training.metrics.probe import probe


def probed(counts):
    """The probabilities for a new image of each class, after so many images of each."""
    labels = np.r_[np.repeat(np.arange(len(counts)), counts), np.arange(len(counts))]
    noise = np.random.default_rng(0).normal(0, 0.05, (len(labels), len(counts)))
    paths, classes = (tuple(map(str, range(len(each)))) for each in (labels, counts))
    unknown = np.full((len(labels), 1), np.nan, np.float32)
    dataset = Dataset(
        Path(), paths, classes, labels, ConceptSchema.from_names("x"), unknown, np.full(len(labels), "train")
    )
    return probe(
        dataset, np.eye(len(counts))[labels] + noise, *np.split(np.arange(len(labels)), [sum(counts)])
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "counts",
    [(30, 30), (30, 1), (20, 20, 1), (20, 0, 20), (2, 2, 2), (1, 1, 1), (5, 0), (2,) * 3 + (1,) * 30],
)
def test_it_finds_each_class_that_it_saw_however_seldom(counts):
    probs, seen = probed(counts), np.flatnonzero(counts)
    assert probs.sum(1) == pytest.approx(1, abs=1e-5)
    assert probs.argmax(1)[seen].tolist() == seen.tolist()
    assert not np.delete(probs, seen, axis=1).any()


def test_classes_that_lie_far_apart_get_a_weak_penalty():
    assert probed((30, 30, 30)).diagonal().min() > 0.99
