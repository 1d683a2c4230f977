"""An app on loopback that only its own page may use, as for `gcbm review` and `gcbm label`."""

from collections.abc import Iterable

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware

from service.http.endpoints import Endpoint, Intake
from service.http.guards import OwnPagesOnly
from service.http.refusals import NotFound, refuse
from service.intake.settings import Limits


def own_app(endpoints: Iterable[Endpoint], work: str) -> Starlette:
    """`work` is what the page is for, as in "an earlier review"."""
    stale = NotFound(f"There is no such route. If this page is of an earlier {work}, load it again.")
    app = Starlette(
        routes=[each.route() for each in endpoints],
        middleware=[Middleware(OwnPagesOnly, ("/", "/ui", "/ui/"))],
        exception_handlers={HTTPException: lambda request, error: refuse(stale)},
    )
    app.state.intake = Intake(Limits())
    return app
