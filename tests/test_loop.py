"""The whole loop on the demo's signs, in a real browser: score, review, correct, retrain, compare, serve."""

import copy
import csv
import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from gcbm_serve import Predictor
from gcbm_serve.decision.track_records import Reading, Sitting, track_records
from gcbm_serve.records.overrides import parse_overrides
from gcbm_serve.records.trust import NEWCOMER
from gcbm_serve.system.local_server import local_server
from tests.reviewing import button, expect_answer, reviewing, sign_in
from training.demo.signs import SIGNS, draw_dataset, label_of
from training.runs.run import open_run

pytest_plugins = ["tests.browser"]

REVIEWED = 8


def rows_of(table):
    with table.open(encoding="utf-8-sig", newline="") as file:
        return {Path(row["path"]).name: row for row in csv.DictReader(file)}


def correct(page, model, state, truth, earlier):
    """As a person who sees the sign would: check its shape, give its class, and go on.

    The review weighs that by the person's `earlier` sittings, to which this adds one.
    """
    expect_answer(page, model.intervene(state, None))
    expect(page.locator("#flag")).to_contain_text("Needs review")
    button(page, f"Choose shape: {SIGNS[truth].shape}").click()
    check, explainer = {"shape": SIGNS[truth].shape}, copy.copy(model.explainer)
    explainer.track_record = lambda name: track_records(explainer.rule, earlier).get(name, NEWCOMER)
    expect_answer(page, explainer.intervene(state, check, reviewer="me"))
    earlier.append(
        Sitting([Reading("me", parse_overrides(check, model.manifest))], model.classes.index(truth))
    )
    page.get_by_label("True class").select_option(truth)
    button(page, "Next").click()


def test_the_loop(gcbm, page, exported, signs, tmp_path):
    old_bundle = exported("graph-cbm")
    old_run, old = old_bundle.with_name("run"), Predictor.load(old_bundle)
    photos = draw_dataset(tmp_path / "new", per_class=3, seed=1).with_name("images")

    scores = tmp_path / "jobs/scores.csv"
    gcbm("score", old_bundle, photos, "--out", scores, "--keep-state")
    scored = rows_of(scores)
    doubtful = [name for name, row in scored.items() if row["needs_review"] == "true"]

    with reviewing(scores) as (_, url):
        page.goto(url)
        expect(page.locator("#queue li")).to_have_count(len(doubtful))
        names = [item.get_attribute("title") for item in page.locator("#queue button").all()[:REVIEWED]]
        earlier = []
        sign_in(page, "me")
        for name in names:
            expect(page.locator("#file")).to_have_text(name)
            correct(page, old, scored[name]["state"], label_of(photos / name), earlier)
        expect(page.locator("#progress")).to_have_text(f"{REVIEWED} of {len(doubtful)} reviewed")
        expect(page.locator("#save-state")).to_have_text("Saved")
    # The review has been killed, and has lost nothing.
    corrections = scores.with_name("scores.corrections.csv")
    truths = {name: label_of(photos / name) for name in names}
    assert {
        name: (row["label"], row["shape"], row["colour"]) for name, row in rows_of(corrections).items()
    } == {name: (truth, SIGNS[truth].shape, "") for name, truth in truths.items()}

    gcbm("score", old_bundle, scores, "--overrides", corrections, "--out", tmp_path / "corrected.csv")
    rescored = rows_of(tmp_path / "corrected.csv")
    assert {name: row["label"] for name, row in rescored.items() if row["overrides"]} == {
        name: old.predict(photos / name, {"shape": SIGNS[truth].shape}).label
        for name, truth in truths.items()
    }

    new_run, new_bundle = tmp_path / "run", tmp_path / "bundle"
    gcbm("train", signs, "--add", corrections, "--splits-from", old_run, "--out", new_run)
    before, after = open_run(old_run), open_run(new_run)
    assert after.splits()["test"] == before.splits()["test"]
    added = set(after.splits()["train"]) - set(before.splits()["train"])
    assert {(signs.parent / path).resolve() for path in added} == {photos / name for name in names}
    gcbm("export", new_run, "--out", new_bundle)

    # On an encoder with random weights either model may be the better, and the gate must say which.
    gated = ("class_accuracy", "concept_macro_f1")
    drop = 100 * max(before.index.metrics[name] - after.index.metrics[name] for name in gated)
    report = gcbm("compare", old_bundle, new_bundle, signs, "--max-drop", 0.5, "--json", code=int(drop > 0.5))
    accuracy = json.loads(report.out)["metrics"]["class_accuracy"]
    assert [accuracy["old"], accuracy["new"]] == pytest.approx(
        [run.index.metrics["class_accuracy"] for run in (before, after)]
    )

    new, store = Predictor.load(new_bundle), tmp_path / "feedback.sqlite"
    assert new.model_id != old.model_id
    with local_server(new_bundle, env={"GCBM_FEEDBACK": str(store), "GCBM_FEEDBACK_IMAGES": "1"}) as server:
        page.goto(f"{server.url}/ui")
        expect(page.locator("#model")).to_contain_text(new.model_id[:8])
        page.locator("#image-picker").set_input_files(photos / names[0])
        expect_answer(page, new.predict(photos / names[0]))
        page.get_by_label("True class").select_option(truths[names[0]])
        expect(page.locator("#save-state")).to_have_text("Saved")
        gcbm("feedback", store, "--out", tmp_path / "next.csv")
    assert [row["label"] for row in rows_of(tmp_path / "next.csv").values()] == [truths[names[0]]]
    gcbm("train", signs, "--add", tmp_path / "next.csv", "--splits-from", new_run, "--check")
