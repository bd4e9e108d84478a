"""The report's plots, as SVG to put inside the page."""

import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fraudgate_training.evaluation.performance import Performance
from fraudgate_training.evaluation.report import Report
from fraudgate_training.evaluation.wording import share

_PALETTE = ("#0b62b0", "#d55e00", "#009e73", "#b0589a", "#55595e", "#c99700")
"""After Okabe and Ito's colours, which colour-blind readers can tell apart."""
_INK, _FAINT = "#1c2733", "#66727f"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#b8c0c9",
    "axes.labelcolor": _INK,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9edf1",
    "legend.frameon": False,
    "xtick.major.pad": 6,
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in (("color", _FAINT), ("major.size", 0))},
}


def colours(report: Report) -> dict[str, str]:
    return {name: _PALETTE[at % len(_PALETTE)] for at, name in enumerate(report.models)}


def plots(report: Report) -> dict[str, str]:
    painters: dict[str, Callable[[Axes, Report], None]] = {
        "cost": _cost,
        "precision_recall": _precision_recall,
        "roc": _roc,
        "reliability": _reliability,
        **{f"learning_{name}": partial(_learning, model=name) for name in report.learning_curves},
        **({"amounts": _amounts} if report.data.amounts else {}),
    }
    drawn = {}
    for name, paint in painters.items():
        width = 11.8 if name.startswith("learning") else 5.6
        with matplotlib.rc_context(_STYLE | {"svg.hashsalt": name}):
            figure, text = Figure(figsize=(width, 3.3)), io.StringIO()
            paint(figure.add_axes((0.75 / width, 0.15, 1 - 0.95 / width, 0.82)), report)
            figure.savefig(
                text, format="svg", transparent=True, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
            )
        svg = text.getvalue()[text.getvalue().index("<svg") :]
        # Group ids would repeat from plot to plot, and sixth decimals are half of the size.
        drawn[name] = re.sub(r'(?<=<g) id="[^"]*"|(?<=\.\d\d)\d{3,}(?=[ "\n)])', "", svg)
    return drawn


def _each(report: Report) -> Iterator[tuple[Performance, dict[str, Any]]]:
    """Every model with its style. The deciding one is bold, and one measured on other rows is dashed."""
    for (name, figures), colour in zip(report.models.items(), colours(report).values(), strict=True):
        bold, dashed = name == report.deciding_model, figures.payments != report.deciding.payments
        yield figures, {"color": colour, "lw": 2.2 if bold else 1.1, "zorder": 2 + bold, "ls": "--" if dashed else "-"}


def _mark(axes: Axes, x: float, y: float) -> None:
    axes.plot([x], [y], "o", color=_PALETTE[0], mec="white", mew=1.5, ms=9, zorder=5, clip_on=False)


def _decades(axes: Axes, axis: str, low: float, high: float, label: str, text: Callable[[float], str] = share) -> None:
    ticks = 10.0 ** np.arange(np.ceil(np.log10(low) - 1e-9), np.log10(high) + 1e-9)
    ticks = ticks[:: len(ticks) // 8 + 1]
    axes.set(**{f"{axis}scale": "log", f"{axis}label": label})
    getattr(axes, f"{axis}axis").set_ticks(ticks, [text(tick) for tick in ticks])
    axes.set(**{f"{axis}lim": (low, high)})
    axes.minorticks_off()


def _shares(axes: Axes, axis: str, label: str, high: float = 1.02) -> None:
    ticks = np.arange(0, high, 0.25)
    getattr(axes, f"{axis}axis").set_ticks(ticks, [share(tick) for tick in ticks])
    axes.set(**{f"{axis}lim": (0, high), f"{axis}label": label})


def _cost(axes: Axes, report: Report) -> None:
    for figures, style in _each(report):
        curve = figures.cost_curve
        axes.plot(curve["threshold"], np.fmin(np.array(curve["cost"]) / figures.cost_of_approving_all, 5), **style)
    spent, top = 1 - report.deciding.saved_share.value, 1.2
    left = max(min(report.threshold / 3, 1e-3), 1e-5)
    at = (max(report.threshold, left), min(spent, top))
    axes.axhline(1, color=_FAINT, lw=0.8, ls=":")
    axes.text(0.98, 1.025 / top, "approving everything", color=_FAINT, ha="right", transform=axes.transAxes)
    axes.axvline(at[0], color=_FAINT, lw=0.8)
    side = -1 if at[0] > np.sqrt(left) * 5 else 1
    axes.annotate(
        f"in force: {share(report.threshold)}",
        (at[0], 0.85),
        (5 * side, 0),
        textcoords="offset points",
        ha="left" if side > 0 else "right",
        color=_INK,
    )
    _mark(axes, *at)
    _decades(axes, "x", left, 1, "Decline above this probability")
    _shares(axes, "y", "Cost, against approving everything", top)


def _precision_recall(axes: Axes, report: Report) -> None:
    for figures, style in _each(report):
        recall, precision = figures.curve["recall"], figures.curve["precision"]
        axes.step([0, *recall], [precision[0], *precision], where="pre", **style)
    metrics = report.deciding.metrics
    _mark(axes, metrics["recall"].value, metrics["precision"].value)
    _shares(axes, "x", "Recall: frauds stopped")
    _shares(axes, "y", "Precision: alerts that are frauds")


def _roc(axes: Axes, report: Report) -> None:
    confusion = report.deciding.confusion
    good = confusion.false_positives + confusion.true_negatives
    left = min(1 / good, 0.01)
    for figures, style in _each(report):
        rates = np.fmax([0, *figures.curve["false_positive_rate"], 1], left / 2)
        axes.step(rates, [0, *figures.curve["recall"], 1], where="post", **style)
    _mark(axes, max(confusion.false_positives / good, left), report.deciding.metrics["recall"].value)
    _decades(axes, "x", left, 1, "False-positive rate: good payments stopped")
    _shares(axes, "y", "Recall: frauds stopped")


def _reliability(axes: Axes, report: Report) -> None:
    bands = report.deciding.reliability
    floor = float(np.clip(min(min(band.predicted, band.observed.value or 1) for band in bands) / 3, 1e-6, 1e-2))
    axes.plot([floor, 1], [floor, 1], color=_FAINT, lw=0.8, ls=":")
    for figures, style in _each(report):
        seen = [band for band in figures.reliability if band.observed.value]
        style |= {"marker": "o", "ms": 5} if figures is report.deciding else {"alpha": 0.45, "marker": ".", "ms": 3}
        axes.plot([band.predicted for band in seen], [band.observed.value for band in seen], **style)
    axes.vlines(
        [max(band.predicted, floor * 1.2) for band in bands],
        [max(band.observed.low, floor) for band in bands],
        [band.observed.high for band in bands],
        color=_PALETTE[0],
        lw=1.2,
        zorder=3,
    )
    _decades(axes, "x", floor, 1.3, "Predicted probability")
    _decades(axes, "y", floor, 1.3, "Share that were frauds")


def _learning(axes: Axes, report: Report, model: str) -> None:
    curves = report.learning_curves[model]
    for (part, losses), colour in zip(curves.items(), (_FAINT, colours(report)[model]), strict=False):
        axes.plot(np.arange(1, len(losses) + 1), losses, color=colour, label=part, lw=1.5)
    # The first epochs' losses are many times the last, and would flatten all the rest.
    top = max(2.5 * float(np.median(losses)) for losses in curves.values())
    axes.set(xlabel="Epoch", ylabel="Loss", ylim=(0, top))
    axes.legend(loc="upper right")


def _amounts(axes: Axes, report: Report) -> None:
    edges = report.data.amount_edges
    for name, amounts in report.data.amounts.items():
        style: dict[str, Any] = (
            {"color": "#c3ccd6", "fill": True} if name == "legitimate" else {"color": "#c0362c", "lw": 1.8}
        )
        axes.stairs(100 * np.array(amounts.shares), edges, label=name, **style)
    _decades(axes, "x", edges[0], edges[-1], "Amount", "{:,.10g}".format)
    axes.set(ylabel="% of that kind of payment")
    axes.legend(loc="upper right")
