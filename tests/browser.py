"""Headless Chromium, for the tests that drive the console. Their files name it in `pytest_plugins`."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 20_000
QUIET_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        pytest.skip("Chromium is not on the PATH")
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
