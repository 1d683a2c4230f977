"""From a store to the next model: every format, regions, patients, and checks without a class."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image
from starlette.testclient import TestClient

import gcbm_serve
from gcbm_serve.images.formats import FORMATS
from gcbm_serve.system.storage import file_sha256
from service.feedback.store import FeedbackStore
from service.review.app import review_app
from tests.reviewing import rows_of, say, session_of
from training.data import DataSettings, load_dataset
from training.demo.signs import draw_dataset
from training.runs.run import open_run


def save_as(image, file):
    if file.suffix == ".dcm":
        data = pydicom.Dataset()
        data.SOPClassUID, data.SOPInstanceUID = pydicom.uid.SecondaryCaptureImageStorage, "1.2"
        data.set_pixel_data(np.asarray(image.convert("L")), "MONOCHROME2", 8, generate_instance_uid=False)
        data.save_as(file, enforce_file_format=True)
    elif file.suffix == ".heic":
        shutil.copy(next(Path(__file__).parents[2].rglob("quadrants_turned.heic")), file)
    else:
        image.save(file)
    return file


def test_every_format_is_kept_and_trained_on(keeper, store, signs, tiny_run, tmp_path):
    new = sorted(draw_dataset(tmp_path / "new", per_class=2, seed=9).parent.glob("images/*"))
    files = [
        save_as(Image.open(one), tmp_path / f"a{kind.suffixes[0]}")
        for kind, one in zip(FORMATS, new, strict=False)
    ]
    for file in files:
        said = {"annotations": '[{"topic": "(class)", "value": "stop"}]', "image_sha256": file_sha256(file)}
        keeper.post("/annotations", files={"image": file.read_bytes()}, data=said).raise_for_status()
    hashes = set(map(file_sha256, files))
    own = FeedbackStore.for_writing(tmp_path / "own.sqlite")
    shutil.copy(store, own.file)
    run = gcbm_serve.train(
        signs, tmp_path / "run", add=own.file, splits_from=tiny_run, epochs=1, skip_bad=True
    )
    assert len(hashes) == len(FORMATS)
    assert hashes <= {one.sha256 for one in open_run(run).ledger.images if one.use == "train"}


@pytest.mark.parametrize(
    ("columns", "cells", "box_format"),
    [(["box"], ["2 2 30 30"], "xyxy"), (["y", "x", "width", "height"], [10, 10, 50, 50], "percent")],
)
def test_a_correction_keeps_its_region_and_its_patient(
    columns, cells, box_format, calibrated, tmp_path, monkeypatch
):
    data = draw_dataset(tmp_path / "data", per_class=4)
    rows = [
        row | dict(zip(columns, cells, strict=True)) | {"patient": f"p{n}"}
        for n, row in enumerate(rows_of(data))
    ]
    with data.open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    settings = {"roi": columns, "box_format": box_format, "group_by": "patient"}
    first = load_dataset(data, DataSettings(**settings), 0)
    tested, validated = (first.groups[first.rows(split)[0]] for split in ("test", "val"))
    draw_dataset(tmp_path / "new", per_class=1, seed=9)
    lines = [f"images/000{n}.jpg,0.25 0.5 0.75 1,{who}" for n, who in enumerate([tested, validated, "new"])]
    (tmp_path / "new/job.csv").write_text("\n".join(["path,where,Patient", *lines]))
    gcbm_serve.score(
        calibrated, tmp_path / "new/job.csv", tmp_path / "scores", roi="where", box_format="xyxy"
    )
    session = session_of(tmp_path / "scores")
    monkeypatch.setitem(session._model.provenance.settings["data"], "group_by", "patient")
    for row in range(3):
        say(TestClient(review_app(session), base_url="http://127.0.0.1"), session, row, label="stop")

    later = load_dataset(data, DataSettings(add=session.table, **settings), 0)
    added = later.take(np.arange(len(first), len(later)))
    assert dict(zip(added.groups, added.splits, strict=True)) == {validated: "val", "new": "train"}
    assert [tuple(one.roi) for one in added.images()] == [pytest.approx((0.25, 0.5, 0.75, 1), abs=0.01)] * 2


def test_checks_without_a_class_teach_their_concept(tiny_encoder, tmp_path):
    """The data has hardly a label for `bright`. Only the new images have, and they have no class."""
    rng, lines, added = np.random.default_rng(0), ["path,label,bright"], ["path,label,bright"]
    for number in range(160):
        kind, bright = number % 2, number // 2 % 2
        colour = np.array([(90, 20, 20), (20, 20, 90)][kind]) + 120 * bright
        Image.fromarray((colour + rng.integers(30, size=(32, 32, 3))).astype("u1")).save(
            tmp_path / f"{number}.png"
        )
        if number < 100:
            is_test = number >= 60
            lines.append(
                f"{number}.png,{'ab'[kind]},{bright if is_test else ''},{'test' if is_test else 'train'}"
            )
        else:
            added.append(f"{number}.png,,{bright}")
    (tmp_path / "t.csv").write_text("\n".join([f"{lines[0]},split", *lines[1:]]))
    (tmp_path / "more.csv").write_text("\n".join(added))
    options = {"encoder": tiny_encoder, "concept_columns": ["bright"], "steps": 200, "learning_rate": 0.02}
    runs = [
        open_run(
            gcbm_serve.train(tmp_path / "t.csv", tmp_path / name, calibration_folds=0, add=add, **options)
        )
        for name, add in (("without", ()), ("with", tmp_path / "more.csv"))
    ]
    assert runs[0].index.metrics["hamming_score"] < 0.8 < 0.95 < runs[1].index.metrics["hamming_score"]
    assert (runs[1].index.split_sizes, len(runs[1].corrections())) == (runs[0].index.split_sizes, 60)


def test_an_answer_holds_only_for_the_picture_that_was_seen(calibrated, signs, tmp_path, capsys):
    images = draw_dataset(tmp_path / "new", per_class=1, seed=9).parent / "images"
    gcbm_serve.score(calibrated, images, tmp_path / "scores", keep_state=True)
    session = session_of(tmp_path / "scores")
    for row in range(2):
        say(TestClient(review_app(session), base_url="http://127.0.0.1"), session, row, label="stop")
    kept, replaced = (row.path for row in session.queue.rows(0, 2))
    Image.open(images / replaced).rotate(3).save(images / replaced)
    assert [one.path for one in load_dataset(signs, DataSettings(add=session.table), 0).corrections] == [
        str(images / kept)
    ]
    assert "other pictures now have their names" in capsys.readouterr().err
    renamed = shutil.copy(images / kept, tmp_path / "renamed.jpg")
    for number, (source, answers) in enumerate([(images, session.table), (renamed, session.store.file)]):
        gcbm_serve.score(calibrated, source, out := tmp_path / f"{number}.csv", overrides=answers)
        assert [row["path"] for row in rows_of(out) if row["decision"]] == [[kept], ["renamed.jpg"]][number]
