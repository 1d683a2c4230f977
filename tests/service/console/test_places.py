"""In a browser: maps, points, and why not the runner-up."""

import json
import shutil

import bentoml
import httpx
import pytest
from playwright.sync_api import expect

import gcbm_serve
from gcbm_serve import Predictor
from gcbm_serve.system.local_server import local_server
from tests.reviewing import add_images, button, download, filled_cells, reviewing_here

pytest_plugins = ["tests.browser"]


def click_at(page, x, y):
    """On the first sign, at these fractions of its sides. It is shown whole, in the middle of its box."""
    width, height = page.locator("#image").evaluate("image => [image.naturalWidth, image.naturalHeight]")
    box = page.locator("#map").bounding_box()
    scale = min(box["width"] / width, box["height"] / height)
    across, down = (x - 0.5) * width * scale, (y - 0.5) * height * scale
    page.locator("#map").click(position={"x": box["width"] / 2 + across, "y": box["height"] / 2 + down})


def darkness(page, x, y):
    read = "(map, [x, y]) => map.getContext('2d').getImageData(x * map.width, y * map.height, 1, 1).data[3]"
    return page.locator("#map").evaluate(read, [x, y])


def test_a_click_on_a_map_is_kept_and_reaches_the_table(page, located, sign_images, tmp_path):
    (tmp_path / "images").mkdir()
    image = shutil.copy(sign_images[0], tmp_path / "images")
    gcbm_serve.score(located, tmp_path / "images", tmp_path / "scores.csv", keep_state=True)
    answer, table = (
        Predictor.load(located).predict(image, versus=True, locate="shape"),
        tmp_path / "scores.corrections.csv",
    )
    with reviewing_here(tmp_path / "scores.csv") as url:
        page.goto(url)
        expect(page.locator("#reasons-title")).to_have_text(
            f"Why {answer.label}, and not {answer.contrast.class_}"
        )
        expect(page.locator("#findings span")).to_contain_text(
            [one.name.replace("_", " ") for one in answer.contrast.groups]
        )
        expect(page.locator("#map")).to_be_hidden()
        page.locator("[data-concept='shape::square'] .name").click()
        expect(page.locator("#place-note")).to_contain_text("Nobody taught it")
        assert darkness(page, answer.locations[0].x, answer.locations[0].y) < 40
        with page.expect_response("**/annotations"):
            click_at(page, 0.2, 0.7)
        expect(page.locator("#save-state")).to_have_text("Saved")
        (row,) = filled_cells(table)
        assert row.keys() == {"path", "(points)"}
        assert json.loads(row["(points)"]) == {"shape": pytest.approx([0.2, 0.7], abs=0.01)}

        page.reload()
        page.get_by_label("The concept whose map is shown").select_option("shape")
        with page.expect_response("**/annotations"):
            button(page, "Remove my point").click()
        assert filled_cells(table) == []


def test_the_service_locates_and_contrasts_as_python_does(page, located, sign_images, tmp_path):
    expected = Predictor.load(located).predict(sign_images[0], locate=True, versus="stop")
    with local_server(located) as server, httpx.Client(base_url=server.url, trust_env=False) as client:
        files = {"image": sign_images[0].read_bytes()}
        found = client.post("/predict", files=files, data={"locate": "true", "versus": "stop"}).json()
        assert (found["window"], found["contrast"]["class"]) == (expected.window, "stop")
        assert [(one["name"], one["x"], one["y"]) for one in found["locations"]] == [
            (one.name, one.x, one.y) for one in expected.locations
        ]
        assert "to locate" in client.post("/predict", files=files, data={"locate": '["wheels"]'}).text

        with bentoml.SyncHTTPClient(server.url) as own:
            found = own.predict(image=sign_images[0], locate=["shape"], versus="stop")
        assert (found["locations"][0]["name"], found["contrast"]["class"]) == ("shape", "stop")

        add_images(page, server, sign_images[:1])
        page.get_by_label("The concept whose map is shown").select_option("symbol")
        expect(page.locator("#map")).to_be_visible()
        click_at(page, 0.9, 0.1)
        (row,) = filled_cells(download(page, tmp_path))
        assert json.loads(row["(points)"]) == {"symbol": pytest.approx([0.9, 0.1], abs=0.01)}
