"""The routes behind `gcbm label`. They take no path from a client."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from pydantic import Field, NonNegativeInt, StrictBool
from starlette.applications import Starlette
from starlette.responses import Response

from gcbm_serve.errors import ImageError, first_line
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.records.labelling import Grid
from gcbm_serve.records.record import Record
from service.http.bodies import Message
from service.http.endpoints import Endpoint
from service.http.listening import LOOPBACK, announce, listen, serve_until_stopped
from service.http.own_app import image_response, own_app
from service.intake.decoding import Decoder
from service.intake.refusals import Refusal

_SIDE = 1024

Answers = Mapping[int, bool | None]


class LabellingTask(Protocol):
    files: Sequence[Path]
    preprocessing: Preprocessing

    def grid(self, concept: str | None, skipped: frozenset[str], back: int) -> Grid: ...

    def answer(self, concept: str, answers: Answers, before: Answers) -> list[str]: ...


class GridRequest(Message):
    concept: str | None = None
    skipped: frozenset[str] = Field(frozenset(), fail_fast=True)
    back: NonNegativeInt = 0


class GridAnswers(Message):
    concept: str
    answers: dict[int, StrictBool | None] = Field(fail_fast=True)
    before: dict[int, StrictBool | None] = Field({}, fail_fast=True)
    """What the page showed as saved already."""


class Kept(Record):
    kept: list[str]
    """The images whose answer from elsewhere stays."""


class Start(Record):
    key: str
    """Rows are numbered anew each time, so a page that is left over from another time must not answer."""


def serve_labelling(prepare: Callable[[], LabellingTask], port: int, browser: bool) -> None:
    """Until Ctrl-C. The port is claimed first, so that a taken one doesn't cost the encoding."""
    with listen(LOOPBACK, port, "--port") as listener:
        app = labelling_app(prepare())
        announce("Labelling", listener, "Each grid is saved as you go on. Ctrl-C stops.", browser)
        serve_until_stopped(app, listener)


def labelling_app(labelling: LabellingTask) -> Starlette:
    decoder, key = Decoder(labelling.preprocessing), uuid.uuid4().hex

    def grid(asked: GridRequest) -> Grid:
        return labelling.grid(asked.concept, asked.skipped, asked.back)

    def answer(said: GridAnswers) -> Kept:
        return Kept(kept=labelling.answer(said.concept, said.answers, said.before))

    def image(row: int) -> Response:
        if row >= len(labelling.files):
            raise Refusal(f"There are only {len(labelling.files):,} images.", "not_found")
        try:
            return image_response(*decoder.shown(labelling.files[row].read_bytes(), _SIDE))
        except OSError as error:
            raise ImageError(f"Can't read {labelling.files[row]}: {first_line(error)}.") from error

    endpoints = [
        Endpoint("/start", lambda: Start(key=key)),
        Endpoint(f"/{key}/grid", grid, GridRequest),
        Endpoint(f"/{key}/answers", answer, GridAnswers, outlasts_client=True),
        Endpoint(f"/{key}/images/{{row:int}}", image),
    ]
    return own_app("label.html", endpoints, "labelling")
