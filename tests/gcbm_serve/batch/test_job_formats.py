"""What a release's job wrote opens, resumes and is scored again in every later one.

Each numbered folder of tests/formats/jobs holds a finished and an unfinished job of that format, both made by
`score` with `OPTIONS`, on files whose time was `FILE_TIME`. Those in `birds` were made with that packaged
model, and those in `left_out` by releases that left out some of people's answers. Never rewrite them.
"""

import csv
import functools
import os
import shutil
from pathlib import Path

import pytest

import gcbm_serve
from gcbm_serve import OutputError, Predictor
from gcbm_serve.batch.store.record import FORMAT_VERSION
from gcbm_serve.batch.store.results import open_job
from tests.gcbm_serve.batch.jobs import column, rows_of

FORMATS = Path(__file__).parents[2] / "formats"
OPTIONS = {"overrides": "fixes.csv", "keep_state": True}
FILE_TIME = 1_000_000_000


@pytest.fixture
def enter(monkeypatch):
    """Work in a copy of a sample's folder."""

    def enter(name):
        monkeypatch.chdir(shutil.copytree(FORMATS / "jobs" / name, f"jobs/{name}"))
        for image in Path("images").iterdir():
            os.utime(image, (FILE_TIME, FILE_TIME))

    return enter


@pytest.fixture
def score():
    return functools.partial(
        gcbm_serve.score, shutil.copytree(FORMATS / "1/bundle", Path("1/bundle").absolute())
    )


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def written(request, score, enter):
    """The rows of the finished job's CSV file."""
    enter(str(request.param))
    with Path("scores.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def has_the_rule():
    """Before format 4, answers were weighed otherwise. Such rows stay until they are scored again."""
    return int(Path.cwd().name) >= 4


def assert_same_answers(rows, written, anew=False):
    for row, before in zip(rows, written, strict=True):
        for name in ("path", "label", "overrides", "model_id"):
            assert (row[name] or "") == before[name]
        assert (row["error"] or "")[:30] == before["error"][:30]  # The list of formats in it grows.
        for name in ("shape::triangle", "confidence")[: 1 if anew and before["overrides"] else 2]:
            assert (row[name] or 0) == pytest.approx(float(before[name] or 0), abs=1e-3)


def test_it_opens(written):
    finished = open_job("scores.csv")
    assert_same_answers(finished.rows(), written)
    assert Path(finished.bundle).samefile("../../1/bundle")
    predictor = Predictor.load(finished.bundle)
    for answer in (predictor.predict(finished.image(6)), predictor.intervene(finished.state(6), None)):
        assert answer.confidence == pytest.approx(float(written[6]["confidence"]), abs=1e-3)


def test_it_resumes(written, score):
    summary = score("images", "scores.csv", **OPTIONS)
    assert (summary.rows, summary.failed, summary.scored) == (8, 1, 0)
    assert score("images", "unfinished", **OPTIONS).scored == 2
    assert_same_answers(rows_of("unfinished"), written)


def test_it_is_updated(written, score):
    shutil.copy("images/a.jpg", "images/z.jpg")
    assert score("images", "scores.csv", incremental=True, **OPTIONS).scored == (1 if has_the_rule() else 2)
    assert_same_answers(list(open_job("scores.csv").rows())[:-1], written, anew=not has_the_rule())


@pytest.mark.parametrize("overrides", ["fixes.csv", None])
def test_its_states_are_scored_again(written, score, overrides):
    shutil.rmtree("images")
    score("scores.csv", "again", overrides=overrides, keep_state=True)
    assert_same_answers(rows_of("again"), written, anew=not has_the_rule())
    assert column(rows_of("again"), "state") == [row["state"] or None for row in written]


def test_another_calibration_of_its_model_is_refused(written, score, signs):
    gcbm_serve.calibrate("../../1/bundle", signs)
    with pytest.raises(OutputError, match="another bundle"):
        score("images", "unfinished", **OPTIONS)


@pytest.mark.parametrize(
    ("version", "source", "overrides", "out"),
    [
        (1, "images", "classes.csv", "said-unfinished"),
        (1, "fixed.csv", "classes.csv", "more-unfinished"),
        (2, "fixed.csv", "classes.csv", "more-unfinished"),
        (2, "fixed.csv", None, "again-unfinished"),
    ],
)
def test_one_that_left_out_answers_goes_on_so_and_says_it(
    score, enter, capsys, version, source, overrides, out
):
    enter(f"left_out/{version}")
    options = {"overrides": overrides, "keep_state": True}
    columns = list(rows_of(out)[0])
    assert [score(source, out, **options).scored for _ in range(2)] == [3, 0]
    assert "--incremental brings them up to date" in capsys.readouterr().err
    assert list(open_job(out).row(7)) == columns
    score(source, out, incremental=True, **options)
    score(source, "fresh", **options)
    unsaid = {"state": None, "blank": None}  # An answer that carries over was never judged blank or not.
    updated, fresh = ([row | unsaid for row in rows_of(name)] for name in (out, "fresh"))
    assert updated == [pytest.approx(row, abs=1e-3) for row in fresh]


@pytest.mark.parametrize("version", [1, 2])
def test_one_of_a_packaged_model_outlasts_its_cached_bundle(enter, version):
    enter(f"birds/{version}")
    score = functools.partial(gcbm_serve.score, "birds", "images", overrides="classes.csv", keep_state=True)
    assert score("said-unfinished").scored == 3
    shutil.copy("images/a.jpg", "images/z.jpg")
    assert score("said-unfinished", incremental=True).scored == (3 if version == 1 else 2)
    assert rows_of("said-unfinished")[3]["decision"] == Predictor.load("birds").manifest.classes[1]
