"""In a browser, with real keys and clicks: who said it, what a settlement covers, and what was on show."""

import io
import json
import shutil
import socket
import tarfile

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import gcbm_serve
from service.feedback.extraction import extract_table
from service.feedback.store import FeedbackStore
from service.review.app import review_app
from tests.reviewing import (
    button,
    classify,
    expect_pressed,
    filled_cells,
    press,
    reviewing_here,
    running,
    saved,
    session_of,
    show,
    sign_in,
)

pytest_plugins = ["tests.browser"]


@pytest.fixture
def other(browser, page):
    """Another person's browser."""
    with browser.new_page(viewport=page.viewport_size) as opened:
        yield opened


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def opened(page, url, name=None):
    page.goto(url)
    expect(page.locator("#suggestions")).to_be_attached()
    expect(page.locator("#accept")).to_be_enabled()
    if name:
        sign_in(page, name)


def readings(table):
    extract_table(
        FeedbackStore(table.with_suffix(".sqlite")), each := table.with_name("each.csv"), None, True
    )
    return {row.pop("reviewer"): {k: v for k, v in row.items() if k != "path"} for row in filled_cells(each)}


def test_two_unnamed_browsers_are_two_reviewers_and_answers_follow_a_name(page, other, job):
    scores, table = job(a=0)
    with reviewing_here(scores) as url:
        for tab, label in ((page, "stop"), (other, "one way")):
            opened(tab, url)
            classify(tab, label)
        expect(other.locator("#others")).to_contain_text("someone unnamed")
        expect(other.locator("#progress")).to_contain_text("1 to settle")
        sign_in(other, "Ása k")  # Its letters are shortcuts elsewhere.
        press(other, "Yes, red_border")
        other.reload()
        expect(other.get_by_label("True class")).to_have_value("one way")
        sign_in(other, "Bo")
        expect(other.locator("#others")).to_contain_text("Ása k said one way")
    assert len(found := readings(table)) == 2
    assert found["Ása k"] == {"label": "one way", "red_border": "true"}


def test_a_restart_under_another_name_changes_no_open_tab(page, job, port):
    scores, table = job(a=0)
    with running(review_app(session_of(scores), "alice"), port) as url:
        opened(page, url)
        classify(page, "stop")
        sign_in(page, "bob")
        page.get_by_label("Blind").check()
    with running(review_app(session_of(scores), "alice"), port):
        page.reload()
        expect(page.get_by_label("Reviewer", exact=True)).to_have_value("bob")
        expect(page.get_by_label("Blind")).to_be_checked()
        classify(page, "one way")
    assert readings(table) == {"alice": {"label": "stop"}, "bob": {"label": "one way"}}


def test_edits_under_two_names_outlast_an_outage(page, job, port):
    scores, table = job(a=0)
    with running(review_app(session_of(scores)), port) as url:
        opened(page, url, "A")
        press(page, "Yes, red_border")
    button(page, "Choose shape: square").click()
    sign_in(page, "B")
    button(page, "Choose colour: blue").click()
    expect(page.locator("#save-state")).to_have_text("Not saved")
    with running(review_app(session_of(scores)), port):
        press(page, "Save again")
    assert readings(table) == {"A": {"shape": "square", "red_border": "true"}, "B": {"colour": "blue"}}


@pytest.fixture
def disputed(page, other, job):
    """A, at `page`, has said "stop". B, at `other`, has said "one way"."""
    scores, table = job(a=0, b=40)
    with reviewing_here(scores) as url:
        for tab, name, label in ((page, "A", "stop"), (other, "B", "one way")):
            opened(tab, url, name)
            show(tab, "a.jpg")
            classify(tab, label)
        yield table


def label_in(table):
    return [row.get("label") for row in filled_cells(table)]


@pytest.mark.parametrize("blind", [False, True])
def test_the_settlers_next_answer_is_not_settled(blind, other, disputed):
    press(other, "one way (you)")
    assert label_in(disputed) == ["one way"]
    other.get_by_label("Blind").set_checked(blind)
    classify(other, "first aid")
    assert label_in(disputed) == []


def test_an_overruled_reviewer_can_insist_and_no_undo_ends_anothers_settlement(page, other, disputed):
    press(other, "one way (you)")
    press(page, "Undo")
    assert label_in(disputed) == ["one way"]
    classify(page, "stop")
    expect(page.locator("#progress")).to_contain_text("1 to settle")
    press(page, "one way (B)")
    press(other, "Choose shape: circle")
    press(other, "Choose shape: square")
    press(page, "Choose shape: octagon")
    press(page, "octagon (you)")
    press(other, "Undo")
    assert filled_cells(disputed)[0]["shape"] == "octagon"
    press(other, "Choose shape: circle")
    assert "shape" not in filled_cells(disputed)[0]


def test_a_class_that_is_left_blank_stays_blank_and_the_settler_keeps_their_reading(other, disputed):
    press(other, "Leave blank")
    expect(other.get_by_label("True class")).to_have_value("Left blank")
    other.keyboard.press("a")
    expect(other.locator("#file")).to_have_text("b.jpg")
    assert label_in(disputed) == []
    show(other, "a.jpg")
    press(other, "stop (A)")
    assert (label_in(disputed), readings(disputed)["B"]) == (["stop"], {"label": "one way"})


def test_my_word_is_stored_and_goes_with_undo_and_reset(page, job):
    scores, table = job(a=0)
    with reviewing_here(scores) as url:
        opened(page, url)
        for name in (
            "Choose shape: octagon",
            "Choose colour: yellow",
            "Choose symbol: arrow",
            "Yes, red_border",
        ):
            press(page, name)
        press(page, "Take me at my word")
        press(page, "Undo")
        press(page, "Take me at my word")
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")
        headline = page.locator("#label").inner_text()
        press(page, "Accept, next")
        page.reload()
        expect(button(page, "Let the model weigh them")).to_be_visible()
        expect(page.locator("#label")).to_have_text(headline)
        assert label_in(table) == [headline]
        press(page, "Reset")
        press(page, "Yes, red_border")
        expect(button(page, "Let the model weigh them")).to_be_hidden()


def test_what_was_said_outlasts_a_model_that_lacks_it(page, job, calibrated, port, tmp_path):
    scores, table = job(a=0)
    manifest = shutil.copytree(calibrated, tmp_path / "successor") / "manifest.json"
    text = manifest.read_text().replace('"red_border"', '"rim"').replace('"stop"', '"halt"')
    manifest.write_text(json.dumps(json.loads(text) | {"model_id": "beef"}))
    gcbm_serve.score(manifest.parent, tmp_path / "images", tmp_path / "later.csv", keep_state=True)
    with running(review_app(session_of(scores)), port) as url:
        opened(page, url, "A")
        classify(page, "stop")
    with running(review_app(session_of(tmp_path / "later.csv", table=table)), port):
        press(page, "Yes, red_border")  # On the page of the earlier model.
        page.reload()
        press(page, "Choose shape: square")
        expect(page.get_by_label("True class")).to_have_value("stop")
        expect(page.locator("#others")).to_be_hidden()
    assert filled_cells(table) == [
        {"path": "images/a.jpg", "label": "stop", "shape": "square", "red_border": "true"}
    ]


def pack(shard, *members):
    with tarfile.open(shard, "w") as archive:
        for name, file in members:
            archive.add(file, name)


def test_each_member_of_a_repacked_shard_keeps_its_picture_and_its_decision(
    page, calibrated, sign_images, tmp_path
):
    members = [("x.jpg", sign_images[0]), ("x.jpg", sign_images[50]), ("y.jpg", sign_images[90])]
    pack(tmp_path / "s.tar", *members)
    gcbm_serve.score(calibrated, tmp_path / "s.tar", tmp_path / "scores.csv", keep_state=True)
    pack(tmp_path / "s.tar", members[2], *members[:2])
    labels = {"s.tar/x.jpg": "stop", "s.tar/x.jpg (2)": "one way", "s.tar/y.jpg": "first aid"}
    with reviewing_here(tmp_path / "scores.csv") as url:
        opened(page, url)
        for name, label in labels.items():
            show(page, name)
            classify(page, label)
            expect(page.locator("#replaced")).to_be_hidden()
    extract_table(FeedbackStore(tmp_path / "scores.corrections.sqlite"), tmp_path / "t.csv", None)
    found = [
        ((tmp_path / row["path"]).read_bytes(), row["label"]) for row in filled_cells(tmp_path / "t.csv")
    ]
    assert found == [
        (file.read_bytes(), label) for (_, file), label in zip(members, labels.values(), strict=True)
    ]


def test_a_similar_picture_in_a_decided_files_place_is_flagged_and_opens_its_row(page, job, tmp_path):
    scores, table = job(a=0)
    with reviewing_here(scores) as url:
        opened(page, url)
        press(page, "Accept, next")
        expect(page.locator("#finished")).to_be_visible()
        pixels = np.array(Image.open(file := tmp_path / "images/a.jpg"))
        Image.fromarray(pixels + (pixels < 250).astype("u1")).save(content := io.BytesIO(), "PNG")
        file.write_bytes(content.getvalue())
        page.reload()
        expect(page.locator("#replaced")).to_be_visible()
        expect(page.locator("#progress")).to_have_text("0 of 1 reviewed")
        expect(page.locator("#save-state")).not_to_have_text("Saving…")
    assert filled_cells(table) == []


def test_a_dismissal_outlasts_a_move_and_can_be_taken_back(page, job, tmp_path):
    scores, table = job(**{f"i{number}": 10 * number for number in range(7)})
    session = session_of(scores)
    *gone, kept = (row.path for row in session.queue.rows(0, 7)[1:])
    gone.insert(0, first := session.queue.rows(0, 1)[0].path)
    (tmp_path / "away").mkdir()
    for name in gone:
        (tmp_path / "images" / name).rename(tmp_path / "away" / name)
    with running(review_app(session := session_of(scores))) as url:
        page.goto(url)
        button(page, "Dismiss, next").click()
        expect(page.locator("#progress")).to_have_text("1 of 7 reviewed")
        show(page, kept)
        classify(page, "stop")
        moved = (tmp_path / "images").rename(tmp_path / "moved")
    session.write_table()  # As Ctrl-C does.
    assert filled_cells(table) == [{"path": f"images/{kept}", "label": "stop"}]

    (tmp_path / "away" / first).rename(moved / first)
    with running(review_app(session_of(scores, images=moved))) as url:
        page.goto(url)
        expect(page.locator("#progress")).to_have_text("2 of 7 reviewed")
        show(page, first)
        button(page, "Take it up again").click()
        expect(page.locator("#progress")).to_have_text("1 of 7 reviewed")
        saved(page, button(page, "Yes, red_border").click)
        expect_pressed(page, "Yes, red_border")
    assert [row["path"] for row in filled_cells(table)] == [f"moved/{kept}", f"moved/{first}"]
