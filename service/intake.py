"""The edge of the service, where a request is admitted and parsed, or refused."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Protocol

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from gcbm_serve.errors import GcbmError
from service.capacity import Capacity
from service.messages import PARSED
from service.refusals import SlowUpload, refuse
from service.settings import Limits, variable


class Reader(Protocol):
    """How one route's body becomes its message."""

    def has_images(self, request: Request) -> bool:
        """By the headers alone. It decides which queue the request waits in."""

    async def read(self, request: Request, limits: Limits, held: AsyncExitStack) -> tuple[object, int]:
        """The message and the places that it takes. What is put on `held` ends with the answer."""


class Intake:
    """ASGI middleware that hands each of `routes` a valid message from its reader, and nothing else.

    A request holds its place in the queue from before its body is read until it has been answered.
    """

    def __init__(self, app: ASGIApp, routes: Mapping[str, Reader], limits: Limits) -> None:
        self._app, self._routes, self._limits = app, routes, limits
        self._images = Capacity(limits.max_queue, "images")
        self._corrections = Capacity(limits.max_queue, "corrections")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST" or scope["path"] not in self._routes:
            await self._app(scope, receive, send)
            return
        async with AsyncExitStack() as held:
            try:
                message = await self._admit(Request(scope, receive), self._routes[scope["path"]], held)
            except GcbmError as error:
                await refuse(error, scope=scope)(scope, receive, send)
            else:
                await self._app({**scope, PARSED: message}, receive, send)

    async def _admit(self, request: Request, reader: Reader, held: AsyncExitStack) -> object:
        limits, queue = self._limits, self._images if reader.has_images(request) else self._corrections
        held.enter_context(queue.reserve(1))
        try:
            message, places = await asyncio.wait_for(
                reader.read(request, limits, held), limits.upload_seconds
            )
        except asyncio.TimeoutError as error:
            raise SlowUpload(
                f"The body took over {limits.upload_seconds:g} s to arrive ({variable('upload_seconds')})."
            ) from error
        held.enter_context(queue.reserve(max(0, places - 1)))
        return message
