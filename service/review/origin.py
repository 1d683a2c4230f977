"""Keeping other sites' pages, which the reviewer's browser also runs, away from the job."""

import re

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from service.refusals import Forbidden, refuse

# Any port, since an SSH tunnel may give it another.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_ENTRANCES = ("/", "/ui", "/ui/")


class OwnPagesOnly:
    """ASGI middleware. A site that points its own name at 127.0.0.1 still sends that name as the `Host`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        own_origin = headers.get("origin", f"http://{host}") == f"http://{host}"
        # An <img> sends no origin. A link to the console may come from anywhere.
        own_site = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        if _LOOPBACK.fullmatch(host) and own_origin and (own_site or scope["path"] in _ENTRANCES):
            await self._app(scope, receive, send)
        else:
            error = Forbidden("gcbm review answers only its own console, at 127.0.0.1 or localhost.")
            await refuse(error)(scope, receive, send)
