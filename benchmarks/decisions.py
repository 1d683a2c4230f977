"""`python -m benchmarks.decisions`: a save and a page of `gcbm review`, at 100 decisions and at 100,000."""

import hashlib
import io
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from PIL import Image
from starlette.testclient import TestClient

import gcbm_serve
from benchmarks.checks import Check, conclude
from benchmarks.tiny import export_tiny_model
from gcbm_serve.batch.store.results import open_job
from service.feedback import queries
from service.feedback.annotation import CLASS, Entry
from service.feedback.case import Case, Save
from service.feedback.correction import Correction, Decision, now
from service.review.app import PAGE_ROWS, review_app
from service.review.queue import Queue
from service.review.session import ReviewSession
from service.review.tracker import Viewer

_FEW = 100
_ROUNDS = 600
"""Enough for the long table to be written in the background several times meanwhile."""


def main(
    many: Annotated[int, typer.Option(min=_FEW, help="The larger number of decisions.")] = 100_000,
) -> None:
    """Each job has one decision for each of its images. The two reviews take their requests by turns."""
    with TemporaryDirectory() as scratch:
        bundle = export_tiny_model(Path(scratch))
        sessions = {count: _decided_job(bundle, Path(scratch, str(count)), count) for count in (_FEW, many)}
        clients = {
            count: TestClient(review_app(session, ""), "http://127.0.0.1")
            for count, session in sessions.items()
        }
        times: dict[tuple[str, int], list[float]] = {
            (kind, count): [] for kind in ("save", "page") for count in sessions
        }
        for turn in range(_ROUNDS):
            for count, client in clients.items():
                session, row = sessions[count], PAGE_ROWS + turn % (count - PAGE_ROWS)
                path = session.queue.rows(row, 1)[0].path
                said = {
                    "path": path,
                    "image_sha256": session.locator.sha256(f"images/{path}"),
                    "state": session.job.state(0),
                    "reviewer": "second",
                    "annotations": [{"topic": "red_border", "value": turn / _ROUNDS}],
                }
                start = time.perf_counter()
                client.post("/annotations", json=said).raise_for_status()
                saved = time.perf_counter()
                # One that these saves leave alone, so that it is the same work at both sizes.
                client.get(f"/{session.queue.key}/pages/0").raise_for_status()
                times["save", count].append(saved - start)
                times["page", count].append(time.perf_counter() - saved)
        while sessions[many].tracker.progress(Viewer(), 0).table_behind:
            time.sleep(0.1)
    for (kind, count), seconds in times.items():
        print(
            f"A {kind} at {count:,} decisions: median {1000 * median(seconds):.1f} ms, "
            f"mean {1000 * mean(seconds):.1f} ms"
        )
    conclude(
        [
            Check(
                f"A {kind}'s mean time at {many:,} over that at {_FEW}",
                mean(times[kind, many]) / mean(times[kind, _FEW]),
                "<=",
                2,
            )
            for kind in ("save", "page")
        ]
    )


def _decided_job(bundle: Path, folder: Path, count: int) -> ReviewSession:
    """Each image gets a class and a check of its own, in one transaction, which is far quicker."""
    (folder / "images").mkdir(parents=True)
    Image.new("RGB", (8, 8), "red").save(file := io.BytesIO(), "PNG")
    images = {f"{number}.png": file.getvalue() + str(number).encode() for number in range(count)}
    for name, content in images.items():
        (folder / "images" / name).write_bytes(content)
    gcbm_serve.score(bundle, folder / "images", folder / "scores", keep_state=True)
    job = open_job(folder / "scores")
    queue = Queue(job, everything=True)
    session = ReviewSession(job, queue, None, None)
    model, path = session.explainer.manifest, session.store.file
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("INSERT INTO models VALUES (?, ?)", (model.model_id, model.model_dump_json()))
        for number, (name, content) in enumerate(images.items()):
            sha256, location = hashlib.sha256(content).hexdigest(), f"images/{name}"
            decision = Decision(image_sha256=sha256, path=name, location=location, reviewer="first")
            save = Correction(
                **decision.model_dump(), model_id=model.model_id, time=now(), before=None, after=None
            )
            revision = queries.insert_save(database, save.model_dump(exclude={"revision"}))
            label, share = model.classes[number % len(model.classes)], number / count
            entries = [Entry(topic=CLASS, value=label), Entry(topic="symbol", value={"symbol::bar": share})]
            queries.insert_entries(database, revision, entries)
            case = Case(sha256, 0, [], []).after(Save(revision, "first", name, location), entries)
            queries.keep_outcome(database, case)
    for occasion in ("while it has yet to read them", "as it is after reviewing them"):
        start = time.perf_counter()
        session = ReviewSession(job, Queue(job, everything=True), None, None)
        done, opened = session.tracker.progress(Viewer(), 0).reviewed, time.perf_counter() - start
        while session.tracker.file.is_behind:
            time.sleep(0.1)
        print(f"Opening the review with {done:,} decided images, {occasion}: {opened:.2f} s")
    return session


if __name__ == "__main__":
    typer.run(main)
