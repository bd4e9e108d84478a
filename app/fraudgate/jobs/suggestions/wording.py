"""Suggested rules as a policy's text, with their evidence in comments."""

from collections.abc import Iterator, Mapping
from itertools import count

from fraudgate.jobs.suggestions.check import Effect, Suggestion
from fraudgate.jobs.suggestions.periods import Periods
from fraudgate.jobs.suggestions.search import Candidate
from fraudgate.text_tables import aligned
from fraudgate.times import iso


def free_names(policy_text: str, now: float) -> Iterator[str]:
    """Names that the policy does not have. They hold the date, so that no later rule is confused with them."""
    names = (f"suggested-{iso(now)[:10]}-{number}" for number in count(1))
    return (name for name in names if name not in policy_text)


def in_shadow(rules: Mapping[str, Candidate]) -> str:
    return "".join(f'\n{_rule(name, rule)}mode = "shadow"\n' for name, rule in rules.items())


def proposal(name: str, found: Suggestion, periods: Periods, expires: float) -> str:
    """It begins with a line break, since the policy that it is appended to may not end with one."""
    start, split = (_moment(each, periods) for each in (periods.start, periods.split))
    effects = {
        f"Older, before {_moment(periods.older_until, periods)}": found.older,
        f"Found on, from {start}": found.finding,
        f"Checked on, from {split}": found.later,
        "Too new for reports": found.newest,
    }
    rows = [_row(title, each, each is found.newest) for title, each in effects.items() if each.payments]
    measured, estimated, later = found.saves.measured, found.saves.estimated, found.later
    lines = [
        f"On later payments than it was found on, it saves {measured + estimated:,.2f}"
        + (
            f" (an estimate: {measured:+,.2f} measured and {estimated:+,.2f} estimated)."
            if estimated
            else ", measured."
        ),
        f"The frauds that it stops there are those of {found.new_payers:,} new payers. The decisions that it changes:",
        *aligned([["", "Payments", "Frauds", "Good", "Open"], *rows]).splitlines(),
    ]
    if later.pending and not found.knows_usual:
        lines.append(
            f"The older payments do not show what it usually stops, so all {later.pending:,} open payments in the "
            "check count as good."
        )
    elif later.pending:
        worst = measured + later.adds.estimated - later.pending_cost
        lines += [
            f"An estimated {found.likely_good:,.1f} of the {later.pending:,} open payments in the check are good. "
            "The rest count as nothing.",
            f"If all of them are good, it {'saves' if worst >= 0 else 'loses'} {abs(worst):,.2f}.",
        ]
    lines += [
        f"Nearly all of its frauds have the same {_quoted(entity)}, so the block list may serve better."
        for entity in found.shared
    ]
    comments = "".join(f"# {line}\n" for line in lines)
    return f"\n{comments}{_rule(name, found.rule)}expires = {iso(expires // 60 * 60)}\n"


def searched(periods: Periods) -> str:
    start, split = (_moment(each, periods) for each in (periods.start, periods.split))
    rise = ", when missed frauds became more frequent," if periods.has_risen else ""
    order = "" if periods.has_times else " The file has no times, so its rows are taken to be in order."
    return f"Rules were sought from {start}{rise} to {split}, and checked on the payments after that.{order}"


def _row(title: str, effect: Effect, is_too_new: bool) -> list[str]:
    """A file may call a payment good that has had no time to be reported."""
    outcomes = (0, effect.good + effect.pending) if is_too_new else (effect.good, effect.pending)
    return [title, *(f"{each:,}" for each in (effect.payments, effect.frauds, *outcomes))]


def _moment(moment: float, periods: Periods) -> str:
    return f"{iso(moment // 60 * 60)[:16]}Z" if periods.has_times else f"row {max(moment, 1):,.0f}"


def _rule(name: str, rule: Candidate) -> str:
    return f'[[rule]]\nname = "{name}"\nwhen = {_quoted(rule.when)}\nthen = "{rule.then}"\n'


def _quoted(text: str) -> str:
    r"""As a TOML string.

    >>> print(_quoted('"a\\b\n" = 1'))
    "\"a\\b\U0000000a\" = 1"
    """
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"{}"'.format("".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in escaped))
