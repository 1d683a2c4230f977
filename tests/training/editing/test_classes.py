"""A class from its description, and ignoring a shortcut."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import gcbm_serve
from gcbm_serve import DataError, Predictor
from training.demo.signs import draw_dataset
from training.editing.class_table import read_descriptions
from training.runs.run import open_run

QUICKLY = {"encoder": "none", "steps": 200, "calibration_folds": 0, "layer": {"hidden_size": 32}}
QUICKLY |= {"concept_columns": ["spotted", "long", "dark"], "find_views": False}


def labels(run, features):
    run = open_run(run)
    return np.array(run.index.classes)[run.rule(run.head.states(features)).labels]


def test_a_described_class_is_found_at_little_cost(made_up, tmp_path):
    frame, features = made_up(2000)
    known = (frame["label"] != "kind 0").to_numpy()
    run = gcbm_serve.train(frame[known], tmp_path / "run", embeddings=features[known], **QUICKLY)
    described = pd.DataFrame({"class": ["kind 0"], "spotted": [False], "long": [False]})
    edited = gcbm_serve.edit(run, tmp_path / "edited", add_class=described)
    frame, features = made_up(1000, seed=1)
    is_new, (before, after) = (
        frame["label"] == "kind 0",
        (labels(one, features) == frame["label"] for one in (run, edited)),
    )
    assert after[is_new].mean() > 0.4  # By the concepts alone, it is 0.18.
    assert after[~is_new].mean() > before[~is_new].mean() - 0.06


def test_from_few_images_a_new_class_takes_few_of_the_others(made_up, tmp_path):
    frame, features = made_up(700)
    known = (frame["label"] != "kind 0").to_numpy()
    frame, noise = frame[known], np.random.default_rng(1).normal(size=(known.sum(), 400))
    features = np.float32(np.hstack([np.tile(features[known][:, :3], 4), noise]))
    run = gcbm_serve.train(frame[:50], tmp_path / "run", embeddings=features[:50], **QUICKLY)
    described = pd.DataFrame({"class": ["kind 0"], "spotted": [False], "long": [False]})
    edited = gcbm_serve.edit(run, tmp_path / "edited", add_class=described)
    assert np.mean(labels(edited, features[50:]) == "kind 0") < 0.15


def test_ignoring_a_shortcut_wins_back_what_it_cost(made_up, tmp_path):
    frame, features = made_up(1500)
    chance, frame["split"] = (
        np.random.default_rng(2).random(1500),
        np.repeat(["train", "val", "test"], [900, 100, 500]),
    )
    frame["stain"] = chance < np.where(
        frame["split"] == "test", 0.5, np.where(frame["label"] == "kind 3", 0.97, 0.01)
    )
    options = QUICKLY | {"concept_columns": ["spotted", "long", "dark", "stain"], "flatten": 0}
    clean = gcbm_serve.train(frame, tmp_path / "clean", embeddings=features, **QUICKLY)
    features[:, 5] += 12 * frame["stain"]
    misled = gcbm_serve.train(frame, tmp_path / "misled", embeddings=features, **options)
    mended = gcbm_serve.edit(
        misled, tmp_path / "mended", rules=pd.DataFrame({"concept": ["stain"], "rule": ["ignored"]})
    )
    clean, misled, mended = (open_run(run).index.metrics["class_accuracy"] for run in (clean, misled, mended))
    assert clean - misled > 0.1
    assert mended - misled > 0.8 * (clean - misled)


def test_a_new_class_needs_review_until_it_has_images(
    gcbm, tiny_bundle, predictor, signs, sign_images, tmp_path
):
    (table := tmp_path / "new.csv").write_text(
        "class,shape,colour,red_border,symbol\nstop,octagon,red,no,bar\nnotice,square,yellow,yes,none\nhalt,octagon,red,no,bar\n"
    )
    said = " ".join(gcbm("edit", tiny_bundle, "--add-class", table, "--out", tmp_path / "new").out.split())
    assert "Added halt." in said
    assert "It can't be told from stop" in said
    model, notice = (
        Predictor.load(tmp_path / "new"),
        {"shape": "square", "colour": "yellow", "red_border": True, "symbol": "none"},
    )
    assert model.classes == (*predictor.classes, "notice", "halt")
    answers = model.predict_batch(sign_images[:10], notice, trust=1)
    assert {one.label for one in answers} == {"notice"}
    assert {one.review_reason for one in answers} - {"novel"} == {"uncalibrated"}

    site = pd.read_csv(table := draw_dataset(tmp_path / "site", 6, seed=5))
    gcbm_serve.calibrate(tmp_path / "new", site.replace({"label": {"stop": "halt"}}), images=table.parent)
    assert Predictor.load(tmp_path / "new").manifest.calibration.uncalibrated == (
        model.classes.index("notice"),
    )


def test_images_of_a_new_class_are_learned_by_the_edit_and_by_the_next_run(tiny_run, signs, tmp_path):
    for number in range(8):
        Image.effect_noise((40, 40), 20 + number).convert("RGB").point(lambda v: v // 4).save(
            tmp_path / f"{number}.png"
        )
    (table := tmp_path / "night.csv").write_text(
        "path,label\n" + "".join(f"{n}.png,night\n" for n in range(5))
    )
    edited = gcbm_serve.edit(tiny_run, tmp_path / "edited", add_class=table)
    assert len(open_run(edited).ledger.images) == 205
    model = Predictor.load(gcbm_serve.export(edited, tmp_path / "bundle"))
    assert [model.predict(tmp_path / f"{number}.png").label for number in range(5, 8)] == ["night"] * 3

    kept = gcbm_serve.train(signs, tmp_path / "kept", splits_from=edited, epochs=1)
    learned = gcbm_serve.train(signs, tmp_path / "learned", splits_from=edited, add=table, epochs=1)
    assert open_run(kept).index.edits[0].classes == ("night",)
    assert "night" in open_run(learned).index.trained_classes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("shape,colour\nsquare,red", "needs a column 'class'"),
        ("class,shape\nnew,hexagon", "row 2: 'shape' has no value 'hexagon'"),
        ("class,shape\nnew,", "row 2: 'new' has neither a concept nor an image"),
        ("class,shape\n,square", "row 2: it names no class"),
        ("class,shape\nStop,square", "row 2: the model has the class 'Stop' already"),
        ("class,shap\nnew,square", "'shap' is not a concept"),
        ("class,shape,path\nnew,square,gone.png", "row 2: there is no file"),
    ],
)
def test_a_bad_description_names_its_row(text, cause, predictor, tmp_path):
    (file := tmp_path / "new.csv").write_text(text)
    with pytest.raises(DataError, match=cause):
        read_descriptions(file, predictor.manifest)
