"""The one paired interval, and the one gate."""

import numpy as np
import pytest
from scipy import stats

from gcbm_serve.monitoring.gate import ONE_SIDED, Bootstrap, Change, failures


def test_the_interval_is_students_where_images_are_independent():
    before, after = (np.random.default_rng(0).random((2, 2000)) < 0.8).astype(float)
    change = Bootstrap(np.arange(2000)).paired(before, after)
    assert (change.low, change.high) == pytest.approx(
        stats.ttest_rel(after, before).confidence_interval(), abs=0.003
    )


def test_copies_add_no_certainty():
    before, after = np.random.default_rng(0).random((2, 200)) < 0.8
    once = Bootstrap(np.arange(200)).paired(before, after)
    copied = Bootstrap(np.arange(200).repeat(5)).paired(before.repeat(5), after.repeat(5))
    assert copied.model_dump() == pytest.approx(once.model_dump())


def test_an_interval_is_never_narrower_than_the_images_allow():
    bootstrap, same = Bootstrap(np.arange(1000)), np.ones(1000)
    assert str(bootstrap.paired(same, same)) == "+0.00 (-0.30 to +0.30)"
    found = bootstrap.paired(same, np.arange(1000) >= 100, ONE_SIDED).in_points()
    assert (found.points, found.low, found.high) == pytest.approx((-10, -11.56, -8.44), abs=0.2)
    assert Bootstrap([0]).paired([1], [0]).low == -1


def test_the_gate_judges_the_fall_or_its_whole_interval():
    falls = {"small": 0.899, "just": 0.895, "large": 0.89, "broken": np.nan}
    changes = {name: Change(old=0.9, new=new, low=new - 0.903, high=0) for name, new in falls.items()}
    limits = dict.fromkeys(falls, 0.5)
    assert failures(changes, limits) == ["large", "broken"]
    assert failures(changes, limits, surely=True) == ["just", "large", "broken"]
