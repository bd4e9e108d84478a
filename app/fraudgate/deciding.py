"""Deciding requests: every decision is recorded before it is given, and a retry gets the first answer."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from fraudgate.arrays import Floats, Ints, Matrix
from fraudgate.decisions.actions import NAMES
from fraudgate.decisions.scorer import Scorer
from fraudgate.errors import IdConflict, Problem, Refusal, TooLarge
from fraudgate.inputs.payments import Payments
from fraudgate.inputs.requests import DEEPEST_NESTING, LONGEST_BATCH, Inputs, check_nesting, new_id, parse_json, refusal
from fraudgate.ledger import PAUSE_BETWEEN_WRITES, Answers, Configuration, Ledger, NewPayments, Recorder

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
    rules: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By the name of a list, rule or guard, and "matched" or "decided"."""
    segments: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By the segment's name and the decision."""
    retries: int = 0
    seconds: dict[str, float] = field(default_factory=dict)

    def add(self, answers: Answers) -> None:
        if not len(answers.actions):
            return
        self.probabilities.append(answers.probabilities)
        self.decisions.append(answers.actions)
        if answers.steering:
            rules, matched, segments = answers.steering
            self.rules.update((name, "decided") for name in rules if name)
            self.rules.update((name, "matched") for names in matched if names for name in names.split(","))
            self.segments.update(
                (name, NAMES[code]) for name, code in zip(segments, answers.actions.tolist(), strict=True) if name
            )

    def copy(self) -> "Tally":
        """Of what is whole so far, while another thread may still be adding to it."""
        done = len(self.decisions)
        counts = Counter(dict(self.rules)), Counter(dict(self.segments))
        return Tally(self.probabilities[:done], self.decisions[:done], *counts, self.retries, dict(self.seconds))

    def spend(self, stage: str, seconds: float) -> None:
        self.seconds[stage] = self.seconds.get(stage, 0.0) + seconds


class Decider:
    """It never changes, so work that has started ends under the policy that it began with."""

    def __init__(self, scorer: Scorer, ledger: Ledger | None) -> None:
        self.scorer, self.ledger = scorer, ledger
        self._schema, self._id, self.validator = scorer.schema, scorer.schema.id, scorer.validator
        self.keeps_history = bool(ledger and scorer.recipe)
        self.recorder: Recorder | None = None
        if ledger:
            self.recorder = ledger.recorder(
                Configuration.of(scorer.bundle, scorer.model.name, scorer.policy, scorer.schema)
            )

    def preview(self, transaction: Mapping[str, Any]) -> tuple[str | None, Payments, Matrix | None]:
        """A payment's id, and the history features that it would get now. Nothing is recorded or counted."""
        given, inputs, moment = self.validator.read(transaction)
        payments = self.scorer.payments([inputs], [moment])
        history = self.recorder.preview_history(payments) if self.recorder else self.scorer.cold_history(payments)
        return given, payments, history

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
                tally.add(answers)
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
            if recorded.answers:
                for payment_id, reply in zip(recorded.ids, recorded.answers.replies, strict=True):
                    firsts[payment_id].outcome = reply
                tally.add(recorded.answers)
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
        decisions, rows, steering = assessment.decisions, range(len(ids)), []
        if decisions.ruling:
            matched = [verdict.names for verdict in decisions.ruling.verdicts]
            steering = [list(map(assessment.rules.get, rows)), matched, assessment.segments]
        features = self.scorer.encoder.recorded(assessment.matrix, history)
        return Answers(replies, assessment.probabilities, decisions.actions, features, steering)

    def _payments(self, requests: list[Request]) -> Payments:
        return self.scorer.payments([each.inputs for each in requests], [each.time for each in requests])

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
