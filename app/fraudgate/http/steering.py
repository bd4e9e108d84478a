"""The admin routes that change how payments are decided: the policy and the lists."""

from datetime import UTC

import msgspec
import pydantic
from fastapi import FastAPI, Request, Response

from fraudgate.decisions.loading import PolicyText
from fraudgate.decisions.policy_file import LARGEST_POLICY
from fraudgate.http.bodies import json_reply, read_body, read_object
from fraudgate.http.openapi import declare, documented
from fraudgate.http.service import Service
from fraudgate.inputs import values
from fraudgate.inputs.requests import checked, refusal
from fraudgate.jobs import policies
from fraudgate.jobs.lists import Editor, Listing, listings
from fraudgate.ledger import Actor, Configuration
from fraudgate.ledger.changes import LONGEST_REASON
from fraudgate.steering import load_for, policy_in_force

TOML = "application/toml"
_ENTRIES_SHOWN = 100


class Note(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")

    note: str | None = pydantic.Field(None, max_length=LONGEST_REASON, description="Why. It goes into the change log.")


class ListValue(Note):
    field: str
    value: pydantic.StrictStr | pydantic.StrictInt = pydantic.Field(
        description="A plain value, a hash or a range of addresses."
    )


class ListEntry(ListValue):
    expires_at: str | float | None = pydantic.Field(None, description="ISO 8601 or epoch seconds.")


class ListChanged(msgspec.Struct):
    changed: bool


class AllLists(msgspec.Struct):
    lists: list[Listing]


def add_steering_routes(api: FastAPI, service: Service) -> None:
    declare(api, policies.Applied, ListEntry, ListValue, ListChanged, AllLists, Listing)
    as_toml = {"content": {TOML: {"schema": {"type": "string"}}}}
    as_text = {"text/plain": {"schema": {"type": "string"}}}
    reading, writing = documented(None, 503), documented("Applied", 404, 409, 413, 415, 422, 503, query=Note)
    reading["responses"]["200"] = {"description": "Success. It is empty if there is no policy."} | as_toml

    @api.get("/admin/policy", openapi_extra=reading, response_class=Response)
    async def policy() -> Response:
        """The policy in force, as TOML. Entities' values in it are hashes."""
        gate = service.gate
        text = (
            gate.scorer.policy_text
            if gate.pinned
            else (await service.run(lambda: policy_in_force(gate.ledger, None))).text
        )
        return Response(text, media_type=f"{TOML}; charset=utf-8")

    @api.put("/admin/policy", openapi_extra=writing | {"requestBody": {"content": as_toml["content"] | as_text}})
    async def apply(request: Request) -> Response:
        """Every replica follows it within a second. One with a mistake is refused, and changes nothing."""
        gate, note = service.gate, checked(Note, dict(request.query_params)).note
        if gate.pinned:
            raise policies.Pinned
        try:
            source = PolicyText((await read_body(request.scope, request.receive, LARGEST_POLICY)).decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise refusal("body", "must be TOML in UTF-8") from None
        ledger, scorer = service.ledger, gate.scorer

        def work() -> policies.Applied:
            loaded = load_for(ledger, Configuration.of(scorer.bundle), source, scorer.costs, strict=True)
            applied = policies.apply(ledger, loaded, _actor(request, note))
            gate.refresh()
            return applied

        return json_reply(await service.run(work))

    def editor() -> Editor:
        service.gate.refresh()  # The policy that declares the entry's field may be newer than this worker's.
        scorer = service.gate.scorer
        return Editor(service.ledger, scorer.schema, scorer.hiders)

    @api.get("/admin/lists", openapi_extra=documented("AllLists", 404, 503))
    async def lists() -> Response:
        """Each list's size."""
        ledger = service.ledger
        return json_reply(AllLists(await service.run(lambda: listings(ledger))))

    @api.get("/admin/lists/{name}", openapi_extra=documented("Listing", 404, 422, 503))
    async def show(name: str) -> Response:
        """A list's size, and its newest hundred entries."""
        ledger = service.ledger
        return json_reply((await service.run(lambda: listings(ledger, name, most=_ENTRIES_SHOWN)))[0])

    @api.post("/admin/lists/{name}", openapi_extra=documented("ListChanged", 404, 413, 422, 503, body="ListEntry"))
    async def add(name: str, request: Request) -> Response:
        """Add an entry, or give one a new expiry. The lists `block` and `allow` need no rule."""
        entry = checked(ListEntry, await read_object(request))
        try:
            expires_at = None if entry.expires_at is None else values.instant(entry.expires_at, zone=UTC)
        except ValueError:
            raise refusal("expires_at", "must be an ISO 8601 time or epoch seconds") from None

        def work() -> None:
            lists = editor()
            entries = lists.entries(lists.field(entry.field), [entry.value], lambda _: "The value")
            lists.add(_actor(request, entry.note), name, entries, expires_at)
            service.gate.refresh()

        await service.run(work)
        return json_reply(ListChanged(True))

    @api.post(
        "/admin/lists/{name}/remove", openapi_extra=documented("ListChanged", 404, 413, 422, 503, body="ListValue")
    )
    async def remove(name: str, request: Request) -> Response:
        """Remove an entry. It is a POST, so that no card number enters a URL."""
        entry = checked(ListValue, await read_object(request))

        def work() -> bool:
            found = editor().remove(_actor(request, entry.note), name, entry.field, entry.value)
            service.gate.refresh()
            return found

        return json_reply(ListChanged(await service.run(work)))


def _actor(request: Request, note: str | None) -> Actor:
    return Actor(request.scope.get("actor", "anonymous"), note)
