"""The report's two files: a self-contained HTML page, and its figures as JSON."""

from functools import cache
from pathlib import Path

import jinja2
import msgspec

from fraudgate.atomic import replacing
from fraudgate.bundles.bundle import MANIFEST, Bundle
from fraudgate.errors import DataError
from fraudgate_training.evaluation import plots, wording
from fraudgate_training.evaluation.metrics import FALSE_POSITIVE_RATES
from fraudgate_training.evaluation.report import Curves, Report

PAGE, FIGURES = "report.html", "report.json"


class _WithCurves(msgspec.Struct):
    bundle: str
    learning_curves: dict[str, dict[str, list[float]]]


def learning_curves(bundle: Bundle) -> Curves:
    """Read the curves from the report that training left in the bundle's folder, if it is still there."""
    try:
        kept = msgspec.json.decode((Path(bundle.origin) / FIGURES).read_bytes(), type=_WithCurves)
    except (OSError, msgspec.DecodeError):
        return {}
    return kept.learning_curves if kept.bundle == bundle.version else {}


def check_destination(out: Path) -> None:
    if (out / MANIFEST).exists():
        raise DataError(f"{out} is a bundle, which keeps the report of its training. Give --out another folder.")
    if out.is_file() or (out / PAGE).is_dir() or (out / FIGURES).is_dir():
        raise DataError(f"{out} cannot hold {PAGE} and {FIGURES}. Give --out a new folder.")


def write(report: Report, folder: Path) -> None:
    page, figures = render(report), msgspec.json.encode(report)
    with replacing(folder / PAGE) as page_draft, replacing(folder / FIGURES) as figures_draft:
        page_draft.write_text(page, encoding="utf-8")
        figures_draft.write_bytes(figures + b"\n")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fraudgate_training.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"money": wording.money, "share": wording.share, "count": "{:,.0f}".format}
    return environment.get_template("page.html")


def render(report: Report) -> str:
    return _template().render(
        report=report,
        words=wording,
        plots=plots.plots(report),
        colours=plots.colours(report),
        rates=FALSE_POSITIVE_RATES,
    )
