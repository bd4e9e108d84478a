"""Describing a finished training: the summary on the terminal, and the model card in the bundle."""

from fraudgate.bundles.bundle import Bundle
from fraudgate.bundles.manifest import Provenance
from fraudgate.text_tables import aligned
from fraudgate.times import DAY, iso
from fraudgate_training.data import ulb
from fraudgate_training.data.dataset import FEWEST_OF_A_CLASS
from fraudgate_training.fitting.guards import HELD_OUT_SHARE, Guarding
from fraudgate_training.fitting.pipeline import FAST_WORK, Training
from fraudgate_training.fitting.placeholders import USUAL_LIST
from fraudgate_training.fitting.unlabelled import Unlabelled

MODEL_CARD = "MODEL_CARD.md"


def _figures(bundle: Bundle) -> str:
    rows = [["Model", "Average precision", "ROC AUC", "Log loss", "Frauds seen", "Frauds expected", "Fast"]]
    for name, entry in bundle.manifest.models.items():
        metrics = entry.metrics
        row = [
            name + " (default)" * (name == bundle.manifest.default_model),
            f"{metrics['average_precision']:.3f}",
            f"{metrics['roc_auc']:.3f}",
            f"{metrics['log_loss']:.5f}",
            f"{metrics['frauds']:,.0f}",
            f"{metrics['expected_frauds']:,.0f}",
            "yes" if entry.work <= FAST_WORK else "no",
        ]
        rows.append(row)
    return aligned(rows)


def _guards(guarding: Guarding) -> list[str]:
    if not guarding.guards:
        return list(guarding.notes)
    rows = [["Guard", "Stopped", "In 10,000"]]
    for name, stopped in [*guarding.stopped.items(), ("Any of them", guarding.stopped_by_any)]:
        rows.append([name, f"{stopped:,}", f"{stopped / max(guarding.held_out, 1) * 10_000:.2f}"])
    paragraphs = [
        "Guards, which decline whatever the model says. A policy's rule of the same name replaces one:",
        "\n".join(f"- {guard.name}: `{guard.when}`" for guard in guarding.guards).replace(
            USUAL_LIST, "('unknown', ...)"
        ),
    ]
    if guarding.held_out:
        paragraphs += [
            f"With limits from the first {1 - HELD_OUT_SHARE:.0%} of the rows, they stopped these of the other "
            f"{guarding.held_out:,} legitimate payments:",
            aligned(rows),
        ]
    return [*paragraphs, *guarding.notes]


def summary(training: Training) -> str:
    """Plain text that is also Markdown."""
    bundle, about = training.bundle, training.bundle.manifest.training
    paragraphs = [
        f"Bundle {bundle.version}: {_payments(about)}, {about.frauds:,} of them frauds "
        f"({about.frauds / about.rows:.3%}), seed {about.seed}.",
        f"Held-out figures, from {about.validation}:",
        _figures(bundle),
    ]
    if len({entry.metrics["rows"] for entry in bundle.manifest.models.values()}) > 1:
        paragraphs.append("Models that saw fewer frauds have one hold-out only. Compare them with each other.")
    paragraphs += [
        f"{name} is clearly better than the default, and slower. FRAUDGATE_SCORER={name} lets it decide."
        for name in training.clearly_better
    ]
    paragraphs += [note for candidate in training.candidates.values() for note in candidate.notes]
    return "\n\n".join([*paragraphs, *_usage(training)])


def unlabelled_summary(training: Unlabelled) -> str:
    bundle, about = training.bundle, training.bundle.manifest.training
    maturity = bundle.schema.label_maturity_seconds / DAY
    paragraphs = [
        f"Bundle {bundle.version}: {_payments(about)}, trained without labels.",
        "It has no fraud model: `fraud_probability` is null, and a payment is approved unless a guard, a rule or a "
        "list stops it. Nothing says how much fraud it catches, so there is no report. Below, a payment counts as "
        "legitimate if it is not a known fraud.",
        f"Rules may use `anomaly_score`, which reads: {', '.join(training.watched)}.",
        "Send labels as they come, and `fraudgate learn` will make the first model from a model store that holds this "
        f"bundle. It counts an unreported approval as legitimate after {maturity:g} days (`label_maturity`).",
    ]
    if about.frauds >= FEWEST_OF_A_CLASS:
        paragraphs.append(f"The file marks {about.frauds:,} frauds, which may be enough: try without --without-labels.")
    return "\n\n".join([*paragraphs, *_usage(training)])


def _payments(about: Provenance) -> str:
    return f"{about.rows:,} payments" + (" from {} to {}".format(*map(iso, about.period)) if about.period else "")


def _usage(training: Training | Unlabelled) -> list[str]:
    schema = training.bundle.schema
    required = [schema.id] * bool(schema.entities) + [field.name for field in schema.given if field.required]
    optional = [schema.id] * (not schema.entities) + [field.name for field in schema.given if not field.required]
    paragraphs = _guards(training.guarding)
    paragraphs += training.dataset.notes
    paragraphs.append(f"Requests must carry: {', '.join(required) or 'nothing'}.")
    if optional:
        paragraphs.append(f"They may carry: {', '.join(optional)}.")
    if schema.entities:
        paragraphs.append("It scores with history: load past payments with `fraudgate backfill` before serving.")
    return paragraphs


def model_card(training: Training | Unlabelled) -> str:
    sections = [unlabelled_summary(training)] if isinstance(training, Unlabelled) else _sections(training)
    if ulb.is_source_of(training.dataset):
        sections += ["## Data", ulb.CREDIT]
    return "\n\n".join(["# Model card", *sections]) + "\n"


def _sections(training: Training) -> list[str]:
    return [
        summary(training),
        "## Method",
        "Each figure comes from the ONNX export of a model that was fitted without the rows it is measured on. "
        "Those predictions also calibrate each model to the fraud rate above. The trees and the Gaussian in this "
        "bundle were then fitted again on all rows; a neural network is the one that was measured. The default is "
        "the fast model with the lowest held-out log loss. report.html, beside this file, has the costs, the intervals "
        "and the curves.",
        "## Limits",
        "The probabilities hold for payments like the training ones, at their fraud rate. "
        "They go stale as fraud changes. No figure here says whether errors fall evenly on groups of cardholders.",
    ]
