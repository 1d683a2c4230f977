"""Headless Chromium, for the tests that drive the console. Their files name it in `pytest_plugins`."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 120_000
QUIET_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET_FLAGS)


@pytest.fixture
def page(browser):
    """A page that fails its test if a script throws, or if it asks another host for anything."""
    with browser.new_context(viewport={"width": 1366, "height": 1000}) as context:
        context.set_default_timeout(PATIENCE_MS)
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("console", lambda log: "Content Security Policy" in log.text and faults.append(log.text))
        page.on(
            "request",
            lambda asked: re.match(r"https?://(?!127\.0\.0\.1:)", asked.url) and faults.append(asked),
        )
        yield page
        assert faults == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def expect_answer(page, prediction):
    """Wait until the page shows this prediction's class, and every concept's pull."""
    expect(page.locator("#label")).to_have_text(prediction.label)
    expect(page.locator("#confidence")).to_have_text(re.compile(f"{prediction.confidence:.0%}|>99%"))
    pulls = [re.compile(f"{abs(concept.contribution):.2f}") for concept in prediction.concepts]
    expect(page.locator("#concepts .pull")).to_have_text(pulls)
