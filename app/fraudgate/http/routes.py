"""The FastAPI routes. `app` has already checked access, and turns what they raise into replies."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from fraudgate.deciding import Tally
from fraudgate.decisions.actions import APPROVE
from fraudgate.decisions.reasons import reason_of
from fraudgate.decisions.scorer import Scorer
from fraudgate.http import bodies
from fraudgate.http.access import Roles
from fraudgate.http.bodies import json_reply
from fraudgate.http.changes import add_change_routes
from fraudgate.http.console.admin import add_admin_routes
from fraudgate.http.examples import examples_for
from fraudgate.http.feedback import label_each
from fraudgate.http.openapi import Health, ModelDescription, describe, documented
from fraudgate.http.pages import add_pages
from fraudgate.http.problems import Error
from fraudgate.http.service import Service
from fraudgate.http.steering import add_steering_routes
from fraudgate.inputs.labels import Submission, read_events, read_labels
from fraudgate.inputs.schema import Schema
from fraudgate.server.metrics import ERRORS, in_force

_LONG_BODY = 256 * 1024
_FOR_ANALYSTS = {
    "GET": (
        "/decisions/{id}",
        "/admin/now",
        "/admin/trial-form",
        "/admin/flagged",
        "/admin/decision",
        "/admin/policy",
        "/admin/lists",
        "/admin/lists/{name}",
        "/admin/changes",
    ),
    "POST": ("/admin/trial", "/admin/whatif", "/admin/lists/{name}", "/admin/lists/{name}/remove"),
}


class _Api(FastAPI):
    def __init__(self, service: Service, roles: Roles) -> None:
        self._service, self._roles = service, roles
        super().__init__(
            title="fraudgate", version=version("fraudgate"), docs_url=None, redoc_url=None, redirect_slashes=False
        )

    def openapi(self) -> dict[str, Any]:
        # Not kept, since a reload can change the fields.
        return describe(self, self._service.gate.scorer, self._roles, keyed=self._service.access.keyring.is_required)

    def build_middleware_stack(self) -> ASGIApp:
        # Without the outermost layer, which would answer an exception with a plain-text 500 of its own.
        stack: ASGIApp = super().build_middleware_stack().app  # type: ignore[attr-defined]
        return stack


def create_api(service: Service, roles: Roles) -> FastAPI:
    api = _Api(service, roles)
    large_bodies = bodies.LargeBodies()

    @api.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        if request.url.path == "/score":
            error = HTTPException(405, headers={"allow": "POST"})
        kind = str(error.detail).lower().replace(" ", "_")
        service.metrics.errors.add(kind if kind in ERRORS else "invalid_request")
        return json_reply(Error(kind, "See /docs for the routes."), error.status_code, dict(error.headers or {}))

    @api.post(
        roles.open("/score/batch", to=["scoring"], method="POST"),
        openapi_extra=documented("Results", 409, 413, 422, 503, body="Batch"),
    )
    async def score_batch(request: Request) -> Response:
        """Up to 10,000 transactions, in order. If one is refused, none is scored."""
        gate, tally = service.gate, Tally()
        try:
            async with large_bodies.holding(request, bodies.LARGEST_BATCH) as body:
                replies = await service.run(
                    lambda: gate.decide_all(bodies.batch_items(body), tally), long=len(body) > _LONG_BODY
                )
        finally:
            service.metrics.count(tally.copy())
        return Response(b'{"results":[%b]}' % b",".join(replies), media_type="application/json")

    async def record(request: Request, read: Callable[[bytes, Schema], Submission]) -> Response:
        ledger, schema = service.ledger, service.gate.scorer.schema

        def submission(body: bytes) -> Submission:
            return read(body, schema)._replace(author=request.scope["actor"])

        async with large_bodies.holding(request, bodies.LARGEST_FEEDBACK) as body:
            if len(body) <= bodies.SHORT_BODY:
                outcome = await service.labelling.submit(submission(body))
            else:
                is_long = len(body) > _LONG_BODY
                (outcome,) = await service.run(lambda: label_each(ledger, [submission(body)]), long=is_long)
        if isinstance(outcome, Exception):
            raise outcome
        return Response(outcome, media_type="application/json")

    @api.post(
        roles.open("/feedback", to=["reporting", "analyst", "admin"], method="POST"),
        openapi_extra=documented("Labelled", 404, 413, 422, 503, body="Labels"),
    )
    async def feedback(request: Request) -> Response:
        """One label or a list. The latest label wins. If an id is unknown, no label is recorded."""
        return await record(request, read_labels)

    # The payment system that asks for scores is the one that hears from the issuer, so its key will do.
    @api.post(
        roles.open("/events", to=["scoring", "reporting", "admin"], method="POST"),
        openapi_extra=documented("Labelled", 404, 413, 422, 503, body="Events"),
    )
    async def events(request: Request) -> Response:
        """One event or a list. Each type counts once for a payment. If an id is unknown, no event is recorded."""
        return await record(request, read_events)

    @api.get("/decisions/{id:path}", openapi_extra=documented("RecordedDecision", 404, 503))
    async def decision(id: str) -> Response:
        """The reply as it was given, with its inputs, features, costs, labels and events."""
        ledger = service.ledger
        return json_reply(await service.run(lambda: ledger.lookup.decision(id)))

    @api.get(roles.open("/model", to=["scoring", "analyst", "admin"]), openapi_extra=documented("ModelDescription"))
    async def model() -> Response:
        """The bundle and the costs in force."""
        return json_reply(_description(service.gate.scorer))

    @api.get(roles.open("/healthz", to="anyone"), openapi_extra=documented("Health"))
    async def healthz() -> Response:
        """Passes while the worker answers at all."""
        return json_reply(Health("ok"))

    @api.get(roles.open("/readyz", to="anyone"), openapi_extra=documented("Health", 503))
    async def readyz() -> Response:
        """Passes while a payment would be decided and recorded."""
        if cause := service.why_unready:
            return json_reply(Error("unready", cause), 503, {"retry-after": "1"})
        return json_reply(Health("ready"))

    @api.get(roles.open("/metrics", to="anyone"), openapi_extra=documented(None))
    async def metrics() -> Response:
        """For Prometheus, summed over all workers."""
        gauges = in_force(service.gate.scorer, ready=service.why_unready is None)
        return Response(service.metrics.exposition(gauges), media_type=CONTENT_TYPE_LATEST)

    add_admin_routes(api, service)
    add_steering_routes(api, service)
    add_change_routes(api, service)
    for method, paths in _FOR_ANALYSTS.items():
        for path in paths:
            roles.open(path, to=["analyst", "admin"], method=method)
    add_pages(api, roles)
    roles.open("/openapi.json", to="anyone")
    return api


def _description(scorer: Scorer) -> ModelDescription:
    manifest, rulebook = scorer.bundle.manifest, scorer.policy.rulebook
    reasons = [reason_of(step) for step in (rulebook.steps if rulebook else ()) if step.action != APPROVE]
    return ModelDescription(
        model=scorer.model.name,
        model_version=scorer.bundle.version,
        bundle=scorer.bundle.digest,
        default_model=manifest.default_model,
        models=list(manifest.models),
        metrics={name: entry.metrics for name, entry in manifest.models.items()},
        schema=scorer.schema.model_dump(mode="json"),
        costs=scorer.costs.as_variables(),
        reason_codes=scorer.explainer.catalogue() | {each.code: each.message for each in reasons},
        policy_version=scorer.policy.version,
        guards=[guard.model_dump() for guard in manifest.guards],
        examples=examples_for(scorer),
        training=manifest.training.model_dump(mode="json", exclude={"row_sketch"}),
    )
