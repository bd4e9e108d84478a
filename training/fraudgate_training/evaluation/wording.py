"""A report in plain sentences, for the page and the terminal alike."""

from collections.abc import Callable

from fraudgate.decisions.whatif import Consequences
from fraudgate.text_tables import aligned
from fraudgate_training.evaluation.metrics import Estimate
from fraudgate_training.evaluation.operating import OperatingPoint
from fraudgate_training.evaluation.performance import Comparison
from fraudgate_training.evaluation.report import Report

SIGNIFICANCE = 0.05


def money(value: float) -> str:
    """In the unit of the costs, with decimals only where they matter."""
    if abs(value) >= 100 or abs(value - round(value)) <= 1e-9 * abs(value):
        return f"{value + 0.0:,.0f}"
    return f"{value:.2f}" if abs(value) >= 0.1 else f"{value:.2g}"


def share(value: float) -> str:
    """
    >>> share(0.00172), share(0.8531), share(0.9999), share(1)
    ('0.172%', '85.3%', '99.99%', '100%')
    """
    if 0.999 < value < 1:
        return f"{100 - float(f'{100 - 100 * value:.1g}'):.10g}%"
    return f"{100 * value:,.0f}%" if abs(value) >= 1 else f"{float(f'{100 * value:.3g}'):g}%"


def span(estimate: Estimate, text: Callable[[float], str] = money) -> str:
    return f"{text(estimate.low)} to {text(estimate.high)}"


def settings(costs: dict[str, float | None]) -> str:
    """A zero is left out where it is the default. The challenge's variables have none."""
    return " ".join(
        f"{name}={value:.10g}" for name, value in costs.items() if value or (value == 0 and "CHALLENGE" in name)
    )


def headline(report: Report) -> str:
    figures = report.deciding
    confusion, saved = figures.confusion, figures.saved_share
    under = f" and under {report.policy}" if report.policy else ""
    return (
        f"At {settings(report.costs)}{under}, {report.deciding_model} stops {confusion.true_positives:,} of "
        f"{figures.frauds:,} frauds and {confusion.false_positives:,} of {figures.payments - figures.frauds:,} good "
        f"payments. Against approving everything, which costs {money(figures.cost_of_approving_all)}, it saves "
        f"{money(figures.saving.value)}, or {share(saved.value)} (95% interval {span(saved, share)})."
    )


def challenges(report: Report) -> str:
    """Empty if there are none."""
    totals = report.totals
    if not totals.challenges:
        return ""
    text = (
        f"{totals.challenges:,} of the payments that count as stopped are only challenged. What that does is not "
        f"measured: at its rates, the challenge catches {totals.frauds_caught_by_challenge:,.1f} frauds and loses "
        f"{totals.good_lost_to_challenge:,.1f} good payers, and the costs rest on that."
    )
    unpriced = (
        f" {totals.unpriced_challenges:,} challenges come from a rule and have no price, so they count as free and as "
        "stopping any fraud. Set C_CHALLENGE and both rates to price them."
    )
    return text + unpriced * bool(totals.unpriced_challenges)


def segment_rows(report: Report) -> list[list[str]]:
    """The first is the header."""

    def cells(each: Consequences) -> dict[str, str]:
        return {
            "Payments": f"{each.payments:,}",
            "Declines": f"{each.declines:,}",
            "Reviews": f"{each.reviews:,}",
            **({"Challenges": f"{each.challenges:,}"} if report.totals.challenges else {}),
            "Frauds caught": f"{each.frauds_caught:,.0f} of {each.frauds:,.0f}",
            "Good declined": f"{each.good_declined:,.0f}",
            "Cost": money(each.cost),
        }

    return [
        ["Segment", *cells(report.totals)],
        *([name, *cells(each).values()] for name, each in report.segments.items()),
    ]


def advice(report: Report) -> str:
    """Whether another model should decide. Only cost counts, on the rows that both were measured on."""
    name = report.deciding_model
    pairs = [pair for pair in report.comparisons if pair.first == name]
    if not pairs:
        return f"{name} is the only model measured."
    cheaper = [pair for pair in pairs if pair.second_saves.low > 0]
    if not cheaper:
        return f"No other model is measurably cheaper than {name} on the same payments."
    best = max(cheaper, key=lambda pair: pair.second_saves.value / pair.payments)
    theirs, ours = (report.models[each].single_row_microseconds for each in (best.second, name))
    return (
        f"{best.second} is measurably cheaper than {name}: by {money(best.second_saves.value)} "
        f"({span(best.second_saves)}) on the same {best.payments:,} payments. It takes {theirs:,.0f} µs a payment, "
        f"against {ours:,.0f}. If that holds on later payments, FRAUDGATE_SCORER={best.second} lets it decide."
    )


def more_often_right(pair: Comparison) -> tuple[str, str] | None:
    """The winner and the loser, if the difference is real."""
    if pair.adjusted_p_value >= SIGNIFICANCE:
        return None
    return (pair.first, pair.second) if pair.only_first_right > pair.only_second_right else (pair.second, pair.first)


def differences(report: Report) -> str:
    beaten: dict[str, list[str]] = {}
    for winner, loser in filter(None, map(more_often_right, report.comparisons)):
        beaten.setdefault(loser, []).append(winner)
    if not beaten:
        return "By McNemar's test, every difference in the number of wrong decisions could be chance."
    real = "; ".join(f"{loser} is wrong more often than {_listed(winners)}" for loser, winners in beaten.items())
    rest = " The other differences could be chance." * (sum(map(len, beaten.values())) < len(report.comparisons))
    return f"By McNemar's test, {real}.{rest}"


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def point_cells(point: OperatingPoint, report: Report) -> dict[str, str]:
    result = point.measured_on
    wrongly = share(result.good_declined / (result.labelled - result.frauds))
    cells = {
        "Frauds stopped": f"{result.frauds_caught:,.0f} of {result.frauds:,.0f}",
        "Good declined": f"{result.good_declined:,.0f} ({wrongly})",
    }
    if any(each.measured_on.challenges for each in report.operating_points.points):
        cells |= {"Challenges": f"{result.challenges:,}", "Good lost at one": f"{result.good_lost_to_challenge:,.1f}"}
    cells["Cost"] = money(result.cost)
    return cells if point.alerts_per_day is None else cells | {"Alerts a day": f"{point.alerts_per_day:,.1f}"}


def summary(report: Report) -> str:
    rows = [["Model", "Frauds stopped", "Good stopped", "MCC", "Average precision (95%)", "Saving", "µs"]]
    for name, figures in report.models.items():
        precision = figures.metrics["average_precision"]
        row = [
            name,
            f"{figures.confusion.true_positives:,} of {figures.frauds:,}",
            f"{figures.confusion.false_positives:,}",
            f"{figures.metrics['mcc'].value:.3f}",
            f"{precision.value:.3f} ({precision.low:.3f} to {precision.high:.3f})",
            share(figures.saved_share.value),
            f"{figures.single_row_microseconds:,.0f}",
        ]
        rows.append(row)
    paragraphs = [*(f"Warning: {warning}" for warning in report.warnings), headline(report), aligned(rows)]
    paragraphs += filter(None, [challenges(report), aligned(segment_rows(report)) if report.segments else ""])
    if report.comparisons:
        paragraphs.append(f"{advice(report)} {differences(report)}")
    paragraphs.append(" ".join(["Operating points:", report.operating_points.method, *report.operating_points.notes]))
    if points := report.operating_points.points:
        cells = [
            {"Goal": point.goal, "Settings": settings(point.costs)} | point_cells(point, report) for point in points
        ]
        paragraphs.append(aligned([list(cells[0]), *(list(row.values()) for row in cells)]))
    return "\n\n".join(paragraphs)
