"""Answers as evidence."""

import csv
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from gcbm_serve.inference.weighing import Weigher

import gcbm_serve
from gcbm_serve import Predictor, SettingsError
from training.demo.signs import label_of


@pytest.fixture(scope="module")
def model(calibrated):
    return Predictor.load(calibrated)


@pytest.fixture(scope="module")
def rows(signs):
    return list(csv.DictReader(signs.read_text().splitlines()))


def described(row):
    return {name: row[name] for name in ("shape", "colour", "red_border", "symbol")}


def test_at_a_trust_of_1_an_equipped_bundle_answers_as_before(
    frozen_bundle, frozen_predictor, signs, sign_images, tmp_path
):
    gcbm_serve.calibrate(shutil.copytree(frozen_bundle, tmp_path / "bundle"), signs)
    model = Predictor.load(tmp_path / "bundle")
    for image in sign_images[::40]:
        before, after = (
            each.predict(image, {"shape": "square"}, trust=1) for each in (frozen_predictor, model)
        )
        assert (after.label, after.state, after.label_if_trusted) == (before.label, before.state, None)
        assert after.logit == pytest.approx(before.logit, abs=1e-5)
        assert [c.probability for c in after.concepts] == pytest.approx(
            [c.probability for c in before.concepts]
        )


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


def test_a_released_bundle_says_how_to_be_equipped(frozen_predictor, sign_images):
    assert frozen_predictor.predict(sign_images[0], {"shape": "square"}).trust == 1
    with pytest.raises(SettingsError, match="gcbm calibrate"):
        frozen_predictor.predict(sign_images[0], {"shape": "square"}, trust="auto")


def test_the_command_takes_it(gcbm, model, calibrated, sign_images):
    said = gcbm("predict", calibrated, sign_images[0], "--set", "shape=square", "--trust", 0.4, "--json").out
    assert json.loads(said)["logit"] == model.predict(sign_images[0], {"shape": "square"}, trust=0.4).logit


def test_answers_teach_which_questions_are_hard(calibrated, rows, sign_images, tmp_path):
    rng, bundle = np.random.default_rng(0), shutil.copytree(calibrated, tmp_path / "bundle")
    with (tmp_path / "answers.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["label", *described(rows[0])])
        writer.writeheader()
        writer.writerows(
            {**described(row), "label": row["label"], "colour": rng.choice(rows)["colour"]} for row in rows
        )
    reliability = gcbm_serve.calibrate(bundle, answers=tmp_path / "answers.csv")["reliability"]
    assert reliability["colour"] < 0.6 < 0.9 < reliability["shape"]

    def kept_right(model):
        answers = model.predict_batch(sign_images[::4], {"colour": "yellow"})
        return sum(one.label == label_of(image) for one, image in zip(answers, sign_images[::4], strict=True))

    assert kept_right(Predictor.load(bundle)) > kept_right(Predictor.load(calibrated))


@pytest.mark.parametrize("trust", [0.9, -1])
def test_contradicting_what_is_certain_gives_probabilities(model, trust):
    """Class probabilities may sum to a hair over 1, which must not push a concept past 0 or 1."""
    manifest, random = model.manifest, np.random.default_rng(0)
    classes, concepts = len(manifest.classes), len(manifest.concepts)
    certain = (random.random((500, concepts)) < 0.5).astype(np.float32)
    plain = SimpleNamespace(
        class_logits=random.normal(0, 20, (500, classes)).astype(np.float32), concept_probs=certain
    )
    override = np.where(np.eye(concepts)[random.integers(concepts, size=500)], 1 - certain, np.float32(-1))
    verdict = Weigher(manifest, manifest.weighing, 1).judge(plain, override, np.full(500, trust, np.float32))
    for probs in (verdict.expected, verdict.believed[override >= 0]):
        assert ((probs >= 0) & (probs <= 1)).all()
