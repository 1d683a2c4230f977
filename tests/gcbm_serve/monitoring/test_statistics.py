import numpy as np
import pytest

from gcbm_serve.monitoring.comparison import compare_rates, p_value
from gcbm_serve.records.calibration import UNCALIBRATED
from gcbm_serve.records.contract import Outputs
from gcbm_serve.records.rates import Rate
from training.calibration.baseline import fit_baseline


def rate(count, images, kind="concept", name="a"):
    return Rate(kind=kind, name=name, count=count, images=images)


def test_a_p_value_is_twice_the_nearer_tail_but_for_the_novel_share():
    """Fisher's lady is right about all eight cups once in 70 guesses."""
    assert p_value(rate(0, 4), rate(4, 4)) == p_value(rate(4, 4), rate(0, 4)) == pytest.approx(2 / 70)
    never, always = rate(0, 4, "novel"), rate(4, 4, "novel")
    assert (p_value(never, always), p_value(always, never)) == pytest.approx((1 / 70, 1))


def test_p_values_allow_for_the_other_rates_of_their_kind():
    before = [rate(0, 4, name="a"), rate(2, 4, name="b"), rate(0, 4, "class")]
    after = [rate(4, 4, name="a"), rate(2, 4, name="b"), rate(4, 4, "class")]
    found = {(one.kind, one.name): one.p_value for one in compare_rates(before, after, 0.05, 0).changes}
    assert found == pytest.approx({("concept", "a"): 4 / 70, ("concept", "b"): 1, ("class", "a"): 2 / 70})


def test_of_changes_beyond_any_doubt_the_largest_comes_first():
    before = [rate(1000, 100_000, name=name) for name in "ab"]
    after = [rate(50_000, 100_000, name="a"), rate(90_000, 100_000, name="b")]
    assert [one.name for one in compare_rates(before, after, 0.05, 0).changes] == ["b", "a"]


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
    return fit_baseline("ab", "c", UNCALIBRATED, Outputs(logits, empty, empty), labels, train_labels)[1]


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
