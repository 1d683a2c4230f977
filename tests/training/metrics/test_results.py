"""Every printed figure has an interval, which holds as often as it says."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from gcbm_serve.monitoring.gate import Bootstrap
from gcbm_serve.records.calibration import Assessment
from gcbm_serve.records.concepts import ConceptSchema
from training.data import Dataset
from training.metrics import intervals
from training.metrics.classes import auc
from training.metrics.concepts import concept_metrics
from training.metrics.results import results_of

SCHEMA = ConceptSchema.from_names(["g::a", "g::b", "lone"], exclusive=["g"])


def drawn(subjects, views, seed):
    """A model whose errors go by the subject, as each one's views are nearly the same."""
    rng, images = np.random.default_rng(seed), subjects * views

    def noise(columns):
        return rng.normal(size=(subjects, columns)).repeat(views, 0) + rng.normal(0, 0.1, (images, columns))

    labels = rng.choice(3, subjects, p=[0.5, 0.3, 0.2]).repeat(views)
    concepts = np.float32([labels == 0, labels > 0, labels == 1]).T
    class_probs = softmax(2 * np.eye(3)[labels] + noise(3), axis=1)
    probs = np.hstack(
        [softmax(2 * concepts[:, :2] + noise(2), axis=1), concepts[:, 2:] / 2 + 0.25 + noise(1) / 4]
    )
    concepts[rng.random(images) < 0.1] = np.nan
    paths, splits = tuple(map(str, range(images))), np.full(images, "test")
    related = np.arange(subjects).repeat(views)
    dataset = Dataset(Path(), paths, tuple("xyz"), labels, SCHEMA, concepts, splits, related=related)
    reasons = [None if sure > 0.7 else "low_confidence" for sure in class_probs.max(1)]
    decided = class_probs.argmax(1)
    return Assessment(class_probs, np.zeros(images), reasons, decided, decided), probs, dataset


def test_the_resampled_metrics_are_the_plain_ones():
    _, probs, dataset = drawn(50, 2, 0)
    bootstrap, expected = Bootstrap(dataset.units()), concept_metrics(probs, dataset)
    assert intervals.mean_auc(bootstrap, probs, dataset.concepts)[0] == pytest.approx(
        expected.pop("concept_auc")
    )
    assert {
        name: getattr(intervals, name)(bootstrap, probs, dataset)[0] for name in expected
    } == pytest.approx(expected)


def test_the_mean_auc_is_scikit_learns():
    assessment, probs, dataset = drawn(50, 2, 0)
    expected = roc_auc_score(dataset.labels, assessment.class_probs, multi_class="ovr")
    assert results_of(assessment, probs, dataset).figures["macro_auc"].value == pytest.approx(expected)


def test_the_intervals_hold_though_the_views_of_a_subject_err_together():
    truth = results_of(*drawn(10_000, 1, 99)).figures
    del truth["calibration_error"]  # Its estimate is biased upwards, which flatters nothing.
    found = [results_of(*drawn(60, 5, seed)).figures for seed in range(40)]
    held = {
        name: np.mean([one[name].low <= truth[name].value <= one[name].high for one in found])
        for name in truth
    }
    assert len(held) == 10
    assert min(held.values()) >= 0.85, held


def test_an_auc_just_under_one_has_a_narrow_interval():
    scores, positive = np.arange(3000.0), np.arange(3000) >= 2650
    scores[2650] = 2640.5
    area, (low, _) = auc(scores, positive, np.arange(3000))
    assert 0.97 < low < area < 1
