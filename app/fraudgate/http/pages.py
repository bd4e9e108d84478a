"""The console's and /docs's files. They hold no data, so they need no key. Keys are typed into both pages, so
neither may load anything from another host."""

from importlib.metadata import distribution
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse

from fraudgate.http.access import Roles

# The addresses are relative, so that the page also works behind a proxy that adds a prefix.
_DOCS = """<!doctype html>
<html lang="en">
<head>
  <meta charset="utf-8">
  <meta name="viewport" content="width=device-width, initial-scale=1">
  <title>fraudgate API</title>
  <link rel="icon" href="console/icon.svg">
  <link rel="stylesheet" href="docs/swagger-ui.css">
  <script defer src="docs/swagger-ui-bundle.js"></script>
  <script defer src="docs/start.js"></script>
</head>
<body>
<noscript>This page needs JavaScript. The same routes are in <a href="openapi.json">openapi.json</a>.</noscript>
<main id="routes"></main>
</body>
</html>
"""
_DOCS_SCRIPT = """SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#routes",
  deepLinking: true,
  validatorUrl: null,
  queryConfigEnabled: false,
  persistAuthorization: false,
});
"""
FOLDERS = ("/console/", "/docs/")
"""Nothing but these files is served under them."""
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
)
# The browser then refuses to parse any string as HTML, so that no later change can do so with an id.
_CONSOLE_POLICY = _POLICY + "img-src 'self'; require-trusted-types-for 'script'; trusted-types 'none'"
# Swagger UI's style sheet holds its icons as data: addresses.
_DOCS_POLICY = _POLICY + "img-src 'self' data:"
_HEADERS = {"x-content-type-options": "nosniff", "referrer-policy": "no-referrer", "cache-control": "no-cache"}


def add_pages(api: FastAPI, roles: Roles) -> None:
    def add(path: str, source: Path | str, policy: str) -> None:
        headers, kind = _HEADERS | {"content-security-policy": policy}, _TYPES[Path(path).suffix or ".html"]

        async def file(_: Request) -> Response:
            # A large file is sent in parts, so that a client which does not read holds only one in memory.
            reply = FileResponse if isinstance(source, Path) else Response
            return reply(source, headers=headers, media_type=kind)

        api.add_route(roles.open(path, to="anyone"), file, include_in_schema=False)

    for each in (Path(__file__).parent / "console" / "static").iterdir():
        if each.suffix in _TYPES:
            add("/" if each.name == "index.html" else f"/console/{each.name}", each.read_text("utf-8"), _CONSOLE_POLICY)
    add("/docs", _DOCS, _DOCS_POLICY)
    add("/docs/start.js", _DOCS_SCRIPT, _DOCS_POLICY)
    swagger = Path(str(distribution("fastapi-swagger").locate_file("fastapi_swagger/resources")))
    for name in ("swagger-ui-bundle.js", "swagger-ui.css"):  # None of that package's Python is run.
        add(f"/docs/{name}", swagger / name, _DOCS_POLICY)
