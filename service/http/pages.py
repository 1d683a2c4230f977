"""The review console at `/ui`, and the OpenAPI page at `/`. Neither asks another host for anything."""

from pathlib import Path

from starlette.responses import RedirectResponse

from service.http.endpoints import Endpoint, constant

SWAGGER_FILES = {"/static_content/swagger-ui.css", "/static_content/swagger-ui-bundle.js"}
"""What the OpenAPI page takes from BentoML, whose own page also loads Google Tag Manager."""

_CONSOLE = Path(__file__).parent.with_name("console")
_OPENAPI_PAGE = Path(__file__).with_name("openapi_page")
# Not left to `mimetypes`: on Windows it may call a script plain text, which no browser runs as a module.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def openapi_page() -> list[Endpoint]:
    return [_file("/", _OPENAPI_PAGE / "index.html"), _file("/swagger.js", _OPENAPI_PAGE / "swagger.js")]


def console(page: str = "index.html") -> list[Endpoint]:
    """One route for each file, read now. No request's path ever reaches the file system."""
    assets = [file for file in _CONSOLE.rglob("*") if file.suffix in _TYPES and file.suffix != ".html"]
    return [
        _file("/ui", _CONSOLE / page, needs_key=False),
        # Every address is relative, so that the pages work under a proxy's prefix.
        Endpoint("/ui/", lambda: RedirectResponse("../ui"), needs_key=False),
        *(_file(f"/ui/{file.relative_to(_CONSOLE).as_posix()}", file, needs_key=False) for file in assets),
    ]


def _file(path: str, file: Path, needs_key: bool = True) -> Endpoint:
    return constant(path, file.read_bytes(), _TYPES[file.suffix], _HEADERS, needs_key=needs_key)
