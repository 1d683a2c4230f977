"""What the tests do as a reviewer would."""

import re
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import expect


@contextmanager
def reviewing(scores, *options):
    """Run `gcbm review`, and yield its process and the console's address."""
    command = [sys.executable, "-m", "gcbm_serve", "review", scores, "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("Reviewing at http://127.0.0.1:")
            yield process, line.split()[-1]
        finally:
            process.kill()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def expect_answer(page, prediction):
    """Wait until the page shows this prediction's class, and every concept's pull."""
    expect(page.locator("#label")).to_have_text(prediction.label)
    expect(page.locator("#confidence")).to_have_text(re.compile(f"{prediction.confidence:.0%}|>99%"))
    pulls = [re.compile(f"{abs(concept.contribution):.2f}") for concept in prediction.concepts]
    expect(page.locator("#concepts .pull")).to_have_text(pulls)
