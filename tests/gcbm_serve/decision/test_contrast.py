"""`versus`: the lines are true of the classes, and the advice doesn't go in circles."""

import json
import shutil
from itertools import product

import numpy as np
import pytest

import gcbm_serve
from gcbm_serve import Predictor
from gcbm_serve.decision import contrast as contrasting
from gcbm_serve.decision.outlook import Outlook
from gcbm_serve.decision.suggestions import suggest
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Outputs
from gcbm_serve.records.packed import Packed
from gcbm_serve.records.trust import NEWCOMER, trust_input
from gcbm_serve.records.weighing import Weighing
from tests.gcbm_serve.decision import properties
from tests.gcbm_serve.decision.by_hand import rule_on
from training.demo.signs import SIGNS
from training.runs.run import open_run


@pytest.fixture(scope="module")
def firsts(predictor, sign_images):
    return predictor.predict_batch(sign_images[::13])


@pytest.fixture(scope="module")
def leaning(tiny_bundle, tmp_path_factory):
    bundle = shutil.copytree(tiny_bundle, tmp_path_factory.mktemp("leaning") / "bundle")
    file = bundle / "manifest.json"
    manifest = json.loads(file.read_text())
    figures = {"target_sensitivity": 0.9, "images": 9, "sensitivity": 0.9, "specificity": 0.5}
    manifest["triage"]["rule"] = [{"position": 0, "name": manifest["classes"][0], "offset": 3, **figures}]
    file.write_text(json.dumps(manifest))
    return Predictor.load(bundle)


@pytest.mark.parametrize("check", properties.ALL)
@pytest.mark.parametrize("kind", ["predictor", "leaning", "frozen_predictor"])
def test_the_properties_hold(check, kind, sign_images, request):
    model = request.getfixturevalue(kind)
    check(model, model.predict_batch(sign_images[::23]), np.random.default_rng(1))


@pytest.mark.parametrize("trust", properties.TRUSTS)
def test_an_answer_favours_the_class_that_has_it(predictor, firsts, trust):
    judged = 0
    for first, symbol in zip(firsts, ["arrow", "bar", "cross", "none"] * 4, strict=False):
        answer = predictor.intervene(first, {"symbol": symbol}, trust=trust, versus=True)
        (line,) = (one for one in answer.contrast.groups if one.name == "symbol")
        ours, theirs = (SIGNS[name].symbol == symbol for name in (answer.label, answer.contrast.class_))
        assert (line.present, line.answered) == ([f"symbol::{symbol}"], True)
        if ours == theirs:
            assert abs(line.contribution) < 0.5
        else:
            assert (line.contribution > 0) == ours
            judged += 1
    assert judged


def test_a_flip_is_true_of_the_other_class_and_following_it_ends_the_advice(predictor, firsts):
    advised = 0
    for first in firsts:
        contrast = predictor.intervene(first, None, versus=True).contrast
        flips = {flip.name: flip.value for flip in contrast.flips}
        assert flips.items() <= SIGNS[contrast.class_]._asdict().items()
        assert not predictor.intervene(first, flips, versus=contrast.class_).contrast.flips
        advised += bool(flips)
    assert advised > len(firsts) / 2


def test_the_pulls_explain_the_label_that_a_target_gave(leaning, sign_images):
    moved = [one for one in leaning.predict_batch(sign_images[::5], versus=True) if one.by_rule]
    assert moved
    for answer in moved:
        by_hand = leaning.explainer.head(leaning.explainer.state_of(answer.state).reshape(1, -1))
        assert answer.logit == pytest.approx(by_hand.class_logits[0, 0], abs=1e-4)
        assert (answer.contrast.class_, answer.contrast.margin < 0) == (answer.classes[0].name, True)


def test_training_for_the_rule_leaves_less_outside_the_concepts(
    predictor, signs, sign_images, tiny_run, tmp_path
):
    settings = open_run(tiny_run).index.settings.model_dump(exclude={"data"}) | {"remainder_weight": 0}
    run = gcbm_serve.train(signs, tmp_path / "run", **settings)
    plain = Predictor.load(gcbm_serve.export(run, tmp_path / "bundle"))

    def outside(model):
        contrasts = [one.contrast for one in model.predict_batch(sign_images[::4], versus=True)]
        return sum(abs(one.remainder) for one in contrasts) / sum(one.margin for one in contrasts)

    assert outside(predictor) < outside(plain)


@pytest.mark.parametrize("trust", [1, 0.8, "auto"])
def test_a_group_whose_values_can_hold_together(trust):
    """Any pattern that could change the class makes it worth checking, and an answered part shows so."""
    rng, schema = np.random.default_rng(0), ConceptSchema.from_names([f"margin::{n}" for n in "abcde"])
    weighing = Weighing(profiles=Packed.of(rng.normal(0, 1.5, (2, 5))), weights=Packed.of([0.7]))
    rule, patterns = (
        rule_on(lambda _: None, schema, ("x", "y"), weighing),
        np.float32([*product((0, 1), repeat=5)]),
    )
    speaker, turned = rule.speaker(trust_input(trust), NEWCOMER), 0
    for lead in np.linspace(1, 7, 40):
        probs = rng.random((1, 5), np.float32)
        plain = Outputs(np.float32([[lead, 0]]), probs, probs)
        could = rule.apply(plain.take([0] * 32), patterns, trust).labels.any()
        assert suggest(Outlook(rule, plain, np.full(5, -1, np.float32), speaker))[0].worthwhile >= could
        turned += could
    assert 0 < turned < 40
    outlook = Outlook(rule, plain, np.float32([1, 0, -1, -1, -1]), speaker)
    (line,) = contrasting.contrast(outlook, True).groups
    assert (line.answered, line.given) == (False, {"margin::a": True, "margin::b": False})
    assert suggest(outlook)[0].concepts == ["margin::c", "margin::d", "margin::e"]


def test_the_command_and_mistakes(gcbm, tiny_bundle, predictor, sign_images):
    command, first = ("predict", tiny_bundle, sign_images[0], "--versus"), predictor.predict(sign_images[0])
    other = first.classes[1].name
    assert "the image, outside the concepts" in gcbm(*command, other).out
    assert json.loads(gcbm(*command, other, "--json").out)["contrast"]["class"] == other
    assert "Did you mean 'stop'" in gcbm(*command, "stopp", code=2).err
    itself = predictor.intervene(first, None, versus=first.label).contrast
    assert (itself.margin, itself.flips) == (0, [])


def test_where_answers_count_for_nothing_the_flips_say_that_they_need_trust(predictor, sign_images):
    answer = predictor.predict(sign_images[5], versus=True, trust=0)
    flips = {flip.name: flip.value for flip in answer.contrast.flips}
    assert answer.contrast.only_if_trusted
    assert predictor.intervene(answer, flips, trust=1).label == answer.contrast.class_
    again = predictor.intervene(answer, flips, versus=answer.contrast.class_, trust=0).contrast
    assert (again.flips, again.only_if_trusted) == ([], True)
