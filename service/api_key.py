"""The optional API key."""

import base64
import binascii
from collections.abc import Collection
from hmac import compare_digest

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from service.refusals import Unauthorized, refuse

PROBES = ("/livez", "/readyz", "/healthz")


class RequireKey:
    """ASGI middleware that guards every path but the health probes and the console's files."""

    def __init__(self, app: ASGIApp, key: str, probes: Collection[str]) -> None:
        self._app, self._key, self._probes = app, key.encode(), probes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or self._is_open(scope["path"]) or self._is_unlocked(scope):
            await self._app(scope, receive, send)
            return
        # A browser can't add a header to open the OpenAPI page, but it can ask for a password.
        challenge = 'Basic realm="gcbm", charset="UTF-8"' if scope["path"] == "/" else "Bearer"
        error = Unauthorized("The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'.")
        await refuse(error, {"WWW-Authenticate": challenge}, scope)(scope, receive, send)

    def _is_unlocked(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        scheme, _, credentials = headers.get("authorization", "").encode("latin-1").partition(b" ")
        offered = [headers.get("x-api-key", "").encode("latin-1")]
        if scheme.lower() == b"bearer":
            offered.append(credentials.strip())
        elif scheme.lower() == b"basic" and scope["method"] == "GET":
            # Only to read: a browser would add a remembered password to another site's POST.
            offered.append(_password(credentials))
        return any(compare_digest(key, self._key) for key in offered)

    def _is_open(self, path: str) -> bool:
        return path in self._probes or path == "/ui" or path.startswith("/ui/")


def _password(credentials: bytes) -> bytes:
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except binascii.Error:
        return b""
