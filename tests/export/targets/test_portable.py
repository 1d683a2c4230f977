"""The portable graph, and the test image by which a deployment is checked."""

import json
import shutil
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import gcbm_serve
from export.graph import framing
from export.graph.composing import serialized
from export.graph.resizing import resized
from gcbm_serve import ExportError, ImageError, Predictor
from gcbm_serve.backends.cpu import CpuBackend
from gcbm_serve.backends.onnx_runtime import cpu_session
from gcbm_serve.images.preprocessing import Interpolation, Preprocessing
from gcbm_serve.images.regions import Region


def outputs_of(graph, images, **inputs):
    session = cpu_session(graph)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, {"image": images, **inputs}), strict=True))


@pytest.mark.parametrize("mode", ["shorter_side", "squash", "pad"])
@pytest.mark.parametrize("interpolation", get_args(Interpolation))
def test_resizing_gives_the_very_pixels_of_the_runtime(interpolation, mode):
    how = Preprocessing(
        size=27, resize=32, mode=mode, interpolation=interpolation, mean=[0.2, 0.5, 1], std=[1] * 3
    )
    session = cpu_session(serialized(framing.framing_graph(how)))

    @settings(max_examples=25)
    @given(st.integers(3, 300) | st.just(32), st.integers(3, 300) | st.just(32))
    def check(height, width):
        images = np.random.default_rng(0).integers(256, size=(2, height, width, 3), dtype=np.uint8)
        np.testing.assert_array_equal(session.run(None, {"image": images})[0], list(map(how, images)))

    check()


@pytest.mark.parametrize("margin", [0, 0.1, 0.25])
def test_a_region_gives_the_very_pixels_of_the_runtime_or_is_refused_as_there(margin):
    how = Preprocessing(size=16, resize=16, mode="pad", mean=[0.5] * 3, std=[1] * 3, roi_margin=margin)
    session = cpu_session(serialized(framing.framing_graph(how)))
    images = np.random.default_rng(0).integers(256, size=(2, 90, 300, 3), dtype=np.uint8)

    def boxes(low, high, widest, unit):
        corner, side = st.integers(low, high), st.integers(-1, widest)
        numbers = st.tuples(corner, corner, side, side)
        return numbers.map(lambda n: [edge / unit for edge in (n[0], n[1], n[0] + n[2], n[1] + n[3])])

    @settings(max_examples=150)
    @given(
        st.lists(boxes(-9, 70, 250, 1) | boxes(0, 6, 4, 10) | boxes(0, 50, 50, 100), min_size=1, max_size=2)
    )
    def check(rois):
        feeds = {"image": images, "roi": np.float32(rois)}
        try:
            expected = [how(Region(image, roi)) for image, roi in zip(images, rois * 2, strict=False)]
        except ImageError:
            with pytest.raises(Exception, match="A roi is empty, too thin, or mostly outside"):
                session.run(None, feeds)
        else:
            np.testing.assert_array_equal(session.run(None, feeds)[0], expected)

    check()


@pytest.mark.parametrize("name", ["frozen_bundle", "calibrated", "cascade_bundle"])
def test_it_answers_as_the_predictor(name, request, sign_images, tmp_path):
    bundle = request.getfixturevalue(name)
    graph, predictor = gcbm_serve.export(bundle, portable=tmp_path / "p.onnx"), Predictor.load(bundle)
    signs = [np.asarray(Image.open(file).resize((90, 70))) for file in sign_images[::5]]
    images = np.stack([*signs, np.zeros_like(signs[0])])
    override = np.where(np.array(predictor.concepts) == "red_border", 0.8, -1).astype(np.float32)[None]
    cases = [({}, None, None), ({"concept_override": override}, {"red_border": 0.8}, None)]
    if name == "calibrated":
        cases.insert(
            0, ({"concept_override": override, "trust": np.float32([0.6])}, {"red_border": 0.8}, 0.6)
        )
    reasons = set()
    for inputs, overrides, trust in cases:
        found = outputs_of(graph, images, **inputs)
        expected = predictor.predict_batch(list(images), overrides, trust=trust)
        reasons |= {one.review_reason for one in expected}
        assert found["label"].tolist() == [one.label for one in expected]
        assert found["needs_review"].tolist() == [one.needs_review for one in expected]
        assert found["class_probs"].max(1) == pytest.approx([one.confidence for one in expected], abs=1e-4)
        concepts = [[concept.probability for concept in one.concepts] for one in expected]
        np.testing.assert_allclose(found["concept_probs"], concepts, atol=1e-3)
        if predictor.manifest.calibration.is_fitted:
            assert found["novelty"] == pytest.approx([one.novelty for one in expected], abs=1e-4)
    assert ("novelty" in found) == (name != "frozen_bundle")
    if name == "calibrated":
        assert reasons == {None, "novel", "low_confidence", "disputed"}


def test_a_cascades_rows_come_from_both_stages(cascade_bundle, sign_images, tmp_path, monkeypatch):
    sizes, run = [], CpuBackend.run
    graph = gcbm_serve.export(cascade_bundle, portable=tmp_path / "p.onnx")
    monkeypatch.setattr(
        CpuBackend, "run", lambda self, pixels: sizes.append(len(pixels)) or run(self, pixels)
    )
    predictor = Predictor.load(cascade_bundle)
    images = np.stack([Image.open(file).resize((50, 40)) for file in sign_images])
    states = predictor.run(np.stack(list(map(predictor.manifest.preprocessing, images)))).state
    assert 0 < sizes[1] < sizes[0]
    np.testing.assert_allclose(outputs_of(graph, images)["state"], states, atol=1e-4)
    session = cpu_session(graph)
    alone = [session.run(["state"], {"image": image[None]})[0][0] for image in images]
    np.testing.assert_allclose(alone, states, atol=1e-4)


def test_a_graph_that_resizes_otherwise_is_refused(tiny_bundle, tmp_path, monkeypatch):
    def wrongly(images, how):
        return resized(images, how.model_copy(update={"interpolation": "nearest"}))

    monkeypatch.setattr(framing, "resized", wrongly)
    with pytest.raises(ExportError, match="differs from the bundle's"):
        gcbm_serve.export(tiny_bundle, portable=tmp_path / "p.onnx")
    assert not list(tmp_path.iterdir())


def test_what_cant_be_written_is_told_first(gcbm, tiny_bundle, tiny_run, tmp_path):
    (taken := tmp_path / "mine.onnx").write_text("mine")
    for words, cause in (
        ([tiny_run], "Say what to write"),
        ([tiny_run, "--out", tmp_path / "b", "--portable", taken], "already exists"),
        ([tiny_run, "--out", tmp_path / "b", "--triton", tmp_path / "b/t"], "would lie inside"),
        ([tiny_bundle, "--portable", tiny_bundle / "model.onnx", "--force"], "would lie inside"),
        ([tiny_bundle, "--portable", tmp_path], "ends in .onnx"),
        ([tiny_bundle, "--portable", tmp_path / "p.onnx", "--precision", "int8"], "--precision is for a run"),
    ):
        assert cause in gcbm("export", *words, code=2).err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_the_test_image_gives_the_expected_outputs_also_after_calibrating(exported, signs, tmp_path):
    bundle = shutil.copytree(exported("graph-cbm"), tmp_path / "bundle")
    (tmp_path / "few.csv").write_text("\n".join(signs.read_text().splitlines()[::3]))
    image, answers = np.asarray(Image.open(bundle / "example/image.png")), []
    assert image.shape[0] != image.shape[1]
    for _ in range(2):
        expected = json.loads((bundle / "example/expected.json").read_text())["outputs"]
        found = outputs_of(gcbm_serve.export(bundle, portable=tmp_path / "p.onnx", force=True), image[None])
        assert found.keys() == expected.keys()
        for name, (value,) in found.items():
            assert np.asarray(value).tolist() == pytest.approx(expected[name], abs=1e-4), name
        answers.append(expected["class_probs"])
        gcbm_serve.calibrate(bundle, tmp_path / "few.csv", images=signs.parent)
    assert answers[0] != answers[1]


def test_doctor_checks_the_test_image(exported, gcbm, tmp_path, monkeypatch):
    bundle, run = shutil.copytree(exported("graph-cbm"), tmp_path / "bundle"), CpuBackend.run

    def broken(code):
        findings = json.loads(gcbm("doctor", bundle, "--json", code=code).out)
        return [finding["subject"] for finding in findings if finding["status"] == "broken"]

    assert broken(code=0) == []
    with monkeypatch.context() as patch:
        patch.setattr(CpuBackend, "run", lambda self, pixels: run(self, 255 - pixels))
        assert broken(code=1) == ["cpu backend"]
    Image.open(bundle / "example/image.png").rotate(9).save(bundle / "example/image.png")
    assert "preprocessing" in broken(code=1)
    (bundle / "example/expected.json").write_text("{}")
    assert "its test image can't be read" in gcbm("doctor", bundle, code=2).err
