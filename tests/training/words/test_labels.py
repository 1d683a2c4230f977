"""Words and labels together, on made-up features in which each concept is one axis."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from gcbm_serve.records.concepts import ConceptSchema
from training.data import Dataset
from training.features.source import FrozenFeatures
from training.fitting.procedure import train_model
from training.models.inference import TorchHead
from training.models.inputs import Inputs
from training.settings.configuration import resolve_settings
from training.words.learner import BayesianProbe, most_telling
from training.words.space import JointSpace, unit

RNG = np.random.default_rng(0)
AXES = np.eye(16, dtype=np.float32)
FEATURES = unit(RNG.normal(size=(600, 16)) + 8 * AXES[15])
CLASSES = (FEATURES[:, 5] > 0).astype(np.int64)
RARE = (FEATURES[:, 0] > np.quantile(FEATURES[:, 0], 0.85)).astype(np.float32)


def first(count):
    return np.where(np.arange(len(RARE)) < count, RARE, np.nan)


def test_a_concept_starts_from_its_text_and_follows_its_labels():
    learner = BayesianProbe(FEATURES, CLASSES)

    def auc(text, labels):
        belief = learner.believe(text, first(labels))
        np.testing.assert_allclose(np.ptp(belief.logits - FEATURES @ belief.direction), 0, atol=1e-4)
        return roc_auc_score(RARE, belief.logits)

    assert auc(AXES[0], 0) > 0.999
    assert auc(AXES[0], 12) > auc(None, 12)
    assert auc(-AXES[0], 0) < 0.001 < 0.95 < auc(-AXES[0], 300)


def test_chosen_answers_teach_more_than_as_many_random_ones():
    learner, labels = BayesianProbe(FEATURES, CLASSES), first(0)
    for _ in range(5):
        rows, _ = most_telling(learner.believe(AXES[1], labels), np.isnan(labels), 12)
        labels[rows] = RARE[rows]
    assert np.isfinite(labels).sum() == 60
    chosen, random = (
        np.mean((learner.believe(AXES[1], own).logits > 0) != RARE) for own in (labels, first(60))
    )
    assert chosen < 0.7 * random


@pytest.mark.parametrize("model", ["pcbm", "lf-cbm"])
def test_training_moves_only_the_labelled_concept_and_puts_its_boundary_at_a_half(model):
    concepts = np.c_[first(300), first(0)].astype(np.float32)
    splits = np.repeat(["train", "val"], [500, 100])
    dataset = Dataset(
        Path(),
        tuple(map(str, range(600))),
        ("a", "b"),
        CLASSES,
        ConceptSchema.from_names("xy"),
        concepts,
        splits,
    )
    inputs = Inputs(dataset, FrozenFeatures(FEATURES), space=JointSpace.of(FEATURES, AXES[[1, 5]]))
    head = TorchHead(train_model(inputs, resolve_settings(model=model, concepts="words.txt", epochs=2)).model)
    answers = head(head.states(FEATURES[300:]))
    assert np.mean((answers.concept_probs[:, 0] >= 0.5) == RARE[300:]) > 0.92
    assert np.corrcoef(answers.concept_probs[:, 1], FEATURES[300:, 5])[0, 1] > 0.97
    assert np.mean(answers.class_logits.argmax(1) == CLASSES[300:]) > 0.95
