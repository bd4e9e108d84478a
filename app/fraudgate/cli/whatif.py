"""`fraudgate whatif`: see what a change of costs would do before making it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fraudgate.cli.mistakes import reading_for
from fraudgate.cli.options import ModelPath, read_share, working
from fraudgate.cli.records import existing_ledger
from fraudgate.errors import DataError, SettingsError
from fraudgate.text_tables import aligned

if TYPE_CHECKING:
    from fraudgate.decisions.costs import Costs
    from fraudgate.decisions.whatif import Consequences, Scored
    from fraudgate.settings import Settings

commands = typer.Typer()
Cost = Annotated[float | None, typer.Option(help="Default: as in force.")]
Share = Annotated[str | None, typer.Option(metavar="SHARE", help="A budget, such as 0.1% or 0.001.")]
Rate = Annotated[str | None, typer.Option(metavar="SHARE", help="Such as 5% or 0.05. Default: as in force.")]


@commands.command()
def whatif(
    data: Annotated[Path | None, typer.Argument(metavar="DATA", help="A labelled file. Default: the ledger.")] = None,
    c_fn: Cost = None,
    c_fp: Cost = None,
    c_fn_rate: Cost = None,
    c_fp_rate: Cost = None,
    c_review: Annotated[float | None, typer.Option(help="Default: as in force. 0 turns reviews off.")] = None,
    c_challenge: Annotated[float | None, typer.Option(help="Default: as in force. 0 is a free challenge.")] = None,
    challenge_stop_rate: Rate = None,
    challenge_abandon_rate: Rate = None,
    no_challenge: Annotated[bool, typer.Option("--no-challenge", help="Unset C_CHALLENGE.")] = False,
    max_decline_rate: Share = None,
    max_challenge_rate: Share = None,
    max_false_positive_rate: Share = None,
    max_alerts_per_day: Annotated[float | None, typer.Option(min=0, help="A budget of declines and reviews.")] = None,
    last: Annotated[int, typer.Option(min=1, help="How many of the ledger's latest payments to use.")] = 1_000_000,
    model: ModelPath = None,
    with_ledger: Annotated[
        bool, typer.Option("--with-ledger", help="Decide DATA under the ledger's policy and lists.")
    ] = False,
) -> None:
    """Try other costs, or find costs for a budget. It shows the decisions, frauds caught and total cost."""
    from fraudgate.decisions.budgets import Budget, costs_for
    from fraudgate.decisions.whatif import env_lines, proposed_costs
    from fraudgate.settings import Settings

    if no_challenge and c_challenge is not None:
        raise SettingsError("--no-challenge unsets the fee that --c-challenge sets. Give one of them.")
    settings = Settings.load()
    now = settings.costs
    variables = {
        "C_FN": c_fn,
        "C_FP": c_fp,
        "C_FN_RATE": c_fn_rate,
        "C_FP_RATE": c_fp_rate,
        "C_REVIEW": c_review,
        "C_CHALLENGE": c_challenge,
        "CHALLENGE_STOP_RATE": read_share("--challenge-stop-rate", challenge_stop_rate),
        "CHALLENGE_ABANDON_RATE": read_share("--challenge-abandon-rate", challenge_abandon_rate),
    }
    proposed = proposed_costs(now, variables, challenge=not no_challenge)
    budget = Budget(
        decline_rate=read_share("--max-decline-rate", max_decline_rate),
        false_positive_rate=read_share("--max-false-positive-rate", max_false_positive_rate),
        alerts_per_day=max_alerts_per_day,
        challenge_rate=read_share("--max-challenge-rate", max_challenge_rate),
    )
    with working(f"Reading {data or 'the ledger'}") as progress:
        if data:
            scored = _in_file(data, model, settings, proposed, progress.advance, with_ledger=with_ledger)
        else:
            scored = _in_ledger(settings, last)
    if not len(scored):
        raise DataError("The ledger has no decisions yet. Give a labelled file, or let the service run first.")
    if proposed.depend_on_amount and not scored.has_amounts:
        raise SettingsError("C_FN_RATE and C_FP_RATE need amounts, and these payments have none. Leave them at 0.")
    if budget != Budget():
        found = costs_for(scored, proposed, budget)
        if found is None:
            fixed = ", or change the policy: rules, guards and a segment's own costs do not follow the base costs"
            raise DataError(f"No costs keep to that budget on these payments. Allow more{fixed * bool(scored.ruling)}.")
        proposed = found
    typer.echo(_comparison(scored, now, proposed))
    if model and not data:
        typer.echo("\nThese are the recorded probabilities. --model scores a file, and has no effect without one.")
    if proposed != now:
        typer.echo(f"\nTo apply, put these in .env and send the service SIGHUP:\n\n{env_lines(proposed, now)}")


def _in_file(
    data: Path,
    model: Path | None,
    settings: "Settings",
    costs: "Costs",
    advance: Callable[[int], None],
    *,
    with_ledger: bool,
) -> "Scored":
    from fraudgate.bundles.bundle import Bundle
    from fraudgate.decisions.scorer import Scorer
    from fraudgate.jobs import cases
    from fraudgate.steering import pinned_policy, policy_in_force, steered

    scorer = Scorer(Bundle.read(model or settings.model), costs=costs, model=settings.scorer)
    with ExitStack() as stack:
        ledger = stack.enter_context(existing_ledger()) if with_ledger else None
        scorer = steered(scorer, ledger, policy_in_force(ledger, pinned_policy(settings), as_served=True))
        with reading_for(scorer.bundle, data):
            return cases.scored(cases.cases_in_file(scorer, data), scorer.policy, advance)


def _in_ledger(settings: "Settings", last: int) -> "Scored":
    from fraudgate.decisions.policy import Policy
    from fraudgate.jobs import cases
    from fraudgate.steering import load_for, pinned_policy, policy_in_force

    with existing_ledger() as ledger:
        policy, schema = Policy(settings.costs), None
        if target := ledger.configurations.serving():
            source = policy_in_force(ledger, pinned_policy(settings), as_served=True)
            policy, schema, *_ = load_for(ledger, target, source, settings.costs)
        return cases.scored_in_ledger(ledger, policy, schema, last=last)


def _comparison(scored: "Scored", now: "Costs", proposed: "Costs") -> str:
    from fraudgate.decisions.whatif import completed, consequences, described, variables_of

    both, old_prices, new_prices = (now, proposed), completed(now, proposed), completed(proposed, now)
    results = [consequences(scored, costs, priced_at=old_prices) for costs in both]
    repriced = [consequences(scored, costs, priced_at=new_prices) for costs in both]
    variables = [variables_of(costs, *both) for costs in both]
    challenges = any(each.challenges for each in results)
    by_labels = "*" * bool(scored.estimated.any())
    mark = by_labels + "+" * challenges

    def row(name: str, cell: Callable[["Consequences"], str]) -> list[str]:
        return [name, *map(cell, results)]

    rows = [
        ["", "In force", "Proposed"],
        *([name, *(_shown(each[name]) for each in variables)] for name in variables[0]),
        row("Declines", lambda each: f"{each.declines:,} ({each.declines / each.payments:.3%})"),
        row("Reviews", lambda each: f"{each.reviews:,} ({each.reviews / each.payments:.3%})"),
        *[row("Challenges", lambda each: f"{each.challenges:,} ({each.challenges / each.payments:.3%})")] * challenges,
        row(f"Frauds caught{mark}", lambda each: f"{each.frauds_caught:,.1f} of {each.frauds:,.1f}"),
        *[row(f"  of those, by a challenge{mark}", lambda each: f"{each.frauds_caught_by_challenge:,.1f}")]
        * challenges,
        row(f"Good payments declined{by_labels}", lambda each: f"{each.good_declined:,.1f}"),
        *[row(f"Good payers who give up{mark}", lambda each: f"{each.good_lost_to_challenge:,.1f}")] * challenges,
        row(f"Total cost at the costs in force{mark}", lambda each: f"{each.cost:,.2f}"),
        [f"Total cost at the proposed costs{mark}", *(f"{each.cost:,.2f}" for each in repriced)],
    ]
    heading = f"{len(scored):,} payments, of which {results[0].labelled:,} have an outcome."
    if policy := described(scored.policy):
        heading += f" All are decided under {policy}."
    table = "\n".join(f"{name:<34}{before:>22}" + f"{after:>22}" * (proposed != now) for name, before, after in rows)
    parts = [heading, table, _segments(scored, now, proposed, mark), *_caveats(scored, now, proposed, *results)]
    return "\n\n".join(filter(None, parts))


def _segments(scored: "Scored", now: "Costs", proposed: "Costs", mark: str) -> str | None:
    from fraudgate.decisions.whatif import by_segment, completed

    before, after = (by_segment(scored, costs, priced_at=completed(now, proposed)) for costs in (now, proposed))
    if not before:
        return None
    columns = {"Payments": "{0.payments:,}", "Declines": "{0.declines:,}", "Reviews": "{0.reviews:,}"}
    if any(each.challenges for each in (*before.values(), *after.values())):
        columns["Challenges"] = "{0.challenges:,}"
    columns |= {f"Frauds caught{mark}": "{0.frauds_caught:,.1f}", f"Cost{mark}": "{0.cost:,.2f}"}
    rows = [
        [
            name,
            *(" -> ".join(dict.fromkeys(map(form.format, (before[name], after[name])))) for form in columns.values()),
        ]
        for name in before
    ]
    about = "By segment, priced at the costs in force. A segment keeps the costs that it names."
    return f"{about}\n\n{aligned([['Segment', *columns], *rows])}"


def _caveats(
    scored: "Scored", now: "Costs", proposed: "Costs", before: "Consequences", after: "Consequences"
) -> Iterator[str]:
    from fraudgate.decisions.whatif import completed, consequences

    if estimated := int(scored.estimated.sum()):
        yield (
            f"* Rests in part on estimated labels: {estimated:,} payments that the model stopped have no report, "
            f"and count at their recorded probability. They make up {after.estimated_frauds_caught:,.1f} of the "
            f"frauds caught and {after.estimated_cost:,.2f} of the cost in the last column."
        )
    if before.challenges or after.challenges:
        yield "+ What a challenge does is not measured, but worked out from its stop rate and its abandon rate."
    if after.unpriced_challenges:
        yield (
            f"{after.unpriced_challenges:,} challenges come from a rule and have no price, so they count as free and "
            "as stopping any fraud. Give --c-challenge and both rates to price them."
        )
    waiting = int(scored.pending.sum())
    if unknown := len(scored) - before.labelled - waiting:
        failed = (
            f" The costs in force challenge {before.unknown_challenges:,} of them. Frauds that failed a real "
            "challenge are among those, so challenging less looks cheaper here than it is."
        )
        yield (
            f"{unknown:,} payments fell through or were stopped by a rule, and have no label. They count only in the "
            f"numbers of decisions.{failed * bool(before.unknown_challenges)}"
        )
    if unscored := int(scored.without_probability.sum()):
        yield f"{unscored:,} payments have no fraud probability. Only a rule can stop them, whatever the costs."
    if waiting:
        text = f"{waiting:,} payments await their outcome, and above count only in the numbers of decisions."
        if estimable := int((scored.pending & ~scored.without_probability).sum()):
            filled, prices = scored.with_pending_estimated(), completed(proposed, now)
            kept, changed = (consequences(filled, costs, priced_at=prices).cost for costs in (now, proposed))
            text += (
                f" Estimated at their probability, {'they' if estimable == waiting else f'{estimable:,} of them'} "
                f"bring the total at the proposed costs to {kept:,.2f} with the decisions in force, and "
                f"{changed:,.2f} with the proposed ones."
            )
        yield text


def _shown(cost: float | None) -> str:
    return "unset" if cost is None else f"{cost:g}"
