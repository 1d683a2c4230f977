import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gcbm_serve.monitoring.comparison import allowing_for_many, compare_rates, log_tails
from gcbm_serve.records.calibration import UNCALIBRATED
from gcbm_serve.records.contract import Outputs
from gcbm_serve.records.rates import Rate
from training.calibration.baseline import fit_baseline

counts = st.integers(1, 3000).flatmap(lambda images: st.tuples(st.integers(0, images), st.just(images)))


def rate(count, images, kind="concept", name="a"):
    return Rate(kind=kind, name=name, count=count, images=images)


@given(counts, counts)
def test_the_tails_are_scipys(before, after):
    table = [[after[0], after[1] - after[0]], [before[0], before[1] - before[0]]]
    expected = [stats.fisher_exact(table, alternative=side).pvalue for side in ("less", "greater")]
    assert np.exp(log_tails(rate(*before), rate(*after))) == pytest.approx(expected, rel=1e-6, abs=1e-200)


@given(st.lists(st.floats(0, 1), min_size=1))
def test_the_adjustment_is_scipys(p_values):
    assert allowing_for_many(np.array(p_values)) == pytest.approx(stats.false_discovery_control(p_values))


@pytest.mark.parametrize(("baseline", "images"), [(30, 100_000), (1000, 20), (300, 500)])
def test_false_alarms_stay_rare_with_many_and_rare_concepts(baseline, images):
    rng = np.random.default_rng(0)
    shares = rng.beta(0.3, 1.5, 60)

    def drawn(size):
        return [rate(count, size, name=str(k)) for k, count in enumerate(rng.binomial(size, shares))]

    assert sum(not compare_rates(drawn(baseline), drawn(images), 0.05, 0).passed for _ in range(100)) <= 5


def test_what_counts_as_drift():
    def found(before, after, kind="concept", max_change=0.01):
        return compare_rates([rate(*before, kind)], [rate(*after, kind)], 0.05, max_change)

    assert str(found((150, 1000), (205, 500)).changes[0]) == "`a` rose from 15% to 41%"
    assert not found((150, 1000), (205, 500)).passed
    assert found((150, 1000), (2, 5)).passed
    assert found((150, 1000), (205, 500), max_change=0.3).passed
    assert not found((100, 1000), (0, 500)).passed
    assert found((100, 1000), (0, 500), "novel").passed
    assert not found((3, 300), (10**8, 10**9)).passed


def baseline_of(given, labels, train_labels):
    logits, empty = np.eye(2, dtype=np.float32)[given], np.zeros((len(given), 1), np.float32)
    return fit_baseline(
        "ab", "c", UNCALIBRATED, Outputs(logits, empty, empty, empty, empty), labels, train_labels
    )[1]


def test_training_labels_sharpen_the_class_mix_and_its_errors_stay_honest():
    rng, errors, sizes = np.random.default_rng(0), [], []
    for _ in range(300):
        labels, train = (rng.binomial(1, 0.2, size) for size in (100, 600))
        found = baseline_of(labels * rng.binomial(1, 0.9, 100), labels, train)  # It misses a tenth of them.
        errors.append((found.share - 0.18) / np.sqrt(0.18 * 0.82 / found.images))
        sizes.append(found.images)
    assert np.median(sizes) > 200
    assert abs(np.mean(errors)) < 0.2
    assert np.std(errors) < 1.1


def test_training_labels_of_another_mix_are_left_out():
    labels = np.arange(100) < 10
    found = baseline_of(labels.astype(int), labels, np.arange(600) < 300)
    assert (found.count, found.images) == (10, 100)
