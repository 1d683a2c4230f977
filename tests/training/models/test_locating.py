"""A located model on a mark that lies somewhere else in every image: from points to maps in the original."""

import csv
import io
import json

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import gcbm_serve
from export.tuning import reduction, search
from export.tuning.profiler import Profiler
from gcbm_serve import DataError, Predictor, SettingsError
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.images.regions import Region
from tests.export.tuning.test_tune import by_arithmetic
from training.runs.run import open_run

WIDTH, HEIGHT, IMAGES = 96, 64, 160
QUICKLY = {"image_size": 64, "steps": 300, "calibration_folds": 0, "layer": {"hidden_size": 16}}


@pytest.fixture(scope="module")
def marks(tmp_path_factory):
    """The class is the colour of a square. A white one, elsewhere, is a second thing to point at."""
    folder, rng, rows, places = tmp_path_factory.mktemp("marks"), np.random.default_rng(0), [], {}
    for number in range(IMAGES):
        colour, pixels = ("red", "blue")[number % 2], rng.integers(70, 110, (HEIGHT, WIDTH, 3), np.uint8)
        mask, places[f"{number}.png"] = np.zeros((HEIGHT, WIDTH), bool), {}
        columns = rng.choice(4, 2, replace=False)
        for name, column, paint in zip(("colour", "bright"), columns, (colour, "white"), strict=True):
            left, top = 24 * column + 2, rng.integers(4, HEIGHT - 24)
            pixels[top : top + 20, left : left + 20] = Image.new("RGB", (1, 1), paint).getpixel((0, 0))
            mask[top : top + 20, left : left + 20] = name == "bright"
            places[f"{number}.png"][name] = (left + 10) / WIDTH, (top + 10) / HEIGHT
        Image.fromarray(pixels).save(folder / f"{number}.png")
        Image.fromarray(mask).save(folder / f"{number}_outline.png")
        rows.append([f"{number}.png", f"class {colour}", colour, rng.random() < 0.5, f"{number}_outline.png"])
    write(folder / "marks.csv", [["path", "label", "colour", "bright", "outline"], *rows])
    pointed = [[path, name, *point] for path in list(places)[:40] for name, point in places[path].items()]
    write(folder / "points.csv", [["path", "concept", "x", "y"], *pointed, ["41.png", "colour", "", ""]])
    return folder, places


def write(table, rows):
    with table.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return table


@pytest.fixture(scope="module")
def train(marks, tiny_encoder):
    def trained(out, **settings):
        settings = {"encoder": tiny_encoder, "concept_columns": ["colour", "bright"], **QUICKLY, **settings}
        return gcbm_serve.train(marks[0] / "marks.csv", out, **settings)

    return trained


@pytest.fixture(scope="module")
def bundle(marks, train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pointed")
    return gcbm_serve.export(train(folder / "run", points=marks[0] / "points.csv"), folder / "bundle")


def is_near(location, point):
    return abs(location.x - point[0]) * WIDTH <= 14 and abs(location.y - point[1]) * HEIGHT <= 14


def share_found(bundle, marks, name):
    (folder, places), model = marks, Predictor.load(bundle)
    answers = model.predict_batch([folder / path for path in list(places)[40:]], locate=[name])
    return np.mean(
        [
            is_near(a.locations[0], own[name])
            for a, own in zip(answers, list(places.values())[40:], strict=True)
        ]
    )


def test_points_teach_each_question_its_own_place(bundle, marks):
    manifest = Predictor.load(bundle).manifest
    assert (manifest.model, manifest.places.grid, manifest.places.taught) == (
        "graph-located",
        8,
        ("colour", "bright"),
    )
    assert share_found(bundle, marks, "colour") > 0.9
    assert share_found(bundle, marks, "bright") > 0.9


def test_points_teach_a_fine_tuned_model_too(marks, train, tmp_path):
    options = {"fine_tune": True, "augment": "mirror, shift", "steps": 120, "learning_rate": 0.01}
    run = train(tmp_path / "run", points=marks[0] / "points.csv", **options)
    assert share_found(gcbm_serve.export(run, tmp_path / "bundle"), marks, "bright") > 0.9


def test_places_are_in_the_upright_original_whatever_the_region(bundle, marks):
    (folder, places), model = marks, Predictor.load(bundle)
    point, turned = places["50.png"]["bright"], Image.Exif()
    turned[0x0112] = 6
    Image.open(folder / "50.png").rotate(90, expand=True).save(file := io.BytesIO(), "PNG", exif=turned)
    answer = model.predict(file.getvalue(), locate="bright")
    assert is_near(answer.locations[0], point)
    assert answer.window == pytest.approx([0, -0.25, 1, 1.25], abs=0.03)  # It is padded.
    assert np.sum(answer.locations[0].map) == pytest.approx(1, abs=1e-3)
    larger = Image.new("RGB", (2 * WIDTH, 3 * HEIGHT))
    larger.paste(Image.open(folder / "50.png"), (WIDTH, HEIGHT))
    (found,) = model.predict(larger, roi=[WIDTH, HEIGHT, 2 * WIDTH, 2 * HEIGHT], locate="bright").locations
    assert (found.x, found.y) == pytest.approx(
        ((1 + answer.locations[0].x) / 2, (1 + answer.locations[0].y) / 3)
    )


@pytest.mark.parametrize("mode", ["shorter_side", "squash", "pad"])
@pytest.mark.parametrize("roi", [(0, 0, 1, 1), (40, 10, 200, 150)])
def test_a_window_is_what_the_pixels_show(mode, roi):
    how = Preprocessing(
        size=(48, 32), resize=(60, 40), mode=mode, mean=(0, 0, 0), std=(1, 1, 1), roi_margin=0.1
    )
    y, x = np.indices((170, 250))
    pixels, (left, top, right, bottom) = how.framed(
        Region(np.dstack([x, y, x * 0 + 255]).astype(np.uint8), roi)
    )
    for row, column in ((10, 14), (22, 33)):
        expected = (
            250 * (left + (column + 0.5) / 48 * (right - left)),
            170 * (top + (row + 0.5) / 32 * (bottom - top)),
        )
        assert tuple(pixels[row, column, :2] + 0.5) == pytest.approx(expected, abs=1)


def test_the_maps_are_the_last_output_and_cost_no_other_caller_anything(bundle, marks, tmp_path):
    session = onnxruntime.InferenceSession(gcbm_serve.export(bundle, portable=tmp_path / "whole.onnx"))
    for graph in (session, onnxruntime.InferenceSession(bundle / "model.onnx")):
        assert (graph.get_outputs()[-1].name, graph.get_outputs()[-1].shape[1:]) == (
            "concept_maps",
            [3, 8, 8],
        )
    plain = Predictor.load(bundle).predict(marks[0] / "0.png")
    assert (plain.locations, plain.window) == ([], None)
    fixes = write(tmp_path / "fixes.csv", [["path", "colour"], ["0.png", "blue"]])
    assert (
        gcbm_serve.score(bundle, marks[0] / "marks.csv", tmp_path / "scores.csv", overrides=fixes).failed == 0
    )


def test_masks_teach_and_a_clicked_point_goes_over_its_mask(marks, train, tmp_path):
    folder, places = marks
    clicked = [[folder / path, json.dumps({"colour": own["colour"]})] for path, own in places.items()]
    fixes = write(tmp_path / "fixes.csv", [["path", "(points)"], *clicked])
    run = open_run(train(tmp_path / "run", masks="outline", add=fixes))
    assert sum(run.index.split_sizes.values()) == IMAGES  # A row with only a point drops no image.
    assert run.corrections()[0].points.keys() == {"colour"}
    bundle = gcbm_serve.export(run.folder, tmp_path / "bundle")
    assert min(share_found(bundle, marks, name) for name in ("colour", "bright")) > 0.9


def test_a_tuned_cascade_locates_through_its_window(bundle, marks, tmp_path, monkeypatch):
    def trial(found):
        found.try_cascades(found.try_alone(reduction.Reduction(size=40, window=48, precision="fp32")))

    monkeypatch.setattr(Profiler, "seconds", by_arithmetic)
    monkeypatch.setattr("export.tuning.tune.EXPLORERS", [trial])
    monkeypatch.setattr(
        search.Search, "best", property(lambda s: max(s.tuning.tried, key=lambda p: bool(p.cascade)))
    )
    tuned = gcbm_serve.tune(bundle.with_name("run"), tmp_path / "tuned", max_drop=0, int8=False)
    model, (folder, places) = Predictor.load(tuned), marks
    central = [path for path, own in places.items() if 0.25 < own["bright"][0] < 0.75]
    answers = model.predict_batch([folder / path for path in central], locate="bright")
    assert (
        np.mean(
            [
                is_near(a.locations[0], places[path]["bright"])
                for a, path in zip(answers, central, strict=True)
            ]
        )
        > 0.8
    )
    unseen = [not np.array(answer.locations[0].map)[:, 0].any() for answer in answers]
    assert 0 < np.mean(unseen) < 1  # The first stage has no weight outside its window. The second has.
    session = onnxruntime.InferenceSession(gcbm_serve.export(tuned, portable=tmp_path / "whole.onnx"))
    (maps,) = session.run(
        ["concept_maps"], {"image": np.stack([Image.open(folder / path) for path in central])}
    )
    np.testing.assert_allclose(maps[:, -1], [answer.locations[0].map for answer in answers], atol=1e-3)


def test_the_picture_and_the_report(gcbm, bundle, marks, tmp_path):
    image = marks[0] / "0.png"
    assert "Read at" in gcbm("predict", bundle, image, "--picture", tmp_path / "why.png").out
    assert (np.asarray(Image.open(tmp_path / "why.png")) == (255, 212, 0)).all(2).any()  # A peak's ring
    assert "the image itself" in gcbm("predict", bundle, image, "--picture", image, code=2).err
    assert "Did you mean 'colour'" in gcbm("predict", bundle, image, "--locate-only", "color", code=2).err
    gcbm_serve.evaluate(bundle.with_name("run"), out=tmp_path, folds=2)
    report = (tmp_path / "report.html").read_text()
    assert report.count("Strongest: ") == 6
    assert "Most wrong: " in report


def test_a_model_that_cannot_locate_says_how_to_get_one(predictor, sign_images):
    with pytest.raises(SettingsError, match="--model graph-located"):
        predictor.predict(sign_images[0], locate=True)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (["0.png", "colour", 40, 20], "row 2: x and y are '40' and '20'.*not pixels"),
        (["0.png", "color", 0.4, 0.2], "Did you mean 'colour'"),
        (["gone.png", "colour", 0.4, 0.2], "No point or mask is on a training image"),
    ],
)
def test_bad_points_are_named(row, cause, train, tmp_path):
    with pytest.raises(DataError, match=cause):
        train(tmp_path / "run", points=write(tmp_path / "points.csv", [["path", "concept", "x", "y"], row]))


def test_points_need_a_model_that_can_use_them(marks, train, tmp_path):
    with pytest.raises(SettingsError, match="--points and --masks teach located"):
        train(tmp_path / "run", points=marks[0] / "points.csv", model="cbm")
