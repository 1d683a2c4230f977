"""The review console in headless Chromium, against the real servers."""

import hashlib
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

import gcbm_serve
from gcbm_serve import Predictor
from gcbm_serve.tables import read_override_table
from service.feedback.store import FeedbackStore
from tests.reviewing import add_images, button, download, expect_answer, reviewing, reviewing_here, rows_of
from tests.training.data.test_packed import write_dicom
from training.data import DataSettings, read_for_model

pytest_plugins = ["tests.browser"]


def test_an_uncalibrated_model_shows_no_marks(page, frozen_server, frozen_predictor, sign_images):
    add_images(page, frozen_server, sign_images[:1])
    expect_answer(page, frozen_predictor.predict(sign_images[0]))
    expect(page.locator("#triage")).to_be_hidden()


def test_a_correction_updates_the_answer_the_list_and_the_graph(page, server, predictor, sign_images):
    path = sign_images[0]
    add_images(page, server, [path])
    for absent in ("#example", "#saving"):
        expect(page.locator(absent)).to_be_hidden()
    first = predictor.predict(path, suggest=3)
    expect_answer(page, first)
    expect(page.locator("#suggestions button")).to_have_text(
        [each.name.replace("_", " ") for each in first.suggestions]
    )

    routes = []
    page.on("request", lambda request: routes.append(request.url.rpartition("/")[2]))
    button(page, "Choose shape: triangle").click()
    button(page, "No, red_border").click()
    corrected = predictor.predict(path, {"shape": "triangle", "red_border": False})
    expect_answer(page, corrected)
    assert set(routes) == {"intervene"}
    moved = {change.name for change in corrected.propagated if abs(change.after - change.before) >= 0.01}
    assert moved
    assert {row.get_attribute("data-concept") for row in page.locator(".concept.moved").all()} == moved
    assert set() < set(page.locator("#graph .node.moved title").all_text_contents()) <= moved
    assert page.locator("#graph .edge.carried").count() > 0

    button(page, "Undo").click()
    expect_answer(page, predictor.predict(path, {"shape": "triangle"}))
    button(page, "Choose shape: square").click()
    expect_answer(page, predictor.predict(path, {"shape": "square"}))
    button(page, "Reset").click()
    expect_answer(page, first)
    button(page, "Undo").click()
    expect(button(page, "Choose shape: square")).to_have_attribute("aria-pressed", "true")


def test_the_least_certain_come_first_and_a_bad_file_last(page, server, predictor, sign_images, signs):
    add_images(page, server, [signs, *sign_images[:6]])
    by_doubt = sorted(sign_images[:6], key=lambda path: predictor.predict(path).confidence)
    expect(page.locator("#queue small")).to_contain_text([path.name for path in [*by_doubt, signs]])
    expect(page.locator("#file")).to_have_text(by_doubt[0].name)
    page.locator("#queue button").last.click()
    expect(page.get_by_role("alert")).to_contain_text("Can't read the image")


def test_drop_and_paste(page, server, image):
    page.goto(f"{server.url}/ui")
    give = """([how, name, bytes]) => {
        const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], name, {type: "image/jpeg"}));
        const init = {dataTransfer: data, clipboardData: data, bubbles: true};
        document.body.dispatchEvent(new (how === "drop" ? DragEvent : ClipboardEvent)(how, init));
    }"""
    page.evaluate(give, ["drop", "dropped.jpg", list(image)])
    expect(page.locator("#file")).to_have_text("dropped.jpg")
    page.evaluate(give, ["paste", "image.png", list(image)])
    expect(page.locator("#file")).to_have_text(re.compile(r"pasted-\d+\.png"))
    page.evaluate(give, ["drop", "dropped.jpg", [*image, 0]])
    expect(page.locator("#file")).to_have_text("dropped+.jpg")
    expect(page.locator("#progress")).to_have_text("0 of 3 reviewed")


def test_the_table_of_a_folder_is_one_that_training_reads(page, server, predictor, sign_images, tmp_path):
    (tmp_path / "photos/day 1").mkdir(parents=True)
    (tmp_path / "photos/notes.txt").write_text("not an image")
    write_dicom(tmp_path / "photos/day 1/IM0001", 0)
    paths = [f"photos/day 1/{name}.jpg" for name in "abc"]
    for path, source in zip(paths, sign_images, strict=False):
        shutil.copy(source, tmp_path / path)
    page.goto(f"{server.url}/ui")
    page.locator("#folder-picker").set_input_files(tmp_path / "photos")
    expect(page.locator("#progress")).to_have_text("0 of 4 reviewed")

    def show(path):
        page.locator("#queue").get_by_title(path).click()
        expect(page.locator("#file")).to_have_text(path)

    show(paths[0])
    button(page, "Choose colour: blue").click()
    button(page, "Yes, red_border").click()
    show(paths[1])
    button(page, "No, red_border").click()
    page.get_by_label("True class").select_option("first aid")
    show(paths[2])
    button(page, "Choose shape: circle").click()
    page.get_by_label("True class").select_option("None of these")
    table = download(page, tmp_path)

    overrides = {row.path: row.overrides for row in read_override_table(table, predictor.manifest)}
    assert overrides == {
        paths[0]: {"colour": "blue", "red_border": 1},
        paths[1]: {"red_border": 0},
        paths[2]: {},
    }
    assert {row["path"]: row["label"] for row in rows_of(table)} == dict(
        zip(paths, ["", "first aid", "none of these"], strict=False)
    )
    expect(page.get_by_role("status")).to_contain_text(
        "1 of none of the classes, 1 with checked concepts but no class"
    )

    data = read_for_model(table, DataSettings(skip_bad=True), predictor.classes, predictor.manifest)
    assert all(file.is_file() for file in data.files())
    second = data.paths.index(paths[1])
    assert data.classes[data.labels[second]] == "first aid"
    assert [data.schema.concepts[k] for k in np.flatnonzero(~np.isnan(data.concepts[second]))] == [
        "red_border"
    ]


def test_by_keyboard_alone(page, server, predictor, sign_images):
    add_images(page, server, sign_images[:2])
    doubtful, other = sorted(sign_images[:2], key=lambda path: predictor.predict(path).confidence)
    suggested = predictor.predict(doubtful, suggest=1).suggestions[0]
    expect(page.locator("#suggestions button").first).to_have_attribute("title", suggested.name)
    page.keyboard.press("s")
    assert page.locator(".concept:focus-within").get_attribute("data-concept") in suggested.concepts

    page.keyboard.type("/bord")
    expect(page.locator("#concepts .concept:visible")).to_have_count(1)
    for key in ("Enter", "n"):
        page.keyboard.press(key)
    expect_answer(page, predictor.predict(doubtful, {"red_border": False}))
    for key in ("u", "/", "Backspace", "Tab", "Tab", "Home", "ArrowDown", "Space"):
        page.keyboard.press(key)
    corrected = predictor.predict(doubtful, {"shape": "octagon"})
    expect_answer(page, corrected)

    expect(button(page, "Accept, next")).to_be_enabled()
    page.keyboard.press("a")
    expect(page.locator("#file")).to_have_text(other.name)
    page.keyboard.press("k")
    expect(page.get_by_label("True class")).to_have_value(corrected.label)


def test_after_a_model_is_replaced_the_corrections_stay(
    page, server, example_server, predictor, sign_images, tmp_path
):
    path = sign_images[0]
    add_images(page, server, [path])
    button(page, "Choose shape: square").click()
    button(page, "Yes, red_border").click()
    expect_answer(page, predictor.predict(path, {"shape": "square", "red_border": True}))

    page.route(
        "**/*", lambda route: route.continue_(url=route.request.url.replace(server.url, example_server.url))
    )
    button(page, "Choose colour: blue").click()
    expect(page.get_by_role("status")).to_contain_text(
        re.compile("The model was replaced.*lacks: red_border")
    )
    expect(page.locator("#example")).to_contain_text("packaged example “birds”")
    expect(button(page, "Yes, rim")).to_be_visible()
    expect_answer(page, predictor.predict(path, {"shape": "square", "colour": "blue"}))
    (row,) = rows_of(download(page, tmp_path))
    assert (row["shape"], row["colour"], row["rim"]) == ("square", "blue", "")


def test_a_busy_service_is_waited_for_and_a_lost_one_loses_nothing(page, server, predictor, sign_images):
    page.route("**/predict", lambda route: route.fulfill(status=429, headers={"Retry-After": "0.1"}), times=2)
    add_images(page, server, [sign_images[0]])
    expect(page.locator("#suggestions button").first).to_be_visible()
    page.route("**/intervene", lambda route: route.abort())
    button(page, "Yes, red_border").click()
    expect(page.get_by_role("alert")).to_contain_text("be reached")
    page.unroute("**/intervene")
    button(page, "Try again").click()
    expect_answer(page, predictor.predict(sign_images[0], {"red_border": True}))


def test_400_awkward_concepts_on_a_phone_behind_a_key(
    page, strict_server, api_key, wide_bundle, image, tmp_path
):
    model = Predictor.load(wide_bundle)
    markup, formula, quotes, proto = model.concepts[:4]
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{strict_server.url}/ui/")
    for key, hint in (("wrong é", "until you close"), (api_key, "refused")):
        expect(page.get_by_role("dialog")).to_contain_text(hint)
        page.get_by_label("API key", exact=True).fill(key)
        page.keyboard.press("Enter")
    name = f"={markup}.jpg"
    page.locator("#image-picker").set_input_files({"name": name, "mimeType": "image/jpeg", "buffer": image})
    expect(page.locator("#concepts .concept")).to_have_count(400)

    overrides = {markup: 1, formula: 1, quotes: 1, proto: 1, "-minus": "@y", "part_32::value_8": 1}
    for concept in (markup, formula, quotes, proto, "part_32: value_8"):
        button(page, f"Yes, {concept}").click()
    button(page, "Choose -minus: @y").click()
    expect_answer(page, model.predict(image, overrides))
    contrast = model.predict(image, overrides, versus=True).contrast
    expect(page.locator("#findings button").first).to_contain_text(contrast.groups[0].name.replace("_", " "))
    expect(page.locator("#answer-echo")).to_be_in_viewport()
    expect(page.locator("#image-echo")).to_be_in_viewport(ratio=1)
    page.get_by_label("True class").select_option("=cmd()")
    page.get_by_label("Which concepts to list").select_option("Set or moved")
    assert 8 < page.locator("#concepts .concept:visible").count() < 200

    expect(page.locator("#file")).to_have_text(name)
    expect(page.locator("#concepts .name").first).to_have_text(markup)
    assert page.locator('img[src="x"]').count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    table = download(page, tmp_path)
    (cells,) = rows_of(table)
    assert not [text for text in [*cells, *cells.values()] if text.startswith(("=", "+", "-", "@"))]
    (row,) = read_override_table(table, model.manifest)
    assert (row.path, row.overrides, cells["label"]) == (name, overrides, "'=cmd()")


def test_what_needs_review_says_why_and_comes_first(page, keeping_server, calibrated, photos):
    model, files = Predictor.load(calibrated), [*sorted(photos.glob("*.jpg"))[:8], photos / "blank.png"]
    answers = {file.name: model.predict(file) for file in files}
    add_images(page, keeping_server, files)
    expect(page.locator("#file")).to_have_text("blank.png")
    expect(page.locator("#blank")).to_be_visible()
    texts = {
        "novel": "unlike the training images",
        "low_confidence": "low confidence",
        None: "No review needed",
    }
    for reason, text in texts.items():
        name = next(name for name, answer in answers.items() if answer.review_reason == reason)
        page.locator("#queue").get_by_title(name).click()
        expect(page.locator("#flag")).to_contain_text(text)
        expect(page.locator("#blank")).to_be_visible(visible=answers[name].blank)
        shown = float(page.locator("#novelty").inner_text().removeprefix("novelty "))
        assert shown == pytest.approx(answers[name].novelty, rel=0.05, abs=0.01)


def test_each_edit_is_kept_and_a_failure_to_keep_it_shows(page, keeping_server, store, sign_images):
    path, bodies = sign_images[150], []
    page.on(
        "request", lambda asked: "annotations" in asked.url and bodies.append(asked.headers["content-type"])
    )
    add_images(page, keeping_server, [path])
    page.get_by_label("Reviewer").press_sequentially("night shift")

    def saved():
        expect(page.locator("#save-state")).to_have_text("Saved")
        kept = [each for each in FeedbackStore(store).decisions() if each.path == path.name]
        assert {(each.reviewer, each.image_sha256) for each in kept} == {
            ("night shift", hashlib.sha256(path.read_bytes()).hexdigest())
        }
        return [(each.label, each.overrides) for each in kept]

    button(page, "Choose shape: square").click()
    assert saved() == [(None, {"shape": "square"})]
    page.route("**/annotations", lambda route: route.abort(), times=1)
    page.get_by_label("True class").select_option("one way")
    expect(page.get_by_role("alert")).to_contain_text("Your edits of 1 image are not saved")
    button(page, "Save again").click()
    assert saved()[1:] == [("one way", {"shape": "square"})]
    assert [kind.partition(";")[0] for kind in bodies] == ["multipart/form-data", *["application/json"] * 2]


def test_a_job_is_paged_through_and_resumed_after_a_kill(page, scores):
    def expect_row(rows, number):
        expect(page.locator("#file")).to_have_text(rows[number]["path"])
        expect(page.locator("#suggestions button").first).to_be_visible()
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")

    with reviewing(scores, "--all", "--reviewer", "login") as (_, url):
        with page.expect_response("**/pages/0?*") as first, page.expect_response("**/pages/1?*") as second:
            page.goto(url)
            button(page, "Next page").click()
        rows = [*first.value.json()["rows"], *second.value.json()["rows"]]
        expect_row(rows, 50)
        expect(page.locator("#queue li")).to_have_count(len(rows) - 50)
        expect(button(page, "Add images")).to_be_hidden()
        page.keyboard.press("k")
        expect_row(rows, 49)
        page.get_by_label("True class").select_option("None of these")
        expect(page.locator("#progress")).to_have_text(f"1 of {len(rows)} reviewed")
        button(page, "Next").click()
        expect_row(rows, 50)
        with page.expect_response("**/annotations"):
            button(page, "Choose colour: blue").click()
        expect(page.locator("#save-state")).to_have_text("Saved")

    with reviewing_here(scores) as url:
        page.goto(url)
        expect_row(rows, 50)
        expect(button(page, "Choose colour: blue")).to_have_attribute("aria-pressed", "true")
        page.keyboard.press("k")
        expect(page.get_by_label("True class")).to_have_value("None of these")
        expect(page.locator("#image")).not_to_have_js_property("naturalWidth", 0)


def test_a_jobs_overrides_hold_in_its_review(page, calibrated, sign_images, tmp_path):
    image, fixes, scores = sign_images[0], tmp_path / "fixes.csv", tmp_path / "scores.csv"
    given = {"shape": "triangle", "colour::red": 0, "red_border": 0.8}
    fixes.write_text(f"path,{','.join(given)}\n{image.name},triangle,no,0.8\n")
    gcbm_serve.score(calibrated, image, scores, overrides=fixes, keep_state=True)
    with reviewing_here(scores) as url:
        page.goto(url)
        expect_answer(page, Predictor.load(calibrated).predict(image, given))
        expect(button(page, "Choose shape: triangle")).to_have_attribute("aria-pressed", "true")
        button(page, "Accept, next").click()
        expect(page.locator("#progress")).to_have_text("1 of 1 reviewed")
    (decision,) = FeedbackStore(tmp_path / "scores.corrections.sqlite").decisions()
    assert (decision.label, decision.overrides) == (rows_of(scores)[0]["label"], {})  # Others gave those.


def test_the_openapi_page_lists_the_routes_without_outside_requests(page, server):
    page.goto(server.url)
    expect(page.locator(".opblock-summary-path")).to_contain_text(
        ["predict", "batch", "intervene", "feedback", "model"]
    )
