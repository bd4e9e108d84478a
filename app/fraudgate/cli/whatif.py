"""`fraudgate whatif`: see what a change of costs would do before making it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fraudgate.cli.mistakes import reading_for
from fraudgate.cli.options import ModelPath, read_share, working
from fraudgate.cli.records import existing_ledger
from fraudgate.errors import DataError, SettingsError

if TYPE_CHECKING:
    from fraudgate.decisions.costs import Costs
    from fraudgate.decisions.whatif import Scored

commands = typer.Typer()
Cost = Annotated[float | None, typer.Option(help="Default: as in force.")]
Share = Annotated[str | None, typer.Option(metavar="SHARE", help="A budget, such as 0.1% or 0.001.")]


@commands.command()
def whatif(
    data: Annotated[Path | None, typer.Argument(metavar="DATA", help="A labelled file. Default: the ledger.")] = None,
    c_fn: Cost = None,
    c_fp: Cost = None,
    c_fn_rate: Cost = None,
    c_fp_rate: Cost = None,
    c_review: Annotated[float | None, typer.Option(help="Default: as in force. 0 turns reviews off.")] = None,
    max_decline_rate: Share = None,
    max_false_positive_rate: Share = None,
    max_alerts_per_day: Annotated[float | None, typer.Option(min=0, help="A budget of declines and reviews.")] = None,
    last: Annotated[int, typer.Option(min=1, help="How many of the ledger's latest payments to use.")] = 1_000_000,
    model: ModelPath = None,
) -> None:
    """Try other costs, or find costs for a budget. It shows declines, reviews, frauds caught and total cost."""
    from fraudgate.decisions.policy import Policy
    from fraudgate.decisions.scorer import Scorer
    from fraudgate.decisions.whatif import Budget, costs_for, env_lines
    from fraudgate.jobs import cases
    from fraudgate.settings import Settings
    from fraudgate.steering import load_for, pinned_policy, policy_in_force

    settings = Settings.load()
    now = settings.costs
    proposed = now.having(
        {"C_FN": c_fn, "C_FP": c_fp, "C_FN_RATE": c_fn_rate, "C_FP_RATE": c_fp_rate, "C_REVIEW": c_review}
    )
    budget = Budget(
        decline_rate=read_share("--max-decline-rate", max_decline_rate),
        false_positive_rate=read_share("--max-false-positive-rate", max_false_positive_rate),
        alerts_per_day=max_alerts_per_day,
    )
    with working(f"Reading {data or 'the ledger'}") as progress:
        if data:
            scorer = Scorer.load(model, costs=proposed)
            with reading_for(scorer.bundle, data):
                scored = cases.scored(cases.cases_in_file(scorer, data), scorer.policy, progress.advance)
        else:
            with existing_ledger() as ledger:
                policy, schema = Policy(now), None
                if target := ledger.configurations.serving():
                    policy, schema, *_ = load_for(
                        ledger, target, policy_in_force(ledger, pinned_policy(settings), as_served=True), now
                    )
                scored = cases.scored_in_ledger(ledger, policy, schema, last=last)
    if not len(scored):
        raise DataError("The ledger has no decisions yet. Give a labelled file, or let the service run first.")
    if proposed.depend_on_amount and not scored.has_amounts:
        raise SettingsError("C_FN_RATE and C_FP_RATE need amounts, and these payments have none. Leave them at 0.")
    if budget != Budget():
        found = costs_for(scored, proposed, budget)
        if found is None:
            raise DataError("No costs keep to that budget on these payments. Allow more.")
        proposed = found
    typer.echo(_comparison(scored, now, proposed))
    if model and not data:
        typer.echo("\nThese are the recorded probabilities. --model scores a file, and has no effect without one.")
    if proposed != now:
        typer.echo(f"\nTo apply, put these in .env and send the service SIGHUP:\n\n{env_lines(proposed)}")


def _comparison(scored: "Scored", now: "Costs", proposed: "Costs") -> str:
    from fraudgate.decisions.whatif import consequences

    both = (now, proposed)
    results = [consequences(scored, costs, priced_at=now) for costs in both]
    mark = "*" if scored.estimated.any() else ""
    rows = [
        ["", "In force", "Proposed"],
        *([name, *(_shown(costs.as_variables()[name]) for costs in both)] for name in now.as_variables()),
        ["Declines", *(f"{each.declines:,} ({each.declines / each.payments:.3%})" for each in results)],
        ["Reviews", *(f"{each.reviews:,} ({each.reviews / each.payments:.3%})" for each in results)],
        [f"Frauds caught{mark}", *(f"{each.frauds_caught:,.1f} of {each.frauds:,.1f}" for each in results)],
        [f"Good payments declined{mark}", *(f"{each.good_declined:,.1f}" for each in results)],
        [f"Total cost at the costs in force{mark}", *(f"{each.cost:,.2f}" for each in results)],
        [
            f"Total cost at the proposed costs{mark}",
            *(f"{consequences(scored, costs, priced_at=proposed).cost:,.2f}" for costs in both),
        ],
    ]
    lines = [f"{len(scored):,} payments, of which {results[0].labelled:,} have an outcome.", ""]
    lines += [f"{name:<34}{before:>22}" + f"{after:>22}" * (proposed != now) for name, before, after in rows]
    if mark:
        lines += [
            "",
            f"* Rests in part on estimated labels: {scored.estimated.sum():,} declines and reviews have no report, "
            f"and count at their recorded probability. They make up {results[1].estimated_frauds_caught:,.1f} of the "
            f"frauds caught and {results[1].estimated_cost:,.2f} of the cost in the last column.",
        ]
    waiting = int(scored.pending.sum())
    if unknown := len(scored) - results[0].labelled - waiting:
        lines += ["", f"{unknown:,} payments fell through and have no label. They count only in declines and reviews."]
    if waiting:
        expected = [consequences(scored.with_pending_estimated(), costs, priced_at=proposed).cost for costs in both]
        lines += [
            "",
            f"{waiting:,} payments await their outcome, and above count only in declines and reviews. Estimated at "
            f"their probability, they bring the total at the proposed costs to {expected[0]:,.2f} with the decisions "
            f"in force, and {expected[1]:,.2f} with the proposed ones.",
        ]
    return "\n".join(lines)


def _shown(cost: float | None) -> str:
    return "unset" if cost is None else f"{cost:g}"
