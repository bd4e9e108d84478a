"""`fraudgate policy suggest`."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from fraudgate.cli.backtest import Labelled, Last, NeedsBundle, Past, past
from fraudgate.cli.options import ModelPath, warn, working
from fraudgate.cli.records import ledger_if_any
from fraudgate.errors import DataError
from fraudgate.times import DAY

if TYPE_CHECKING:
    from fraudgate.jobs.cases import Cases
    from fraudgate.jobs.suggestions.periods import Periods
    from fraudgate.jobs.suggestions.sample import Sample
    from fraudgate.jobs.suggestions.search import Candidate

commands = typer.Typer()


@commands.command()
def suggest(
    data: Labelled = None,
    with_policy: Annotated[bool, typer.Option("--with-policy", help="Print the policy in force first.")] = False,
    days: Annotated[int, typer.Option(min=1, help="Use the frauds of this many days, up to the latest missed.")] = 14,
    rules: Annotated[int, typer.Option(min=1, max=5, help="The most rules to propose.")] = 3,
    expires_days: Annotated[int, typer.Option(min=1, max=366, help="How long the rules last, from now.")] = 14,
    last: Last = 1_000_000,
    model: ModelPath = None,
) -> None:
    """Propose short rules for the frauds that were lately missed, as TOML to append to the policy in force."""
    from fraudgate.decisions.loading import PolicyText
    from fraudgate.jobs.suggestions import check, search, wording
    from fraudgate.jobs.suggestions.periods import (
        FEWEST_PAYERS_TO_CHECK,
        FEWEST_PAYERS_TO_FIND,
        needs_backfill,
        periods_of,
    )
    from fraudgate.jobs.suggestions.sample import PROBE, priced_actions, sample_of
    from fraudgate.settings import Settings
    from fraudgate.steering import pinned_policy, policy_in_force

    settings, now = Settings.load(model=model), time.time()
    with ledger_if_any(settings) as ledger:
        in_force = policy_in_force(ledger, pinned_policy(settings), as_served=True)
    if with_policy:
        # It is printed before anything can fail, since applying an empty file would remove every rule.
        typer.echo(in_force.text, nl=False)

    @contextmanager
    def reading(
        step: str, added: "Mapping[str, Candidate]", gaps: Counter[str], with_backfilled: bool
    ) -> Iterator[Past]:
        source = PolicyText(in_force.text + wording.in_shadow(added), f"{in_force.place}, with rules appended")
        with (
            past(settings, source, data, last, gaps, with_backfilled=with_backfilled) as found,
            working(step) as progress,
        ):

            def counted() -> "Iterator[Cases]":
                for each in found.cases:
                    progress.advance(len(each.places))
                    yield each

            yield found._replace(cases=counted())

    probes = dict(zip(priced_actions(settings.costs), wording.free_names(in_force.text, now), strict=False))
    added = {name: search.Candidate(PROBE, action) for action, name in probes.items()}

    def sampled(with_backfilled: bool) -> "tuple[Sample | None, Periods | None, Counter[str], int]":
        gaps = Counter[str]()
        with reading(f"Reading {data or 'the ledger'}", added, gaps, with_backfilled) as found:
            sample, schema = sample_of(found.cases, found.policy, found.schema, probes), found.schema
        periods = periods_of(sample, schema, days=days, has_times=bool(schema.time or not data)) if sample else None
        return sample, periods, +gaps, sum(found.left_out)

    sample, periods, gaps, left_out = sampled(with_backfilled=False)
    if with_backfilled := bool(left_out) and needs_backfill(sample, periods):
        too_little = "The ledger's decisions are too recent to show what a rule usually costs"
        try:
            sample, periods, gaps, _ = sampled(with_backfilled=True)
            _say(f"{too_little}, so its {left_out:,} backfilled payments are read too.")
        except NeedsBundle:
            with_backfilled = False
            advice = f"Its {left_out:,} backfilled payments need their bundle: name it with --model or FRAUDGATE_MODEL."
            warn([f"{too_little}, so every open match counts as good. {advice}"])
    if sample is None:
        raise DataError(
            f"{data or 'The ledger'} has no good or pending payments for this bundle, so nothing shows what a rule "
            "would cost. Give a labelled file that has the good payments too, or backfill one."
        )
    warn(
        f'{count:,} payments were recorded without "{name}", so no rule can use it on them.'
        for name, count in gaps.items()
    )
    if not periods:
        _say(
            f"Nothing to propose: fewer than {FEWEST_PAYERS_TO_FIND + FEWEST_PAYERS_TO_CHECK} payers lately had a "
            "fraud that the model and the policy approve. Report more frauds, or raise --days."
        )
        return
    with working("Searching"):
        added = dict(zip(wording.free_names(in_force.text, now), search.candidates(sample, periods), strict=False))
    del sample
    _say(wording.searched(periods))
    if not added:
        _say("Nothing to propose: no short rule saves money on those payments, at the costs in force.")
        return
    with reading("Checking the rules", added, Counter(), with_backfilled) as found:
        unrecorded = gaps.keys() if with_backfilled else ()
        kept = check.checked(found.cases, found.policy, found.schema, periods, added, rules, unrecorded)
    if not kept:
        _say(f"Nothing to propose: of {len(added)} rule(s) found, none held up. Try again after more reports.")
        return
    for name, each in zip(added, kept, strict=False):
        typer.echo(wording.proposal(name, each, periods, now + expires_days * DAY), nl=False)
    costs = ", ".join(f"{name}={value:g}" for name, value in settings.costs.as_variables().items() if value)
    _say(f"Of {len(added)} rule(s) found, {len(kept)} proposed, best first, at {costs}.")
    if not with_policy:
        _say("Append them to the output of `fraudgate policy show`, or pass --with-policy, before `policy apply`.")


def _say(explanation: str) -> None:
    typer.echo(explanation, err=True)
