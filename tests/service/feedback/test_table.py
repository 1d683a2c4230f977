"""`gcbm feedback`, and the stored format that it reads."""

import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from PIL import Image

from gcbm_serve import OutputError, Predictor
from gcbm_serve.tables import read_override_table
from service.feedback.annotation import CLASS, Entry
from service.feedback.correction import Decision, Origin, Said, as_columns, correction_of
from service.feedback.extraction import write_answers
from service.feedback.formats import FORMAT_VERSION
from service.feedback.saving import save_annotations
from service.feedback.store import FeedbackStore, StoredImage
from service.feedback.table import CorrectionsTable, Row
from tests.reviewing import filled_cells

FORMATS = Path(__file__).parents[2] / "formats" / "feedback"


@pytest.fixture
def file(tmp_path):
    return FeedbackStore.for_writing(tmp_path / "feedback.sqlite").file


@pytest.fixture
def say(file, predictor):
    def add(image, keep=False, model=predictor, overrides=None, **fields):
        content = image.read_bytes()
        decision = Decision(
            image_sha256=hashlib.sha256(content).hexdigest(),
            overrides=as_columns(overrides, model.manifest),
            **fields,
        )
        correction = correction_of(decision, model.predict(content).state, model)
        FeedbackStore(file).add(correction, model.manifest, StoredImage(".jpg", content) if keep else None)

    return add


def test_a_reviewers_latest_decision_holds_and_only_what_was_said_is_written(
    gcbm, file, say, sign_images, tmp_path
):
    changed, checked, withdrawn, foreign = sign_images[:4]
    say(changed, keep=True, label="stop", overrides={"shape": "octagon"})
    say(checked, keep=True, overrides={"red_border": False, "symbol::bar": 0.8})
    say(withdrawn, keep=True, label="stop")
    say(foreign, keep=True, none_of_these=True, overrides={"shape": "square"})
    say(changed, label="one way", overrides={"colour": "blue"})
    say(withdrawn)
    table = tmp_path / "out/corrections.csv"
    kinds = "1 with a class, 1 of none of the classes, 1 with checked concepts but no class"
    assert kinds in gcbm("feedback", file, "--out", table).out

    rows = filled_cells(table)
    assert [(table.parent / row.pop("path")).read_bytes() for row in rows] == [
        image.read_bytes() for image in (changed, checked, foreign)
    ]
    assert rows == [
        {"label": "one way", "colour": "blue"},
        {"red_border": "false", "symbol::bar": "0.8"},
        {"label": "none of these"},
    ]
    assert len(list((tmp_path / "out/corrections-images").iterdir())) == 3


def test_conflicts_are_counted_and_each_reviewer_can_have_a_row(gcbm, file, say, sign_images, tmp_path):
    say(sign_images[0], path="a.jpg", reviewer="A", label="stop", overrides={"red_border": True})
    say(sign_images[0], path="a.jpg", reviewer="=B", label="one way", overrides={"red_border": True})
    say(sign_images[1], path="b.jpg", reviewer="A", label="stop")
    say(sign_images[1], path="b.jpg", reviewer="=B", none_of_these=True)
    said = gcbm("feedback", file, "--out", tmp_path / "agreed.csv").out
    assert "Conflicts between reviewers: 2, in 2 of the images" in said
    assert [line.split() for line in said.splitlines()[-2:]] == [
        ["(class)", "2", "0%", "-0.60"],
        ["red_border", "1", "100%"],
    ]
    assert filled_cells(tmp_path / "agreed.csv") == [{"path": "a.jpg", "red_border": "true"}]
    gcbm("feedback", file, "--out", tmp_path / "each.csv", "--each-reviewer")
    rows = [(row["path"], row["reviewer"], row.get("label")) for row in filled_cells(tmp_path / "each.csv")]
    assert rows == [
        ("a.jpg", "A", "stop"),
        ("a.jpg", "'=B", "one way"),
        ("b.jpg", "A", "stop"),
        ("b.jpg", "'=B", "none of these"),
    ]


def test_calibration_gets_each_reviewers_checks_beside_the_agreed_class(file, say, sign_images, tmp_path):
    known, contested = sign_images[:2]
    say(known, reviewer="A", overrides={"shape": "circle"})
    say(known, reviewer="B", overrides={"shape": "octagon"}, settles={"shape": 1})
    say(known, reviewer="C", label="stop")
    for reviewer, label in {"A": "stop", "B": "one way"}.items():
        say(contested, reviewer=reviewer, label=label, overrides={"red_border": True})
    write_answers(file, tmp_path / "answers.csv")
    rows = [
        tuple(map(row.get, ("reviewer", "label", "shape"))) for row in filled_cells(tmp_path / "answers.csv")
    ]
    assert set(rows) == {
        *(("A", "stop", "circle"), ("(settled)", "stop", "octagon")),
        *(("A", None, None), ("B", None, None)),
    }


def test_images_that_werent_stored_go_by_name_or_are_found_by_hash(gcbm, file, say, sign_images, tmp_path):
    photos = tmp_path / "photos"
    (photos / "day 2").mkdir(parents=True)
    for image, name, sent_as in zip(sign_images, "abc", ["own.jpg", "twin.jpg", "twin.jpg"], strict=False):
        say(shutil.copy(image, photos / f"day 2/{name}.jpg"), label="stop", path=sent_as)
    table = tmp_path / "corrections.csv"

    assert "Images left out: 2" in gcbm("feedback", file, "--out", table, code=1).err
    assert [row["path"] for row in filled_cells(table)] == ["own.jpg"]
    assert "--force" in gcbm("feedback", file, "--out", table, "--images", photos, code=2).err
    gcbm("feedback", file, "--out", table, "--images", photos, "--force")
    assert [row["path"] for row in filled_cells(table)] == [f"photos/day 2/{name}.jpg" for name in "abc"]


def test_awkward_text_runs_in_no_spreadsheet_and_reads_back(
    gcbm, file, say, wide_bundle, sign_images, tmp_path
):
    model = Predictor.load(wide_bundle)
    overrides, path = {**dict.fromkeys(model.concepts[:4], 1), "-minus": "@y"}, '=a;"b",\n=é.jpg'
    say(sign_images[0], model=model, label="=cmd()", overrides=overrides, path=path)
    table = tmp_path / "corrections.csv"
    gcbm("feedback", file, "--out", table)
    (cells,) = filled_cells(table)
    assert not [text for text in [*cells, *cells.values()] if text.startswith(("=", "+", "-", "@"))]
    (row,) = read_override_table(table, model.manifest)
    assert (row.path, row.overrides, cells["label"]) == (path, overrides, "'=cmd()")


@pytest.mark.parametrize("path", ["a;=1+1", "a\t=1+1", "a,=1+1", "a\r=1+1", "a\n=1+1"])
def test_no_spreadsheet_splits_a_cell(predictor, path):
    table = CorrectionsTable([predictor.manifest])
    table.add(Row(path, Said(label="stop")))
    assert table.lines()[1].startswith(f'"{path}",')


def test_mistakes(gcbm, file, signs, tmp_path):
    table = tmp_path / "corrections.csv"
    assert "no feedback store" in gcbm("feedback", tmp_path / "missing", "--out", table, code=2).err
    assert "not a database" in gcbm("feedback", signs, "--out", table, code=2).err
    assert "end in .csv" in gcbm("feedback", file, "--out", file, "--force", code=2).err
    assert "must be a folder" in gcbm("feedback", file, "--out", table, "--images", signs, code=2).err
    assert list(tmp_path.iterdir()) == [file]


def test_it_needs_no_bentoml(file, tmp_path):
    script = "import sys; sys.modules.update(bentoml=None, starlette=None); import gcbm_serve.__main__"
    command = [sys.executable, "-c", script, "feedback", file, "--out", tmp_path / "corrections.csv"]
    assert b"images: none" in subprocess.run(command, capture_output=True, check=True).stdout


def thaw(frozen, file):
    file.unlink(missing_ok=True)
    with closing(sqlite3.connect(file)) as database:
        database.executescript((frozen / "store.sql").read_text(encoding="utf-8"))


each_format = pytest.mark.parametrize(
    "frozen", [FORMATS / str(version) for version in range(1, FORMAT_VERSION + 1)], ids=lambda one: one.name
)


@each_format
def test_each_format_opens_whole_and_takes_more(gcbm, file, say, sign_images, tmp_path, frozen):
    thaw(frozen, file)
    expected = json.loads((frozen / "expected.json").read_text(encoding="utf-8"))
    content = file.read_bytes()
    gcbm("feedback", file, "--out", tmp_path / "as it is.csv")
    assert len(filled_cells(tmp_path / "as it is.csv")) == len(expected["rows"])
    as_it_is = FeedbackStore(file).decisions(), FeedbackStore(file).dismissals()
    assert file.read_bytes() == content
    decisions = FeedbackStore.for_writing(file).decisions()
    assert as_it_is == (decisions, FeedbackStore(file).dismissals())
    assert [
        each.model_dump(mode="json", include=set(expected["decisions"][0])) for each in decisions
    ] == expected["decisions"]

    say(sign_images[0], label="stop", path="new.jpg")
    gcbm("feedback", file, "--out", tmp_path / "corrections.csv")
    assert filled_cells(tmp_path / "corrections.csv") == [
        *(row if len(row) > 1 else row | {"label": "none of these"} for row in expected["rows"]),
        {"path": "new.jpg", "label": "stop"},
    ]
    image = tmp_path / expected["rows"][0]["path"]
    assert hashlib.sha256(image.read_bytes()).hexdigest() == image.stem


@contextmanager
def without_privileges():
    """No file is read-only to root."""
    users = os.getresuid()
    os.setresuid(*(users if users[0] else (65534, 65534, 0)))
    try:
        yield
    finally:
        os.setresuid(*users)


@each_format
def test_a_store_in_a_read_only_folder_opens(frozen):
    with TemporaryDirectory() as name:  # Unlike `tmp_path`, others can reach it.
        thaw(frozen, file := Path(name, "feedback.sqlite"))
        store = FeedbackStore(file)
        decisions = store.decisions()
        images = dict(store.images(each.image_sha256 for each in decisions))
        file.chmod(0o444)
        file.parent.chmod(0o555)
        with without_privileges():
            assert (store.decisions(), dict(store.images(images))) == (decisions, images)
            with pytest.raises(OutputError, match="Can't keep corrections"):
                FeedbackStore.for_writing(file)
        assert images


def test_a_reviewer_who_was_replaced_in_format_1_can_say_the_same_again(file, predictor):
    thaw(FORMATS / "1", file)
    store = FeedbackStore.for_writing(file)
    first = store.decisions()[0]
    assert store.cases_of([first.image_sha256])[0].outcome()[0].label == "no entry"
    again, origin = [Entry(topic=CLASS, value=first.label)], Origin(image_sha256=first.image_sha256)
    save_annotations(store, predictor.explainer, origin, first.reviewer, again, None, None)
    assert store.cases_of([first.image_sha256])[0].outcome()[1] == [CLASS]


def test_an_image_that_was_stored_under_a_strange_suffix_is_unpacked(gcbm, file, say, sign_images, tmp_path):
    Image.open(sign_images[0]).save(image := tmp_path / "a.jp2")
    say(image, keep=True, label="stop")
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE images SET suffix = '.jpeg2000'")
    gcbm("feedback", file, "--out", tmp_path / "t.csv")
    (unpacked,) = (tmp_path / "t-images").glob("*.jp2")
    assert unpacked.read_bytes() == image.read_bytes()
