"""`predict_batch` as a pipeline. The tests hold a stage shut, so none depends on timing."""

import copy
import pickle
import threading

import pytest
from PIL import Image

from gcbm_serve import ImageError, Prediction, Predictor
from gcbm_serve.images import batches
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.inference import explainer, feeding

PATIENCE = 60


@pytest.fixture
def model(exported):
    return Predictor.load(exported("graph-cbm"), threads=2)


def assert_alike(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert (one.label, one.review_reason, one.trust) == (
            other.label,
            other.review_reason,
            pytest.approx(other.trust),
        )
        for part in ("concepts", "classes", "suggestions"):
            assert [item.name for item in getattr(one, part)] == [item.name for item in getattr(other, part)]
        assert [c.probability for c in one.concepts] == pytest.approx(
            [c.probability for c in other.concepts], abs=1e-5
        )
        assert {change.name for change in one.propagated} == {change.name for change in other.propagated}


def test_decoding_runs_ahead_of_the_encoder_and_that_ahead_of_explaining(model, sign_images, monkeypatch):
    decoded, passes = threading.Semaphore(0), threading.Semaphore(0)
    framed, run, describe = Preprocessing.framed, model.run, explainer.describe
    awaited = {"images": 2 * model.batch_size, "passes": 2}

    def running(pixels):
        assert all(decoded.acquire(timeout=PATIENCE) for _ in range(awaited.pop("images", 0)))
        passes.release()
        return run(pixels)

    def describing(*arguments):
        assert all(passes.acquire(timeout=PATIENCE) for _ in range(awaited.pop("passes", 0)))
        return describe(*arguments)

    monkeypatch.setattr(Preprocessing, "framed", lambda *given: (framed(*given), decoded.release())[0])
    monkeypatch.setattr(model, "run", running)
    monkeypatch.setattr(explainer, "describe", describing)
    assert len(model.predict_batch(sign_images[:12])) == 12


def test_a_batch_is_explained_as_each_image_is(model, sign_images):
    model.batch_size, images = 16, sign_images[::25]
    overrides = [None, {"shape": "square"}, {"red_border": 0.8}, {}] * 2
    expected = [model.predict(*pair, suggest=1) for pair in zip(images, overrides, strict=True)]
    assert_alike(model.predict_batch(images, overrides, suggest=1), expected)
    assert model.predict_batch([]) == []


def test_a_long_list_is_decoded_in_other_processes_from_the_present_folder(model, sign_images, monkeypatch):
    monkeypatch.setattr(feeding, "_WORTH_A_PROCESS", 4)
    expected = [model.predict(image) for image in sign_images[:6]]
    assert_alike(model.predict_batch(sign_images[:6]), expected)
    monkeypatch.setattr(Preprocessing, "framed", None)
    monkeypatch.chdir(sign_images[0].parent)
    names = [image.name for image in sign_images[:6]]
    assert_alike(model.predict_batch(names), expected)
    with pytest.raises(ImageError, match=r"Image 7 of 8: Can't read .*gone\.jpg"):
        model.predict_batch([*names, "gone.jpg", "lost.jpg"])
    assert batches._idle


def test_one_opened_picture_may_stand_for_every_image(model, sign_images):
    assert_alike(model.predict_batch([Image.open(sign_images[0])] * 8), [model.predict(sign_images[0])] * 8)


def test_concepts_that_are_made_when_read_are_a_list_all_the_same(model, sign_images):
    def fresh():
        return model.predict(sign_images[0], {"red_border": 0.8})

    parsed = Prediction.model_validate_json(fresh().model_dump_json())
    assert parsed == fresh() == pickle.loads(pickle.dumps(fresh())) == copy.deepcopy(fresh())
    assert fresh().concepts[1:3] + parsed.concepts[:1] == [*parsed.concepts[1:3], parsed.concepts[0]]
    assert fresh().model_dump() == parsed.model_dump()
    assert repr(fresh().concepts) == repr(parsed.concepts)
