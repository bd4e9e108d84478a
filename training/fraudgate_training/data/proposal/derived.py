"""Proposing fields that are worked out from a payment's columns."""

from itertools import combinations

from fraudgate_training.data.dates import holds_dates
from fraudgate_training.data.names import vocabulary, words_of
from fraudgate_training.data.profiles import EMAIL_ADDRESS, Profile, as_numbers
from fraudgate_training.data.proposal.draft import Draft, quoted
from fraudgate_training.data.proposal.entities import holds_bins, kind_of
from fraudgate_training.data.proposal.survey import Survey
from fraudgate_training.data.proposal.times import Timing, is_sign_up

LATITUDE, LONGITUDE = vocabulary("lat latitude"), vocabulary("lon long lng longitude")
_MOST_PAIRS = 3


def propose_derived(survey: Survey, draft: Draft, timing: Timing | None) -> None:
    if timing:
        _account_age(survey, draft, timing)
    _distances(survey, draft)
    _email_domain(survey, draft)
    _bin(survey, draft)
    _country_mismatches(survey, draft)


def _account_age(survey: Survey, draft: Draft, timing: Timing) -> None:
    # With only a few accounts, their age would be a clock.
    for profile in survey.free(lambda p: is_sign_up(p) and holds_dates(p) and len(p.distinct) >= 10):
        if timing.with_dates_alone().reads(survey.cells(profile)):
            note = "The ledger will then record the sign-up time, though it is under `ignore`."
            name = draft.derive(survey, "account_age_days", f"(payment_time - {quoted(profile)}) / 86400", note)
            survey.take(profile)
            draft.ignored[profile.name] = f"is used through {name}"
            return


def _owner(profile: Profile, measure: frozenset[str]) -> list[str]:
    """The words that say whose place it is."""
    return [word for word in words_of(profile.name) if word not in measure]


def _degrees(survey: Survey, measure: frozenset[str], most: int) -> list[Profile]:
    return survey.free(
        lambda p: (
            p.words & measure and p.looks == "number" and len(p.sample) and (as_numbers(p.sample).abs() <= most).all()
        )
    )


def _distances(survey: Survey, draft: Draft) -> None:
    places = [
        (latitude, longitude)
        for latitude in _degrees(survey, LATITUDE, 90)
        for longitude in _degrees(survey, LONGITUDE, 180)
        if _owner(latitude, LATITUDE) == _owner(longitude, LONGITUDE)
    ]
    for one, other in list(combinations(places, 2))[:_MOST_PAIRS]:
        owners = [word for place in (one, other) for word in _owner(place[0], LATITUDE)[-2:]] if len(places) > 2 else []
        name = "_".join(["distance", *owners, "in_km"])
        note = "The ledger will then record the coordinates, though they are under `ignore`."
        draft.derive(survey, name, f"distance_km({', '.join(map(quoted, [*one, *other]))})", note)


def _email_domain(survey: Survey, draft: Draft) -> None:
    if any(profile.words >= {"email", "domain"} for profile in survey.profiles):
        return
    for profile in [each for each in survey.profiles if each.mostly(EMAIL_ADDRESS) and kind_of(each) == "email"][:1]:
        domains = profile.distinct.str.to_lowercase().str.extract("@(.*)").drop_nulls().n_unique()
        if 1 < domains <= len(profile.distinct) / 2:
            expression = f"lower(split_part({quoted(profile)}, '@', 2))"
            draft.categorical.append(draft.derive(survey, "email_domain", expression))


def _bin(survey: Survey, draft: Draft) -> None:
    if any(map(holds_bins, survey.profiles)):
        return
    for profile in [each for each in survey.profiles if each.holds_card_numbers and each.mostly(r"^\d{6}", 0.99)][:1]:
        # A BIN that few cards share would name a card in the bundle.
        if 1 < profile.distinct.str.head(6).n_unique() <= len(profile.distinct) / 3:
            draft.categorical.append(draft.derive(survey, "card_bin", f"left({quoted(profile)}, 6)"))


def _country_mismatches(survey: Survey, draft: Draft) -> None:
    countries = survey.free(lambda p: "country" in p.words and p.looks == "text")
    pairs = []
    for one, other in combinations(countries, 2):
        same = (survey.rows[one.name].str.to_lowercase() == survey.rows[other.name].str.to_lowercase()).drop_nulls()
        # Columns that seldom agree spell countries differently, such as DE and Germany.
        if 0.2 * len(same) < same.sum() < len(same):
            pairs.append((one, other))
    for pair in pairs[:_MOST_PAIRS]:
        owners = [(_owner(each, vocabulary("country code address details")) or ["own"])[-1] for each in pair]
        name = "_".join(["country_mismatch", *owners])
        draft.derive(survey, name, " <> ".join(f"lower({quoted(each)})" for each in pair))
