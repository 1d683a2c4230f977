"""The routes behind the console under `gcbm review`. They are its own, and take no path from a client."""

from pydantic import NonNegativeInt
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from gcbm_serve.model.record import Record
from service.feedback.correction import Decision
from service.http import pages
from service.http.bodies import PARSED
from service.http.endpoints import Endpoint, Intake
from service.http.guards import OwnPagesOnly
from service.http.messages import InterveneRequest, Remark, ServedModel
from service.http.previews import full_image, thumbnail
from service.http.refusals import NotFound, refuse
from service.review.desk import Desk
from service.review.queue import QueuedRow
from service.settings import Limits

PAGE_ROWS = 50


class RowRemark(Remark):
    row: NonNegativeInt


class Progress(Record):
    reviewed: int


class JobInfo(Progress):
    key: str
    name: str
    table: str
    reviewer: str
    rows: int
    page_rows: int = PAGE_ROWS
    resume_at: int


class ReviewInfo(ServedModel):
    job: JobInfo


class ListedRow(QueuedRow):
    decision: Decision | None


class Page(Record):
    rows: list[ListedRow]


def review_app(desk: Desk, reviewer: str) -> Starlette:
    queue = desk.queue

    def row_at(number: int) -> QueuedRow:
        if number >= len(queue):
            raise NotFound(f"There are only {len(queue):,} rows under review.")
        return queue.rows(number, 1)[0]

    def model(request: Request) -> ReviewInfo:
        job = JobInfo(
            key=queue.key,
            name=desk.job.folder.output.name,
            table=str(desk.table),
            reviewer=reviewer,
            rows=len(queue),
            reviewed=len(desk.reviewed()),
            resume_at=desk.resume_at(),
        )
        return ReviewInfo.of(desk.explainer.manifest, feedback=True, job=job)

    def page(request: Request) -> Page:
        first, decisions = row_at(request.path_params["index"] * PAGE_ROWS), desk.decisions()
        rows = queue.rows(first.number, PAGE_ROWS)
        return Page(rows=[ListedRow(**dict(row), decision=decisions.get(row.path)) for row in rows])

    def prediction(request: Request) -> Record:
        return desk.predict(row_at(request.path_params["number"]))

    def image(request: Request) -> bytes:
        return desk.job.image(row_at(request.path_params["number"]).position)

    def intervene(request: Request) -> Record:
        asked: InterveneRequest = request.scope[PARSED]
        return desk.explainer.intervene(asked.state, asked.overrides, **asked.keywords())

    def feedback(request: Request) -> Progress:
        remark: RowRemark = request.scope[PARSED]
        desk.decide(row_at(remark.row), remark)
        return Progress(reviewed=len(desk.reviewed()))

    job = f"/{queue.key}"
    endpoints = [
        *pages.console(),
        Endpoint("/", lambda request: RedirectResponse("ui")),
        Endpoint("/model", model),
        Endpoint("/intervene", intervene, InterveneRequest),
        Endpoint(job + "/feedback", feedback, RowRemark),
        Endpoint(job + "/pages/{index:int}", page),
        Endpoint(job + "/rows/{number:int}/prediction", prediction),
        Endpoint(job + "/rows/{number:int}/image", lambda request: full_image(image(request))),
        Endpoint(job + "/rows/{number:int}/thumbnail", lambda request: thumbnail(image(request))),
    ]
    app = Starlette(
        routes=[each.route() for each in endpoints],
        middleware=[Middleware(OwnPagesOnly, ("/", "/ui", "/ui/"))],
        exception_handlers={HTTPException: _another_review},
    )
    app.state.intake = Intake(Limits())
    return app


def _another_review(request: Request, error: Exception) -> Response:
    return refuse(NotFound("There is no such route. If this page is of an earlier review, load it again."))
