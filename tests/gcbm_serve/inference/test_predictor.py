import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import gcbm_serve
from gcbm_serve import Predictor
from gcbm_serve.records.state import encode_state


def probabilities(prediction):
    return np.array([concept.probability for concept in prediction.concepts])


def test_every_kind_of_image_gives_the_same_answer(predictor, sign_images):
    path = sign_images[0]
    image = Image.open(path)
    answers = [
        predictor.predict(source) for source in (path, str(path), path.read_bytes(), image, np.array(image))
    ]
    assert all(answer == answers[0] for answer in answers)


def test_contributions_and_bias_add_up_to_the_logit(predictor, sign_images):
    for prediction in predictor.predict_batch(sign_images[:10], {"symbol": "bar"}):
        total = prediction.bias + sum(concept.contribution for concept in prediction.concepts)
        assert total == pytest.approx(prediction.logit, abs=1e-4)
        assert (prediction.classes[0].name, prediction.classes[0].probability) == (
            prediction.label,
            prediction.confidence,
        )


def test_intervene_equals_predict_and_never_accumulates(predictor, sign_images):
    first = predictor.predict(sign_images[0])
    second = predictor.intervene(first, {"shape": "triangle"})
    assert second == predictor.predict(sign_images[0], {"shape": "triangle"})
    assert predictor.intervene(second.state, {"red_border": 1}) == predictor.intervene(
        first, {"red_border": 1}
    )
    np.testing.assert_allclose(
        probabilities(predictor.intervene(second, {})), probabilities(first), atol=1e-6
    )


def test_an_override_is_reported_as_given_and_its_group_shares_the_rest(predictor, sign_images):
    prediction = predictor.predict(sign_images[0], {"shape::square": 0.8})
    assert [(c.name, c.probability) for c in prediction.concepts if c.overridden] == [("shape::square", 0.8)]
    assert sum(c.probability for c in prediction.concepts if c.name.startswith("shape::")) == pytest.approx(1)


def test_propagated_lists_the_other_concepts_that_moved(predictor, sign_images):
    first = predictor.predict(sign_images[0])
    second = predictor.intervene(first, {"shape": "triangle"})
    assert first.propagated == []
    assert any(change.name.startswith("colour::") for change in second.propagated)
    for change in second.propagated:
        assert not second.concept(change.name).overridden
        assert change.before == pytest.approx(first.concept(change.name).probability, abs=1e-6)
        assert change.after == second.concept(change.name).probability


def test_a_suggestion_is_scored_by_the_expected_change(predictor, sign_images):
    first = predictor.predict(sign_images[3], suggest=9, top_k=10, trust=1)

    def probs(prediction):
        return np.array([c.probability for c in sorted(prediction.classes, key=lambda c: c.name)])

    values = ("arrow", "bar", "cross", "none")
    afters = np.array([probs(predictor.intervene(first, {"symbol": v}, top_k=10, trust=1)) for v in values])
    chances = np.linalg.lstsq(afters.T, probs(first), rcond=None)[0]  # On average, an answer changes nothing.
    expected = chances @ (afters * np.log(afters / probs(first))).sum(1)
    scores = {suggestion.name: suggestion.score for suggestion in first.suggestions}
    assert scores["symbol"] == pytest.approx(expected, rel=0.02)
    assert list(scores.values()) == sorted(scores.values(), reverse=True)


def test_what_is_answered_is_not_suggested(predictor, sign_images):
    answers = {"shape::circle": True, "colour": "red", "red_border": False}
    assert [s.name for s in predictor.predict(sign_images[0], answers, suggest=9).suggestions] == ["symbol"]
    assert predictor.predict(sign_images[0], answers | {"symbol": "bar"}, suggest=9).suggestions == []


def test_each_image_of_a_batch_gets_its_own_overrides(predictor, sign_images):
    images = sign_images[:40]
    overrides = [{"red_border": number / 40} if number % 3 else None for number in range(40)]
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(predictor.predict, images, overrides))
    for ours, theirs in zip(predictor.predict_batch(iter(images), overrides), alone, strict=True):
        np.testing.assert_allclose(probabilities(ours), probabilities(theirs), atol=1e-5)
    assert predictor.predict_batch([]) == []


def test_bad_calls_name_the_cause(predictor, sign_images, tiny_bundle):
    with pytest.raises(gcbm_serve.ImageError, match="Image 2 of 2"):
        predictor.predict_batch([sign_images[0], b"not an image"])
    for single in (str(sign_images[0]), np.zeros((9, 9, 3), np.uint8)):
        with pytest.raises(gcbm_serve.ImageError, match="list of images"):
            predictor.predict_batch(single)
    with pytest.raises(gcbm_serve.OverrideError, match="2 images but 1"):
        predictor.predict_batch(sign_images[:2], [{}])
    with pytest.raises(gcbm_serve.SettingsError, match="top_k"):
        predictor.predict(sign_images[0], top_k=0)
    with pytest.raises(gcbm_serve.BackendError, match="no backend 'tpu'"):
        Predictor.load(tiny_bundle, "tpu")


def test_bad_states_name_the_cause(predictor, sign_images):
    token, size = predictor.predict(sign_images[0]).state, predictor.manifest.state_size
    flipped = token[:30] + ("A" if token[30] != "A" else "B") + token[31:]
    for state, message in [
        ("", "not a state"),
        (None, "not a state"),
        (token[:-9], "damaged"),
        (flipped, "damaged"),
        (token.replace("v1", "v2", 1), "format 2"),
        (encode_state(np.zeros(size, np.float32), "0123abcd"), "another model"),
        (encode_state(np.full(size, np.nan, np.float32), predictor.model_id), "no image gives"),
    ]:
        with pytest.raises(gcbm_serve.StateError, match=message):
            predictor.intervene(state, {})


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "head.onnx").unlink(), "head.onnx is missing"),
        (lambda folder: (folder / "model.onnx").write_bytes(b"x"), "model.onnx doesn't match its hash"),
        (lambda folder: (folder / "manifest.json").write_text("{"), "can't be read"),
        (lambda folder: (folder / "manifest.json").write_text("[]"), "no valid format_version"),
        (lambda folder: edit_manifest(folder, format_version=99, classes=None), "newer than this release"),
        (lambda folder: edit_manifest(folder, classes=None), "classes"),
        (lambda folder: edit_manifest(folder, classes=["a", "b"]), "is for other classes"),
        (lambda folder: edit_manifest(folder, files={}), "doesn't match its hash"),
        (shutil.rmtree, "not a bundle or a run"),
    ],
)
def test_a_damaged_bundle_is_refused(tiny_bundle, tmp_path, damage, message):
    damage(shutil.copytree(tiny_bundle, tmp_path / "bundle"))
    with pytest.raises(gcbm_serve.ArtifactError, match=message):
        Predictor.load(tmp_path / "bundle")


def test_with_no_weighing_to_tell_it_the_graph_shows_that_the_classes_are_wrong(frozen_bundle, tmp_path):
    edit_manifest(shutil.copytree(frozen_bundle, tmp_path / "bundle"), classes=["a", "b"])
    with pytest.raises(gcbm_serve.ArtifactError, match="doesn't describe"):
        Predictor.load(tmp_path / "bundle")


def test_unknown_manifest_fields_are_ignored(tiny_bundle, tmp_path, predictor):
    edit_manifest(shutil.copytree(tiny_bundle, tmp_path / "bundle"), from_the_future=1)
    assert Predictor.load(tmp_path / "bundle").manifest == predictor.manifest


def test_a_run_answers_as_its_bundle_does(tiny_run, predictor, sign_images):
    (ours,), (exported,) = (
        one.predict_batch(sign_images[:1]) for one in (Predictor.load(tiny_run), predictor)
    )
    assert (ours.label, ours.confidence) == (exported.label, pytest.approx(exported.confidence, abs=1e-4))
