"""Who may call what: keys when there are any, and this machine's own programs and pages when there are none."""

import ipaddress
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Literal

from starlette.routing import BaseRoute, Match
from starlette.types import Scope

from fraudgate.errors import Problem
from fraudgate.http.keyring import Keyring
from fraudgate.http.problems import Forbidden, Unauthorized
from fraudgate.ledger.changes import ANONYMOUS
from fraudgate.ledger.keys import ROLES, Role
from fraudgate.settings import Settings

Allowed = frozenset[Role] | Literal["anyone"]
Headers = Iterable[tuple[bytes, bytes]]

_ADMIN: frozenset[Role] = frozenset(["admin"])
_VARIABLES: dict[Role, str] = {"scoring": "FRAUDGATE_API_KEYS", "admin": "FRAUDGATE_ADMIN_KEYS"}


class Roles:
    """Who may call each route. One that has not been opened here, by its method and path, needs an admin key."""

    def __init__(self) -> None:
        self._opened: dict[tuple[str, str], Allowed] = {}

    def open(self, path: str, *, to: Collection[Role] | Literal["anyone"], method: str = "GET") -> str:
        """`path` is spelt as in OpenAPI, with any parameter in braces."""
        self._opened[method, path] = "anyone" if isinstance(to, str) else frozenset(to)
        return path

    def of_route(self, method: str, path: str) -> Allowed:
        return self._opened.get((method, path), _ADMIN)

    def of_request(self, scope: Scope, routes: Iterable[BaseRoute]) -> Allowed:
        """Those of the route that will answer, so that opening `/lists/{name}` does not open a route `/lists/all`."""
        method, path = scope["method"], scope["path"]
        if (method, path) in self._opened:
            return self._opened[method, path]
        for route in routes:
            match, its_path = route.matches(scope)[0], getattr(route, "path_format", "")
            if match is Match.FULL:
                return self.of_route(method, its_path)
            path = its_path if match is Match.PARTIAL else path
        # No route will answer. Whoever may call the path by another method is told that this one is wrong.
        return next((allowed for (_, opened), allowed in self._opened.items() if opened == path), _ADMIN)


def in_words(roles: frozenset[Role]) -> str:
    """
    >>> in_words(frozenset(["admin", "analyst"]))
    'a key with the role analyst or admin, or one from FRAUDGATE_ADMIN_KEYS'
    """
    variables = " or ".join(variable for role, variable in _VARIABLES.items() if role in roles)
    named = " or ".join(role for role in ROLES if role in roles)
    return f"a key with the role {named}" + (f", or one from {variables}" if variables else "")


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@lru_cache(maxsize=64)
def _names_loopback(host_header: bytes) -> bool:
    host = host_header.decode("latin-1")
    return is_loopback(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0])


class Access:
    def __init__(self, settings: Settings, keyring: Keyring) -> None:
        self.keyring = keyring
        self._scheme = b"https://" if settings.tls_cert else b"http://"

    def check(self, allowed: Allowed, headers: Headers) -> str:
        """Returns the name under which the caller's labels and changes are recorded."""
        if not self.keyring.is_required:
            self._check_local(allowed, headers)
            return ANONYMOUS
        if allowed == "anyone":
            return ANONYMOUS
        scheme, _, key = dict(headers).get(b"authorization", b"").partition(b" ")
        caller = self.keyring.caller(key.strip()) if scheme.lower() == b"bearer" else None
        if caller is None or caller.roles.isdisjoint(allowed):
            raise Unauthorized([Problem("Authorization", f"must be Bearer and {in_words(allowed)}")])
        return caller.name

    def _check_local(self, allowed: Allowed, headers: Headers) -> None:
        """A page can make the browser call loopback, or point its own name at it. It cannot forge these headers."""
        found = dict(headers)
        host = found.get(b"host", b"localhost")
        if not _names_loopback(host):
            raise Forbidden([Problem("Host", "must be localhost or a loopback address while no keys are set")])
        if b"origin" in found and found[b"origin"] != self._scheme + host:
            raise Forbidden([Problem("Origin", "must be this service's own while no keys are set")])
        if allowed != "anyone" and found.get(b"sec-fetch-site") in (b"cross-site", b"same-site"):
            raise Forbidden([Problem("Sec-Fetch-Site", "must not be another site while no keys are set")])
