"""How each error of the core is put to an HTTP client."""

from typing import NamedTuple

import msgspec

from fraudgate import errors, logs
from fraudgate.errors import Refusal, Unavailable
from fraudgate.jobs.policies import Pinned


class Unauthorized(Refusal):
    """The route needs a key that the request does not have."""


class Forbidden(Refusal):
    """A web page of another site sent the request."""


class Compressed(Refusal):
    """The body has a Content-Encoding."""


class Overloaded(Unavailable):
    """More work is waiting than can be done in time."""


class FieldProblem(msgspec.Struct):
    field: str
    message: str


class Error(msgspec.Struct):
    """It names fields, and never repeats their values."""

    error: str
    message: str
    problems: list[FieldProblem] = []


class ErrorReply(NamedTuple):
    status: int
    kind: str
    body: bytes
    headers: list[tuple[bytes, bytes]]


_KINDS: dict[type[Exception], tuple[int, str]] = {
    Unauthorized: (401, "unauthorized"),
    Forbidden: (403, "forbidden"),
    errors.UnknownId: (404, "not_found"),
    errors.IdConflict: (409, "id_conflict"),
    Pinned: (409, "policy_pinned"),
    errors.PolicyError: (422, "invalid_policy"),
    errors.TooLarge: (413, "too_large"),
    Compressed: (415, "unsupported_encoding"),
    errors.InvalidTransaction: (422, "invalid_request"),
    Overloaded: (503, "overloaded"),
    Unavailable: (503, "unavailable"),
    errors.LedgerError: (503, "unavailable"),
    errors.ModelError: (503, "model_failed"),
}
_HEADERS = {
    401: [(b"www-authenticate", b"Bearer")],
    415: [(b"accept-encoding", b"identity")],
    503: [(b"retry-after", b"1")],
}
_ADVICE = {
    "overloaded": "The service is overloaded.",
    "unavailable": "The ledger is not available.",
    "model_failed": "The model failed to score.",
}


def reply_to(error: Exception) -> ErrorReply:
    status, kind = next((_KINDS[each] for each in type(error).__mro__ if each in _KINDS), (500, "internal"))
    if isinstance(error, Refusal):
        body = Error(kind, str(error), [FieldProblem(*problem) for problem in error.problems])
    elif isinstance(error, errors.PolicyError):
        body = Error(kind, str(error))
    else:
        # The cause is in the log. It names files and servers, which are no business of the caller's.
        cause = _ADVICE.get(kind, "The service failed.")
        body = Error(kind, f"{cause} The outcome is unknown: apply your fallback, or retry with the same id.")
        if kind in ("model_failed", "internal"):
            logs.error(kind, cause, error)
    return ErrorReply(status, kind, msgspec.json.encode(body), _HEADERS.get(status, []))
