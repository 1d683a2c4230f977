"""A server that keeps corrections learns how reliable each simulated reviewer is, and the console says so."""

import hashlib

import httpx
import pytest
from playwright.sync_api import expect

from tests.reviewing import add_images, button
from training.demo.signs import SIGNS

pytest_plugins = ["tests.browser"]


@pytest.fixture(scope="module")
def ask(keeping_server, predictor, sign_images):
    """Of 30 signs whose class a third person gave, Sound described each, and Hasty took it for another."""
    state, names = predictor.predict(sign_images[0]).state, list(SIGNS)
    with httpx.Client(base_url=keeping_server.url) as client:
        for number in range(30):
            image = {"state": state, "image_sha256": hashlib.sha256(b"track %d" % number).hexdigest()}
            label, other = names[number % 10], names[(number + 3) % 10]
            for said in (
                {"reviewer": "Third", "label": label},
                {"reviewer": "Sound", "overrides": SIGNS[label]._asdict()},
                {"reviewer": "Hasty", "overrides": SIGNS[other]._asdict()},
            ):
                client.post("/feedback", json=image | said).raise_for_status()
        asked = {"state": state, "overrides": {"shape": "triangle"}}
        yield lambda name: client.post("/intervene", json=asked | {"reviewer": name}).json()


def test_each_name_is_weighed_by_its_own_record(ask):
    hasty, new, sound = map(ask, ("Hasty", "Nobody yet", "Sound"))
    assert hasty["trust"] < 0.6 < new["trust"] < sound["trust"]
    assert new["reviewer"]["checked"] == sound["reviewer"]["doubted"] == 0 < hasty["reviewer"]["doubted"]


def test_the_console_says_how_far_it_trusts_you_and_why(ask, page, keeping_server, sign_images):
    add_images(page, keeping_server, [sign_images[77]])
    page.get_by_label("Reviewer", exact=True).click()
    page.keyboard.type("Hasty\n")
    button(page, "Choose shape: triangle").click()
    expect(page.locator("#trusted")).to_contain_text("seemed to be guesses")
    expect(page.locator("#besides")).to_contain_text("The image, outside the concepts")
    page.get_by_label("Blind").check()
    expect(page.locator("#trusted")).not_to_contain_text("guesses")
