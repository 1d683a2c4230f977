"""The routes behind `gcbm label`. They take no path from a client."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from pydantic import Field, StrictBool
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from gcbm_serve.errors import ImageError, first_line
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.records.labelling import Grid
from gcbm_serve.records.record import Record
from gcbm_serve.system.terminal import notice, stdout
from service.http import pages
from service.http.bodies import PARSED, Message
from service.http.endpoints import Endpoint
from service.http.listening import LOOPBACK, listen, open_browser, serve_until_stopped
from service.http.own_app import own_app
from service.http.refusals import NotFound
from service.intake.decoding import Decoder

_SIDE = 1024


class Labelling(Protocol):
    files: Sequence[Path]
    preprocessing: Preprocessing

    def grid(self, concept: str | None, skipped: frozenset[str]) -> Grid: ...

    def answer(self, concept: str, answers: Mapping[int, bool | None]) -> None: ...


class Wish(Message):
    concept: str | None = None
    skipped: frozenset[str] = Field(frozenset(), fail_fast=True)


class Answers(Message):
    concept: str
    answers: dict[int, StrictBool | None] = Field(fail_fast=True)


class Start(Record):
    key: str
    """Rows are numbered anew each time, so a page that is left over from another time must not answer."""


def serve_labelling(prepare: Callable[[], Labelling], port: int, browser: bool) -> None:
    """Until Ctrl-C. The port is claimed first, so that a taken one doesn't cost the encoding."""
    with listen(LOOPBACK, port, "--port") as listener:
        app, url = labelling_app(prepare()), f"http://{LOOPBACK}:{listener.getsockname()[1]}/ui"
        stdout.print(f"Labelling at {url}", soft_wrap=True)
        notice("Each grid is saved as you go on. Ctrl-C stops.")
        if browser:
            open_browser(url)
        serve_until_stopped(app, listener)


def labelling_app(labelling: Labelling) -> Starlette:
    decoder, key = Decoder(labelling.preprocessing), uuid.uuid4().hex

    def grid(request: Request) -> Grid:
        wish: Wish = request.scope[PARSED]
        return labelling.grid(wish.concept, wish.skipped)

    def answer(request: Request) -> Start:
        said: Answers = request.scope[PARSED]
        labelling.answer(said.concept, said.answers)
        return Start(key=key)

    def image(request: Request) -> Response:
        if (row := request.path_params["row"]) >= len(labelling.files):
            raise NotFound(f"There are only {len(labelling.files):,} images.")
        try:
            content, media_type = decoder.shown(labelling.files[row].read_bytes(), _SIDE)
        except OSError as error:
            raise ImageError(f"Can't read {labelling.files[row]}: {first_line(error)}.") from error
        return Response(content, 200, {"X-Content-Type-Options": "nosniff"}, media_type)

    endpoints = [
        *pages.console("label.html"),
        Endpoint("/", lambda request: RedirectResponse("ui")),
        Endpoint("/start", lambda request: Start(key=key)),
        Endpoint(f"/{key}/grid", grid, Wish),
        Endpoint(f"/{key}/answers", answer, Answers, outlasts_client=True),
        Endpoint(f"/{key}/images/{{row:int}}", image),
    ]
    return own_app(endpoints, "labelling")
