"""Proposing what became of each payment: its label, when that was reported, and its outcome."""

import polars as pl

from fraudgate.arrays import Floats
from fraudgate.inputs import values
from fraudgate.inputs.files.cells import without_missing
from fraudgate.inputs.files.records import LABEL_SOURCE
from fraudgate_training.data.dates import holds_dates
from fraudgate_training.data.labelling import LABEL, label_rank
from fraudgate_training.data.names import DISPUTE, FRAUD, PAST, vocabulary
from fraudgate_training.data.profiles import Profile, as_numbers
from fraudgate_training.data.proposal.draft import Draft, either, quoted, toml
from fraudgate_training.data.proposal.survey import Survey, best
from fraudgate_training.data.proposal.times import Timing

_NEW_LABEL = "is_fraud"
_STATUSES = {
    "authorized": "authorized authorised approved accepted paid succeeded success successful captured settled settling "
    "completed complete submitted_for_settlement sentforsettle disputed chargeback",
    "refused": "refused declined denied failed failure processor_declined",
    "refunded": "refunded partially_refunded",
    "reversed": "reversed voided void cancelled canceled",
}
_UNDECIDED = vocabulary("pending processing received blocked rejected gateway_rejected expired error")
_KNOWN_STATUSES = _UNDECIDED | vocabulary(" ".join(_STATUSES.values()))


def propose_label(survey: Survey, draft: Draft) -> Floats | None:
    """Returns the labels of `survey.rows`, if they are known."""
    named = survey.free(lambda p: _rank(p) > 0 and not holds_dates(p))
    is_export = LABEL_SOURCE in survey.table  # Its estimated labels are probabilities.
    found = best([profile for profile in named if is_export or _is_yes_or_no(profile)], _rank)
    if len(found) != 1:
        # A column without a single cell is waiting for its labels.
        unreadable = best([profile for profile in named if len(profile.sample)], _rank)
        if question := _label_question(survey, found, unreadable, has_place=bool(named)):
            draft.ask("label", question)
        else:
            found = best(named, _rank)[:1]
            note = "No payment is labelled yet, so train with --without-labels. Labels will go by this name."
            draft.set("label", found[0].name if found else _NEW_LABEL, note)
        survey.take(*found)
        return None
    (label,) = found
    survey.take(label)
    cells = without_missing(survey.rows[label.name])
    frauds = cells.str.to_lowercase().replace_strict(values.BOOLEAN_WORDS, default=None, return_dtype=pl.Boolean)
    if frauds.all() and cells.null_count() > len(cells) / 2:
        note = "The column is filled in for frauds only."
        draft.set("label", draft.derive(survey, "is_fraud", f"{quoted(label)} is not null", note))
        draft.ignored[label.name] = "gives the label"
    elif frauds.sum() > 0.75 * len(frauds):
        draft.ask("label", f"{toml(label.name)} is true of most payments. Name it if that does mean fraud.")
        return None
    else:
        draft.set("label", label.name)
    return frauds.fill_null(False).cast(pl.Float64).to_numpy()


def _rank(profile: Profile) -> float:
    return label_rank(profile.name)


def _is_yes_or_no(profile: Profile) -> bool:
    cells = without_missing(profile.sample).drop_nulls()
    known = cells.str.to_lowercase().is_in(list(values.BOOLEAN_WORDS)) | as_numbers(cells).is_in([0.0, 1.0])
    return known.sum() >= max(0.99 * len(cells), 1)


def _label_question(survey: Survey, tied: list[Profile], unreadable: list[Profile], *, has_place: bool) -> str | None:
    """None if nothing in the file could be a label."""
    if tied:
        return f"Which says that a payment was fraud: {either(tied)}? Put the other under `ignore`."
    question = "Which column says whether a payment was fraud?"
    if unreadable := unreadable or survey.free(lambda p: (FRAUD | DISPUTE).intersection(_statuses(p))):
        example = toml(f"coalesce({quoted(unreadable[0])} = '{_word_for_fraud(unreadable[0])}', false)")
        return f"{question} {either(unreadable)} is not yes or no, so derive one, as in is_fraud = {example}."
    if has_place or not (flags := survey.free(_is_yes_or_no)[:5]):
        return None
    return (
        f"{question} Perhaps {either(flags)}. If none does, write {toml(_NEW_LABEL)} and train with --without-labels."
    )


def _word_for_fraud(profile: Profile) -> str:
    """As the column spells it, so that the example can be followed as it stands."""
    words = profile.distinct.filter(profile.distinct.str.contains(r"(?i)^[a-z_ ]{1,30}$")).sort()
    return max(filter(label_rank, words), key=label_rank, default="fraud")


def propose_reports(survey: Survey, draft: Draft, timing: Timing, frauds: Floats | None) -> None:
    named = survey.free(lambda p: p.words & (LABEL | {"reported"}) and not p.words & (PAST | {"due", "last", "closed"}))
    reads = timing.with_dates_alone().reads
    reported = next((each for each in named if holds_dates(each) and reads(survey.cells(each))), None)
    undated = True
    if reported:
        survey.take(reported)
        draft.set("label_time", reported.name, "When each fraud was reported.")
        undated = frauds is None or bool(frauds[survey.rows[reported.name].is_null().to_numpy()].any())
    # Without a delay, a fraud that has no report time would count in history from the moment it was paid.
    if undated:
        draft.set("label_delay", "30d", "How long until a fraud is usually reported.")
    draft.set("label_maturity", "120d", "When an unreported approval is legitimate. Chargebacks take up to 120d.")


def _statuses(profile: Profile) -> list[str]:
    return profile.distinct.str.to_lowercase().unique().sort().to_list() if profile.looks == "text" else []


def holds_statuses(profile: Profile) -> bool:
    cells = _statuses(profile)
    return 0 < len(cells) < 30 and sum(values.folded(cell) in _KNOWN_STATUSES for cell in cells) > len(cells) / 2


def propose_outcome(survey: Survey, draft: Draft) -> None:
    note = "What happened after the decision. Never an input. Send events for live payments too, or remove this."
    of_other_things = PAST | DISPUTE | FRAUD | vocabulary("last refund payout kyc account 3 avs cvc cvv")
    candidates = survey.free(lambda p: not p.words & of_other_things and (p.holds_event_types or holds_statuses(p)))
    for profile in sorted(candidates, key=lambda each: not each.holds_event_types):
        if profile.holds_event_types:
            survey.take(profile)
            draft.set("outcome", profile.name, note)
            return
        cells = {
            event: [f"'{cell}'" for cell in _statuses(profile) if values.folded(cell) in vocabulary(words)]
            for event, words in _STATUSES.items()
        }
        if cells["authorized"] and cells["refused"]:
            cases = [
                f"when lower({quoted(profile)}) in ({', '.join(found)}) then '{event}'"
                for event, found in cells.items()
                if found
            ]
            draft.set("outcome", draft.derive(survey, "payment_outcome", f"case {' '.join(cases)} end"), note)
            return
