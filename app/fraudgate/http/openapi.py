"""The OpenAPI document, with the fields of the bundle in force."""

from typing import Any

import msgspec
import pydantic
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from fraudgate.decisions.result import Result
from fraudgate.decisions.scorer import Scorer
from fraudgate.http.access import Roles, in_words
from fraudgate.http.examples import ready_to_send
from fraudgate.http.feedback import Labelled
from fraudgate.http.problems import Error
from fraudgate.inputs.labels import Event, Feedback
from fraudgate.inputs.requests import LONGEST_BATCH
from fraudgate.ledger.lookup import RecordedDecision

_REFERENCE = "#/components/schemas/{name}"
_MEANINGS = {
    401: "The key is missing, wrong, revoked or of another role.",
    403: "No keys are set, and the request came from another site's web page.",
    404: "No payment has this id, or the ledger is off.",
    409: "The id is already recorded with other content, or FRAUDGATE_POLICY pins the policy.",
    413: "The request is past a size limit.",
    415: "The body is compressed.",
    422: "The request is invalid. The reply names the fields.",
    503: "The outcome is unknown. Apply your fallback, or retry with the same id.",
}
_ABOUT_HISTORY = (
    " This bundle scores by history, and the example has none, so even a risky one may be approved."
    " Send it again with a new id, and its entities have a past."
)


class Results(msgspec.Struct):
    results: list[Result]


class Health(msgspec.Struct):
    status: str


class ModelDescription(msgspec.Struct):
    model: str
    model_version: str
    bundle: str
    default_model: str
    models: list[str]
    metrics: dict[str, dict[str, float]]
    schema: dict[str, Any]
    costs: dict[str, float | None]
    reason_codes: dict[str, str]
    policy_version: str | None
    guards: list[dict[str, str]]
    examples: dict[str, dict[str, Any]]
    training: dict[str, Any]


_SHAPES: tuple[Any, ...] = (Results, Labelled, Health, ModelDescription, RecordedDecision, Error, Feedback, Event)


def _named(name: str) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(name=name)}


def _json(name: str) -> dict[str, Any]:
    return {"application/json": {"schema": _named(name)}}


def _failure(status: int) -> dict[str, Any]:
    return {"description": _MEANINGS[status], "content": _json("Error")}


def declare(api: FastAPI, *shapes: type[msgspec.Struct] | type[pydantic.BaseModel]) -> None:
    """Add the schemas that another module's routes name."""
    api.state.shapes = (*_declared(api), *shapes)


def _declared(api: FastAPI) -> tuple[Any, ...]:
    return getattr(api.state, "shapes", ())


def documented(
    reply: str | None, *failures: int, body: str | None = None, query: type[pydantic.BaseModel] | None = None
) -> dict[str, Any]:
    """An operation's body and replies, by the names of their schemas. A `reply` of None is plain text."""
    failures += (415,) if body else ()
    success = {"description": "Success.", "content": _json(reply) if reply else {"text/plain": {}}}
    operation: dict[str, Any] = {"responses": {"200": success, **{str(code): _failure(code) for code in failures}}}
    if query:
        shape = query.model_json_schema()
        operation["parameters"] = [
            {"name": name, "in": "query", "required": name in shape.get("required", ()), "schema": schema}
            for name, schema in shape["properties"].items()
        ]
    return operation | ({"requestBody": {"required": True, "content": _json(body)}} if body else {})


def describe(api: FastAPI, scorer: Scorer, roles: Roles, *, keyed: bool) -> dict[str, Any]:
    document = get_openapi(title=api.title, version=api.version, routes=api.routes)
    document["paths"] = {"/score": {"post": _score_operation(scorer)}, **document["paths"]}
    document["components"] = {
        "schemas": _schemas_of((*_SHAPES, *_declared(api))) | _request_schemas(scorer),
        "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
    }
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            replies = operation["responses"]
            # FastAPI has merged in a JSON reply and a 422 of its own.
            if "text/plain" in replies["200"]["content"]:
                replies["200"]["content"] = {"text/plain": {}}
            if "422" in replies:
                replies["422"] = _failure(422)
            if not keyed:
                replies["403"] = _failure(403)
            elif (allowed := roles.of_route(method.upper(), path)) != "anyone":
                replies["401"], operation["security"] = _failure(401), [{"key": []}]
                replies.setdefault("503", _failure(503))  # A named key cannot be checked while the ledger is down.
                operation["description"] = f"{operation.get('description', '')}\n\nIt needs {in_words(allowed)}."
                operation["x-roles"] = sorted(allowed)
    return document


def _score_operation(scorer: Scorer) -> dict[str, Any]:
    """`app` answers this route, so FastAPI does not know of it."""
    operation = documented("Result", 409, 413, 422, 503, body="Transaction")
    operation["requestBody"]["content"]["application/json"]["example"] = ready_to_send(scorer, "fraudulent")
    about = "Decide one transaction." + (_ABOUT_HISTORY if scorer.recipe else "")
    return {"summary": "Score", "description": about, "operationId": "score"} | operation


def _schemas_of(shapes: tuple[Any, ...]) -> dict[str, Any]:
    structs = [shape for shape in shapes if issubclass(shape, msgspec.Struct)]
    models = {shape.__name__: shape.model_json_schema() for shape in shapes if issubclass(shape, pydantic.BaseModel)}
    return msgspec.json.schema_components(structs, ref_template=_REFERENCE)[1] | models


def _request_schemas(scorer: Scorer) -> dict[str, Any]:
    transaction = scorer.validator.json_schema() | {"examples": [ready_to_send(scorer, "fraudulent")]}
    required = [name for name in transaction.get("required", []) if name != scorer.schema.id]
    listed = {"type": "array", "maxItems": LONGEST_BATCH}
    return {
        "Transaction": transaction,
        "Trial": transaction | {"title": "Trial", "required": required},
        "Batch": {
            "type": "object",
            "required": ["transactions"],
            "properties": {"transactions": listed | {"items": _named("Transaction")}},
            "examples": [{"transactions": [ready_to_send(scorer, kind) for kind in ("legitimate", "fraudulent")]}],
        },
        "Labels": {"anyOf": [_named("Feedback"), listed | {"items": _named("Feedback")}]},
        "Events": {"anyOf": [_named("Event"), listed | {"items": _named("Event")}]},
    }
