"""The ASGI app that BentoML builds for the service, with our endpoints and guards fitted to it.

From the outside in, a request passes `KnownPaths`, BentoML's metrics and access log, `RequireKey` and its
`Endpoint`.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial, wraps
from http import HTTPStatus
from typing import Any, cast, get_type_hints

import bentoml
from bentoml._internal.server.http.traffic import TimeoutMiddleware
from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from gcbm_serve.errors import GcbmError, quoted
from service.api.open_inference import model_names, tensor_endpoints
from service.http import pages
from service.http.bodies import PARSED, Message
from service.http.endpoints import Endpoint, Intake, as_response, is_open_inference, refuse
from service.http.guards import KnownPaths, RequireKey
from service.http.openapi import OpenApiDocument, describe
from service.intake.refusals import Refusal
from service.intake.settings import ServiceSettings, variable

_PROBES = ("/livez", "/readyz", "/healthz")  # BentoML's.

Method = Callable[[Any, Any], Awaitable[BaseModel | Response]]


def api(**declared: Any) -> Callable[[Method], Any]:
    """A method of the service as an `Endpoint` that BentoML's client knows too.

    Its annotations say which `Message` it takes, and which record it gives.
    """

    def decorate(method: Method) -> Any:
        takes, gives = get_type_hints(method).values()

        @wraps(method)
        async def respond(service: object, /, **fields: Any) -> Response:
            try:
                return as_response(await method(service, takes.model_construct(**fields)))
            except GcbmError as error:  # Raised to BentoML, it would be a 500.
                return refuse(error)

        described = {"summary": method.__doc__, "gives": gives, **declared}
        vars(respond)["endpoint"] = Endpoint(f"/{method.__name__}", respond, takes, **described)
        return bentoml.api(input_spec=takes, output_spec=gives)(cast(Any, respond))

    return decorate


class GuardedService(bentoml.Service[Any]):
    @property
    def openapi_spec(self) -> OpenApiDocument:  # type: ignore[override]
        return describe(
            [*self._apis(), *tensor_endpoints(ServiceSettings.from_environment())], self.inner.__doc__
        )

    def to_asgi(self, is_main: bool = True) -> ASGIApp:
        app, settings = super().to_asgi(is_main), ServiceSettings.from_environment()
        assert isinstance(app, Starlette)
        theirs = {route.path: route.endpoint for route in app.routes if isinstance(route, Route)}
        endpoints = [
            replace(each, answer=partial(self._hand_over, theirs[each.path])) for each in self._apis()
        ]
        endpoints += [*tensor_endpoints(settings), *pages.console(), *pages.openapi_page()]
        app.router.routes[:0] = [each.route() for each in endpoints]
        app.state.intake = Intake(settings)
        app.add_exception_handler(HTTPException, _explain_routing)

        open_paths = {*_PROBES, *(each.path for each in endpoints if not each.needs_key)}
        app.user_middleware = [
            Middleware(KnownPaths, {*theirs, *(each.path for each in endpoints), *pages.SWAGGER_FILES}),
            # Its 504 leaves the work running, and a slow upload can cause one. `Intake` bounds the wait.
            *(_lightened(layer) for layer in app.user_middleware if TimeoutMiddleware not in layer),
            *([Middleware(RequireKey, settings.api_key, open_paths)] if settings.api_key else []),
        ]
        return app

    async def _hand_over(self, route: Callable[[Request], Any], message: Message) -> Any:
        """BentoML's own `route` calls the method, logs a fault, and gives the answer the request's id."""
        self.context.request.scope[PARSED] = message
        return await route(self.context.request)

    def _apis(self) -> list[Endpoint]:
        """In the order in which they are written."""
        return [vars(self.apis[name].func)["endpoint"] for name in vars(self.inner) if name in self.apis]


def _lightened(layer: Middleware) -> Middleware:
    """A request keeps its span. One more for each piece of it would cost a tenth of the HTTP's time."""
    if OpenTelemetryMiddleware in layer:
        options: dict[str, Any] = {**layer.kwargs, "exclude_spans": ["receive", "send"]}
        return Middleware(OpenTelemetryMiddleware, **options)
    return layer


async def _explain_routing(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    path = quoted(request.scope["raw_path"].decode("latin-1"))
    if error.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
        wrong = Refusal(f"{path} doesn't take {request.method}.", "method_not_allowed", error.headers)
        return refuse(wrong, request.scope)
    if error.status_code == HTTPStatus.NOT_FOUND:
        hint = "The page at / lists them."
        if is_open_inference(request.scope):
            names = " and ".join(model_names(ServiceSettings.from_environment()))
            hint = f"The models are {names} ({variable('model_name')})."
        return refuse(Refusal(f"There is no route {path}. {hint}", "not_found"), request.scope)
    return Response(error.detail, error.status_code, error.headers)
