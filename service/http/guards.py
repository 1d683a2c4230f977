"""ASGI middleware that a request to the service passes before it reaches its endpoint."""

import base64
import binascii
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from hmac import compare_digest

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from service.http.endpoints import refuse
from service.intake.refusals import Refusal


@dataclass
class KnownPaths:
    """It gives all unknown paths one name.

    BentoML keeps metrics for each path that it sees, so a scan of made-up ones would fill the memory.
    """

    app: ASGIApp
    paths: Collection[str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and scope["path"] not in self.paths:
            scope = {**scope, "path": "/unknown"}
        await self.app(scope, receive, send)


@dataclass
class RequireKey:
    app: ASGIApp
    key: str = field(repr=False)
    open_paths: Collection[str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in self.open_paths or self._is_unlocked(scope):
            await self.app(scope, receive, send)
            return
        # A browser can't add a header to open the OpenAPI page, but it can ask for a password.
        challenge = 'Basic realm="gcbm", charset="UTF-8"' if scope["path"] == "/" else "Bearer"
        message = "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'."
        error = Refusal(message, "unauthorized", {"WWW-Authenticate": challenge})
        await refuse(error, scope)(scope, receive, send)

    def _is_unlocked(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        scheme, _, credentials = headers.get("authorization", "").encode("latin-1").partition(b" ")
        offered = [headers.get("x-api-key", "").encode("latin-1")]
        if scheme.lower() == b"bearer":
            offered.append(credentials.strip())
        elif scheme.lower() == b"basic" and scope["method"] == "GET":
            # Only to read: a browser would add a remembered password to another site's POST.
            with suppress(binascii.Error):
                offered.append(base64.b64decode(credentials).partition(b":")[2])
        return any(compare_digest(key, self.key.encode()) for key in offered)
