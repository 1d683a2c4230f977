"""The edge of the service, where a request is admitted and parsed, or refused."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from gcbm_serve.errors import GcbmError
from service.bodies import form_fields, is_form, read_fields, read_form
from service.capacity import Capacity
from service.messages import PARSED, BatchRequest, Message
from service.refusals import SlowUpload, refuse
from service.settings import Limits, variable


class Intake:
    """ASGI middleware that hands each of `routes` a valid message of its kind, and nothing else.

    A request holds its place in the queue from before its body is read until it has been answered.
    """

    def __init__(self, app: ASGIApp, routes: Mapping[str, type[Message]], limits: Limits) -> None:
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
                await refuse(error)(scope, receive, send)
            else:
                await self._app({**scope, PARSED: message}, receive, send)

    async def _admit(self, request: Request, kind: type[Message], held: AsyncExitStack) -> Message:
        limits = self._limits
        uploads = not kind.takes_json() or (kind.upload_field is not None and is_form(request))
        held.enter_context((self._images if uploads else self._corrections).reserve(1))
        try:
            async with asyncio.timeout(limits.upload_seconds):
                if not uploads:
                    return kind.from_fields(await read_fields(request, kind, limits))
                form = await read_form(request, limits)
        except TimeoutError as error:
            raise SlowUpload(
                f"The body took over {limits.upload_seconds:g} s to arrive ({variable('upload_seconds')})."
            ) from error
        held.push_async_callback(form.close)
        message = kind.from_fields(await form_fields(form, kind, limits))
        if isinstance(message, BatchRequest):
            held.enter_context(self._images.reserve(len(message.images) - 1))
        return message
