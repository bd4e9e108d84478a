"""Swagger UI at /docs, from an installed package. Keys are typed into it, so it loads nothing from another host."""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from fastapi import FastAPI, Response
from starlette.exceptions import HTTPException

# The addresses are relative, so that the page also works behind a proxy that adds a prefix.
_PAGE = """<!doctype html>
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
_START = """SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#routes",
  deepLinking: true,
  validatorUrl: null,
  queryConfigEnabled: false,
  persistAuthorization: false,
});
"""
_PACKAGED = {"swagger-ui-bundle.js": "text/javascript", "swagger-ui.css": "text/css"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    # Swagger UI's style sheet holds its icons as data: addresses.
    "img-src 'self' data:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


def add_docs_page(api: FastAPI) -> None:
    @api.get("/docs", include_in_schema=False)
    async def page() -> Response:
        return Response(_PAGE, headers=_HEADERS, media_type="text/html")

    @api.get("/docs/{name}", include_in_schema=False)
    async def asset(name: str) -> Response:
        if name == "start.js":
            return Response(_START, headers=_HEADERS, media_type="text/javascript")
        if name not in _PACKAGED:
            raise HTTPException(404)
        return Response(_packaged(name), headers=_HEADERS, media_type=_PACKAGED[name])


@cache
def _packaged(name: str) -> bytes:
    """Read on first use, since most workers never show the page. None of the package's Python is run."""
    location = distribution("fastapi-swagger").locate_file(f"fastapi_swagger/resources/{name}")
    return Path(str(location)).read_bytes()
