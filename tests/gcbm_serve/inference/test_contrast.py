"""`versus`: the shares are the head's own weights, and the flips really turn the class."""

import json
from itertools import combinations

import numpy as np
import pytest

from gcbm_serve import Predictor, SettingsError
from training.runs.run import open_run


@pytest.fixture(scope="module")
def model(exported):
    return Predictor.load(exported("graph-cbm"))


@pytest.mark.parametrize("overrides", [None, {"shape": "square"}])
def test_a_share_is_the_difference_of_two_rows_of_the_head(overrides, model, exported, sign_images):
    weight = open_run(exported("graph-cbm").with_name("run")).model.head.weight.numpy()
    answer = model.predict(sign_images[3], overrides, trust=1, versus=True)
    label, other = (model.classes.index(name) for name in (answer.label, answer.contrast.class_))
    assert answer.contrast.class_ == answer.classes[1].name
    probs = np.array([concept.probability for concept in answer.concepts])
    shares = {one.name: one.contribution for one in answer.contrast.concepts}
    apart = weight[label] - weight[other]
    np.testing.assert_allclose([shares[name] for name in model.concepts], apart * (2 * probs - 1), atol=1e-4)
    # A group's line is what its values say beyond an even guess among them.
    shape = model.manifest.positions(model.manifest.group_by_name["shape"])
    (line,) = (one for one in answer.contrast.groups if one.name == "shape")
    assert line.contribution == pytest.approx(2 * apart[shape] @ (probs[shape] - 1 / 4), abs=1e-4)
    assert line.present == [model.concepts[shape[probs[shape].argmax()]]]


def test_the_flips_give_the_other_class_and_none_is_spare(model, sign_images):
    first, turned = model.predict(sign_images[5]), 0
    for other in set(model.classes) - {first.label}:
        contrast = model.intervene(first, None, versus=other).contrast
        flips = {flip.name: flip.value for flip in contrast.flips}

        def turns(names, flips=flips, other=other, trusts=(1,) if contrast.only_if_trusted else (1, None)):
            given = {name: flips[name] for name in names}
            return all(model.intervene(first, given, trust=trust).label == other for trust in trusts)

        if flips:
            turned += 1
            assert turns(flips)
            assert not any(map(turns, combinations(flips, len(flips) - 1)))
    assert turned >= 5
    itself = model.intervene(first, None, versus=first.label).contrast
    assert (itself.margin, itself.flips) == (0, [])


def test_the_command_and_mistakes(gcbm, exported, model, frozen_predictor, sign_images):
    command = "predict", exported("graph-cbm"), sign_images[0], "--versus"
    other = model.predict(sign_images[0]).classes[1].name
    assert "Speaks for" in gcbm(*command, other).out
    assert json.loads(gcbm(*command, other, "--json").out)["contrast"]["class"] == other
    assert "Did you mean 'stop'" in gcbm(*command, "stopp", code=2).err
    with pytest.raises(SettingsError, match="gcbm calibrate"):
        frozen_predictor.predict(sign_images[0], versus="stop")


def test_where_answers_count_for_nothing_the_flips_say_that_they_need_trust(model, sign_images):
    answer = model.predict(sign_images[5], versus=True, trust=0)
    flips = {flip.name: flip.value for flip in answer.contrast.flips}
    assert answer.contrast.only_if_trusted
    assert model.intervene(answer, flips, trust=1).label == answer.contrast.class_
