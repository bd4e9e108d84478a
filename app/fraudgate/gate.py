"""Scoring with a memory: every decision is recorded before it is given, and a retry gets the first answer."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import msgspec
from pydantic_core import to_json

from fraudgate.arrays import Floats, Ints, Matrix
from fraudgate.bundles.bundle import Bundle
from fraudgate.decisions.result import Result
from fraudgate.decisions.scorer import Scorer
from fraudgate.errors import IdConflict, Problem, Refusal, SettingsError, TooLarge
from fraudgate.inputs.labels import Submission, read_events, read_label
from fraudgate.inputs.payments import Payments
from fraudgate.inputs.requests import DEEPEST_NESTING, LONGEST_BATCH, Inputs, check_nesting, new_id, parse_json, refusal
from fraudgate.ledger import PAUSE_BETWEEN_WRITES, Answers, Ledger, NewPayments, Recorder
from fraudgate.settings import Settings

ROWS_PER_STEP = 256
"""The most rows in one transaction of the ledger, so that a long batch lets single requests through."""

_encode = msgspec.json.Encoder().encode
_UNREAD: Any = None


class Request(msgspec.Struct):
    id: str = ""
    digest: bytes = b""
    inputs: Inputs = _UNREAD
    time: float | None = None
    outcome: bytes | Refusal | None = None
    """The JSON reply or the refusal, once there is one. A retry overrides the refusal of an invalid request."""


@dataclass
class Tally:
    """What a call decided for the first time, and the seconds that it spent in each stage."""

    probabilities: list[Floats] = field(default_factory=list)
    decisions: list[Ints] = field(default_factory=list)
    retries: int = 0
    seconds: dict[str, float] = field(default_factory=dict)

    def add(self, probabilities: Floats, actions: Ints) -> None:
        if len(actions):
            self.probabilities.append(probabilities)
            self.decisions.append(actions)

    def spend(self, stage: str, seconds: float) -> None:
        self.seconds[stage] = self.seconds.get(stage, 0.0) + seconds


class Gate:
    """What the service does for POST /score, without the HTTP."""

    def __init__(self, scorer: Scorer, ledger: Ledger | None) -> None:
        self.scorer, self.ledger = scorer, ledger
        self._schema, self._id, self.validator = scorer.schema, scorer.schema.id, scorer.validator
        self.recorder: Recorder | None = None
        self.keeps_history = bool(ledger and scorer.recipe)
        try:
            if ledger:
                self.recorder = ledger.recorder(scorer.bundle, scorer.model.name, scorer.costs)
            self._require_history()
        except BaseException:
            self.close()
            raise

    @classmethod
    def open(cls, settings: Settings, bundle: Bundle, ledger: Ledger | None = None, *, create: bool = True) -> Self:
        """`ledger` is that of the settings, if it is open already."""
        scorer = Scorer(bundle, costs=settings.costs, model=settings.scorer, cold_start=settings.cold_start)
        return cls(scorer, None if settings.ledger_is_off else ledger or Ledger.open(settings, create=create))

    @classmethod
    def load(cls, path: str | Path | None = None) -> Self:
        """With the service's settings, and so with its ledger."""
        settings = Settings.load(model=Path(path) if path else None)
        gate = cls.open(settings, Bundle.read(settings.model))
        if gate.recorder:
            gate.recorder.catch_up(load=True)
        return gate

    def close(self) -> None:
        if self.ledger:
            self.ledger.close()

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
        (outcome,) = self.decide_each([_as_json(transaction)], Tally())
        if isinstance(outcome, Refusal):
            raise outcome
        return msgspec.json.decode(outcome, type=Result)

    def score_batch(self, transactions: Iterable[Mapping[str, Any]]) -> list[Result]:
        replies = self.decide_all([_as_json(transaction) for transaction in transactions], Tally())
        return [msgspec.json.decode(reply, type=Result) for reply in replies]

    def feedback(self, transaction_id: str | int, *, is_fraud: bool, reported_at: float | str | None = None) -> None:
        """`reported_at` is in epoch seconds or ISO 8601, as for POST /feedback."""
        if self.ledger is None:
            raise SettingsError("FRAUDGATE_LEDGER is off, so there is no payment to label.")
        label = {"transaction_id": transaction_id, "is_fraud": is_fraud, "reported_at": reported_at}
        request = Submission([read_label(parse_json(_as_json(label)), self._schema)], listed=False)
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
        _, inputs, moment = self.validator.read(parse_json(_as_json(transaction)))
        found, recipe = self.preview_history(self.payments([inputs], [moment])), self.scorer.recipe
        return dict(zip(recipe.positions, found[0].tolist(), strict=True)) if recipe and found is not None else {}

    def payments(self, checked: Sequence[Inputs], times: Sequence[float | None]) -> Payments:
        """Card numbers are replaced here, once fields have been derived from them, and go no further."""
        payments = self.validator.payments(checked, times)
        return payments.hidden(self.recorder.hiders) if self.recorder else payments

    def preview_history(self, payments: Payments) -> Matrix | None:
        return self.recorder.preview_history(payments) if self.recorder else self.scorer.cold_history(payments)

    def decide_each(self, bodies: Sequence[bytes], tally: Tally) -> list[bytes | Refusal]:
        """Unrelated requests, each a JSON object. One that is refused does not touch the others."""
        requests = self._read_all(bodies, tally)
        self._decide(requests, tally)
        return [request.outcome for request in requests]  # type: ignore[misc]

    def decide_all(self, bodies: Sequence[bytes], tally: Tally) -> list[bytes]:
        """A batch, in order. If any of it would be refused, none of it is recorded."""
        if len(bodies) > LONGEST_BATCH:
            raise TooLarge.past("transactions", LONGEST_BATCH, "items")
        requests = self._read_all(bodies, tally)
        if self.ledger:
            self._answer_retries(requests, tally)
            digests: dict[str, bytes] = {}
            for request in requests:
                if request.id and digests.setdefault(request.id, request.digest) != request.digest:
                    request.outcome = self._conflict("is used earlier in this batch with other content")
        _raise_refusals(requests)
        waiting = [request for request in requests if request.outcome is None]
        for start in range(0, len(waiting), ROWS_PER_STEP):
            if start and self.keeps_history:
                time.sleep(PAUSE_BETWEEN_WRITES)
            self._decide(waiting[start : start + ROWS_PER_STEP], tally)
        _raise_refusals(requests)
        return [request.outcome for request in requests]  # type: ignore[misc]

    def _read_all(self, bodies: Sequence[bytes], tally: Tally) -> list[Request]:
        started = time.perf_counter()
        requests = [self._read(body) for body in bodies]
        tally.spend("validate", time.perf_counter() - started)
        return requests

    def _read(self, body: bytes) -> Request:
        request, validator = Request(), self.validator
        try:
            transaction = parse_json(body)
            if type(transaction) is not dict:
                raise refusal("body", "must be a JSON object")
            if (b"[" in body or body.rfind(b"{") > 0) and body.count(b"[") + body.count(b"{") > DEEPEST_NESTING:
                check_nesting(transaction)
            fields = validator.flatten(transaction)
            given = validator.id_of(fields)
            if given is None and self.keeps_history:
                raise refusal(self._schema.id, "is required, so that history counts a retry once")
            request.id = given or new_id()
            if self.ledger:
                request.digest = self.ledger.hasher.request(transaction, self._id)
            request.inputs, request.time = validator.check(fields)
        except Refusal as error:
            request.outcome = error.with_traceback(None)
        return request

    def _decide(self, requests: list[Request], tally: Tally) -> None:
        """Give every request its outcome."""
        undecided = [request for request in requests if request.outcome is None]
        if self.recorder is None:
            if undecided:
                payments = self._payments(undecided)
                answers = self._answer(
                    tally, [each.id for each in undecided], payments, self.scorer.cold_history(payments)
                )
                for request, reply in zip(undecided, answers.replies, strict=True):
                    request.outcome = reply
                tally.add(answers.probabilities, answers.actions)
            return
        started, spent = time.perf_counter(), sum(tally.seconds.values())
        firsts: dict[str, Request] = {}
        for request in undecided:
            firsts.setdefault(request.id, request)
        if fresh := list(firsts.values()):
            payments = self._payments(fresh)
            inputs = self.validator.recorded([each.inputs for each in fresh], payments)
            new = NewPayments(list(firsts), [each.digest for each in fresh], inputs, payments)
            recorded = self.recorder.record(new, partial(self._answer, tally))
            for payment_id, reply in recorded.replies.items():
                firsts[payment_id].outcome = reply
            tally.add(recorded.probabilities, recorded.actions)
            if recorded.history_seconds is not None:
                tally.spend("history", recorded.history_seconds)
        # The rest are retries, or invalid. An invalid one may be a retry too, from before the schema changed.
        if rest := [request for request in requests if type(request.outcome) is not bytes]:
            self._answer_retries(rest, tally)
        tally.spend("ledger", time.perf_counter() - started - (sum(tally.seconds.values()) - spent))

    def _answer(self, tally: Tally, ids: Sequence[str], payments: Payments, history: Matrix | None) -> Answers:
        assessment = self.scorer.assess(payments, history)
        for stage, seconds in assessment.seconds.items():
            tally.spend(stage, seconds)
        replies = [_encode(result) for result in self.scorer.results(ids, assessment)]
        return Answers(replies, assessment.probabilities, assessment.decisions.actions, assessment.matrix)

    def _payments(self, requests: list[Request]) -> Payments:
        return self.payments([each.inputs for each in requests], [each.time for each in requests])

    def _answer_retries(self, requests: list[Request], tally: Tally) -> None:
        assert self.ledger
        known = self.ledger.payments.answers([request.id for request in requests if request.id])
        for request in requests if known else ():
            if request.id in known:
                digest, reply = known[request.id]
                if reply is None:
                    request.outcome = self._conflict("is that of a backfilled payment, which has no decision")
                elif digest != request.digest:
                    request.outcome = self._conflict("is already recorded with other content")
                else:
                    request.outcome = reply.encode()
                    tally.retries += 1

    def _conflict(self, message: str) -> IdConflict:
        return IdConflict([Problem(self._schema.id, message)])


def _raise_refusals(requests: list[Request]) -> None:
    refusals = [(at, request.outcome) for at, request in enumerate(requests) if isinstance(request.outcome, Refusal)]
    if refusals:
        kind = type(refusals[0][1])
        alike = [error.within(f"transactions.{at}") for at, error in refusals[:100] if type(error) is kind]
        raise kind([problem for error in alike for problem in error.problems][:100])


def _as_json(transaction: Mapping[str, Any]) -> bytes:
    # NaN stays NaN, to be refused as it would be over HTTP.
    return to_json(dict(transaction), fallback=lambda value: value.item() if hasattr(value, "item") else str(value))
