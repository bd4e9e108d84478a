"""Sorting the columns that have no role into categories, plain inputs and those to ignore."""

import polars as pl

from fraudgate.arrays import Floats
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.files.cells import without_missing
from fraudgate_training.data import dates
from fraudgate_training.data.leaks import leak_in_category, leak_in_numbers
from fraudgate_training.data.names import (
    BIRTH,
    CUSTOMER,
    DISPUTE,
    EXPIRY,
    FRAUD,
    MERCHANT,
    PAST,
    PAYMENT,
    TOKEN,
    vocabulary,
)
from fraudgate_training.data.profiles import Profile, as_numbers
from fraudgate_training.data.proposal.derived import LATITUDE, LONGITUDE
from fraudgate_training.data.proposal.draft import Draft
from fraudgate_training.data.proposal.entities import IP_ADDRESS, holds_bins, kind_of, mirrors
from fraudgate_training.data.proposal.labels import holds_statuses
from fraudgate_training.data.proposal.survey import Survey

_AFTERWARDS = vocabulary(
    "status outcome decision result response reason error errors failure decline declined approved approval "
    "authorized authorised refused fee fees net commission markup interchange refund refunds refunded reversed "
    "captured paid settled settlement payout disbursement deposit converted after flagged reviewed delivered "
    "avs cvc cvv liability payable"
)
_OF_THE_LABEL = FRAUD | DISPUTE | vocabulary("label target scenario pattern")
_PERSONAL = (BIRTH | EXPIRY) | vocabulary(
    "surname ssn nid national nationality passport gender sex race ethnicity religion marital job iban phone street"
)
_PLACE = LATITUDE | LONGITUDE | vocabulary("city zip postcode postal post address")
_HARMLESS = vocabulary("country domain type match matches mismatch verified is has same distance count changed days")
"""These make a fact about a personal detail, and not the detail itself."""
_FREE_TEXT = vocabulary("description note notes comment comments memo message details url subject")
_CODES = vocabulary("mcc code sic category type eci channel mode")
_FEWEST_FRAUDS = 10


def ignore_what_time_gives(survey: Survey, draft: Draft) -> None:
    """Training refuses an input with a feature's name, and a year or a month would only date the training rows."""
    entities = tuple((name, tuple(each.name for each in columns)) for name, columns in draft.entities.items())
    features = {"hour_of_day", "day_of_week", *Recipe(entities=entities, label_delay=0, has_amount=True).positions}
    for profile in survey.free(lambda p: p.name in features or (p.words - PAYMENT) in ({"year"}, {"month"}, {"day"})):
        survey.take(profile)
        draft.ignored[profile.name] = "repeats what the time and history give"


def propose_inputs(survey: Survey, draft: Draft, frauds: Floats | None) -> None:
    if frauds is not None and min(frauds.sum(), len(frauds) - frauds.sum()) < _FEWEST_FRAUDS:
        frauds = None
    in_entities = {profile.name for columns in draft.entities.values() for profile in columns}
    for profile in survey.free():
        is_category = profile.looks == "text" or holds_bins(profile) or _holds_codes(profile)
        cells = survey.rows[profile.name]
        why = _unwanted(profile, cells) or _leak(profile, cells, frauds, is_category)
        if is_category and not why:
            why = _mirrored(survey, draft, profile)
        if not why and profile.name in survey.table.partitions:
            why = "comes from the names of folders, so requests may lack it"
        if not why:
            (draft.categorical if is_category else draft.inputs).append(profile.name)
        elif profile.name not in in_entities:
            draft.ignored[profile.name] = why
    draft.ignored |= dict.fromkeys(survey.unreadable, "cannot be read as text")


def _holds_codes(profile: Profile) -> bool:
    return profile.is_named(_CODES) and len(profile.distinct) > 2 and profile.mostly(r"^\d+$")


def _unwanted(profile: Profile, cells: pl.Series) -> str | None:
    words = profile.words
    if not cells.count():
        return "is empty"
    if profile.identifies_cards:
        return "identifies a card"
    if _comes_afterwards(profile):
        return "is not known when a payment is scored"
    if words & _OF_THE_LABEL and not words & PAST:
        return "may give the label away"
    if kind_of(profile) and len(profile.distinct) >= 10:
        return "looks like an id"
    if _is_personal(profile):
        return "looks personal"
    if dates.holds_dates(profile) or profile.mostly(f"^{dates.CLOCK}$"):
        return "is another time than the payment's"
    if cells.n_unique() == 1:
        return "has one value"
    if profile.looks == "text" and profile.mostly(r"^[\[{]"):
        return "holds lists"
    if profile.looks == "text" and profile.is_named(_FREE_TEXT):
        return "is free text"
    return "looks like an id" if _is_an_id(profile) else None


def _comes_afterwards(profile: Profile) -> bool:
    words = profile.words
    if profile.holds_event_types:
        return True
    if words & PAST or (words & (CUSTOMER | {"kyc"}) and words & _AFTERWARDS == {"status"}):
        return False
    return (
        bool(words & _AFTERWARDS) or words >= {"new", "balance"} or words >= {"auth", "code"} or holds_statuses(profile)
    )


def _is_personal(profile: Profile) -> bool:
    words = profile.words
    if profile.mostly(r"\S@\S", 0) or profile.mostly(IP_ADDRESS):
        return True
    if words & (LATITUDE | LONGITUDE) and profile.looks == "number":
        return True
    if words & _HARMLESS or (profile.looks == "boolean" and not words & _PERSONAL):
        return False
    if "age" in words:
        return words <= {"age", "years", "group", "band"} | (CUSTOMER - {"account", "acct"})
    if words & MERCHANT:
        return bool(words & {"phone", "street", "address"})
    is_a_name = "name" in words and not words & vocabulary("browser os product brand bank issuer plan method wallet")
    return is_a_name or bool(words & (_PERSONAL | _PLACE)) or words in ({"first"}, {"last"}, {"mobile"})


def _is_an_id(profile: Profile) -> bool:
    if profile.long_digits or (profile.looks == "text" and profile.distinct_share > 0.5):
        return True
    named = profile.is_named(TOKEN | vocabulary("id uuid reference ref"))
    # Text with a few values is a category under any name.
    return named and (profile.looks == "number" or len(profile.distinct) >= 10)


def _leak(profile: Profile, cells: pl.Series, frauds: Floats | None, is_category: bool) -> str | None:
    """What training would refuse."""
    if is_category or profile.looks == "boolean":
        return leak_in_category(cells.rank("dense").fill_null(0).cast(pl.Int64).to_numpy(), frauds)
    return leak_in_numbers(as_numbers(without_missing(cells)).to_numpy(), frauds)


def _mirrored(survey: Survey, draft: Draft, profile: Profile) -> str | None:
    """A category with a value for each card or customer would name them in the bundle."""
    for name, (column, *others) in draft.entities.items() if len(profile.distinct) >= 10 else ():
        if not others and mirrors(survey.rows[profile.name], survey.rows[column.name]):
            return f"mirrors the entity {name}"
    return None
