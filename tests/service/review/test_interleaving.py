"""Reviewers, tabs, reloads, undos and restarts in a seeded random order lose nothing and invent nothing."""

import random
import shutil
from dataclasses import dataclass, field

import pytest
from starlette.testclient import TestClient

import gcbm_serve
from service.feedback.extraction import extract_table
from service.review.app import review_app
from tests.reviewing import filled_cells, session_of

TOPICS = {"(class)": ["stop", "one way"], "shape": ["circle", "square"], "red_border": [0, 1]}


def cell(value):
    return {0: "false", 1: "true"}.get(value, value)


def by_topic(row):
    return {topic: row[name] for topic in TOPICS if (name := "label" if topic == "(class)" else topic) in row}


@dataclass
class Tab:
    """A page that is open on one row, and knows only what it read when it was last loaded."""

    reviewer: str
    row: int
    standing: dict = field(default_factory=dict)
    history: list = field(default_factory=list)


class Team:
    """Two servers on one store, and a record, kept apart from them, of what they acknowledged."""

    def __init__(self, scores):
        self.scores, self.servers = scores, [None, None]
        for number in (0, 1):
            self.restart(number)
        queue = self.session.queue
        self.base, rows = f"/{queue.key}", queue.rows(0, len(queue))
        self.hashes = [self.session.predict(row).image_sha256 for row in rows]
        self.paths = [f"images/{row.path}" for row in rows]
        self.said = {}
        """By image and reviewer: their answers and settlements."""
        self.saw = {}
        """By image, topic and revision: whose answers a page showed then."""
        self.refused = 0

    def restart(self, number):
        self.session = session_of(self.scores)
        self.servers[number] = TestClient(review_app(self.session, ""), base_url="http://127.0.0.1")

    def load(self, tab, server):
        image = self.hashes[tab.row]
        tab.standing = server.post(
            "/decisions", json={"image_sha256": image, "reviewer": tab.reviewer}
        ).json()
        answers = {}
        for topic in TOPICS:
            shown = {each["reviewer"]: each["value"] for each in tab.standing["topics"].get(topic, [])}
            assert shown == self.answers(image, topic)
            self.saw[image, topic, tab.standing["revision"]] = shown
            answers |= {topic: shown[tab.reviewer]} if tab.reviewer in shown else {}
        tab.history = [(answers, tab.standing["settles"])]

    def save(self, tab, server, before):
        answers, settles = tab.history[-1]
        overrides = {topic: value for topic, value in answers.items() if topic != "(class)"}
        fields = {"row": tab.row, "reviewer": tab.reviewer, "based_on": tab.standing["own_revision"]}
        fields |= {"label": answers.get("(class)"), "overrides": overrides, "settles": settles}
        response, key = (
            server.post(f"{self.base}/feedback", json=fields),
            (self.hashes[tab.row], tab.reviewer),
        )
        if response.status_code == 409:
            self.refused += 1
            self.load(tab, server)
            return
        assert self.said.get(key, ({}, {})) in (before, tab.history[-1]), (
            "It replaced what the page never showed."
        )
        self.said[key], tab.standing["own_revision"] = tab.history[-1], response.json()["revision"]

    def answers(self, image, topic):
        return {who: own[topic] for (at, who), (own, _) in self.said.items() if at == image and topic in own}

    def check(self, row, image, conflicts):
        """`row` is the image's in a table."""
        for topic in TOPICS:
            answers = self.answers(image, topic)
            assert topic not in row or row[topic] in map(cell, answers.values())
            settled = {
                by: own[topic] for (at, by), (_, own) in self.said.items() if at == image and topic in own
            }
            for who, value in answers.items():
                replaced = any(
                    self.saw[image, topic, at].get(who) == value for by, at in settled.items() if by != who
                )
                assert row.get(topic) == cell(value) or replaced or topic in conflicts
            assert topic not in conflicts or (topic not in row and len(set(answers.values())) > 1)


@pytest.mark.parametrize("seed", [0, 1])
def test_every_acknowledged_decision_stands_or_was_knowingly_replaced(
    calibrated, sign_images, tmp_path, seed
):
    (tmp_path / "images").mkdir()
    for name, number in {"a": 0, "copy of a": 0, "b": 50}.items():
        shutil.copy(sign_images[number], tmp_path / f"images/{name}.jpg")
    gcbm_serve.score(calibrated, tmp_path / "images", tmp_path / "scores", keep_state=True)
    team, draw, conflicts_met = Team(tmp_path / "scores"), random.Random(seed), 0
    tabs = [Tab(reviewer, row) for reviewer in "AABC" for row in range(3)]

    for _ in range(100):
        tab, server = draw.choice(tabs), draw.choice(team.servers)
        act = draw.choices(["say", "settle", "undo", "reload", "restart"], [10, 3, 3, 2, 1])[0]
        if act == "restart":
            team.restart(draw.randrange(2))
        if act == "reload" or not tab.history:
            team.load(tab, server)
        before = answers, settles = tab.history[-1]
        if act in ("say", "settle"):
            topic = draw.choice([*TOPICS])
            answers = {
                name: value
                for name, value in (answers | {topic: draw.choice([*TOPICS[topic] * 2, None])}).items()
                if value is not None
            }
            tab.history.append(
                (answers, settles | ({topic: tab.standing["revision"]} if act == "settle" else {}))
            )
        elif act == "undo" and len(tab.history) > 1:
            tab.history.pop()
        else:
            continue
        team.save(tab, server, before)

        extracted = extract_table(team.session.store, tmp_path / "all.csv", None)
        conflicts = {case.image_sha256: case.outcome()[1] for case in extracted.cases}
        conflicts_met += bool(extracted.conflicts)
        tables = [
            {
                (team.hashes[team.paths.index(row["path"])], *by_topic(row).items())
                for row in filled_cells(table)
            }
            for table in (team.session.table, tmp_path / "all.csv")
        ]
        assert tables[0] == tables[1]
        rows = {image: dict(cells) for image, *cells in tables[0]}
        for image in set(team.hashes):
            team.check(rows.get(image, {}), image, conflicts.get(image, []))

    extract_table(team.session.store, tmp_path / "each.csv", None, each_reviewer=True)
    assert {
        (team.hashes[team.paths.index(row["path"])], row["reviewer"]): by_topic(row)
        for row in filled_cells(tmp_path / "each.csv")
    } == {
        key: {topic: cell(value) for topic, value in own.items()}
        for key, (own, _) in team.said.items()
        if own
    }
    assert team.refused > 0 < conflicts_met
