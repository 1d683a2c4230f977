"""The routes behind the console under `gcbm review`. They are its own, and take no path from a client."""

from collections.abc import Callable

from pydantic import NonNegativeInt
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from gcbm_serve.errors import GcbmError
from gcbm_serve.model.record import Record
from service.bodies import MessageReader
from service.feedback.correction import Decision
from service.intake import Intake
from service.messages import PARSED, InterveneRequest, Remark
from service.model_info import ServedModel
from service.pages import console_routes
from service.refusals import NotFound, refuse
from service.review.desk import Desk
from service.review.origin import OwnPagesOnly
from service.review.pictures import Picture, full_picture, thumbnail
from service.review.queue import QueuedRow
from service.settings import Limits

PAGE_ROWS = 50

_PICTURE_HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}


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
    queue, explainer = desk.queue, desk.explainer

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
        return ReviewInfo.of(explainer.manifest, feedback=True, job=job)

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
        return explainer.intervene(asked.state, asked.overrides, suggest=asked.suggest, top_k=asked.top_k)

    def feedback(request: Request) -> Progress:
        remark: RowRemark = request.scope[PARSED]
        desk.decide(row_at(remark.row), remark)
        return Progress(reviewed=len(desk.reviewed()))

    job = f"/{queue.key}"
    routes = [
        *console_routes(),
        Route("/", lambda request: RedirectResponse("ui")),
        _route("GET", "/model", model),
        _route("POST", "/intervene", intervene),
        _route("POST", job + "/feedback", feedback),
        _route("GET", job + "/pages/{index:int}", page),
        _route("GET", job + "/rows/{number:int}/prediction", prediction),
        _route("GET", job + "/rows/{number:int}/image", lambda request: full_picture(image(request))),
        _route("GET", job + "/rows/{number:int}/thumbnail", lambda request: thumbnail(image(request))),
    ]
    readers = {"/intervene": MessageReader(InterveneRequest), job + "/feedback": MessageReader(RowRemark)}
    guards = [Middleware(OwnPagesOnly), Middleware(Intake, readers, Limits())]
    return Starlette(routes=routes, middleware=guards, exception_handlers={HTTPException: _another_review})


def _route(method: str, path: str, answer: Callable[[Request], Record | Picture]) -> Route:
    def endpoint(request: Request) -> Response:  # Starlette gives it a thread.
        try:
            result = answer(request)
        except GcbmError as error:
            return refuse(error)
        if isinstance(result, Picture):
            return Response(result.content, headers=_PICTURE_HEADERS, media_type=result.media_type)
        return Response(result.model_dump_json(), media_type="application/json")

    return Route(path, endpoint, methods=[method])


def _another_review(request: Request, error: Exception) -> Response:
    return refuse(NotFound("There is no such route. If this page is of an earlier review, load it again."))
