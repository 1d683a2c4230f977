"""Answers as evidence."""

import csv
import json
import shutil

import numpy as np
import pytest

import gcbm_serve
from export.checks.fidelity import random_overrides
from gcbm_serve import Predictor, SettingsError
from gcbm_serve.bundle.manifest import Edge
from gcbm_serve.decision.outlook import Answers, Outlook
from gcbm_serve.decision.rule import Rule
from gcbm_serve.records.contract import Outputs, log_softmax
from gcbm_serve.records.overrides import parse_overrides
from gcbm_serve.records.trust import TrackRecord, trust_input


@pytest.fixture(scope="module")
def model(calibrated):
    return Predictor.load(calibrated)


@pytest.fixture(scope="module")
def rows(signs):
    return list(csv.DictReader(signs.read_text().splitlines()))


def described(row):
    return {name: row[name] for name in ("shape", "colour", "red_border", "symbol")}


@pytest.mark.parametrize("trust", [1, 0.8, 0.3, 0])
def test_it_is_the_formula_of_the_manual(model, sign_images, trust):
    manifest = model.manifest.model_copy(update={"edges": ()})
    rule, group = Rule(manifest, model.explainer.head), manifest.positions(manifest.group_by_name["shape"])
    plain = rule(model.run(np.stack([manifest.preprocessing(one) for one in sign_images[:9]])).state)
    table, image = rule.terms.table[:, group], rule.terms.reading(plain.concept_probs).present[:, group]
    answer = trust * np.eye(len(group))[2] / (rule.terms.shares @ table)[2] + 1 - trust
    expected = plain.class_logits / manifest.temperature + np.log(
        (image * answer) @ table.T / (image @ table.T)
    )
    found = rule.apply(plain, parse_overrides({manifest.concepts[group[2]]: 1}, manifest)[None], trust)
    np.testing.assert_allclose(
        found.class_log_probs(manifest.temperature), log_softmax(expected, 1), atol=1e-3
    )


@pytest.mark.parametrize("trust", [1, 0.6, "auto"])
def test_the_outlook_is_what_each_answer_would_give(model, sign_images, trust):
    edge = Edge(source="red_border", target="colour::red", weight=2, layer=0)
    weighing = model.manifest.weighing.model_copy(update={"to_concepts": 1, "to_class": 1})
    manifest = model.manifest.model_copy(
        update={"edges": (edge, *model.manifest.edges), "weighing": weighing}
    )
    rule, by = Rule(manifest, model.explainer.head), TrackRecord(odds={"shape": 5})
    plain = rule(model.run(manifest.preprocessing(sign_images[0])[None]).state)
    given = parse_overrides({"shape": "square", "colour::red": 0.7, "symbol": "bar"}, manifest)
    answers = Answers.every(rule)
    foreseen = Outlook(rule, plain, given, rule.speaker(trust_input(trust), by)).after(answers)
    for at in range(len(answers.concept)):
        found = rule.apply(plain, answers.take([at]).over(given, rule)[None], trust, by)
        np.testing.assert_allclose(foreseen.logits[at], found.class_logits[0], atol=1e-3)
        np.testing.assert_allclose(
            foreseen.logits_if_trusted[at], found.class_logits_if_trusted[0], atol=1e-3
        )


def test_a_trust_of_1_is_the_limit(model, sign_images):
    nearly, wholly = (model.predict(sign_images[0], {"shape": "square"}, trust=one) for one in (0.99999, 1))
    assert (nearly.label, nearly.confidence) == (wholly.label, pytest.approx(wholly.confidence, abs=0.01))


@pytest.mark.parametrize("trust", [0, 0.5, 0.95, "auto"])
def test_contributions_add_up_and_an_answer_keeps_its_value(model, sign_images, trust):
    for image in sign_images[::40]:
        answer = model.predict(image, {"shape": "square", "red_border": 0.8}, trust=trust)
        assert answer.bias + sum(c.contribution for c in answer.concepts) == pytest.approx(
            answer.logit, abs=1e-3
        )
        assert (answer.concept("shape::square").probability, answer.concept("red_border").probability) == (
            1,
            0.8,
        )


def test_without_trust_an_answer_changes_no_class(model, sign_images):
    plain, ignored = (model.predict(sign_images[0], given, trust=0) for given in (None, {"shape": "square"}))
    assert (ignored.label, ignored.confidence) == (plain.label, pytest.approx(plain.confidence, abs=1e-4))


def test_nobody_is_overruled_silently(model, sign_images):
    overruled = 0
    for image in sign_images[::5]:
        weighed, at_word = (model.predict(image, {"shape": "octagon"}, trust=trust) for trust in (0.3, 1))
        differs = weighed.label != at_word.label
        assert weighed.label_if_trusted == (at_word.label if differs else None)
        assert (weighed.review_reason == "disputed") == differs
        overruled += differs and weighed.concept("shape::octagon").disputed
    assert overruled


def test_a_whole_description_is_believed_against_the_image(model, rows, signs):
    pairs = zip(rows[:40], rows[3:], strict=False)
    followed = [model.predict(signs.parent / a["path"], described(b)).label == b["label"] for a, b in pairs]
    assert np.mean(followed) >= 0.8


def test_nothing_is_worth_checking_once_all_is_answered(model, rows, signs):
    image = signs.parent / rows[0]["path"]
    assert model.predict(image, described(rows[0]), suggest=2).worth_checking is False
    assert any(model.predict(signs.parent / row["path"], suggest=2).worth_checking for row in rows[:10])


@pytest.mark.parametrize("trust", [-0.1, 1.5, "often", float("nan"), True])
def test_a_bad_trust_is_named(model, sign_images, trust):
    with pytest.raises(SettingsError, match="trust"):
        model.predict(sign_images[0], {"shape": "square"}, trust=trust)


def test_a_released_bundle_takes_answers_at_their_word_until_it_is_calibrated(
    frozen_bundle, frozen_predictor, signs, sign_images, tmp_path
):
    gcbm_serve.calibrate(shutil.copytree(frozen_bundle, tmp_path / "bundle"), signs)
    asked = sign_images[0], {"shape": "square"}
    before, after = (one.predict(*asked) for one in (frozen_predictor, Predictor.load(tmp_path / "bundle")))
    assert (before.trust, before.state) == (1, after.state)
    assert max(after.trust, frozen_predictor.predict(*asked, trust="auto").trust) < 1


def test_the_command_takes_it(gcbm, model, calibrated, sign_images):
    said = gcbm("predict", calibrated, sign_images[0], "--set", "shape=square", "--trust", 0.4, "--json").out
    assert json.loads(said)["logit"] == model.predict(sign_images[0], {"shape": "square"}, trust=0.4).logit


@pytest.mark.parametrize("trust", [1, 0.9, "auto"])
def test_contradicting_what_is_certain_gives_probabilities(model, trust):
    manifest, random = model.manifest, np.random.default_rng(0)
    classes, concepts = len(manifest.classes), len(manifest.concepts)
    certain = (random.random((500, concepts)) < 0.5).astype(np.float32)
    plain = Outputs(random.normal(0, 50, (500, classes)).astype(np.float32), certain, np.zeros((500, 1)))
    found = model.explainer.rule.apply(plain, random_overrides(manifest, 500, random), trust)
    assert found.is_finite()
    assert ((found.concept_probs >= 0) & (found.concept_probs <= 1 + 1e-6)).all()


def test_a_description_of_one_class_is_believed_however_sure_the_image_is(model, rows):
    manifest, (seen, said) = model.manifest, (rows[0], rows[1])
    probs, override = (parse_overrides(described(row), manifest)[None].clip(min=0) for row in (seen, said))
    terms = model.explainer.rule.terms
    logits = manifest.temperature * terms.log_fit(terms.reading(probs)).sum(-1)
    found = model.explainer.rule.apply(Outputs(logits, probs, probs), override, "auto")
    assert [manifest.classes[at] for at in (logits.argmax(), *found.labels)] == [seen["label"], said["label"]]
