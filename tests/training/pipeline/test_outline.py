import csv

import numpy as np
import pytest
from PIL import Image, ImageDraw

import gcbm_serve
from gcbm_serve import Predictor
from gcbm_serve.images.regions import WHOLE, Region
from training.runs.card import read_card
from training.runs.run import open_run


@pytest.fixture(scope="module")
def outlined(made_once, tiny_encoder):
    """The images are noise, and the masks of both classes have the same box."""

    def fill(folder):
        rng, rows = np.random.default_rng(0), [("path", "class", "hollow", "mask")]
        for at in range(60):
            Image.fromarray(rng.integers(120, size=(48, 64, 3), dtype=np.uint8)).save(folder / f"{at}.png")
            mask = Image.new("L", (64, 48))
            ImageDraw.Draw(mask).ellipse((16, 8, 48, 40), fill=255 * (at % 2), outline=255, width=3)
            mask.save(folder / f"mask{at}.png")
            rows.append((f"{at}.png", ("ring", "disc")[at % 2], 1 - at % 2 - (at == 0), f"mask{at}.png"))
        with (folder / "data.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        options = {
            "encoder": tiny_encoder,
            "roi": "mask",
            "concept_columns": "hollow",
            "calibration_folds": 0,
        }
        for name in ("run", "plain"):
            gcbm_serve.train(folder / "data.csv", folder / name, outline=name == "run", **options)
        gcbm_serve.export(folder / "run", folder / "bundle")

    return made_once("outlined", fill)


def test_only_with_outline_does_a_model_see_the_shape(outlined):
    run, plain = open_run(outlined / "run"), open_run(outlined / "plain")
    assert run.index.metrics["class_accuracy"] == 1 > plain.index.metrics["class_accuracy"]
    assert "outline may carry" in read_card(outlined / "bundle")
    assert "outline" not in read_card(plain.folder)


def test_the_region_keeps_its_colours_and_a_mask_of_another_size_will_do(outlined):
    how, image = open_run(outlined / "run").index.preprocessing, outlined / "1.png"
    mask = Image.open(outlined / "mask1.png")
    shown, plain = (one(Region(image, mask)) for one in (how, how.model_copy(update={"outline": False})))
    assert np.array_equal(shown[..., :2], plain[..., :2])
    assert np.array_equal(shown[12:20, 12:20], plain[12:20, 12:20])
    assert shown[1, 1, 2] == 255
    assert (
        np.abs(
            how(Region(image, mask.resize((192, 144), Image.Resampling.NEAREST)))[..., 2]
            - shown[..., 2].astype(int)
        ).mean()
        < 12
    )


def test_python_and_jobs_take_a_mask_and_refuse_a_box(outlined, tmp_path):
    model = Predictor.load(outlined / "bundle")
    labels = [model.predict(outlined / "0.png", roi=outlined / f"mask{at}.png").label for at in (0, 1)]
    assert labels == ["ring", "disc"]
    assert model.predict(outlined / "0.png", roi=WHOLE).label in labels
    with pytest.raises(gcbm_serve.ImageError, match="must be a mask, and not a box"):
        model.predict(outlined / "0.png", roi=(16, 8, 48, 40))
    gcbm_serve.score(outlined / "bundle", outlined / "data.csv", tmp_path / "scores.csv", roi=["mask"])
    with (tmp_path / "scores.csv").open(encoding="utf-8-sig") as file:
        assert [row["label"] for row in csv.DictReader(file)] == ["ring", "disc"] * 30
    with pytest.raises(gcbm_serve.ExportError, match="take only a box"):
        gcbm_serve.export(outlined / "bundle", portable=tmp_path / "model.onnx")


def test_outline_needs_masks(signs, tmp_path):
    with pytest.raises(gcbm_serve.SettingsError, match="Name their column with --roi"):
        gcbm_serve.train(signs, tmp_path / "run", outline=True)
