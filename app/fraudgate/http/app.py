"""The ASGI application that every request meets first: access, errors, timing, and POST /score itself.

FastAPI's routing and serialising cost several times what the model does, so the one route on the
authorization path is answered here. FastAPI answers all the others.
"""

from time import perf_counter

from starlette.types import Receive, Scope, Send

from fraudgate.errors import Problem, UnknownId
from fraudgate.http.access import Headers, Roles
from fraudgate.http.bodies import LARGEST_TRANSACTION, read_body
from fraudgate.http.pages import FOLDERS
from fraudgate.http.problems import Overloaded, reply_to
from fraudgate.http.routes import create_api
from fraudgate.http.service import Service
from fraudgate.server.metrics import ROUTES

_JSON = (b"content-type", b"application/json")
_OVERLOADED = reply_to(Overloaded())


class App:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._roles = Roles()
        self._roles.open("/score", to="scoring")
        self._api = create_api(service, self._roles)
        self._observe = service.metrics.requests.observe

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, service, route = perf_counter(), self._service, scope["path"]
        reply: tuple[int, str, bytes, Headers] | None = None
        try:
            if route == "/score" and scope["method"] == "POST":
                service.access.check("scoring", scope["headers"])
                if service.scoring.refuse_if_full():
                    reply = _OVERLOADED
                else:
                    outcome = await service.scoring.submit(await read_body(scope, receive, LARGEST_TRANSACTION))
                    reply = (200, "", outcome, ()) if isinstance(outcome, bytes) else reply_to(outcome)
            else:
                if route not in ROUTES:
                    route = "/decisions/{id}" if route.startswith("/decisions/") else "other"
                if (path := scope["path"]).startswith(FOLDERS) and self._roles[path] != "anyone":
                    raise UnknownId([Problem("path", "is not one of the pages' files")])
                service.access.check(self._roles[path], scope["headers"])
                # HEAD is GET without the body, which uvicorn leaves out. Some load balancers probe with it.
                await self._api({**scope, "method": "GET"} if scope["method"] == "HEAD" else scope, receive, send)
        except Exception as error:
            reply = reply_to(error)
        if reply:
            status, error_kind, body, headers = reply
            if error_kind:
                service.metrics.errors.add(error_kind)
            headers = [_JSON, *headers, (b"content-length", b"%d" % len(body))]
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await send({"type": "http.response.body", "body": body})
        self._observe(route, perf_counter() - started)
