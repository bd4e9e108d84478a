"""The route that reads the change log."""

import msgspec
import pydantic
from fastapi import FastAPI, Request, Response

from fraudgate.http.bodies import json_reply
from fraudgate.http.openapi import declare, documented
from fraudgate.http.service import Service
from fraudgate.inputs.requests import checked
from fraudgate.ledger.changes import Change, Kind
from fraudgate.ledger.lookup import LAST_SEQ


class ChangePage(msgspec.Struct):
    """Newest first. `older` is the `before` of the next page, and null on the last."""

    changes: list[Change]
    older: int | None


class _Filters(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")

    before: int = pydantic.Field(LAST_SEQ, ge=0, le=LAST_SEQ, description="The `older` of the page before.")
    kind: Kind | None = None
    limit: int = pydantic.Field(50, ge=1, le=100)


def add_change_routes(api: FastAPI, service: Service) -> None:
    declare(api, ChangePage)

    @api.get("/admin/changes", openapi_extra=documented("ChangePage", 404, 422, 503, query=_Filters))
    async def changes(request: Request) -> Response:
        """Who changed a policy, a list, a key, the costs or the model: when, from what, to what, and why."""
        asked, ledger = checked(_Filters, dict(request.query_params)), service.ledger
        found = await service.run(
            lambda: ledger.changes.read(before=asked.before, kind=asked.kind, most=asked.limit + 1)
        )
        page = found[: asked.limit]
        return json_reply(ChangePage(page, page[-1].seq if len(found) > len(page) else None))
