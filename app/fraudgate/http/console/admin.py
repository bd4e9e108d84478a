"""The admin routes behind the console. None of them changes anything."""

from typing import Literal

import msgspec
import pydantic
from fastapi import FastAPI, Request, Response

from fraudgate.decisions.actions import NAMES, Decision
from fraudgate.decisions.whatif import can_challenge, variables_of
from fraudgate.http.bodies import json_reply, read_object
from fraudgate.http.console.forecasts import Forecast, Forecaster, Proposal
from fraudgate.http.console.traffic import Meter, Traffic
from fraudgate.http.console.trials import TrialForm, trial_form, try_out
from fraudgate.http.openapi import declare, documented
from fraudgate.http.service import Service
from fraudgate.inputs.requests import checked
from fraudgate.ledger.lookup import LAST_SEQ, FlaggedPayments
from fraudgate.monitoring import Figures
from fraudgate.monitoring.alarms import PSI_LIMIT


class Now(msgspec.Struct):
    """`unready` is why /readyz fails, if it does. `ledger` is false when it is off.

    `policy_problem` is why the ledger's latest policy is not the one in force. `actions` are the decisions to expect.
    """

    unready: str | None
    traffic: Traffic
    model: str
    model_version: str
    costs: dict[str, float | None]
    policy_version: str | None
    policy_problem: str | None
    actions: list[Decision]
    has_amount: bool
    ledger: bool
    has_shadow: bool
    monitoring: Figures
    psi_limit: float = PSI_LIMIT


class _Filters(pydantic.BaseModel):
    before: int = pydantic.Field(LAST_SEQ, ge=0, le=LAST_SEQ, description="The `older` of the page before.")
    decision: Literal["either", "challenge", "review", "decline"] = "either"
    unlabelled: bool = False


class _Search(pydantic.BaseModel):
    id: str


def add_admin_routes(api: FastAPI, service: Service) -> None:
    meter, forecaster = Meter(service.metrics), Forecaster()
    declare(api, Now, TrialForm, Proposal, Forecast, FlaggedPayments)

    @api.get("/admin/now", openapi_extra=documented("Now"))
    async def now() -> Response:
        """The last minute's traffic, what is in force, drift and the shadow. It does not read the ledger."""
        scorer = service.gate.scorer
        challenges = can_challenge(scorer.policy)
        return json_reply(
            Now(
                unready=service.why_unready,
                traffic=meter.read(),
                model=scorer.model.name,
                model_version=scorer.bundle.version,
                costs=variables_of(scorer.costs),
                policy_version=scorer.policy.version,
                policy_problem=service.gate.steering.problem,
                actions=[name for name in NAMES.values() if challenges or name != "challenge"],
                has_amount=scorer.schema.amount is not None,
                ledger=service.gate.ledger is not None,
                has_shadow=service.settings.shadow is not None,
                monitoring=service.metrics.shared_figures.latest(),
            )
        )

    @api.get("/admin/trial-form", openapi_extra=documented("TrialForm", 503))
    async def form() -> Response:
        """The fields of a transaction, and two made-up examples."""
        return json_reply(await service.run(lambda: trial_form(service.gate)))

    @api.post("/admin/trial", openapi_extra=documented("Result", 413, 422, 503, body="Trial"))
    async def trial(request: Request) -> Response:
        """What /score would answer now. Nothing is recorded, and history is read but not changed."""
        transaction = await read_object(request)
        return json_reply(await service.run(lambda: try_out(service.gate, transaction)))

    @api.post("/admin/whatif", openapi_extra=documented("Forecast", 404, 413, 422, 503, body="Proposal"))
    async def whatif(request: Request) -> Response:
        """What other costs would have done to the latest decisions. The costs in force do not change."""
        proposal = checked(Proposal, await read_object(request))
        ledger, scorer = service.ledger, service.gate.scorer
        return json_reply(await service.run(lambda: forecaster.forecast(ledger, scorer, proposal)))

    @api.get("/admin/flagged", openapi_extra=documented("FlaggedPayments", 404, 422, 503, query=_Filters))
    async def flagged(request: Request) -> Response:
        """The latest decisions other than approvals, a page at a time."""
        filters, ledger = checked(_Filters, dict(request.query_params)), service.ledger
        return json_reply(await service.run(lambda: ledger.lookup.flagged(**filters.model_dump())))

    @api.get("/admin/decision", openapi_extra=documented("RecordedDecision", 404, 422, 503, query=_Search))
    async def find(request: Request) -> Response:
        """The same as /decisions/{id}, for a browser, which cannot put an id such as `..` in a path."""
        search, ledger = checked(_Search, dict(request.query_params)), service.ledger
        return json_reply(await service.run(lambda: ledger.lookup.decision(search.id)))
