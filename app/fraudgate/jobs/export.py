"""Writing the ledger's payments with their labels to a file that `fraudgate train` can read."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import polars as pl

from fraudgate.decisions.costs import DECISIONS
from fraudgate.errors import LedgerError
from fraudgate.inputs.files.records import LABEL_REPORTED_AT, LABEL_SOURCE, PERIOD_SETTLED
from fraudgate.inputs.files.writer import writing
from fraudgate.inputs.values import ENCRYPTED_ID
from fraudgate.ledger.core import Ledger, unpack_inputs
from fraudgate.ledger.outcomes import PENDING, newest_seq, read_outcomes
from fraudgate.ledger.text_fields import converter

_TYPES = {"number": pl.Float64, "boolean": pl.Boolean}


def export(
    ledger: Ledger,
    out: Path,
    *,
    since: float = 0.0,
    now: float | None = None,
    advance: Callable[[int], None] = lambda rows: None,
) -> Counter[str]:
    """Returns how many payments had each source of label. Pending ones are counted, and not written."""
    through = newest_seq(ledger)
    in_use = {policy for (policy,) in ledger.connection.execute("SELECT DISTINCT policy FROM payments")}
    policies = {name: policy for name, policy in ledger.policies().items() if name in in_use}
    if not policies:
        raise LedgerError(f"The ledger {ledger.database.name} has no payments yet.")
    schema = list(policies.values())[-1].input_schema
    inputs: dict[str, pl.DataType | type[pl.DataType]] = {}
    for policy in policies.values():
        for field in policy.input_schema.fields:
            kind = _TYPES.get(field.kind, pl.String)
            # A column that changed its kind between bundles keeps all its values as text.
            inputs[field.name] = kind if inputs.get(field.name, kind) == kind else pl.String
    # A column that has become an entity is hashed in the earlier payments too, so that each has one value.
    hashed_since = {
        name: {
            column: converter(ledger.hasher, policy.input_schema.kinds[column], "entity")
            for column in schema.secret
            if policy.input_schema.kinds.get(column, "entity") != "entity"
        }
        for name, policy in policies.items()
    }
    versions = {name: policy.bundle[:8] for name, policy in policies.items()}

    # Declines and reports that are younger than a pending approval are not a fair sample of their time.
    pending = (
        chunk.filter(label_source=PENDING)["time"].min() for chunk in read_outcomes(ledger, through=through, now=now)
    )
    unsettled_from = min((moment for moment in pending if isinstance(moment, float)), default=float("inf"))
    outcome = {
        schema.label: pl.col("label"),
        LABEL_SOURCE: pl.col("label_source"),
        schema.label_time or LABEL_REPORTED_AT: _iso("label_reported_at"),
        PERIOD_SETTLED: pl.col("time") < unsettled_from,
        "fraud_probability": pl.col("probability"),
        "decision": pl.col("decision").replace_strict(dict(enumerate(DECISIONS)), return_dtype=pl.String),
        "model_version": pl.when(pl.col("decision").is_not_null()).then(pl.col("policy").replace(versions)),
        "recorded_at": _iso("recorded_at"),
    }
    inputs = {name: kind for name, kind in inputs.items() if name != schema.id and name != schema.label}
    outcome = {name: value for name, value in outcome.items() if name not in inputs}

    def rows_of(chunk: pl.DataFrame) -> pl.DataFrame:
        decoded = list(map(unpack_inputs, chunk["inputs"]))
        for row, policy in zip(decoded, chunk["policy"], strict=True) if any(hashed_since.values()) else ():
            row |= {name: convert(row.get(name)) for name, convert in hashed_since[policy].items()}
        given = [
            pl.Series(name, [row.get(name) for row in decoded], kind, strict=False) for name, kind in inputs.items()
        ]
        ids = chunk["id"]
        if ids.str.starts_with(ENCRYPTED_ID).any():
            ids = pl.Series(map(ledger.ids.shown, ids, chunk["inputs"]))
        return chunk.select(ids.alias(schema.id), *given, **outcome)

    sources: Counter[str] = Counter()
    first = next(read_outcomes(ledger, through=through, also=["id", "inputs"]))
    with writing(out, rows_of(first.clear()).schema, private=True) as append:
        for chunk in read_outcomes(ledger, through=through, also=["id", "inputs"], now=now):
            advance(chunk.height)
            chunk = chunk.filter(pl.col("time") >= since)
            sources.update(dict(chunk["label_source"].value_counts().iter_rows()))
            append(rows_of(chunk.filter(pl.col("label_source") != PENDING)))
    return sources


def _iso(column: str) -> pl.Expr:
    return (pl.col(column) * 1e6).cast(pl.Int64).cast(pl.Datetime("us")).dt.strftime("%Y-%m-%dT%H:%M:%S%.fZ")
