"""The routes behind the console under `gcbm review`. They are its own, and take no path from a client."""

import hashlib
import uuid
from functools import partial

from pydantic import Field, NonNegativeInt, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from gcbm_serve.errors import first_line
from gcbm_serve.records.record import Record
from service.feedback.case import Standing
from service.feedback.correction import Said
from service.http import pages
from service.http.bodies import PARSED
from service.http.endpoints import Endpoint
from service.http.messages import DecisionsRequest, InterveneRequest, Remark, Reviewed, ServedModel
from service.http.own_app import own_app
from service.http.refusals import ImageChanged, InvalidRequest, NotFound
from service.intake.decoding import FULL_SIDE, THUMBNAIL_SIDE
from service.review.queue import QueuedRow
from service.review.session import ReviewSession
from service.review.tracker import Progress, Viewer

PAGE_ROWS = 50

_IMAGE_HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}


class RowRemark(Remark):
    row: NonNegativeInt
    image_sha256: str | None = None
    blind: bool = False


class RowDismissal(Reviewed):
    row: NonNegativeInt
    dismissed: bool
    blind: bool = False


class Asked(Viewer):
    """A GET's query."""

    start: int = Field(0, ge=0, lt=2**53)
    sha256: str | None = None


class Saved(Progress):
    revision: int


class JobInfo(Progress):
    key: str
    name: str
    table: str
    reviewer: str
    reviewer_given: bool
    """By `--reviewer`, which then outranks the name that the browser remembers from another run."""
    run: str
    blind: bool
    rows: int
    page_rows: int = PAGE_ROWS
    last_row: int
    resume_at: int


class ReviewInfo(ServedModel):
    job: JobInfo


class ListedRow(QueuedRow):
    status: str
    decision: Said | None


class Page(Record):
    rows: list[ListedRow]


def review_app(
    session: ReviewSession, reviewer: str, reviewer_given: bool = False, blind: bool = False
) -> Starlette:
    queue, run = session.queue, uuid.uuid4().hex

    def row_at(number: int) -> QueuedRow:
        if number >= len(queue):
            raise NotFound(f"There are only {len(queue):,} rows under review.")
        return queue.rows(number, 1)[0]

    def model(request: Request) -> ReviewInfo:
        now = session.tracker.progress(
            Viewer(reviewer=reviewer or None, blind=blind), session.tracker.last_row
        )
        job = JobInfo(
            **dict(now),
            key=queue.key,
            name=session.job.folder.output.name,
            table=str(session.table),
            reviewer=reviewer,
            reviewer_given=reviewer_given,
            run=run,
            blind=blind,
            rows=len(queue),
            last_row=session.tracker.last_row,
            resume_at=session.tracker.last_row if now.next_open is None else now.next_open,
        )
        return ReviewInfo.of(
            session.explainer.manifest,
            feedback=True,
            contrasts=session.explainer.head.explains_any_class,
            job=job,
        )

    def progress(request: Request) -> Progress:
        asked = _asked(request)
        return session.tracker.progress(asked, asked.start)

    def page(request: Request) -> Page:
        rows = queue.rows(row_at(request.path_params["index"] * PAGE_ROWS).number, PAGE_ROWS)
        listed = zip(rows, session.tracker.listing(rows, _asked(request)), strict=True)
        return Page(
            rows=[
                ListedRow(**dict(row), status=status.name.lower(), decision=decision)
                for row, (status, decision) in listed
            ]
        )

    def prediction(request: Request) -> Record:
        return session.predict(row_at(request.path_params["number"]))

    def places(request: Request) -> Record:
        return session.locate(row_at(request.path_params["number"]))

    def image(side: int, request: Request) -> Response:
        content = session.job.image(row_at(request.path_params["number"]).position)
        if _asked(request).sha256 not in (None, hashlib.sha256(content).hexdigest()):
            raise ImageChanged("The file was replaced.")
        content, media_type = session.decoder.shown(content, side)
        return Response(content, 200, _IMAGE_HEADERS, media_type)

    def intervene(request: Request) -> Record:
        asked: InterveneRequest = request.scope[PARSED]
        return session.explainer.intervene(asked.state, asked.overrides, **asked.keywords())

    def decisions(request: Request) -> Standing:
        asked: DecisionsRequest = request.scope[PARSED]
        return session.store.case(asked.image_sha256.lower()).seen_by(asked.reviewer, asked.blind)

    def progress_after(said: RowRemark | RowDismissal) -> Progress:
        return session.tracker.progress(Viewer(reviewer=said.reviewer, blind=said.blind), said.row + 1)

    def feedback(request: Request) -> Saved:
        remark: RowRemark = request.scope[PARSED]
        kept = session.decide(row_at(remark.row), remark, remark.image_sha256)
        return Saved(**dict(progress_after(remark)), revision=kept.revision)

    def dismiss(request: Request) -> Progress:
        said: RowDismissal = request.scope[PARSED]
        session.dismiss(row_at(said.row), said.reviewer, said.dismissed)
        return progress_after(said)

    job = f"/{queue.key}"
    endpoints = [
        *pages.console(),
        Endpoint("/", lambda request: RedirectResponse("ui")),
        Endpoint("/model", model),
        Endpoint("/intervene", intervene, InterveneRequest),
        Endpoint("/decisions", decisions, DecisionsRequest),
        Endpoint(job + "/feedback", feedback, RowRemark, outlasts_client=True),
        Endpoint(job + "/dismiss", dismiss, RowDismissal, outlasts_client=True),
        Endpoint(job + "/progress", progress),
        Endpoint(job + "/pages/{index:int}", page),
        Endpoint(job + "/rows/{number:int}/prediction", prediction),
        Endpoint(job + "/rows/{number:int}/places", places),
        Endpoint(job + "/rows/{number:int}/image", partial(image, FULL_SIDE)),
        Endpoint(job + "/rows/{number:int}/thumbnail", partial(image, THUMBNAIL_SIDE)),
    ]
    return own_app(endpoints, "review")


def _asked(request: Request) -> Asked:
    try:
        return Asked.model_validate({name: value for name, value in request.query_params.items() if value})
    except ValidationError as error:
        raise InvalidRequest(f"{first_line(error)}.") from error
