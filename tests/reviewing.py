"""What the tests do as a reviewer would."""

import csv
import re
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import uvicorn
from playwright.sync_api import expect

from gcbm_serve.batch.store.results import open_job
from service.review.app import review_app
from service.review.queue import Queue
from service.review.session import ReviewSession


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


def session_of(scores, everything=True, bundle=None, images=None, table=None):
    job = open_job(scores, images)
    return ReviewSession(job, Queue(job, everything), bundle, table)


@contextmanager
def running(app, port=0):
    """In this process, which starts far sooner. Yield the page's address."""
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None))
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/ui"
        finally:
            server.should_exit = True
            thread.join()


def reviewing_here(scores, **options):
    return running(review_app(session_of(scores), **options))


def rows_of(table):
    with table.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def filled_cells(table):
    """Without the images' hashes."""
    return [
        {name: cell for name, cell in row.items() if cell and name != "(sha256)"} for row in rows_of(table)
    ]


def say(client, session, row, headers=None, reviewer=None, label=None, **checks):
    """As the console would of that row. A check of None takes the answer back."""
    path, first = session.queue.rows(row, 1)[0].path, session.predict(session.queue.rows(row, 1)[0])
    answers = checks | ({} if label is None else {"(class)": label})
    said = {"annotations": [{"topic": topic, "value": value} for topic, value in answers.items()]}
    about = first.model_dump(include={"image_sha256", "state", "region"}) | {
        "path": path,
        "reviewer": reviewer,
    }
    return client.post("/annotations", json=said | about, headers=headers)


def add_images(page, server, files):
    page.goto(f"{server.url}/ui")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose images").click()
    chooser.value.set_files(files)
    expect(page.locator("#progress")).to_contain_text(f"of {len(files)} reviewed")


def download(page, folder):
    with page.expect_download() as saved:
        page.locator("#download").click()
    saved.value.save_as(folder / saved.value.suggested_filename)
    return folder / "corrections.csv"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def expect_answer(page, prediction):
    """Wait until the page shows this prediction's class, and every concept's pull."""
    expect(page.locator("#classes li").first).to_have_attribute("title", prediction.label)
    expect(page.locator("#confidence")).to_have_text(re.compile(f"{prediction.confidence:.0%}|>99%"))
    pulls = [re.compile(f"{abs(concept.contribution):.2f}") for concept in prediction.concepts]
    expect(page.locator("#concepts .pull")).to_have_text(pulls)


def sign_in(page, name):
    page.get_by_label("Reviewer", exact=True).click(click_count=3)
    page.keyboard.type(f"{name}\n")


def show(page, name):
    page.locator("#queue").get_by_title(name, exact=True).click()
    expect(page.locator("#file")).to_have_text(name)


def saved(page, act):
    with page.expect_response("**/annotations"):
        act()
    expect(page.locator("#save-state")).to_have_text("Saved")


def press(page, name):
    saved(page, button(page, name).click)


def classify(page, name):
    expect(page.get_by_label("Find a class")).to_be_enabled()
    page.get_by_label("Find a class").click()
    saved(page, lambda: page.keyboard.type(f"{name}\n"))


def expect_pressed(page, name):
    expect(button(page, name)).to_have_attribute("aria-pressed", "true")
