import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from gcbm_serve import DataError
from gcbm_serve.records.calibration import decide, in_bands
from training.calibration.classes import fit_bands, fit_rule
from training.metrics.classes import auc, class_figures, share

NAMES = ("common", "other", "rare")


def answers(count, seed, shares=(0.5, 0.3, 0.2), apart=2.0):
    """Calibrated logits, and the true classes."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, count, p=shares)
    return (apart * (rng.normal(size=(count, 3)) + apart * np.eye(3)[labels]) + np.log(shares)).astype(
        np.float32
    ), labels


def test_a_rule_from_few_images_meets_its_target_on_new_ones():
    fresh, truth = answers(20_000, 1000)
    rules = [fit_rule(*answers(300, seed), NAMES, {"rare": 0.95}, {}) for seed in range(30)]
    assert 0.95 <= np.mean([np.mean(decide(fresh[truth == 2], rule) == 2) for rule in rules]) < 0.975


def test_targets_are_met_together_or_refused():
    logits, labels = answers(2000, 0)
    rule = fit_rule(logits, labels, NAMES, {"rare": 0.9, "other": 0.88}, {})
    assert [one.sensitivity >= one.target_sensitivity for one in rule] == [True, True]
    assert fit_rule(logits, labels, NAMES, {"common": 0.5}, {})[0].offset == 0
    with pytest.raises(DataError, match="at once"):
        fit_rule(logits, labels, NAMES, {"rare": 0.999, "other": 0.999}, {})
    with pytest.raises(DataError, match="rare"):
        fit_rule(logits[labels < 2], labels[labels < 2], NAMES, {"rare": 0.9}, {})


def test_review_catches_what_slips_past_in_a_rare_class():
    how = {"shares": (0.6, 0.38, 0.02), "apart": 3.5}
    (logits, labels), (fresh, truth) = answers(5000, 0, **how), answers(100_000, 1, **how)
    bands, unprotected = fit_bands(softmax(logits, 1), labels, np.ones(5000, bool), NAMES, 0.99)
    right, unmarked = fresh.argmax(1) == truth, ~in_bands(softmax(fresh, 1), bands)
    assert right[truth == 2].mean() < 0.95 < 0.98 < right[unmarked & (truth == 2)].mean()
    assert (unmarked.mean() > 0.6, unprotected) == (True, ())


def test_a_class_that_hides_among_sure_answers_is_named():
    logits, labels = answers(2000, 0, (0.6, 0.39, 0.01), 5)
    labels[logits[:, 2].argsort()[:5]] = 2
    assert fit_bands(softmax(logits, 1), labels, np.ones(2000, bool), NAMES, 0.99)[1] == ("rare",)


def test_the_figures_of_each_class():
    truth, decided = np.array([0, 0, 0, 0, 1, 1]), np.array([0, 0, 0, 1, 1, 0])
    figures = class_figures(decided, np.eye(3)[decided], truth, NAMES, np.arange(len(truth)))
    keys = ("images", "sensitivity", "specificity", "precision", "auc")
    assert [[one[key] for key in keys] for one in figures["per_class"]] == [
        [4, 0.75, 0.5, 0.75, 0.625],
        [2, 0.5, 0.75, 0.5, 0.625],
        [0, None, 1, None, None],
    ]
    assert figures["balanced_accuracy"] == 0.625


def test_the_interval_of_an_auc_holds_the_truth_19_times_in_20():
    logits, labels = answers(100_000, 1000, apart=1)
    true = roc_auc_score(labels == 2, logits[:, 2])
    assert auc(logits[:, 2], labels == 2, np.arange(len(labels)))[0] == pytest.approx(true)
    intervals = [
        auc(a[:, 2], b == 2, np.arange(100))[1]
        for a, b in (answers(100, seed, apart=1) for seed in range(300))
    ]
    assert 0.93 <= np.mean([low <= true <= high for low, high in intervals]) <= 0.99


@pytest.mark.parametrize("alike", [0, 0.7, 1])
def test_an_interval_holds_however_alike_a_patients_images_are(alike):
    rng, units, held = np.random.default_rng(0), np.repeat(np.arange(30), 8), []
    for _ in range(300):
        right = np.where(rng.random(240) < alike, (rng.random(30) < 0.75)[units], rng.random(240) < 0.75)
        _, (low, high) = share(right, units)
        held.append(low <= 0.75 <= high)
    assert 0.91 < np.mean(held) < 0.99
