"""`gcbm drift`, from a job to its exit code."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

import gcbm_serve
from gcbm_serve.records.rates import Tally


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def job(calibrated, sign_images, tmp_path_factory):
    """Of all the signs, and a broken file."""
    images = shutil.copytree(sign_images[0].parent, tmp_path_factory.mktemp("job") / "images")
    (images / "broken.jpg").write_text("not an image")
    gcbm_serve.score(calibrated, images, images.with_name("scores.csv"))
    return images.with_name("scores.csv")


def rows_in(file):
    return list(csv.reader(file.read_text().splitlines()))


def saved(rows, name="mine.csv", encoding="utf-8", **dialect):
    with Path(name).open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)
    return name


def test_images_like_the_training_images_pass(gcbm, calibrated, job):
    said = gcbm("drift", calibrated, job).out
    assert "No drift found in 200 images" in said
    assert "points unseen" in said


def test_a_colour_cast_is_told_in_concepts(gcbm, calibrated, sign_images):
    Path("cast").mkdir()
    for file in sign_images:
        Image.blend(image := Image.open(file), Image.new("RGB", image.size, "blue"), 0.6).save(
            f"cast/{file.name}"
        )
    gcbm_serve.score(calibrated, "cast", "scores/")
    assert "`colour::blue` rose from" in gcbm("drift", calibrated, "scores", code=1).out
    assert json.loads(gcbm("drift", calibrated, "scores", "--json", code=1).out) == gcbm_serve.drift(
        calibrated, "scores"
    )
    gcbm("drift", calibrated, "scores", "--baseline", "scores")


def test_a_copy_as_a_spreadsheet_saves_it_gives_the_same(calibrated, job):
    rows = [[cell.replace("0.", "0,") for cell in row] for row in rows_in(job)]
    copy = saved(rows, encoding="utf-16", delimiter=";")
    assert gcbm_serve.drift(calibrated, copy) == gcbm_serve.drift(calibrated, job)


def test_a_file_that_was_filtered_in_place_counts_as_it_is_now(calibrated, job):
    shutil.copytree(job.with_name("scores.csv.job"), "scores.csv.job")
    assert gcbm_serve.drift(calibrated, saved(rows_in(job)[:31], "scores.csv"))["images"] == 30


def test_a_new_model_has_a_baseline(exported):
    manifest = json.loads((exported("graph-cbm") / "manifest.json").read_text())
    assert [rate["name"] for rate in manifest["baseline"]] == [
        "novel",
        *manifest["classes"],
        *manifest["concepts"],
    ]


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("label", "dog", "row 2: the model has no class 'dog'"),
        ("red_border", "much", "row 2: red_border is 'much', not a number"),
        ("model_id", "beef", "another model (beef"),
    ],
)
def test_a_wrong_cell(gcbm, calibrated, job, column, cell, cause):
    rows = rows_in(job)
    rows[1][rows[0].index(column)] = cell
    assert cause in gcbm("drift", calibrated, saved(rows), code=2).err


def test_other_mistakes(gcbm, calibrated, frozen_bundle, cascade_bundle, job):
    for words, cause in (
        ([frozen_bundle, job], "gcbm calibrate"),
        ([cascade_bundle, job, "--baseline", job], "another model"),
        ([calibrated, saved(rows_in(job)[:1])], "holds no answer"),
        ([calibrated, "gone.csv"], "No such file"),
        ([calibrated, job.with_name("images")], "not the output of gcbm score"),
        ([calibrated, job, "--since", job], "--since is for"),
        ([calibrated, job, "--false-alarms", 5], "--false-alarms can't be '5'"),
        ([calibrated, "http://127.0.0.1:1/metrics"], "to a file"),
    ):
        assert cause in gcbm("drift", *words, code=2).err


def test_copies_of_metrics(gcbm, calibrated, predictor):
    def text(images, started=1.7e9, model_id=predictor.model_id):
        of = f'model_id="{model_id}"'
        subjects = Tally(predictor.classes, predictor.concepts).subjects
        lines = [f'gcbm_observed_total{{{of},kind="{kind}",name="{name}"}} 0.0' for kind, name in subjects]
        return "\n".join(
            [f"gcbm_images_total{{{of}}} {images}", f"gcbm_start_time_seconds{{{of}}} {started}", *lines, ""]
        )

    Path("before.prom").write_text(text(10), "utf-16", newline="\r\n")  # As PowerShell saves it.
    for content, cause in (
        (text(13), "in 3 images"),
        (text(10), "holds no answer"),
        (text(5), "Give the earlier one as --since"),
        (text(20, started=1.8e9), "was restarted"),
        (text(20, model_id="beef"), "another model"),
        (text(20) + text(30), "several copies"),
        (text(20).rsplit("\n", 2)[0], "lacks counts in gcbm_observed_total"),
        ('{"error": {"code": "unauthorized"}}', "/metrics"),
        ("", "lacks counts in gcbm_images_total"),
    ):
        Path("now.prom").write_text(content)
        said = gcbm(
            "drift", calibrated, "now.prom", "--since", "before.prom", code=0 if "in 3" in cause else 2
        )
        assert cause in said.out + said.err


@pytest.mark.parametrize("out", ["scores/", "scores.csv"])
@pytest.mark.parametrize("keep_state", [False, True])
def test_corrections_are_no_drift(out, keep_state, gcbm, calibrated, job, sign_images):
    overrides = saved([["path", "shape"], *([file.name, "triangle"] for file in sign_images[::2])])
    gcbm_serve.score(
        calibrated, sign_images[0].parent, out, overrides=overrides, keep_state=keep_state, trust=1
    )
    if out.endswith(".csv"):
        out = saved(rows_in(Path(out)), "copy.csv")
    assert ("100 rows were corrected" in gcbm("drift", calibrated, out).err) != keep_state
    if keep_state:
        assert gcbm_serve.drift(calibrated, out) == gcbm_serve.drift(calibrated, job)
