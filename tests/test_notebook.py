"""Frames, tensors, a user's own encoder, similar cases, and the example notebook."""

import shutil
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from nbclient import NotebookClient
from PIL import Image
from torch import nn
from torchvision.transforms import v2

import gcbm_serve
from gcbm_serve import DataError, EncoderError, ImageError, OverrideError, Predictor, SettingsError
from training.encoders import load_encoder
from training.encoders.own import captured
from training.runs.run import open_run

QUICKLY = {"epochs": 3, "calibration_folds": 0, "layer": {"hidden_size": 16}}
TO_TENSOR = [
    v2.ToImage(),
    v2.ToDtype(torch.float32, scale=True),
    v2.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.25]),
]


@pytest.fixture(params=[pd, pl], ids=["pandas", "polars"])
def frame(request, signs, monkeypatch):
    monkeypatch.chdir(signs.parent)
    return request.param.read_csv(signs)


def test_a_frame_trains_as_its_table_does(frame, signs, tiny_encoder, tmp_path, monkeypatch):
    epochs = []
    run = gcbm_serve.train(frame, tmp_path / "run", encoder=tiny_encoder, on_epoch=epochs.append, **QUICKLY)
    plain = gcbm_serve.train(signs, tmp_path / "plain", encoder=tiny_encoder, **QUICKLY)
    assert open_run(run).index.model_id == open_run(plain).index.model_id
    assert [one["epoch"] for one in epochs] == [1, 2, 3]
    assert min(one["validation_loss"] for one in epochs) == pytest.approx(
        open_run(run).index.selection.validation_loss
    )
    monkeypatch.chdir(tmp_path)
    report = gcbm_serve.evaluate(run)
    assert f"{report['class_accuracy']:.1%}" in report._repr_html_()
    assert f"{report['class_accuracy']:.1%}" in run._repr_html_()


def test_a_frame_predicts_and_its_rows_correct(frame, predictor, sign_images):
    library = "pandas" if isinstance(frame, pd.DataFrame) else "polars"
    answers = predictor.predict_batch(frame[:3])
    assert answers == predictor.predict_batch(sign_images[:3]) == predictor.predict_batch(frame["path"][:3])
    told = predictor.predict_batch(frame[:3], frame[:3], trust=1)
    assert told[1].label == predictor.intervene(answers[1], frame[1:2], trust=1).label == "no entry"
    wide, tidy = (gcbm_serve.to_frame(told, by, library) for by in ("image", "concept"))
    assert (type(wide), wide["shape::circle"].to_list()) == (type(frame), [0, 1, 1])
    assert (len(tidy), tidy["overridden"].all()) == (3 * len(predictor.concepts), True)


def test_nan_is_no_answer_and_a_bad_row_is_named(predictor, sign_images):
    row = pd.Series(
        {"path": "x.jpg", "label": "stop", "shape": "circle", "colour": np.nan, "red_border": pd.NA}
    )
    assert predictor.predict(sign_images[0], row) == predictor.predict(sign_images[0], {"shape": "circle"})
    with pytest.raises(OverrideError, match="no concept or group named 'colur'"):
        predictor.predict(sign_images[0], pd.Series({"shape": "circle", "colur": "red"}))
    with pytest.raises(OverrideError, match=r"row at position 1: .* no value 'round'"):
        predictor.predict_batch(sign_images[:2], pd.DataFrame({"shape": ["circle", "round"]}))
    with pytest.raises(DataError, match="no column of image paths"):
        predictor.predict_batch(pd.DataFrame({"a": [1], "b": [2]}))


def test_tensors_are_images(predictor, sign_images):
    image = Image.open(sign_images[0])
    expected, tensor = predictor.predict(image), v2.functional.to_image(image)
    assert predictor.predict(tensor) == predictor.predict(tensor / 255) == expected
    assert predictor.predict_batch(torch.stack([tensor] * 2))[1].confidence == pytest.approx(
        expected.confidence
    )
    assert predictor.predict_batch(pd.DataFrame({"photo": pd.Series([np.asarray(image)])})) == [expected]
    with pytest.raises(ImageError, match="seems normalised"):
        predictor.predict(v2.Compose(TO_TENSOR)(image))


def test_a_prediction_draws_its_names_as_text(predictor, sign_images):
    answer = predictor.predict(sign_images[0], {"shape": "circle"}).model_copy(update={"label": "<b>x"})
    assert "&lt;b&gt;x" in answer._repr_html_()
    assert "shape::circle (set)" in answer._repr_html_()


def small_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 16, 5, 4), nn.BatchNorm2d(16), nn.ReLU())


@pytest.mark.parametrize("resize", [[v2.Resize(40), v2.CenterCrop(32)], [v2.Resize((24, 48), Image.BICUBIC)]])
def test_a_modules_preprocessing_is_restated(resize, sign_images):
    network, transform, image = small_network(), v2.Compose(resize + TO_TENSOR), Image.open(sign_images[0])
    encoder = load_encoder(captured(network, transform))
    assert network.training
    expected = network.eval()(transform(image)[None]).mean((2, 3))
    torch.testing.assert_close(
        encoder(torch.tensor(encoder.preprocessing(image))[None]), expected, atol=0.02, rtol=0
    )


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (None, "Give the module's preprocessing"),
        (v2.Compose([v2.RandomResizedCrop(32), *TO_TENSOR]), "is random"),
        (v2.Compose([v2.Resize((32, 32)), v2.Grayscale(3), *TO_TENSOR]), "does more than"),
    ],
)
def test_a_preprocessing_that_a_bundle_cant_do_is_refused(transform, cause):
    with pytest.raises(EncoderError, match=cause):
        captured(small_network(), transform)


def test_a_run_on_a_users_module_stands_alone_and_gives_similar_cases(
    signs, sign_images, predictor, tmp_path
):
    transform = v2.Compose([v2.Resize((32, 32)), *TO_TENSOR])
    run = gcbm_serve.train(
        signs,
        tmp_path / "run",
        encoder=small_network().extend([nn.AdaptiveAvgPool2d(2), nn.Flatten()]),
        preprocessing=transform,
        **QUICKLY,
    )
    shutil.rmtree(open_run(run).index.encoder.name.removeprefix("torch:"))
    bundle = gcbm_serve.export(run.rename(tmp_path / "moved"), tmp_path / "bundle", similar=True)
    splits, model = open_run(tmp_path / "moved").splits(), Predictor.load(bundle)
    answer = model.predict(signs.parent / splits["train"][3], similar=3)
    assert (answer.similar[0].path, answer.similar[0].distance) == (
        splits["train"][3],
        pytest.approx(0, abs=0.01),
    )
    assert model.intervene(answer, {"shape": "circle"}, similar=3).similar == answer.similar
    assert {one.path for one in model.predict(signs.parent / splits["test"][0], similar=50).similar} <= {
        *splits["train"]
    }
    with pytest.raises(SettingsError, match="--similar"):
        predictor.predict(sign_images[0], similar=1)


def test_the_example_notebook_runs(tiny_encoder, tmp_path):
    notebook = nbformat.read(Path(__file__).parents[1] / "examples/notebook.ipynb", 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert sum(cell.source.count('"timm:resnet18.a1_in1k"') for cell in cells) == 1
    for cell in cells:
        cell.source = cell.source.replace('"timm:resnet18.a1_in1k"', repr(tiny_encoder))
    NotebookClient(
        notebook, resources={"metadata": {"path": tmp_path}}, extra_arguments=["--ip=127.0.0.1"]
    ).execute()
    drawn = [
        output.data["text/html"]
        for cell in cells
        for output in cell.outputs
        if "text/html" in output.get("data", {})
    ]
    assert any("(set)" in html for html in drawn)
