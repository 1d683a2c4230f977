"""A model that was trained on regions never takes a whole image for one, unless it is told to."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gcbm_serve
from export.bundle.writing import sample_images
from gcbm_serve import DataError, ImageError, Predictor
from gcbm_serve.batch.store.results import open_job
from service.intake.decoding import Decoder
from service.review.queue import Queue
from training.data import load_dataset
from training.demo.signs import draw_dataset
from training.runs.opened import open_model
from training.runs.run import open_run

pytestmark = pytest.mark.xdist_group("doors-regions")


@pytest.fixture(scope="module")
def bundle(workshop):
    return workshop.bundle("regions", "fp32")


@pytest.fixture(scope="module")
def run(bundle):
    return open_run(bundle / Predictor.load(bundle).manifest.provenance.run)


def rows_of(file):
    return list(map(json.loads, file.read_text().splitlines()))


def test_no_region_is_refused_however_it_is_left_out(bundle, images):
    model = Predictor.load(bundle)
    for ask in (
        lambda: model.predict(images[0]),
        lambda: model.predict(images[0], roi=Image.new("L", Image.open(images[0]).size)),
        lambda: model.predict_batch(images[:2], roi=[[0, 0, 1, 1], None]),
    ):
        with pytest.raises(ImageError, match="whole image, give 0,0,1,1"):
            ask()


def test_an_image_that_is_only_kept_needs_no_region(bundle, images):
    content = images[0].read_bytes()
    assert Decoder(Predictor.load(bundle).manifest.preprocessing).checked(content) == content


def test_a_job_fails_a_blank_region_and_takes_one_box_for_all(bundle, images, tmp_path, gcbm):
    (tmp_path / "t.csv").write_text(f'path,box\n{images[0]},"0,0,1,1"\n{images[1]},\n')
    gcbm("score", bundle, tmp_path / "t.csv", "--roi", "box", "--out", tmp_path / "t.jsonl", code=1)
    assert ["roi is blank" in (row["error"] or "") for row in rows_of(tmp_path / "t.jsonl")] == [False, True]
    for box in ([0, 0, 1, 1], [10, 10, 60, 70]):
        gcbm_serve.score(bundle, images[0].parent, tmp_path / "all.jsonl", roi=box, incremental=True)
        expected = [one.confidence for one in Predictor.load(bundle).predict_batch(images, roi=box)]
        assert [row["confidence"] for row in rows_of(tmp_path / "all.jsonl")] == pytest.approx(
            expected, abs=1e-5
        )


@pytest.mark.parametrize(
    ("box_format", "box"),
    [("xywh", "10,22,50,44"), ("cxcywh", "35,44,50,44"), ("percent", "7.634,20,38.167,39.999")],
)
def test_a_box_format_gives_the_answer_of_its_edges(box_format, box, bundle, images, tmp_path, gcbm):
    model, given = Predictor.load(bundle), {"roi": box, "box_format": box_format}
    expected = pytest.approx(model.predict(images[0], roi=[10, 22, 60, 66]).confidence, abs=1e-5)
    assert model.predict(images[0], **given).confidence == expected
    assert model.predict_batch(images[:1], **given)[0].confidence == expected
    said = gcbm("predict", bundle, images[0], "--roi", box, "--box-format", box_format, "--json")
    assert json.loads(said.out)["confidence"] == expected
    (table := tmp_path / "t.csv").write_text(f'path,bbox\n{images[0]},"{box}"')
    assert (
        "Give --box-format"
        in gcbm("score", bundle, table, "--roi", "bbox", "--out", tmp_path / "no.csv", code=2).err
    )
    gcbm_serve.score(bundle, table, tmp_path / "t.jsonl", roi="bbox", box_format=box_format)
    assert rows_of(tmp_path / "t.jsonl")[0]["confidence"] == expected


def test_an_answer_is_not_given_to_every_region_of_an_image(bundle, images, tmp_path):
    rows = [f"{images[0]},1 1 50 50", f"{images[0]},50 50 99 99", f"{images[1]},1 1 50 50"]
    (table := tmp_path / "t.csv").write_text("\n".join(["path,xyxy", *rows]))
    (fixes := tmp_path / "fixes.csv").write_text(f"path,label\n{images[0]},stop")
    with pytest.raises(DataError, match=r"row 2: .* has several regions"):
        gcbm_serve.score(bundle, table, tmp_path / "fixed.csv", roi="xyxy", overrides=fixes)
    gcbm_serve.score(bundle, table, tmp_path / "scores.csv", roi="xyxy")
    assert [row.position for row in Queue(open_job(tmp_path / "scores.csv"), True).rows(0, 9)] == [2]


def test_other_columns_have_their_own_box_format(run, tmp_path):
    own = open_model(run.folder)
    (config := tmp_path / "c.toml").write_text('[data]\nroi = ["left", "top", "width", "height"]')
    (table := tmp_path / "t.csv").write_text("path,label,left,top,width,height\na.png,stop,5,6,10,20")
    other = open_model(run.folder, table, config=config)
    assert (own.reading.box_format, other.read().images()[0].roi) == ("xyxy", (5, 6, 15, 26))


def test_int8_is_calibrated_and_checked_on_regions(run):
    dataset = load_dataset(run.index.data.source, run.index.settings.data, 0)
    regions = {run.index.preprocessing(region).tobytes() for region in dataset.images()}
    check, calibration = sample_images(run, 8, None, calibrate=True)
    assert {image.tobytes() for image in np.concatenate([check.pixels, calibration])} <= regions


def test_int8_needs_the_table_and_finds_it_beside_moved_images(run, tmp_path, monkeypatch):
    moved = shutil.copytree(run.index.data.images, tmp_path / "moved")
    (tmp_path / "gone").mkdir()
    table = shutil.copy(run.index.data.source, tmp_path / "gone")
    monkeypatch.setitem(vars(run.index.data), "images", tmp_path / "gone")
    monkeypatch.setitem(vars(run.index.data), "source", Path(table))
    for _ in ("the images are gone", "the table too"):
        assert sample_images(run, 8, None, calibrate=False).check.synthetic
        with pytest.raises(DataError, match="--images"):
            sample_images(run, 8, None, calibrate=True)
        Path(table).unlink(missing_ok=True)
    assert len(sample_images(run, 8, moved, calibrate=True).calibration) == 8


def test_it_is_not_measured_or_tuned_on_images_without_regions(bundle, run, tmp_path):
    table = draw_dataset(tmp_path / "other", per_class=2, seed=5)
    with pytest.raises(DataError, match="no column 'box'"):
        gcbm_serve.evaluate(bundle, table)
    with pytest.raises(DataError, match="come without any"):
        gcbm_serve.tune(run.folder, tmp_path / "tuned", unlabelled=table.parent)


def test_each_model_of_a_comparison_sees_what_it_was_trained_on(bundle, run, exported):
    table, whole = run.index.data.source, exported("graph-cbm")
    for old, new in ((whole, bundle), (bundle, whole)):
        accuracy = gcbm_serve.compare(old, new, table, max_drop=100)["metrics"]["class_accuracy"]
        alone = [gcbm_serve.evaluate(one, table)["class_accuracy"] for one in (old, new)]
        assert [accuracy["old"], accuracy["new"]] == pytest.approx(alone)
