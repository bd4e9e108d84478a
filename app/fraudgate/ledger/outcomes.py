"""The one rule for what a recorded payment turned out to be, behind export, whatif, learn and promote.

- A reported label wins.
- An unreported approval whose events show that it fell through, such as one that the issuer refused, never had the
  chance to become a chargeback. It is unknown, and has no label. A backfilled payment counts as an approval.
- Any other unreported approval is legitimate once older than `label_maturity`, and pending until then.
- A challenge that was passed, or authorized, counts as an approval. One that failed fell through.
- Any other unreported challenge, review or decline never had that chance either. It counts at its recorded probability,
  and is marked as estimated. But if a rule, a guard or the block list decided it, the model's estimate says nothing
  about it, and it is unknown.
"""

import time
from collections.abc import Iterator, Sequence

import polars as pl

from fraudgate.decisions.actions import APPROVE, CHALLENGE
from fraudgate.inputs.event_types import AUTHORIZED, CHALLENGE_PASSED, fell_through
from fraudgate.ledger.tables import Part

REPORTED, MATURED, ESTIMATED, UNKNOWN, PENDING = "reported", "matured", "estimated", "unknown", "pending"
ROWS_PER_READ = 10_000

_ALWAYS = {
    "p.seq": pl.Int64,
    "p.recorded_at": pl.Float64,
    "p.event_time": pl.Float64,
    "p.amount": pl.Float64,
    "p.policy": pl.String,
    "p.probability": pl.Float64,
    "p.decision": pl.Int64,
    "p.rule": pl.String,
    "p.segment": pl.String,
    "l.is_fraud": pl.Float64,
    "l.dated AS label_reported_at": pl.Float64,
}
_ON_REQUEST = {"id": pl.String, "inputs": pl.Binary, "features": pl.Binary, "reply": pl.String}


class OutcomeReader(Part):
    def read(
        self,
        *,
        after: int = 0,
        through: int | None = None,
        also: Sequence[str] = (),
        now: float | None = None,
    ) -> Iterator[pl.DataFrame]:
        """Payments with `after < seq <= through`, in chunks, oldest first. No lock or snapshot is held between chunks.

        Columns: seq, recorded_at, amount, policy; probability, decision, rule and segment (null if backfilled);
        time, which is the payment's own or else recorded_at;
        label, label_source and label_reported_at; events, a bit mask with
        `1 << code` for each type that the payment has; and those named in `also`.
        """
        through = self._ledger.payments.newest() if through is None else through
        columns = _ALWAYS | {f"p.{name}": _ON_REQUEST[name] for name in also}
        schema = {name.split()[-1].removeprefix("p.").removeprefix("l."): kind for name, kind in columns.items()}
        sql = (
            f"SELECT {', '.join(columns)} FROM payments p LEFT JOIN labels l ON l.payment = p.seq AND l.in_force = 1 "
            "WHERE p.seq > ? AND p.seq <= ? ORDER BY p.seq LIMIT ?"
        )
        now = time.time() if now is None else now
        while rows := self._sql.execute(sql, [after, through, ROWS_PER_READ]):
            after = rows[-1][0]
            yield self._with_labels(pl.DataFrame(dict(zip(schema, zip(*rows, strict=True), strict=True)), schema), now)

    def _with_labels(self, frame: pl.DataFrame, now: float) -> pl.DataFrame:
        waits = {
            name: self._ledger.configurations[name].input_schema.label_maturity_seconds
            for name in frame["policy"].unique()
        }
        seqs = frame["seq"]
        if masks := self._ledger.events.masks(seqs[0], seqs[-1]):
            events = seqs.replace_strict(masks, default=0, return_dtype=pl.Int64)
        else:
            events = pl.zeros(frame.height, pl.Int64, eager=True)
        moment = pl.coalesce("event_time", "recorded_at")
        failed = pl.lit(pl.Series(fell_through(events.to_numpy())))
        is_answered = failed | pl.lit((events & (1 << CHALLENGE_PASSED | 1 << AUTHORIZED)) != 0)
        is_stopped = (pl.col("decision") != APPROVE) & ~((pl.col("decision") == CHALLENGE) & is_answered)
        source = (
            pl.when(pl.col("is_fraud").is_not_null()).then(pl.lit(REPORTED))
            .when(is_stopped & pl.col("rule").is_null()).then(pl.lit(ESTIMATED))
            .when(is_stopped | failed).then(pl.lit(UNKNOWN))
            .when(moment + pl.col("policy").replace_strict(waits, return_dtype=pl.Float64) < now).then(pl.lit(MATURED))
            .otherwise(pl.lit(PENDING))
        )  # fmt: skip
        unreported = pl.when(source == ESTIMATED).then("probability").when(source == MATURED).then(0.0)
        return frame.with_columns(
            time=moment,
            label=pl.coalesce("is_fraud", unreported),
            label_source=source,
            events=events,
        ).drop("event_time", "is_fraud")
