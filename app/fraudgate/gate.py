"""A scorer with a ledger, and with the policy and lists in force: what the service runs, without the HTTP."""

import json
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
from pydantic_core import to_json

from fraudgate import logs
from fraudgate.bundles.bundle import Bundle
from fraudgate.deciding import Decider, Tally
from fraudgate.decisions.loading import PolicyText
from fraudgate.decisions.result import Result
from fraudgate.decisions.scorer import Scorer
from fraudgate.errors import Refusal, SettingsError
from fraudgate.inputs.labels import Submission, read_events, read_label
from fraudgate.inputs.requests import parse_json
from fraudgate.ledger import Actor, Configuration, Ledger, Recorder
from fraudgate.ledger.changes import Kind
from fraudgate.settings import Settings
from fraudgate.steering import Steering, pinned_policy

REFRESH_SECONDS = 0.2
"""How often the ledger is asked whether its policy, lists or keys have changed."""


class Gate:
    """What the service does for POST /score, without the HTTP."""

    def __init__(self, scorer: Scorer, ledger: Ledger | None, pinned: PolicyText | None = None) -> None:
        self.ledger, self.pinned, self._schema = ledger, pinned, scorer.schema
        self.keeps_history = bool(ledger and scorer.recipe)
        self._refreshing, self._refreshed_at = threading.Lock(), time.monotonic()
        try:
            self.steering = Steering(scorer, ledger, pinned)
            self.decider = Decider(self.steering.scorer, ledger)
            self._require_history()
        except BaseException:
            self.close()
            raise

    @classmethod
    def open(
        cls,
        settings: Settings,
        bundle: Bundle,
        ledger: Ledger | None = None,
        *,
        create: bool = True,
        pinned: PolicyText | None = None,
    ) -> Self:
        """`ledger` and `pinned` are those of the settings, if they have been opened already."""
        scorer = Scorer(bundle, costs=settings.costs, model=settings.scorer, cold_start=settings.cold_start)
        pinned = pinned or pinned_policy(settings)
        return cls(scorer, None if settings.ledger_is_off else ledger or Ledger.open(settings, create=create), pinned)

    @classmethod
    def load(cls, path: str | Path | None = None) -> Self:
        """With the service's settings, and so with its ledger."""
        settings = Settings.load(model=Path(path) if path else None)
        gate = cls.open(settings, Bundle.read(settings.model))
        gate.announce("Gate.load")
        if gate.recorder:
            gate.recorder.catch_up(load=True)
        return gate

    @property
    def scorer(self) -> Scorer:
        return self.decider.scorer

    @property
    def recorder(self) -> Recorder | None:
        return self.decider.recorder

    def close(self) -> None:
        if self.ledger:
            self.ledger.close()

    def announce(self, occasion: str) -> None:
        """Note in the ledger that this bundle, these costs and any pinned policy now decide, if that is a change."""
        scorer, rulebook = self.scorer, self.scorer.policy.rulebook
        for problem in rulebook.left_out if rulebook else ():
            logs.warning("rule_left_out", f"A rule that is not live cannot be used with this bundle: {problem}")
        for field in sorted(rulebook.listed_fields - scorer.schema.recorded.keys()) if rulebook else ():
            logs.warning("list_unused", f'The block or allow list has entries for "{field}", which is no field now.')
        if self.ledger:
            version, text = (scorer.policy.version, scorer.policy_text) if self.pinned else (None, "")
            values: dict[Kind, tuple[str | None, str]] = {
                "model": (scorer.bundle.version, f"{scorer.bundle.version} {scorer.model.name}"),
                "costs": (None, json.dumps(scorer.costs.as_variables())),
                "pinned_policy": (version, text),
            }
            self.ledger.changes.set_serving(Actor.of_this_process(occasion), Configuration.of(scorer.bundle), values)

    def refresh(self) -> None:
        """Take up any change of the ledger's policy or lists. Whoever calls `decide_each` calls this regularly."""
        with self._refreshing:
            self._refreshed_at = time.monotonic()
            self.steering.refresh()
            if self.steering.scorer is not self.scorer:
                self.decider = Decider(self.steering.scorer, self.ledger)

    def _latest(self) -> Decider:
        if time.monotonic() > self._refreshed_at + REFRESH_SECONDS:
            self.refresh()
        return self.decider

    def _require_history(self) -> None:
        if self.scorer.recipe and self.ledger is None:
            from fraudgate.features.history.warming import warm_up  # Numba loads only for bundles that need it.

            warm_up(self.scorer.recipe)
            problem = "FRAUDGATE_LEDGER is off. Turn it on"
        elif self.ledger and self.recorder and (lack := self.recorder.missing_history()):
            problem = (
                f"the ledger {self.ledger.name} {lack}. Load past payments with `fraudgate backfill DATA --model "
                f"{self.scorer.bundle.origin}` (into a new ledger, if this one has them already)"
            )
        else:
            return
        if not self.scorer.cold_start:
            raise SettingsError(
                f"This bundle scores a payment by its history, and {problem}, or set FRAUDGATE_COLD_START=1 "
                "to accept wrong probabilities while there is none."
            )

    def score(self, transaction: Mapping[str, Any]) -> Result:
        (outcome,) = self._latest().decide_each([_as_json(transaction)], Tally())
        if isinstance(outcome, Refusal):
            raise outcome
        return msgspec.json.decode(outcome, type=Result)

    def score_batch(self, transactions: Iterable[Mapping[str, Any]]) -> list[Result]:
        replies = self._latest().decide_all([_as_json(transaction) for transaction in transactions], Tally())
        return [msgspec.json.decode(reply, type=Result) for reply in replies]

    def feedback(
        self,
        transaction_id: str | int,
        *,
        is_fraud: bool,
        reported_at: float | str | None = None,
        source: str | None = None,
        note: str | None = None,
    ) -> None:
        """As for POST /feedback. `reported_at` is epoch seconds or ISO 8601, and the author is this process's user."""
        if self.ledger is None:
            raise SettingsError("FRAUDGATE_LEDGER is off, so there is no payment to label.")
        fields = {"transaction_id": transaction_id, "is_fraud": is_fraud, "reported_at": reported_at}
        label = read_label(parse_json(_as_json(fields | {"source": source, "note": note})), self._schema)
        request = Submission([label], listed=False, author=Actor.of_this_process().name)
        if isinstance(outcome := self.ledger.labels.submit([request])[0], Refusal):
            raise outcome

    def event(
        self, transaction_id: str | int, type: str, *, code: str | int | None = None, at: float | str | None = None
    ) -> None:
        """What happened to a payment after its decision, as for POST /events."""
        if self.ledger is None:
            raise SettingsError("FRAUDGATE_LEDGER is off, so there is no payment to record an event for.")
        body = _as_json({"transaction_id": transaction_id, "type": type, "code": code, "at": at})
        if isinstance(outcome := self.ledger.events.submit([read_events(body, self._schema)])[0], Refusal):
            raise outcome

    def history(self, transaction: Mapping[str, Any]) -> dict[str, float]:
        """Every history feature that this payment would get now, by name. Nothing is recorded or counted."""
        (_, _, found), recipe = self._latest().preview(parse_json(_as_json(transaction))), self.scorer.recipe
        return dict(zip(recipe.positions, found[0].tolist(), strict=True)) if recipe and found is not None else {}

    def decide_each(self, bodies: Sequence[bytes], tally: Tally) -> list[bytes | Refusal]:
        return self.decider.decide_each(bodies, tally)

    def decide_all(self, bodies: Sequence[bytes], tally: Tally) -> list[bytes]:
        return self.decider.decide_all(bodies, tally)


def _as_json(transaction: Mapping[str, Any]) -> bytes:
    # NaN stays NaN, to be refused as it would be over HTTP.
    return to_json(dict(transaction), fallback=lambda value: value.item() if hasattr(value, "item") else str(value))
