"""The console's files. They hold no data, so they need no key."""

from importlib.resources import files

from fastapi import FastAPI, Response
from starlette.exceptions import HTTPException

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # The browser then refuses to parse any string as HTML, so that no later change can do so with an id.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


def add_page(api: FastAPI) -> None:
    contents = {
        file.name: (file.read_bytes(), kind)
        for file in files(__package__).joinpath("static").iterdir()
        if (kind := _TYPES.get(file.name.rpartition(".")[2]))
    }
    page, _ = contents.pop("index.html")

    @api.get("/", include_in_schema=False)
    async def index() -> Response:
        return Response(page, headers=_HEADERS, media_type="text/html")

    @api.get("/console/{name}", include_in_schema=False)
    async def static(name: str) -> Response:
        if name not in contents:
            raise HTTPException(404)
        content, kind = contents[name]
        return Response(content, headers=_HEADERS, media_type=kind)
