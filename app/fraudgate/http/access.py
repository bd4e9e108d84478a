"""Who may call what: keys when there are any, and this machine's own programs and pages when there are none."""

import hashlib
import hmac
import ipaddress
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from fraudgate.errors import Problem
from fraudgate.http.problems import Forbidden, Unauthorized
from fraudgate.settings import Settings

Role = Literal["anyone", "scoring", "admin", "either"]
Headers = Iterable[tuple[bytes, bytes]]

_VARIABLES = {"scoring": "FRAUDGATE_API_KEYS", "admin": "FRAUDGATE_ADMIN_KEYS", "either": "either list"}


class Roles:
    """Who may call each path. One that has not been opened here, by its whole name, needs the admin key."""

    def __init__(self) -> None:
        self._opened: dict[str, Role] = {}

    def open(self, path: str, *, to: Role) -> str:
        self._opened[path] = to
        return path

    def __getitem__(self, path: str) -> Role:
        return self._opened.get(path, "admin")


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
    def __init__(self, settings: Settings) -> None:
        scoring, admin = (
            [hashlib.sha256(key.get_secret_value().encode()).digest() for key in keys]
            for keys in (settings.api_keys, settings.admin_keys)
        )
        self._digests = {"scoring": scoring, "admin": admin, "either": scoring + admin}
        self._scheme = b"https://" if settings.tls_cert else b"http://"
        self.check = self._check_key if settings.has_keys else self._check_local

    def _check_key(self, role: Role, headers: Headers) -> None:
        if role == "anyone":
            return
        scheme, _, key = dict(headers).get(b"authorization", b"").partition(b" ")
        # Digests have one length, and every one is compared, so the time taken says nothing about any key.
        digest = hashlib.sha256(key.strip()).digest()
        if not (
            sum([hmac.compare_digest(digest, known) for known in self._digests[role]]) and scheme.lower() == b"bearer"
        ):
            raise Unauthorized([Problem("Authorization", f"must be Bearer and a key from {_VARIABLES[role]}")])

    def _check_local(self, role: Role, headers: Headers) -> None:
        """A page can make the browser call loopback, or point its own name at it. It cannot forge these headers."""
        found = dict(headers)
        host = found.get(b"host", b"localhost")
        if not _names_loopback(host):
            raise Forbidden([Problem("Host", "must be localhost or a loopback address while no keys are set")])
        if b"origin" in found and found[b"origin"] != self._scheme + host:
            raise Forbidden([Problem("Origin", "must be this service's own while no keys are set")])
        if role != "anyone" and found.get(b"sec-fetch-site") in (b"cross-site", b"same-site"):
            raise Forbidden([Problem("Sec-Fetch-Site", "must not be another site while no keys are set")])
