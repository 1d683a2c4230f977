"""An app on loopback that only its own page may use, as for `gcbm review` and `gcbm label`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from service.http import pages
from service.http.endpoints import Endpoint, Intake, refuse
from service.intake.refusals import Refusal
from service.intake.settings import Limits

# Any port, since an SSH tunnel may give it another.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_ENTRANCES = ("/", "/ui", "/ui/")


def own_app(page: str, endpoints: Iterable[Endpoint], work: str) -> Starlette:
    """`work` is what the console's `page` is for, as in "an earlier review"."""
    stale = f"There is no such route. If this page is of an earlier {work}, load it again."
    endpoints = [*pages.console(page), Endpoint("/", lambda: RedirectResponse("ui")), *endpoints]
    app = Starlette(
        routes=[each.route() for each in endpoints],
        middleware=[Middleware(_OwnPagesOnly)],
        exception_handlers={HTTPException: lambda request, error: refuse(Refusal(stale, "not_found"))},
    )
    app.state.intake = Intake(Limits())
    return app


def image_response(content: bytes, media_type: str) -> Response:
    """The file may be replaced at any time."""
    return Response(
        content, 200, {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}, media_type
    )


@dataclass
class _OwnPagesOnly:
    """It keeps other sites' pages, which the reviewer's browser also runs, from a server without a key.

    A site that points its own name at 127.0.0.1 still sends that name as the `Host`.
    """

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        own_origin = headers.get("origin", f"http://{host}") == f"http://{host}"
        # An <img> sends no origin. A link to the console may come from anywhere.
        own_site = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        if _LOOPBACK.fullmatch(host) and own_origin and (own_site or scope["path"] in _ENTRANCES):
            await self.app(scope, receive, send)
        else:
            error = Refusal("This server answers only its own page, at 127.0.0.1 or localhost.", "forbidden")
            await refuse(error)(scope, receive, send)
