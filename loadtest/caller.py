"""The payment system's side: request bodies with fresh ids, and one connection that sends them."""

import json
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from geventhttpclient import HTTPClient

from fraudgate.errors import DataError, SettingsError
from fraudgate.inputs.requests import new_id

TIMEOUT_SECONDS = 10


def read_transactions(path: Path) -> list[dict[str, Any]]:
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise DataError(f"{path} cannot be read ({error.strerror}). Correct --bodies.") from None
    transactions = []
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                transactions.append({**json.loads(line)})
            except (ValueError, TypeError):
                raise DataError(f"{path}, line {number}: not a JSON object. Give one request a line.") from None
    if not transactions:
        raise DataError(f"{path} is empty. Give one request a line, as a JSON object.")
    return transactions


def with_fresh_ids(transactions: list[dict[str, Any]], id_field: str) -> Iterator[bytes]:
    """Endless bodies. A repeated id would measure the answer to a retry, which writes nothing."""
    # Each is encoded once, up to the opening quote of its id, which comes last.
    openings = [
        json.dumps({name: value for name, value in each.items() if name != id_field} | {id_field: ""})[:-2].encode()
        for each in transactions
    ]
    return (b'%bloadtest-%b"}' % (opening, new_id().encode()) for opening in cycle(openings))


class Caller:
    """The client under Locust's FastHttpUser, without the cookies, redirects and second clock around it."""

    def __init__(self, url: str, key: str) -> None:
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise SettingsError("--host must be a URL, such as http://127.0.0.1:8000.") from None
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        self._url, self._prefix = url, parts.path.rstrip("/")
        self._client = HTTPClient.from_url(
            url, headers=headers, connection_timeout=TIMEOUT_SECONDS, network_timeout=TIMEOUT_SECONDS
        )

    def _call(self, route: str, body: bytes = b"") -> tuple[int, bytes]:
        with self._client.request("POST" if body else "GET", self._prefix + route, body) as response:
            return response.status_code, response.read()

    def score(self, body: bytes) -> tuple[str, bool]:
        """The decision or the name of the error, and whether it is a decision."""
        try:
            status, reply = self._call("/score", body)
            return (json.loads(reply)["decision"], True) if status == 200 else (f"HTTP {status}", False)
        except Exception as error:
            return type(error).__name__, False

    def must_answer(self, route: str, body: bytes = b"") -> Any:
        """Before the clock starts, a failure is a mistake in the options and not a result."""
        try:
            status, reply = self._call(route, body)
            if status == 200:
                return json.loads(reply)
        except Exception as error:
            raise SettingsError(f"{self._url} does not answer ({type(error).__name__}). Correct --host.") from None
        advice = {
            401: "Put a scoring key in LOADTEST_KEY.",
            422: "Give requests that fit its model with --bodies.",
        }.get(status, "Check --host and the service.")
        raise SettingsError(f"{route} answered {status}: {reply[:200].decode(errors='replace')}\n{advice}")
