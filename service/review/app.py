"""The routes behind the console under `gcbm review`. They are its own, and take no path from a client."""

import hashlib
import uuid
from functools import partial

from pydantic import Field, NonNegativeInt
from starlette.applications import Starlette
from starlette.responses import Response

from gcbm_serve.records.prediction import Prediction
from gcbm_serve.records.record import Record
from service.feedback.case import Standing
from service.http.bodies import Message
from service.http.endpoints import Endpoint
from service.http.messages import (
    AnnotationsRequest,
    DecisionsRequest,
    InterveneRequest,
    Named,
    NamesRequest,
    PicturesRequest,
    Reviewer,
    ServedModel,
)
from service.http.own_app import image_response, own_app
from service.intake.decoding import FULL_SIDE, THUMBNAIL_SIDE
from service.intake.refusals import Refusal
from service.review.queue import QueuedRow
from service.review.session import ReviewSession
from service.review.tracker import ListedRow, Progress, Viewer

PAGE_ROWS = 50


class RowDismissal(Message):
    row: NonNegativeInt
    dismissed: bool
    reviewer: Reviewer | None = None
    blind: bool = False


class Query(Message):
    methods = ("GET",)

    reviewer: str | None = None
    blind: bool = False
    start: int = Field(0, ge=0, lt=2**53)
    sha256: str | None = None


class Saved(Standing):
    progress: Progress
    replaced: bool
    """Whether the picture is no longer in its row."""


class JobInfo(Progress):
    key: str
    name: str
    table: str
    reviewer: str
    """By `--reviewer`. It is for a new tab, and one that is open keeps its own."""
    run: str
    blind: bool
    rows: int
    page_rows: int = PAGE_ROWS
    last_row: int


class ReviewInfo(ServedModel):
    job: JobInfo


class Page(Record):
    rows: list[ListedRow]


def review_app(session: ReviewSession, reviewer: str = "", blind: bool = False) -> Starlette:
    queue, tracker, explainer = session.queue, session.tracker, session.explainer
    run = uuid.uuid4().hex

    def row_at(number: int) -> QueuedRow:
        if number >= len(queue):
            raise Refusal(f"There are only {len(queue):,} rows under review.", "not_found")
        return queue.rows(number, 1)[0]

    def model() -> ReviewInfo:
        now = tracker.progress(Viewer(reviewer=reviewer or None, blind=blind), tracker.last_row)
        job = JobInfo(
            **dict(now),
            key=queue.key,
            name=session.job.folder.output.name,
            table=str(session.table),
            reviewer=reviewer,
            run=run,
            blind=blind,
            rows=len(queue),
            last_row=tracker.last_row,
        )
        return ReviewInfo.of(
            explainer.manifest,
            feedback=True,
            job=job,
        )

    def page(asked: Query, index: int) -> Page:
        rows = queue.rows(row_at(index * PAGE_ROWS).number, PAGE_ROWS)
        return Page(rows=tracker.listing(rows, _viewer(asked)))

    def image(side: int, asked: Query, number: int) -> Response:
        content = session.job.image(row_at(number).position)
        if asked.sha256 not in (None, hashlib.sha256(content).hexdigest()):
            raise Refusal("The file was replaced.", "image_changed")
        return image_response(*session.decoder.shown(content, side))

    def view(number: int, index: int) -> Response:
        if not (views := session.job.other_views(row_at(number).position)[index:]):
            raise Refusal("The row has no such view.", "not_found")
        return image_response(*session.decoder.shown(session.job.read(views[0]), FULL_SIDE))

    def intervene(asked: InterveneRequest) -> Prediction:
        return explainer.intervene(asked.state, asked.overrides, **asked.keywords())

    def decisions(asked: DecisionsRequest) -> Standing:
        return session.store.standing(asked.image_sha256, asked.region, asked.reviewer, asked.blind)

    def annotations(said: AnnotationsRequest) -> Saved:
        row = session.annotate(said)
        progress = tracker.progress(_viewer(said), row.number + 1 if row else 0)
        return Saved(**dict(decisions(said)), progress=progress, replaced=row is None)

    def names(asked: NamesRequest) -> Named:
        session.store.name(asked.unnamed, asked.reviewer)
        return Named(reviewer=session.store.present_name(asked.unnamed))

    def dismiss(said: RowDismissal) -> Progress:
        session.dismiss(row_at(said.row), said.reviewer, said.dismissed)
        return tracker.progress(_viewer(said), said.row + 1)

    job = f"/{queue.key}"
    row = job + "/rows/{number:int}"
    endpoints = [
        Endpoint("/model", model),
        Endpoint("/intervene", intervene, InterveneRequest),
        Endpoint("/pictures", lambda asked: asked.answered(explainer), PicturesRequest),
        Endpoint("/decisions", decisions, DecisionsRequest),
        Endpoint("/annotations", annotations, AnnotationsRequest, outlasts_client=True),
        Endpoint("/names", names, NamesRequest, outlasts_client=True),
        Endpoint(job + "/dismiss", dismiss, RowDismissal, outlasts_client=True),
        Endpoint(job + "/progress", lambda asked: tracker.progress(_viewer(asked), asked.start), Query),
        Endpoint(job + "/pages/{index:int}", page, Query),
        Endpoint(row + "/prediction", lambda number: session.predict(row_at(number))),
        Endpoint(row + "/places", lambda number: session.locate(row_at(number))),
        Endpoint(row + "/image", partial(image, FULL_SIDE), Query),
        Endpoint(row + "/views/{index:int}", view),
        Endpoint(row + "/thumbnail", partial(image, THUMBNAIL_SIDE), Query),
    ]
    return own_app("index.html", endpoints, "review")


def _viewer(asked: Query | DecisionsRequest | RowDismissal) -> Viewer:
    return Viewer(reviewer=asked.reviewer, blind=asked.blind)
