"""Writing the ledger's payments with their labels and events to a file that `fraudgate train` can read."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import polars as pl

from fraudgate.decisions.actions import NAMES
from fraudgate.errors import LedgerError
from fraudgate.inputs.event_types import EVENT_NAMES, cell_of
from fraudgate.inputs.files.records import LABEL_REPORTED_AT, LABEL_SOURCE, OUTCOME, PERIOD_SETTLED, RULE, SEGMENT
from fraudgate.inputs.files.writer import writing
from fraudgate.inputs.values import folded
from fraudgate.ledger import Ledger
from fraudgate.ledger.outcomes import PENDING

_TYPES = {"number": pl.Float64, "boolean": pl.Boolean}
_CELLS = {mask: cell_of(mask) for mask in range(2 << max(EVENT_NAMES))}


def export(
    ledger: Ledger,
    out: Path,
    *,
    since: float = 0.0,
    now: float | None = None,
    advance: Callable[[int], None] = lambda rows: None,
) -> Counter[str]:
    """Returns how many payments had each source of label. Pending ones are counted, and not written."""
    through, configurations = ledger.payments.newest(), ledger.configurations.all(in_use=True)
    if not configurations:
        raise LedgerError(f"The ledger {ledger.name} has no payments yet.")
    schema = list(configurations.values())[-1].input_schema
    inputs: dict[str, pl.DataType | type[pl.DataType]] = {}
    for configuration in configurations.values():
        for name, recorded in configuration.input_schema.recorded.items():
            kind = _TYPES.get(recorded, pl.String)
            # A column that changed its kind between bundles keeps all its values as text.
            inputs[name] = kind if inputs.get(name, kind) == kind else pl.String
    versions = {name: each.bundle[:8] for name, each in configurations.items()}

    # Approvals that await their labels are left out, so the rows after the first of them overstate the fraud rate.
    pending = (
        chunk.filter(label_source=PENDING)["time"].min() for chunk in ledger.outcomes.read(through=through, now=now)
    )
    unsettled_from = min((moment for moment in pending if isinstance(moment, float)), default=float("inf"))
    outcome = {
        schema.label: pl.col("label"),
        LABEL_SOURCE: pl.col("label_source"),
        schema.label_time or LABEL_REPORTED_AT: _iso("label_reported_at"),
        PERIOD_SETTLED: pl.col("time") < unsettled_from,
        "fraud_probability": pl.col("probability"),
        "decision": pl.col("decision").replace_strict(NAMES, return_dtype=pl.String),
        "model_version": pl.when(pl.col("decision").is_not_null()).then(pl.col("policy").replace(versions)),
        "recorded_at": _iso("recorded_at"),
        RULE: pl.col("rule"),
        SEGMENT: pl.col("segment"),
    }
    inputs = {name: kind for name, kind in inputs.items() if name != schema.id and name != schema.label}
    outcome = {name: value for name, value in outcome.items() if name not in inputs}
    # The schema's outcome column displaces any other of its name. The default name gives way.
    if schema.outcome:
        inputs = {name: kind for name, kind in inputs.items() if folded(name) != folded(schema.outcome)}
        outcome = {name: value for name, value in outcome.items() if folded(name) != folded(schema.outcome)}
    if schema.outcome or OUTCOME not in map(folded, [schema.id, *inputs, *outcome]):
        outcome[schema.outcome or OUTCOME] = pl.col("events").replace_strict(_CELLS, return_dtype=pl.String)

    def rows_of(chunk: pl.DataFrame) -> pl.DataFrame:
        rows = [ledger.text_fields.for_export(schema, *row) for row in chunk.select("id", "policy", "inputs").rows()]
        kinds = {schema.id: pl.String} | inputs
        given = [pl.Series(name, [row.get(name) for row in rows], kind, strict=False) for name, kind in kinds.items()]
        return chunk.select(*given, **outcome)

    sources: Counter[str] = Counter()
    first = next(ledger.outcomes.read(through=through, also=["id", "inputs"]))
    with writing(out, rows_of(first.clear()).schema, private=True) as append:
        for chunk in ledger.outcomes.read(through=through, also=["id", "inputs"], now=now):
            advance(chunk.height)
            chunk = chunk.filter(pl.col("time") >= since)
            sources.update(dict(chunk["label_source"].value_counts().iter_rows()))
            append(rows_of(chunk.filter(pl.col("label_source") != PENDING)))
    return sources


def _iso(column: str) -> pl.Expr:
    return (pl.col(column) * 1e6).cast(pl.Int64).cast(pl.Datetime("us")).dt.strftime("%Y-%m-%dT%H:%M:%S%.fZ")
