"""The ASGI app that BentoML builds for the service, with our guards and pages fitted to it.

From the outside in, a request passes `KnownPaths`, BentoML's metrics and access log, `RequireKey` and
`Intake`, and then reaches its route.
"""

from collections.abc import Collection
from typing import Any

import bentoml
from bentoml._internal.server.http.traffic import TimeoutMiddleware
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from gcbm_serve.errors import quoted
from service.api_key import PROBES, RequireKey
from service.bodies import MessageReader
from service.intake import Intake
from service.open_inference import routes as open_inference
from service.openapi import OpenApiDocument, describe
from service.pages import SWAGGER_FILES, console_routes, openapi_page_routes
from service.refusals import FeedbackOff, NotFound, WrongMethod, is_open_inference, refuse
from service.settings import Settings, variable


class GuardedService(bentoml.Service[Any]):
    @property
    def openapi_spec(self) -> OpenApiDocument:  # type: ignore[override]
        return describe(self)

    def to_asgi(self, is_main: bool = True) -> ASGIApp:
        app = super().to_asgi(is_main)
        assert isinstance(app, Starlette)
        app.router.routes[:0] = [*console_routes(), *openapi_page_routes(), *self._readable_routes(app)]
        app.add_exception_handler(HTTPException, _explain_routing)

        settings = Settings.from_environment()
        app.router.routes[:0] = open_inference.routes(settings)
        messages: dict[str, Any] = {api.route: api.input_spec for api in self.apis.values()}
        if settings.feedback is None:  # The route says so, whatever the body holds.
            del messages["/feedback"]
            app.router.routes.insert(0, Route("/feedback", _feedback_is_off, methods=["POST"]))
        readers = {path: MessageReader(kind) for path, kind in messages.items()}
        probes = {*PROBES, *open_inference.probes(settings)}
        paths = {route.path for route in app.routes if isinstance(route, Route)} | SWAGGER_FILES
        app.user_middleware = [
            Middleware(KnownPaths, paths),
            # Its 504 leaves the work running, and a slow upload can cause one. `Intake` bounds the wait.
            *(layer for layer in app.user_middleware if TimeoutMiddleware not in layer),
            *([Middleware(RequireKey, settings.api_key, probes)] if settings.api_key else []),
            Middleware(Intake, readers | open_inference.readers(settings), settings),
        ]
        return app

    def _readable_routes(self, app: Starlette) -> list[Route]:
        """A route that takes nothing answers GET, besides the POST that BentoML's client sends."""
        readable = {api.route for api in self.apis.values() if not api.input_spec.model_fields}
        return [
            Route(route.path, route.endpoint, methods=["GET", "POST"])
            for route in app.routes
            if isinstance(route, Route) and route.path in readable
        ]


class KnownPaths:
    """ASGI middleware that gives all unknown paths one name.

    BentoML keeps metrics for each path that it sees, so a scan of made-up ones would fill the memory.
    """

    def __init__(self, app: ASGIApp, paths: Collection[str]) -> None:
        self._app, self._paths = app, paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and scope["path"] not in self._paths:
            scope = {**scope, "path": "/unknown"}
        await self._app(scope, receive, send)


async def _feedback_is_off(request: Request) -> Response:
    return refuse(FeedbackOff(f"This service keeps no corrections: {variable('feedback')} is not set."))


async def _explain_routing(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    path = quoted(request.scope["raw_path"].decode("latin-1"))
    if error.status_code == WrongMethod.status:
        wrong = WrongMethod(f"{path} doesn't take {request.method}.")
        return refuse(wrong, dict(error.headers or {}), request.scope)
    if error.status_code == NotFound.status:
        hint = "The page at / lists them."
        if is_open_inference(request.scope):
            names = " and ".join(open_inference.model_names(Settings.from_environment()))
            hint = f"The models are {names} ({variable('model_name')})."
        return refuse(NotFound(f"There is no route {path}. {hint}"), scope=request.scope)
    return Response(error.detail, error.status_code, error.headers)
