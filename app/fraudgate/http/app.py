"""The application that every request meets first: access, errors, timing, and the routes whose requests are batched.

FastAPI's routing costs several times what the model does, and ASGI's task and messages cost as much as the model. So
the server hands a plain request for a batched route to `shortcut`, which with the ledger off gives 55% more throughput.
Any other request comes by ASGI, and goes on to FastAPI.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import NamedTuple

from starlette.types import Receive, Scope, Send

from fraudgate.errors import Problem, Refusal, Unavailable, UnknownId
from fraudgate.http.access import Headers, Roles
from fraudgate.http.batching import Outcome
from fraudgate.http.bodies import LARGEST_TRANSACTION, SHORT_BODY, read_body
from fraudgate.http.pages import FOLDERS
from fraudgate.http.problems import Overloaded, reply_to
from fraudgate.http.routes import create_api
from fraudgate.http.service import Service
from fraudgate.inputs.labels import Submission, read_events, read_labels
from fraudgate.inputs.schema import Schema
from fraudgate.server.metrics import ROUTES

JSON = (b"content-type", b"application/json")
_OVERLOADED = reply_to(Overloaded())

Reply = Callable[[int, Headers, bytes], None]
"""Sends a status, headers other than the content's type and length, and a JSON body."""
Shortcut = Callable[[Reply, bytes], None]
"""Takes a request's body. It replies later, and never raises."""


class _Batched(NamedTuple):
    path: str
    longest_body: int
    add: Callable[[str, bytes, Callable[[Outcome], None]], None]
    """Takes the caller's name, the body, and where the outcome goes."""


class App:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._roles = Roles()
        self._scorers = self._roles.of_route("POST", self._roles.open("/score", to=["scoring"], method="POST"))
        self._api = create_api(service, self._roles)
        self._observe = service.metrics.requests.observe
        batched = (
            _Batched("/score", LARGEST_TRANSACTION, lambda _, body, answer: service.scoring.add(body, answer)),
            _Batched("/events", SHORT_BODY, partial(self._add_report, read_events)),
            _Batched("/feedback", SHORT_BODY, partial(self._add_report, read_labels)),
        )
        self._shortcuts = {route.path.encode(): (self._roles.of_route("POST", route.path), route) for route in batched}

    def shortcut(self, target: bytes, headers: Headers) -> Shortcut | None:
        """For a POST, unless something in its head is unusual or would be refused."""
        if target not in self._shortcuts:
            return None
        (allowed, route), found = self._shortcuts[target], dict(headers)
        if b"content-encoding" in found or not 0 < int(found.get(b"content-length", 0)) <= route.longest_body:
            return None
        try:
            return partial(self._take, route, self._service.access.check(allowed, headers))
        except (Refusal, Unavailable):
            return None

    def _take(self, route: _Batched, caller: str, reply: Reply, body: bytes) -> None:
        answer = partial(self._answer, route.path, perf_counter(), reply)
        try:
            route.add(caller, body, answer)
        except Exception as error:
            asyncio.get_running_loop().call_soon(answer, error)

    def _add_report(
        self, read: Callable[[bytes, Schema], Submission], caller: str, body: bytes, answer: Callable[[Outcome], None]
    ) -> None:
        self._service.labelling.add(read(body, self._service.gate.scorer.schema)._replace(author=caller), answer)

    def _answer(self, route: str, started: float, reply: Reply, outcome: Outcome) -> None:
        if isinstance(outcome, bytes):
            reply(200, (), outcome)
        else:
            reply(*self._refusal(outcome))
        self._observe(route, perf_counter() - started)

    def _refusal(self, error: Exception) -> tuple[int, Headers, bytes]:
        status, kind, body, headers = _OVERLOADED if isinstance(error, Overloaded) else reply_to(error)
        self._service.metrics.errors.add(kind)
        return status, headers, body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, service, route = perf_counter(), self._service, scope["path"]
        reply: tuple[int, Headers, bytes] | None = None
        try:
            if route == "/score" and scope["method"] == "POST":
                service.access.check(self._scorers, scope["headers"])
                outcome = await service.scoring.submit(await read_body(scope, receive, LARGEST_TRANSACTION))
                reply = (200, (), outcome) if isinstance(outcome, bytes) else self._refusal(outcome)
            else:
                if route not in ROUTES:
                    route = "/decisions/{id}" if route.startswith("/decisions/") else "other"
                # HEAD is GET without the body, which uvicorn leaves out. Some load balancers probe with it.
                scope = {**scope, "method": "GET"} if scope["method"] == "HEAD" else scope
                allowed = self._roles.of_request(scope, self._api.routes)
                if scope["path"].startswith(FOLDERS) and allowed != "anyone":
                    raise UnknownId([Problem("path", "is not one of the pages' files")])
                scope["actor"] = service.access.check(allowed, scope["headers"])
                await self._api(scope, receive, send)
        except Exception as error:
            reply = self._refusal(error)
        if reply:
            status, headers, body = reply
            headers = [JSON, *headers, (b"content-length", b"%d" % len(body))]
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await send({"type": "http.response.body", "body": body})
        self._observe(route, perf_counter() - started)
