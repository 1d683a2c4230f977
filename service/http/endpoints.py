"""A route that declares what it takes, gives and refuses, and is held to that.

The guards, the queues and the OpenAPI document all go by these declarations, and know no path.
"""

import asyncio
import inspect
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope

from gcbm_serve.errors import GcbmError, first_line
from service.http.bodies import Message
from service.intake.refusals import Failure, InferenceFailure, Refusal, status_of
from service.intake.settings import Limits, variable

log = logging.getLogger("bentoml.gcbm")  # BentoML shows INFO only below its own logger.

OPEN_INFERENCE = "/v2"

_RETRY, _CLOSE = {"Retry-After": "1"}, {"Connection": "close"}
_BARELY_BEGUN_BYTES = 64 * 1024
_STALLED_SECONDS = 1
_CLIENT_CLOSED = 499  # As nginx logs it.


@dataclass
class _Arrival:
    """How a body's upload is going."""

    source: Receive
    size: int = 0
    heard: float = field(default_factory=time.monotonic)

    async def receive(self) -> Any:
        message = await self.source()
        self.size, self.heard = self.size + len(message.get("body", b"")), time.monotonic()
        return message

    @property
    def can_give_way(self) -> bool:
        """It has stalled, or has barely begun. One in full flow is never cut off."""
        return self.size < _BARELY_BEGUN_BYTES or time.monotonic() - self.heard > _STALLED_SECONDS


class Intake:
    """A worker takes on a bounded amount of work, and turns the rest away at once.

    Images and corrections each have a queue. A request takes its slots there once its body has arrived,
    and keeps it until it is answered. As many bodies may be arriving besides: with one more, the one that
    has been silent longest gives way.

    An app has one, as `state.intake`. Only the event loop uses it, so it needs no lock.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits, self._taken = limits, Counter[str]()
        self._arriving: dict[str, dict[asyncio.Task[Any], _Arrival]] = defaultdict(dict)

    async def admit(self, request: Request, takes: type[Message], held: AsyncExitStack) -> Message:
        queue = "images" if takes.has_images(request) else "corrections"
        self._check_room(queue, 1)
        self._make_way(queue)
        arrival = _Arrival(request.receive)
        reading = asyncio.create_task(takes.read(Request(request.scope, arrival.receive), self._limits, held))
        self._arriving[queue][reading] = arrival
        try:
            message, slots = await self._body(reading)
        finally:
            self._arriving[queue].pop(reading, None)
        self._check_room(queue, slots)
        self._taken[queue] += slots
        held.callback(self._taken.subtract, {queue: slots})
        return message

    async def _body(self, reading: asyncio.Task[tuple[Message, int]]) -> tuple[Message, int]:
        seconds = self._limits.upload_seconds
        in_time, _ = await asyncio.wait([reading], timeout=seconds)
        if not in_time:
            reading.cancel()
            await asyncio.wait([reading])
            cause = f"The body took over {seconds:g} s to arrive ({variable('upload_seconds')})."
            raise Refusal(cause, "upload_timeout", _CLOSE)
        if reading.cancelled():
            cause = "The upload had stalled, and another needed its slot. Try again shortly."
            raise Refusal(cause, "busy", _RETRY | _CLOSE)
        try:
            return reading.result()
        except OSError as error:
            cause = (
                f"The upload can't be kept in the server's temporary folder (TMPDIR): {first_line(error)}."
            )
            log.error(cause)
            raise Refusal(cause, "unavailable") from error

    def _check_room(self, queue: str, slots: int) -> None:
        if self._taken[queue] + slots > self._limits.max_queue:
            cause = f"The queue is full: it holds {self._limits.max_queue} {queue}. Try again shortly."
            raise Refusal(cause, "busy", _RETRY)

    def _make_way(self, queue: str) -> None:
        arriving = self._arriving[queue]
        if len(arriving) < self._limits.max_queue:
            return
        if not (idle := [reading for reading, arrival in arriving.items() if arrival.can_give_way]):
            raise Refusal(f"{len(arriving)} uploads are under way. Try again shortly.", "busy", _RETRY)
        stalest = min(idle, key=lambda reading: arriving[reading].heard)
        del arriving[stalest]
        stalest.cancel()


@dataclass
class Endpoint:
    path: str
    answer: Callable[..., Any]
    """From the message, if any, and the path's parameters to a record or a response. Unless it is a coroutine
    function, it runs on a thread."""
    takes: type[Message] | None = None
    needs_key: bool = True
    guard: Callable[[], None] | None = None
    """It may refuse the request before its body is read."""
    outlasts_client: bool = False
    """Whether the work is finished even if the client hangs up, as for what is to be stored."""
    summary: str | None = None
    """A route without one is left out of the OpenAPI document."""
    gives: type[BaseModel] | None = None
    refuses: Mapping[int, str] = field(default_factory=dict)
    """Its statuses and their meanings, besides those of any route."""

    def route(self) -> Route:
        return Route(self.path, self._respond, methods=self.takes.methods if self.takes else ["GET"])

    async def _respond(self, request: Request) -> Response:
        answer = partial(self.answer, **request.path_params)
        if not inspect.iscoroutinefunction(answer):
            answer = partial(run_in_threadpool, answer)
        try:
            if self.guard:
                self.guard()
            if self.takes is None:
                return as_response(await answer())
            if request.method != "POST":
                return as_response(await answer(self.takes.from_query(request)))
            async with AsyncExitStack() as held:
                work = answer(await request.app.state.intake.admit(request, self.takes, held))
                return as_response(await (work if self.outlasts_client else _while_connected(request, work)))
        except GcbmError as error:
            return refuse(error, request.scope)


async def _while_connected(request: Request, work: Awaitable[Any]) -> Any:
    """Once the body has been read, all that can still come from the client is that it has hung up."""
    working, hanging_up = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, hanging_up], return_when=asyncio.FIRST_COMPLETED)
        return working.result() if working.done() else Response(status_code=_CLIENT_CLOSED)
    finally:
        working.cancel()
        hanging_up.cancel()


def as_response(result: BaseModel | Response) -> Response:
    if isinstance(result, Response):
        return result
    # As bytes at once. By way of text, a large answer would be held twice more.
    return Response(result.__pydantic_serializer__.to_json(result), media_type="application/json")


def refuse(error: GcbmError, scope: Scope | None = None) -> Response:
    """For a request of the Open Inference Protocol, known by its `scope`, `error` is the message alone."""
    body = InferenceFailure(error=str(error)) if scope and is_open_inference(scope) else Failure.of(error)
    headers = error.headers if isinstance(error, Refusal) else None
    return Response(body.model_dump_json(), status_of(error), headers, "application/json")


def is_open_inference(scope: Scope) -> bool:
    """By the path as it was sent, since an unknown one has been renamed."""
    path: bytes = scope["raw_path"]
    return (path + b"/").startswith(f"{OPEN_INFERENCE}/".encode())


def constant(
    path: str, content: bytes, media_type: str, headers: Mapping[str, str] | None = None, **declared: Any
) -> Endpoint:
    async def answer() -> Response:
        return Response(content, headers=headers, media_type=media_type)

    return Endpoint(path, answer, **declared)
