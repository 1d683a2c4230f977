"""In a browser: a located model that was trained on regions."""

import csv
import json

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import gcbm_serve
from gcbm_serve import Predictor
from gcbm_serve.system.local_server import local_server
from tests.reviewing import add_images, button, download, expect_answer, filled_cells, reviewing_here, rows_of

pytest_plugins = ["tests.browser"]

SIZE = (128, 64)


@pytest.fixture
def bundle(signs, tiny_encoder, tmp_path):
    """It has the architecture of `located`, and so shares its trace."""
    rows = [row | {"path": signs.parent / row["path"], "box": "0.1 0.1 0.9 0.9"} for row in rows_of(signs)]
    with (tmp_path / "boxes.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    options = {"encoder": tiny_encoder, "layer": {"hidden_size": 16, "embedding_size": 8}, "epochs": 40}
    options |= {"model": "graph-located", "roi": ["box"], "box_format": "xyxy", "calibration_folds": 0}
    run = gcbm_serve.train(tmp_path / "boxes.csv", tmp_path / "run", **options)
    return gcbm_serve.export(run, tmp_path / "bundle")


@pytest.fixture
def image(sign_images, tmp_path):
    """Two signs, side by side."""
    halves = [Image.open(sign_images[number]).resize((64, 64)) for number in (0, 199)]
    Image.fromarray(np.hstack(halves)).save(tmp_path / "1.png")
    return tmp_path / "1.png"


def on_screen(page, x, y):
    """The point at these fractions of the image's sides. It is shown whole, in the middle of its box."""
    box = page.locator("#image").bounding_box()
    scale = min(box["width"] / SIZE[0], box["height"] / SIZE[1])
    across, down = (x - 0.5) * SIZE[0] * scale, (y - 0.5) * SIZE[1] * scale
    return box["x"] + box["width"] / 2 + across, box["y"] + box["height"] / 2 + down


def drag(page, start, end):
    """Return the box that the page makes of it."""
    page.mouse.move(*on_screen(page, *start))
    page.mouse.down()
    page.mouse.move(*on_screen(page, *end), steps=3)
    with page.expect_response("**/predict"):
        page.mouse.up()
    return json.loads(f"[{page.get_by_label('Region').input_value()}]")


def expect_outline(page, left, top, right, bottom):
    expect(page.locator("#outline path").first).to_have_attribute(
        "d", f"M{left} {top}H{right}V{bottom}H{left}Z"
    )
    expect(page.locator("#outline")).to_be_visible()


def test_an_image_is_answered_for_the_region_on_show(page, bundle, image, tmp_path):
    model, asked = Predictor.load(bundle), []
    left, right = (model.predict(image, roi=box).concepts for box in ([0, 0, 64, 64], [64, 0, 128, 64]))
    assert any(abs(a.contribution - b.contribution) > 0.02 for a, b in zip(left, right, strict=True))
    page.on("request", lambda request: asked.append(request.url.rpartition("/")[2]))
    with local_server(bundle) as server:
        add_images(page, server, [image])
        expect(page.locator("#image")).to_be_visible()
        expect(page.locator("#label")).to_have_text("Choose a region")
        assert "predict" not in asked

        box = drag(page, (0.75, 0.9), (1.2, 0.1))
        assert box == pytest.approx([0.75, 0.1, 1, 0.9], abs=0.01)
        expect_answer(page, model.predict(image, roi=box))

        page.get_by_label("The concept whose map is shown").select_option("shape")
        expect(page.locator("#map")).to_be_visible()
        page.mouse.click(*on_screen(page, 0.9, 0.5))
        expect(button(page, "Remove my point")).to_be_visible()
        box = drag(page, (0.1, 0.1), (0.4, 0.9))  # Over the map, where it must not move the point.
        expect_answer(page, model.predict(image, roi=box))
        (row,) = filled_cells(download(page, tmp_path))
        assert json.loads(row["(points)"]) == {"shape": pytest.approx([0.9, 0.5], abs=0.01)}
        assert json.loads(f"[{row['(region)']}]") == pytest.approx([0.75, 0.1, 1, 0.9], abs=0.01)
        expect(button(page, "Remove my point")).to_be_hidden()

        page.keyboard.press("r")
        page.keyboard.type("500 0 600 64\n")
        assert "outside the image" in page.get_by_label("Region").evaluate("field => field.validationMessage")
        page.keyboard.press("Control+a")
        page.keyboard.type("96, 8, 128, 56\n")
        expect_answer(page, model.predict(image, roi=[96, 8, 128, 56]))
        expect_outline(page, 96, 8, 128, 56)
        for key in ("r", "Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect_answer(page, model.predict(image, roi=[0, 0, 1, 1]))
        expect_outline(page, 0, 0, *SIZE)

        for act in (lambda: page.keyboard.press("a"), lambda: drag(page, (0.5, 0.1), (0.9, 0.9))):
            button(page, "Enlarge").click()
            expect(page.locator(":fullscreen")).to_have_count(1)
            act()
            expect(page.locator(":fullscreen")).to_have_count(0)
        expect(page.locator("#finished")).to_be_hidden()

    table = tmp_path / "job.csv"
    table.write_text("path,box\n1.png,80 8 128 56\n")
    gcbm_serve.score(bundle, table, tmp_path / "scores.csv", roi="box", box_format="xyxy", keep_state=True)
    with reviewing_here(tmp_path / "scores.csv") as url:
        page.goto(url)
        expect_answer(page, model.predict(image, roi=[80, 8, 128, 56]))
        expect_outline(page, 80, 8, 128, 56)
        expect(button(page, "Whole image")).to_be_hidden()
