import numpy as np
import pytest

from gcbm_serve.records.calibration import Evidence
from gcbm_serve.records.contract import Outputs, log_softmax
from gcbm_serve.records.novelty import Distance, Novelty
from gcbm_serve.records.packed import Packed
from training.calibration.fit import Goals, choose_threshold, fit_calibration, fit_temperature
from training.calibration.novelty import fit_novelty, limit_out_of_fold


def answers(count, temperature, seed=0):
    """Logits that are `temperature` times too large for their labels."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 8, (count, 5))
    return (temperature * logits).astype(np.float32), (logits + rng.gumbel(size=logits.shape)).argmax(1)


def states(count, size, seed=0):
    """With a few strong directions, as an encoder's features have."""
    return (np.random.default_rng(seed).normal(size=(count, size)) / np.arange(1, size + 1) ** 0.5).astype(
        "f"
    )


def evidence(right, wrong=(), novel=0):
    images = len(right) + len(wrong) + novel
    return Evidence(images=images, right=Packed.of(sorted(right)), wrong=Packed.of(sorted(wrong)))


@pytest.mark.parametrize("temperature", [0.4, 1, 3])
def test_the_true_temperature_is_found(temperature):
    assert fit_temperature(*answers(5000, temperature)) == pytest.approx(temperature, rel=0.06)


@pytest.mark.parametrize("count", [1, 20, 300])
def test_without_errors_confidence_is_laplaces_rule_of_succession(count):
    logits = np.tile(np.float32([4, 0]), (count, 1))
    temperature = fit_temperature(logits, np.zeros(count, np.int64))
    assert np.exp(log_softmax(logits, temperature)[0, 0]) == pytest.approx(
        (count + 1) / (count + 2), abs=1e-4
    )


def test_a_threshold_worked_by_hand():
    found = choose_threshold(evidence([0.99] * 17 + [0.9, 0.6], wrong=[0.95, 0.8, 0.7], novel=3), 0.94)
    assert 0.8 < found.confidence < 0.9
    assert (found.coverage, found.accuracy) == pytest.approx((19 / 25, 18 / 19))
    assert found.accuracy_interval == pytest.approx((0.7397, 0.9987), abs=1e-4)


def test_lucky_labels_alone_dont_lower_the_threshold():
    assert choose_threshold(evidence([0.995] * 10 + [0.6] * 10), 0.99).coverage == 0.5


@pytest.mark.parametrize("seen", [evidence([0.9] * 50), evidence([1.0] * 9, [1.0]), evidence([], novel=4)])
def test_a_target_out_of_reach_marks_every_answer(seen):
    found = choose_threshold(seen, 0.99)
    assert (found.confidence, found.coverage, found.accuracy) == (1, 0, None)


def test_thresholds_from_small_sets_meet_the_target_on_new_images():
    fresh, labels = answers(20_000, 2, seed=1000)
    accuracies = []
    for seed in range(20):
        held_out = states(300, 4, 1)
        logits, truth = answers(300, 2, seed)
        outputs, novelty = (
            Outputs(logits, logits, held_out),
            fit_novelty(states(40, 4), held_out),
        )
        calibration = fit_calibration(
            novelty, outputs, truth, list(map(str, range(logits.shape[1]))), Goals(), False
        )
        sure = np.exp(log_softmax(fresh, calibration.temperature).max(1)) > calibration.threshold.confidence
        assert sure.mean() > 0.2
        accuracies.append((fresh.argmax(1) == labels)[sure].mean())
    assert np.mean(accuracies) >= 0.988
    assert min(accuracies) >= 0.975


def test_the_distance_is_mahalanobis():
    model, fresh = fit_novelty(states(400, 20), states(200, 20, 1)), states(5, 20, 2)
    spread, directions = np.linalg.eigh(np.cov(states(400, 20).T))
    spread[:10] = spread[:10].mean()
    expected = np.sqrt((np.square((fresh - states(400, 20).mean(0)) @ directions) / spread).sum(1))
    assert Distance(model)(fresh) / expected == pytest.approx(spread[0] ** 0.5 / model.limit, rel=2e-3)


@pytest.mark.parametrize(("train", "val", "size"), [(1000, 300, 96), (140, 20, 1500), (200, 0, 32)])
def test_few_ordinary_states_are_novel_and_all_strange_ones(train, val, size):
    novelty = Novelty(fit_novelty(states(train, size), states(val, size, 1)))
    assert (novelty(states(1000, size, 2)) > 1).mean() <= 0.02
    assert novelty(states(100, size, 3)[:, ::-1] * 2).min() > 1


def test_blank_frames_are_novel_even_at_the_very_mean():
    train, val, blank = states(400, 64), states(200, 64, 1), states(50, 64, 2) / 20
    assert Novelty(fit_novelty(train, val))(blank).max() < 1
    train[0] = 0  # One slipped into the data.
    novelty = Novelty(fit_novelty(train, val, blank[:24]))
    assert novelty(blank[24:]).min() > 1
    assert (novelty(states(1000, 64, 3)) > 1).mean() <= 0.02


@pytest.mark.parametrize("train", [states(1, 8), states(2, 4), np.ones((30, 8), np.float32)])
def test_the_least_data_gives_a_finite_model(train):
    novelty = Novelty(fit_novelty(train, train[:1], train[:1] + 5))
    assert np.isfinite(novelty(train)).all()
    assert novelty(train + 100).min() > 1


def test_one_stray_image_hardly_moves_a_fine_tuned_models_novelty_limit():
    rng = np.random.default_rng(0)
    seen, held_out, new = (rng.normal(size=(count, 16)).astype(np.float32) for count in (400, 200, 5000))
    plain = limit_out_of_fold([(seen, held_out)])
    held_out[0] *= 2.5
    limit = limit_out_of_fold([(seen, held_out)])
    assert plain < limit < 1.2 * plain
    assert np.mean(Novelty(fit_novelty(seen, held_out, limit=plain))(new) > 1) < 0.02
