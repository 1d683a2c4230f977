"""Three reviewers with two tabs each, through reloads, kills, outages, changed files and swaps of the model.

The store is held against a plain list of what each said. Nothing saved is lost, and nothing else is stored.
"""

import json
import random
import shutil
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest
from starlette.testclient import TestClient

import gcbm_serve
from gcbm_serve.system.storage import file_sha256
from service.feedback.extraction import extract_table
from service.review.app import review_app
from tests.reviewing import rows_of, session_of

TOPICS = {"(class)": ["stop", "one way"], "shape": ["circle", "square"], "red_border": [0.0, 1.0]}
ACTS = {"answer": 24, "settle": 8, "undo": 6, "reload": 6, "kill": 2, "outage": 2, "file": 1, "swap": 1}


class Said(NamedTuple):
    key: str
    image: str
    reviewer: str
    kind: str
    topic: str
    value: object
    saw: frozenset
    """The keys of all that its page had been told of."""


@dataclass
class Tab:
    reviewer: str
    path: str = ""
    first: dict = field(default_factory=dict)
    revision: int = 0
    saw: frozenset = frozenset()
    history: list = field(default_factory=list)
    outbox: list = field(default_factory=list)


def standing_values(listed, image, topic):
    """From the list alone, as the manual says it."""
    undone = {one.value for one in listed if one.kind == "undo"}
    own = [one for one in listed if (one.image, one.topic) == (image, topic) and one.kind != "undo"]
    answers, settlements = {}, {}
    for one in (one for one in own if one.key not in undone):
        (answers if one.kind == "answer" else settlements)[one.reviewer] = one
        settled = settlements.get(one.reviewer)
        if one.kind == "answer" and settled and (one.value is None or one.value != settled.value):
            del settlements[one.reviewer]

    def is_overruled(one):
        return any(
            by.value != one.value
            and (one.key in by.saw or (one.reviewer == by.reviewer and own.index(one) < own.index(by)))
            for by in settlements.values()
        )

    said = [one for one in answers.values() if one.value is not None] + [*settlements.values()]
    return {one.value for one in said if not is_overruled(one)}


def cell(value):
    return {None: "", 0: "false", 1: "true"}.get(value, value)


@pytest.fixture
def jobs(calibrated, sign_images, tmp_path):
    """Of one folder, by two models. The second knows neither `red_border` nor the class "stop"."""
    (tmp_path / "images").mkdir()
    for name, number in {"a": 0, "copy of a": 0, "b": 50}.items():
        shutil.copy(sign_images[number], tmp_path / f"images/{name}.jpg")
    successor = shutil.copytree(calibrated, tmp_path / "successor") / "manifest.json"
    text = successor.read_text().replace('"red_border"', '"rim"').replace('"stop"', '"halt"')
    successor.write_text(json.dumps(json.loads(text) | {"model_id": "beef"}))
    for name, bundle in {"old": calibrated, "new": successor.parent}.items():
        gcbm_serve.score(bundle, tmp_path / "images", tmp_path / name, keep_state=True)
    return [tmp_path / "old", tmp_path / "new"]


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_store_holds_what_was_said_and_nothing_else(seed, jobs, sign_images, tmp_path):
    draw, table, listed, met = random.Random(seed), tmp_path / "t.csv", [], set()
    tabs, down_for = [Tab(reviewer) for reviewer in "AABBCC"], 0

    def start():
        session = session_of(jobs[0], table=table)
        return session, TestClient(review_app(session), base_url="http://127.0.0.1")

    def hear(tab, standing):
        tab.revision, tab.saw = standing["revision"], frozenset(one.key for one in listed)

    def load(tab):
        row = session.queue.rows(draw.randrange(3), 1)[0]
        tab.path, tab.history = row.path, []
        tab.first = server.get(f"/{session.queue.key}/rows/{row.number}/prediction").json()
        asked = {"image_sha256": tab.first["image_sha256"], "reviewer": tab.reviewer}
        hear(tab, server.post("/decisions", json=asked).json())

    def flush(tab):
        while tab.outbox:
            said, seen = tab.outbox[0]
            entry = {
                "key": said.key,
                "kind": said.kind,
                "topic": said.topic,
                "value": said.value,
                "seen": seen,
            }
            about = {"image_sha256": said.image, "state": tab.first["state"], "path": tab.path}
            reply = server.post(
                "/annotations", json=about | {"reviewer": tab.reviewer, "annotations": [entry]}
            )
            assert reply.is_success, reply.text
            listed.extend([said] * (said not in listed))
            if draw.random() < 0.1:  # The reply is lost, so it is sent again later.
                return
            del tab.outbox[0]
            hear(tab, reply.json())

    session, server = start()
    for step in range(200):
        tab, (act,) = draw.choice(tabs), draw.choices([*ACTS], [*ACTS.values()])
        down_for = 8 if act == "outage" else max(0, down_for - 1)
        if act == "swap":
            jobs.reverse()
        if act == "file":
            shutil.copy(draw.choice([sign_images[50], sign_images[90]]), tmp_path / "images/b.jpg")
        if act in ("kill", "swap"):
            session, server = start()
        if not (down_for or tab.outbox) and (act == "reload" or not tab.first):
            load(tab)
        if tab.first and (act in ("answer", "settle") or (act == "undo" and tab.history)):
            knows = {"halt": "stop"} if tab.first["model_id"] == "beef" else {}
            topic = draw.choice([name for name in TOPICS if not (knows and name == "red_border")])
            value = draw.choice([None, *(one for one in TOPICS[topic] * 2 if one not in knows.values())])
            if act == "undo":
                topic, value = (last := tab.history.pop()).topic, last.key
            kind = "settlement" if act == "settle" else act
            said = Said(str(step), tab.first["image_sha256"], tab.reviewer, kind, topic, value, tab.saw)
            tab.history += [said] * (act != "undo")
            tab.outbox.append((said, tab.revision))
        if down_for:
            continue
        flush(tab)

        stored = {
            (one.key, case.image_sha256, one.reviewer, one.kind, one.topic, one.value)
            for case in session.store.cases()
            for one in case.annotations
        }
        assert stored == {one[:-1] for one in listed}
        session.write_table()
        extract_table(session.store, tmp_path / "all.csv", None)
        for image in map(file_sha256, (tmp_path / "images").iterdir()):
            values = {topic: standing_values(listed, image, topic) for topic in TOPICS}
            expected = [cell(*own) if len(own) == 1 else "" for own in values.values()]
            met |= set(map(len, values.values()))
            for rows in map(rows_of, (table, tmp_path / "all.csv")):
                found = {
                    (row["label"], row["shape"], row.get("red_border", ""))
                    for row in rows
                    if row["(sha256)"] == image
                }
                assert found == ({tuple(expected)} if any(expected) else set())
    assert met >= {0, 1, 2}
    assert len(listed) > 80
