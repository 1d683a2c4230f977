"""A route that declares what it takes, gives and refuses, and is held to that.

The guards, the queues and the OpenAPI document all go by these declarations, and know no path.
"""

import asyncio
import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gcbm_serve.errors import GcbmError
from service.http.bodies import PARSED
from service.http.refusals import Busy, SlowUpload, refuse
from service.settings import Limits, variable


class Reader(Protocol):
    """How one route's body becomes its message. Each `Message` class is one."""

    def has_images(self, request: Request) -> bool:
        """By the headers alone. It decides which queue the request waits in."""

    async def read(self, request: Request, limits: Limits, held: AsyncExitStack) -> tuple[object, int]:
        """The message and the places that it takes. What is put on `held` ends with the answer."""


class Intake:
    """A worker takes on a bounded amount of work, and turns the rest away at once.

    An app has one, as `state.intake`. Only the event loop uses it, so it needs no lock.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits, self._taken = limits, Counter[str]()

    async def admit(self, request: Request, reader: Reader, held: AsyncExitStack) -> object:
        """A request holds its place in the queue from before its body is read until it has been answered."""
        queue, seconds = (
            "images" if reader.has_images(request) else "corrections",
            self._limits.upload_seconds,
        )
        held.enter_context(self._reserve(queue, 1))
        try:
            message, places = await asyncio.wait_for(reader.read(request, self._limits, held), seconds)
        except asyncio.TimeoutError as error:
            raise SlowUpload(
                f"The body took over {seconds:g} s to arrive ({variable('upload_seconds')})."
            ) from error
        held.enter_context(self._reserve(queue, max(0, places - 1)))
        return message

    @contextmanager
    def _reserve(self, queue: str, count: int) -> Iterator[None]:
        if self._taken[queue] + count > self._limits.max_queue:
            raise Busy(f"The queue is full: it holds {self._limits.max_queue} {queue}. Try again shortly.")
        self._taken[queue] += count
        try:
            yield
        finally:
            self._taken[queue] -= count


@dataclass
class Endpoint:
    path: str
    answer: Callable[[Request], Any]
    """It gives a record or a response. Unless it is a coroutine function, it runs on a thread."""
    takes: Reader | None = None
    """With one the route is a POST, and without a GET."""
    methods: tuple[str, ...] = ()
    needs_key: bool = True
    guard: Callable[[], None] | None = None
    """It may refuse the request before its body is read."""
    summary: str | None = None
    """A route without one is left out of the OpenAPI document."""
    gives: type[BaseModel] | None = None
    refuses: Mapping[int, str] = field(default_factory=dict)
    """Its statuses and their meanings, besides those of any route."""

    def route(self) -> Route:
        return Route(self.path, self._respond, methods=self.methods or ["POST" if self.takes else "GET"])

    async def _respond(self, request: Request) -> Response:
        try:
            async with AsyncExitStack() as held:
                if self.guard:
                    self.guard()
                if self.takes and request.method == "POST":
                    request.scope[PARSED] = await request.app.state.intake.admit(request, self.takes, held)
                return as_response(await self._answer(request))
        except GcbmError as error:
            return refuse(error, request.scope)

    def _answer(self, request: Request) -> Awaitable[Any]:
        waits = inspect.iscoroutinefunction(self.answer)
        return self.answer(request) if waits else run_in_threadpool(self.answer, request)


def as_response(result: BaseModel | Response) -> Response:
    return (
        result
        if isinstance(result, Response)
        else Response(result.model_dump_json(), media_type="application/json")
    )


def constant(
    path: str, content: bytes, media_type: str, headers: Mapping[str, str] | None = None, **declared: Any
) -> Endpoint:
    async def answer(request: Request) -> Response:
        return Response(content, headers=headers, media_type=media_type)

    return Endpoint(path, answer, **declared)
