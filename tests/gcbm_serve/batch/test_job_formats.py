"""What a release's job wrote opens, resumes and is scored again in every later one.

Each folder of tests/formats/jobs holds a finished and an unfinished job of that format, both made by `score`
with `OPTIONS`, on files whose time was `FILE_TIME`. Never rewrite them.
"""

import csv
import os
import shutil
from pathlib import Path

import pytest

from gcbm_serve.batch.store.record import FORMAT_VERSION
from gcbm_serve.batch.store.results import open_job
from tests.gcbm_serve.batch.jobs import column, rows_of

OPTIONS = {"overrides": "fixes.csv", "keep_state": True}
FILE_TIME = 1_000_000_000


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def written(request, tiny_bundle, monkeypatch):
    """The rows of the finished job's CSV file. The test works in a copy of its folder."""
    shutil.copytree(tiny_bundle, "1/bundle")
    name = f"jobs/{request.param}"
    monkeypatch.chdir(shutil.copytree(tiny_bundle.parents[1] / name, name))
    for image in Path("images").iterdir():
        os.utime(image, (FILE_TIME, FILE_TIME))
    with Path("scores.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def assert_same_answers(rows, written):
    for row, before in zip(rows, written, strict=True):
        for name in ("path", "label", "overrides", "model_id"):
            assert (row[name] or "") == before[name]
        assert (row["error"] or "")[:30] == before["error"][:30]  # The list of formats in it grows.
        for name in ("confidence", "shape::triangle"):
            assert (row[name] or 0) == pytest.approx(float(before[name] or 0), abs=1e-3)


def test_it_opens(written, predictor):
    finished = open_job("scores.csv")
    assert_same_answers(finished.rows(), written)
    assert Path(finished.bundle).samefile("../../1/bundle")
    for answer in (predictor.predict(finished.image(6)), predictor.intervene(finished.state(6), None)):
        assert answer.confidence == pytest.approx(float(written[6]["confidence"]), abs=1e-3)


def test_it_resumes(written, score):
    summary = score("images", "scores.csv", **OPTIONS)
    assert (summary.rows, summary.failed, summary.scored) == (8, 1, 0)
    assert score("images", "unfinished", **OPTIONS).scored == 2
    assert_same_answers(rows_of("unfinished"), written)


def test_it_is_updated(written, score):
    shutil.copy("images/a.jpg", "images/z.jpg")
    assert score("images", "scores.csv", incremental=True, **OPTIONS).scored == 1
    assert_same_answers(list(open_job("scores.csv").rows())[:-1], written)


@pytest.mark.parametrize("overrides", ["fixes.csv", None])
def test_its_states_are_scored_again(written, score, overrides):
    shutil.rmtree("images")
    score("scores.csv", "again", overrides=overrides, keep_state=True)
    assert_same_answers(rows_of("again"), written)
    assert column(rows_of("again"), "state") == [row["state"] or None for row in written]
