"""From a report's labels in doubt, through the console, to the next model."""

import csv

from playwright.sync_api import expect

import gcbm_serve
from tests.reviewing import filled_cells, reviewing
from training.runs.run import open_run

pytest_plugins = ["tests.browser"]


def test_a_reports_list_is_reviewed_in_its_order_and_trained_on(page, tiny_run, signs, tmp_path):
    report = tmp_path / "report"
    gcbm_serve.evaluate(tiny_run, out=report)
    first, second = (signs.parent / path for path in open_run(tiny_run).splits()["train"][:2])
    with (report / "suspects.csv").open("w", newline="") as file:
        rows = [["path", "in_doubt"], [first, "class is <b>x</b>, perhaps stop"], [second, "shape is round"]]
        csv.writer(file).writerows(rows)
    with reviewing(report) as (_, address):
        page.goto(address)
        expect(page.locator("#flag")).to_have_text("In doubt: class is <b>x</b>, perhaps stop")
        expect(page.locator("#image")).to_be_visible()
        expect(page.locator("#reasons")).to_be_visible()
        page.keyboard.press("a")
        expect(page.locator("#progress")).to_have_text("1 of 2 reviewed")
        expect(page.locator("#flag")).to_have_text("In doubt: shape is round")
    (said,) = filled_cells(table := report / "suspects.corrections.csv")
    later = open_run(gcbm_serve.train(signs, tmp_path / "next", add=table, splits_from=tiny_run, epochs=1))
    assert [(signs.parent / one.path, one.label) for one in later.corrections()] == [(first, said["label"])]
