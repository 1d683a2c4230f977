"""Each answer says whether its image was blank, and no door takes a stack for its first frame."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import gcbm_serve
from gcbm_serve import ImageError, Predictor
from service.intake.decoding import FULL_SIDE, Decoder
from service.intake.settings import Limits
from tests.gcbm_serve.batch.jobs import column, rows_of
from tests.gcbm_serve.images.test_declared import WIDE, tiff
from tests.gcbm_serve.images.test_decoding import saved
from tests.gcbm_serve.images.test_stacks import FRAMES, SLICES

BLANKS = [saved(Image.new("RGB", (64, 40), "white"), "JPEG"), tiff(WIDE * 16, "u2")]


def test_each_answer_for_a_blank_is_marked_and_stays_so_when_corrected(predictor, client, image):
    files, expected, said = [*BLANKS, image, BLANKS[0]], [True, True, False, True], {predictor.concepts[0]: 1}
    assert [one.blank for one in predictor.predict_batch(files, [said, None, None, None])] == expected
    for file, blank in zip(files, expected, strict=True):
        answer, served = predictor.predict(file, said), client.post("/predict", content=file).json()
        corrected = client.post("/intervene", json={"state": answer.state, "overrides": said}).json()
        marks = (
            answer.blank,
            served["blank"],
            corrected["blank"],
            predictor.intervene(served["state"], None).blank,
        )
        assert marks == (blank,) * 4


def test_the_command_says_so_for_each(gcbm, tiny_bundle, sign_images, tmp_path):
    (blank := tmp_path / "blank.tif").write_bytes(BLANKS[1])
    assert gcbm("predict", tiny_bundle, blank, sign_images[0], blank).out.count("nearly one colour") == 2


def test_a_model_without_a_choice_refuses_a_stack(predictor, client, refusal):
    with pytest.raises(ImageError, match="holds 5 frames"):
        predictor.predict(FRAMES["dicom"])
    assert "holds 5 frames" in refusal(client.post("/predict", content=FRAMES["gif"]), 422, "invalid_image")


def test_a_model_with_a_choice_reads_a_stack_alike_at_each_door(tiny_bundle, tmp_path):
    file = shutil.copytree(tiny_bundle, tmp_path / "bundle") / "manifest.json"
    manifest = json.loads(file.read_text())
    manifest["preprocessing"]["stack"] = "max"
    file.write_text(json.dumps(manifest))
    model, merged = Predictor.load(file.parent), SLICES.max(0).astype("u1")
    expected, decoder = model.predict(merged), Decoder(model.manifest.preprocessing, Limits())
    (tmp_path / "stacks").mkdir()
    for name in ("pages", "16-bit slices", "dicom", "gif", "webp"):
        (tmp_path / "stacks" / f"{name}.tif").write_bytes(FRAMES[name])
        assert model.predict(FRAMES[name]) == expected
        assert np.array_equal(decoder.framed(FRAMES[name])[0], model.manifest.preprocessing(merged))
        assert decoder.shown(FRAMES[name], FULL_SIDE) == decoder.shown(tiff(merged, "u1"), FULL_SIDE)
    gcbm_serve.score(file.parent, tmp_path / "stacks", out := str(tmp_path / "out.parquet"))
    assert column(rows_of(out), "confidence") == pytest.approx([expected.confidence] * 5, abs=1e-4)
