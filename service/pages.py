"""The review console at `/ui`, and the OpenAPI page at `/`. Neither asks another host for anything."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

SWAGGER_FILES = {"/static_content/swagger-ui.css", "/static_content/swagger-ui-bundle.js"}
"""What the OpenAPI page takes from BentoML, whose own page also loads Google Tag Manager."""

_CONSOLE = Path(__file__).with_name("console")
_OPENAPI_PAGE = Path(__file__).with_name("openapi_page")
# Not left to `mimetypes`: on Windows it may call a script plain text, which no browser runs as a module.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def openapi_page_routes() -> list[Route]:
    return [
        _file_route("/", _OPENAPI_PAGE / "index.html"),
        _file_route("/swagger.js", _OPENAPI_PAGE / "swagger.js"),
    ]


def console_routes() -> list[Route]:
    """One route for each file, read now. No request's path ever reaches the file system."""
    assets = [file for file in _CONSOLE.rglob("*") if file.suffix in _TYPES and file.suffix != ".html"]
    return [
        _file_route("/ui", _CONSOLE / "index.html"),
        Route("/ui/", _to_console),
        *(_file_route(f"/ui/{file.relative_to(_CONSOLE).as_posix()}", file) for file in assets),
    ]


def _file_route(path: str, file: Path) -> Route:
    content = file.read_bytes()

    async def endpoint(request: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=_TYPES[file.suffix])

    return Route(path, endpoint)


async def _to_console(request: Request) -> Response:
    """Every address here is relative, so that the pages work under a proxy's prefix."""
    return Response(status_code=307, headers={"Location": "../ui"})
