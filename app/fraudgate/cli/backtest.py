"""`fraudgate policy backtest`, and the past payments that it and `policy suggest` work on."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from fraudgate.cli.mistakes import reading_for
from fraudgate.cli.options import ModelPath, PolicyPath, warn, working
from fraudgate.cli.records import ledger_if_any, opened
from fraudgate.errors import DataError
from fraudgate.text_tables import aligned

if TYPE_CHECKING:
    from fraudgate.decisions.backtest import Backtest, Money
    from fraudgate.decisions.loading import PolicyText
    from fraudgate.decisions.policy import Policy
    from fraudgate.inputs.schema import Schema
    from fraudgate.jobs.cases import Cases
    from fraudgate.ledger import Ledger
    from fraudgate.settings import Settings

commands = typer.Typer()
Labelled = Annotated[Path | None, typer.Argument(metavar="DATA", help="A labelled file. Default: the ledger.")]
Last = Annotated[int, typer.Option(min=1, help="How many of the ledger's latest payments to use.")]


@commands.command()
def backtest(
    file: PolicyPath,
    data: Labelled = None,
    last: Last = 1_000_000,
    with_backfilled: Annotated[
        bool, typer.Option("--with-backfilled", help="Score the ledger's backfilled payments, and use them too.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
    model: ModelPath = None,
) -> None:
    """Show what a policy would have done: each rule's matches, and the money that it adds or loses."""
    import msgspec

    from fraudgate.decisions.loading import PolicyText
    from fraudgate.jobs import cases, policies
    from fraudgate.settings import Settings

    settings, gaps = Settings.load(model=model), Counter[str]()
    with (
        past(settings, PolicyText.read(file), data, last, gaps, with_backfilled=with_backfilled) as found,
        working(f"Reading {data or 'the ledger'}") as progress,
    ):
        scored = cases.scored(found.cases, found.policy, progress.advance)
    if not len(scored):
        raise DataError("The ledger has no payments for this bundle yet. Give a labelled file, or backfill one.")
    result = policies.backtest_of(scored, gaps)
    if left_out := sum(found.left_out):
        result.notes.append(
            f"{left_out:,} backfilled payments are left out. To use them too, pass --with-backfilled and --model."
        )
    warn(policies.warnings_about(found.policy, found.schema))
    typer.echo(msgspec.json.format(msgspec.json.encode(result)).decode() if as_json else _table(result))


class Past(NamedTuple):
    cases: "Iterator[Cases]"
    policy: "Policy"
    schema: "Schema"
    left_out: list[int]
    """Counts of the backfilled payments that were passed over, which grow as `cases` is read."""


class NeedsBundle(DataError):
    def __init__(self) -> None:
        super().__init__("These payments have to be scored, which needs their bundle. Name it with --model.")


@contextmanager
def past(
    settings: "Settings",
    source: "PolicyText",
    data: Path | None,
    last: int,
    gaps: Counter[str],
    *,
    with_backfilled: bool = False,
) -> Iterator[Past]:
    """A file's payments, or the ledger's decisions. Backfilled ones are read on request, or if there are no others."""
    from fraudgate.bundles.bundle import Bundle
    from fraudgate.decisions.scorer import Scorer
    from fraudgate.jobs import cases
    from fraudgate.steering import load_for, serving, steered

    left_out = list[int]()

    def decided(ledger: "Ledger", policy: "Policy", schema: "Schema") -> "Iterator[Cases]":
        rulebook = policy.rulebook
        return cases.decided_in_ledger(
            ledger,
            schema,
            last=last,
            with_anomalies=bool(rulebook and rulebook.uses_anomalies),
            gaps=gaps,
            reads=rulebook.reads if rulebook else (),
            on_backfilled=(lambda rows: None) if with_backfilled else left_out.append,
        )

    with ledger_if_any(settings) if data else opened(settings, create=False) as ledger:
        has_decisions = bool(ledger and not data and ledger.payments.has_decisions(last))
        if ledger and has_decisions and not with_backfilled:
            policy, schema, *_ = load_for(ledger, serving(ledger, settings), source, settings.costs, strict=True)
            yield Past(decided(ledger, policy, schema), policy, schema, left_out)
            return
        bundle = Bundle.read(settings.model)
        if ledger and not settings.model and serving(ledger, settings).bundle != bundle.digest:
            raise NeedsBundle
        scorer = steered(Scorer(bundle, costs=settings.costs, model=settings.scorer), ledger, source, strict=True)
        if data:
            with reading_for(bundle, data):
                yield Past(cases.cases_in_file(scorer, data), scorer.policy, scorer.schema, left_out)
        elif ledger:
            backfilled = cases.backfilled_in_ledger(ledger, scorer, last=last, gaps=gaps)
            decisions = decided(ledger, scorer.policy, scorer.schema) if has_decisions else ()
            yield Past(chain(backfilled, decisions), scorer.policy, scorer.schema, left_out)


def _table(result: "Backtest") -> str:
    def sums(money: "Money", sign: str = "") -> list[str]:
        return [f"{money.measured:{sign},.2f}", *[f"{money.estimated:{sign},.2f}*"] * bool(result.estimated)]

    estimated = ["Estimated*"] * bool(result.estimated)
    steps = [["Rule", "Then", "Matches", "Frauds", "Good", "Open", "Changes", "Adds", *estimated]]
    for each in result.steps:
        name = each.name + {"guard": " (guard)", "list": " (list)"}.get(
            each.kind, " (shadow)" * (each.mode == "shadow")
        )
        counts = (each.matches, each.frauds, each.good, each.open, each.changes)
        steps.append([name, each.action, *(f"{count:,}" for count in counts), *sums(each.adds, "+")])
    actions = [
        name for name in ("challenge", "review") if name in result.with_policy.decisions | result.model_alone.decisions
    ]
    totals = [["", *(f"{name.title()}s" for name in [*actions, "decline"]), "Cost", *estimated]]
    for name, total in (("The model alone", result.model_alone), ("With this policy", result.with_policy)):
        totals.append(
            [name, *(f"{total.decisions.get(each, 0):,}" for each in [*actions, "decline"]), *sums(total.cost)]
        )
    parts = [f"{result.payments:,} payments, of which {result.labelled:,} have a known outcome.", aligned(totals)]
    if result.steps:
        legend = "Changes and Adds compare the policy with and without that rule. Open matches have no known outcome."
        parts += [aligned(steps), legend]
    if result.segments:
        parts.append(
            aligned([["Segment", "Payments"], *([name, f"{count:,}"] for name, count in result.segments.items())])
        )
    if result.estimated:
        parts.append(
            f"* Further money from {result.estimated:,} payments that have no outcome yet, at the model's probability. "
            "It is too low for a rule that knows something that the model does not."
        )
    if result.unmeasured:
        parts.append(
            f"{result.unmeasured:,} payments have neither an outcome nor an estimate, and count in no sum of money."
        )
    return "\n\n".join(parts + result.notes)
