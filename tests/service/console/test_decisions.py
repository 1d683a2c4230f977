"""In a browser, no reviewer's decision is lost, and none is made for them."""

import base64
import io
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from gcbm_serve import Predictor
from gcbm_serve.images.decoding import decode_image
from gcbm_serve.system.storage import file_sha256
from service.feedback.extraction import extract_table
from service.feedback.store import FeedbackStore
from tests.reviewing import (
    add_images,
    button,
    classify,
    expect_answer,
    expect_pressed,
    filled_cells,
    press,
    reviewing_here,
    saved,
    show,
    sign_in,
)

pytest_plugins = ["tests.browser"]


def test_a_second_reviewer_sees_adds_to_contests_and_settles(
    page, keeping_server, store, sign_images, tmp_path
):
    image, copy = sign_images[151], shutil.copy(sign_images[151], tmp_path / "copy.jpg")

    def row():
        conflicts = extract_table(FeedbackStore(store), tmp_path / "t.csv", None).conflicts
        rows = [each for each in filled_cells(tmp_path / "t.csv") if (tmp_path / each["path"]).is_file()]
        (found,) = [each for each in rows if (tmp_path / each.pop("path")).read_bytes() == image.read_bytes()]
        return found, [topics for path, topics in conflicts.items() if Path(path).stem == file_sha256(image)]

    add_images(page, keeping_server, [image])
    sign_in(page, "A")
    classify(page, "stop")
    press(page, "Choose shape: octagon")
    press(page, "Yes, red_border")
    first = {"label": "stop", "shape": "octagon", "red_border": "true"}

    add_images(page, keeping_server, [copy])
    expect(page.get_by_label("Reviewer", exact=True)).to_have_value("A")
    expect(page.get_by_label("True class")).to_have_value("stop")
    sign_in(page, "B")
    expect(page.locator("#others")).to_contain_text("A said stop · shape: octagon · red border: yes")
    expect_pressed(page, "Choose shape: octagon")
    press(page, "Choose colour: red")
    assert row()[0] == first | {"colour": "red"}
    press(page, "Undo")
    assert row()[0] == first

    page.get_by_label("Blind").check()
    expect(page.get_by_label("True class")).to_have_value("Not checked")
    classify(page, "no entry")
    expect(page.locator("#others")).to_be_hidden()
    page.get_by_label("Blind").uncheck()
    expect(page.locator("#progress")).to_have_text("0 of 1 reviewed, 1 to settle")
    assert row() == ({"shape": "octagon", "red_border": "true"}, [["(class)"]])
    press(page, "no entry (you)")
    expect(page.locator("#others")).to_contain_text("Settled: class")
    assert row()[0] == first | {"label": "no entry"}


def test_a_stale_tab_undoes_nothing_and_a_copy_shows_its_originals_decision(browser, page, job):
    scores, table = job(a=0, copy=0)
    # A tab in the background is drawn only once a second.
    with reviewing_here(scores, reviewer="A") as url, browser.new_page(viewport=page.viewport_size) as other:
        for tab in (page, other):
            tab.goto(url)
            show(tab, "a.jpg")
            expect(button(tab, "Accept, next")).to_be_enabled()
        classify(page, "stop")
        press(page, "Choose shape: octagon")
        # It was open all along, and a real click would have it look again first.
        button(other, "Choose colour: red").dispatch_event("click")
        expect(other.locator("#save-state")).to_have_text("Saved")
        expect(other.get_by_label("True class")).to_have_value("stop")
        saved(page, lambda: button(page, "Yes, red_border").dispatch_event("click"))
        press(page, "Undo")
        expect_pressed(page, "Choose colour: red")
        cells = {"label": "stop", "shape": "octagon", "colour": "red"}
        assert filled_cells(table) == [{"path": "images/a.jpg", **cells}]

        show(page, "copy.jpg")
        expect_pressed(page, "Choose shape: octagon")
        press(page, "Next")
        assert filled_cells(table) == [{"path": f"images/{name}.jpg", **cells} for name in ("a", "copy")]

        sign_in(page, "B")
        page.reload()
        expect(page.get_by_label("Reviewer", exact=True)).to_have_value("B")


def test_no_key_or_click_gives_a_class_that_wasnt_meant(page, job):
    scores, table = job(a=0, b=40, c=80, d=120)
    store = FeedbackStore(table.with_suffix(".sqlite"))
    with reviewing_here(scores) as url:
        page.goto(url)
        expect(button(page, "Accept, next")).to_be_enabled()
        names = [item.get_attribute("title") for item in page.locator("#queue button").all()]
        page.get_by_label("True class").focus()
        page.keyboard.type("one wa")
        saved(page, lambda: page.keyboard.press("Enter"))
        page.keyboard.press("a")
        expect(page.locator("#file")).to_have_text(names[1])
        page.get_by_label("True class").focus()
        classify(page, "one way")
        page.keyboard.press("a")
        expect(page.locator("#file")).to_have_text(names[2])
        assert [each.label for each in store.decisions()] == ["one way"] * 2

        held = []
        page.route(
            "**/intervene",
            lambda route: held.append(route) if "square" in route.request.post_data else route.continue_(),
        )
        with page.expect_request(lambda asked: "square" in (asked.post_data or "")):
            button(page, "Choose shape: square").click()
        expect(button(page, "Accept, next")).to_be_disabled()
        page.keyboard.press("a")
        page.unroute("**/intervene")
        expect(page.get_by_label("True class")).to_have_value("Not checked")

        button(page, "Accept, next").click()
        expect(page.locator("#file")).to_have_text(names[3])
        button(page, "Accept, next").hover()
        expect(button(page, "Accept, next")).to_be_enabled()
        page.mouse.down(click_count=2)  # The second half of a slow double click.
        page.mouse.up(click_count=2)
        saved(page, lambda: page.keyboard.press("u"))
        expect(page.locator("#file")).to_have_text(names[2])
        expect(page.get_by_label("True class")).to_have_value("Not checked")
    assert [row.get("label") for row in filled_cells(table)] == ["one way", "one way", None]


def test_a_job_can_be_finished_whatever_befell_its_files(page, job, calibrated, sign_images, tmp_path):
    scores, table = job(replaced=0, deleted=40, swapped=80)
    model = Predictor.load(calibrated)
    shutil.copy(sign_images[120], tmp_path / "images/replaced.jpg")
    (tmp_path / "images/deleted.jpg").unlink()
    with reviewing_here(scores) as url:
        page.goto(url)
        show(page, "swapped.jpg")
        expect(button(page, "Accept, next")).to_be_enabled()
        shutil.copy(sign_images[160], tmp_path / "images/swapped.jpg")
        button(page, "Accept, next").click()
        expect(page.get_by_role("status")).to_contain_text("replaced while it was on show")
        expect_answer(page, model.predict(sign_images[160]))
        assert filled_cells(table) == []

        show(page, "replaced.jpg")
        expect(page.locator("#replaced")).to_be_visible()
        expect_answer(page, model.predict(sign_images[120]))
        table.unlink()
        table.mkdir()  # Nothing can take its place.
        page.get_by_label("True class").select_option("stop")
        expect(page.locator("#not-saved")).to_contain_text("The table is out of date")
        expect(page.locator("#save-state")).to_have_text("Not saved")
        expect(page.locator("#flag")).to_have_text("Decided")
        table.rmdir()
        expect(page.locator("#save-state")).to_have_text("Saved")

        show(page, "deleted.jpg")
        expect(button(page, "Accept, next")).to_be_disabled()
        button(page, "Dismiss, next").click()
        expect(page.locator("#file")).to_have_text("swapped.jpg")
        page.locator("#queue button").last.click()
        page.keyboard.press("j")
        expect(page.locator("#file")).to_have_text("swapped.jpg")
        expect(page.locator("#finished")).to_be_hidden()
        press(page, "Accept, next")
        expect(page.locator("#finished")).to_be_visible()
    assert [row["path"] for row in filled_cells(table)] == ["images/replaced.jpg", "images/swapped.jpg"]


def test_uploads_are_shown_as_the_model_decodes_them(page, server, tmp_path):
    deep = np.full((40, 60), 0x8000, np.uint16)
    Image.fromarray(deep).save(tmp_path / "scan.tif")
    shutil.copy(next(Path(__file__).parents[2].rglob("quadrants_turned.heic")), tmp_path / "phone.heic")
    (tmp_path / "broken.jpg").write_text("not an image")
    add_images(page, server, [tmp_path / name for name in ("scan.tif", "phone.heic", "broken.jpg")])
    for name in ("scan.tif", "phone.heic"):
        show(page, name)
        expect(button(page, "Accept, next")).to_be_enabled()
        shown = Image.open(
            io.BytesIO(base64.b64decode(page.locator("#image").get_attribute("src").partition(",")[2]))
        )
        assert np.array_equal(shown, decode_image(tmp_path / name))
        button(page, "Accept, next").click()
    button(page, "Dismiss, next").click()
    expect(page.locator("#finished")).to_contain_text("Download the corrections")
