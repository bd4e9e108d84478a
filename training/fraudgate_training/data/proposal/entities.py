"""Proposing the payment's id, and the entities that get a history."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import polars as pl

from fraudgate.inputs import values
from fraudgate.inputs.schema import DEFAULT_ID, MOST_ENTITIES
from fraudgate_training.data import payers
from fraudgate_training.data.dates import holds_dates
from fraudgate_training.data.names import BUSINESS, ENTITY_KINDS, EXPIRY, ID, MERCHANT, PAYMENT, vocabulary, words_of
from fraudgate_training.data.profiles import EMAIL_ADDRESS, Profile
from fraudgate_training.data.proposal.draft import Draft, either
from fraudgate_training.data.proposal.survey import Survey

IP_ADDRESS = r"^(\d{1,3}(\.\d{1,3}){3}|[0-9a-fA-F]{0,4}(:[0-9a-fA-F]{0,4}){3,7}[\d.]*|[0-9a-fA-F:]*::[0-9a-fA-F:.]*)$"

_ADDRESS = vocabulary("address addr")
_ENVELOPES = vocabulary("data object payload event")
_PAYMENT_ABROAD = vocabulary(
    "transaktion transaktions zahlung zahlungs transaccion transazione transactie paiement pago"
)
_FEWEST_VALUES = 10
"""A column with fewer is better as a category, unless it plainly holds payers."""
_LEAST_REPEATED_SHARE = 0.005


def propose_id(survey: Survey, draft: Draft) -> None:
    def is_unique(profile: Profile) -> bool:
        cells = survey.cells(profile)
        return cells.drop_nulls().n_unique() == cells.count() > 0.9 * len(cells)

    ids = survey.free(lambda p: p.words & (ID - {"token", "fingerprint", "index", "masked"}))
    ids = [profile for profile in ids if not profile.holds_card_numbers]
    named = [profile for profile in ids if profile.words <= ID | PAYMENT | _PAYMENT_ABROAD | _ENVELOPES]
    named.sort(key=lambda p: (values.folded(p.name) != DEFAULT_ID, bool(p.words & {"order", "event", "auth"})))
    if found := next(filter(is_unique, named), None):
        survey.take(found)
        draft.set("id", found.name)
    elif others := [p for p in ids if p.distinct_share == 1 and not (kind_of(p) or p.is_a_measure) and is_unique(p)]:
        draft.ask("id", f"Is {either(others[:5])} the payment's id? Name it, or remove this line.")


def _kind_by_name(profile: Profile) -> str | None:
    words = [word for word in words_of(profile.name) if word not in ID | _ADDRESS]
    if words == ["ip"] and profile.looks == "number":  # Some data sets save an address as a number, with a fraction.
        return "ip"
    # Two or three letters are a country or an airport.
    if not words or profile.is_a_measure or profile.mostly(r"^[A-Za-z]{2,3}$"):
        return None
    if words[-1] in ("name", "account", "code") and BUSINESS.intersection(words[-2:-1]):
        words.pop()
    kind = next((kind for kind, subjects in ENTITY_KINDS.items() if words[-1] in subjects), None)
    is_a_street = kind not in ("email", "ip") and profile.words & _ADDRESS
    is_an_order = kind == "merchant" and profile.words & {"reference", "ref"}
    is_a_model = kind in ("card", "device") and not profile.words & ID and profile.mostly(" ", 0.2)
    return None if is_a_street or is_an_order or is_a_model else kind


def kind_of(profile: Profile) -> str | None:
    if holds_dates(profile) or profile.holds_last_digits or holds_bins(profile):
        return None
    named = _kind_by_name(profile)
    if profile.holds_masked_card_numbers or profile.holds_card_tokens:
        return "card"
    # Other long numbers, such as a phone's IMEI, pass the Luhn check too.
    if profile.holds_whole_card_numbers and (named is None or profile.words & {"account", "acct"}):
        return "card"
    if profile.mostly(EMAIL_ADDRESS):
        return None if profile.words & (MERCHANT | {"to", "staff", "agent"}) else "email"
    return "ip" if profile.mostly(IP_ADDRESS) and not profile.words & {"version", "server"} else named


def propose_entities(survey: Survey, draft: Draft) -> None:
    found: dict[str, list[Profile]] = {kind: [] for kind in ENTITY_KINDS}
    for profile in survey.free():
        if kind := kind_of(profile):
            found[kind].append(profile)
    survey.whole([profile for profiles in found.values() for profile in profiles])  # One pass reads them all.
    chosen: dict[str, pl.Series] = {}
    for kind in ENTITY_KINDS:
        for columns in _choices(survey, kind, found):
            keys = _keys(survey, columns)
            if why := _unfit(kind, columns, keys, chosen):
                if len(columns) == 1 and keys.n_unique() >= _FEWEST_VALUES:
                    draft.ignored[columns[0].name] = why
            elif kind not in chosen and len(chosen) < MOST_ENTITIES:
                draft.entities[kind], chosen[kind] = columns, keys
    for profile in (profile for columns in draft.entities.values() for profile in columns):
        draft.ignored.pop(profile.name, None)
        if not holds_bins(profile):  # It is a category as well.
            survey.take(profile)
    survey.take(*survey.free(lambda p: p.name in draft.ignored))
    _propose_payers(draft, chosen)


def _propose_payers(draft: Draft, chosen: dict[str, pl.Series]) -> None:
    entities = {
        kind: payers.Owners(
            kind if kind in payers.KINDS else None,
            [profile.name for profile in draft.entities[kind]],
            keys.rank("dense").cast(pl.Int64).fill_null(-1).to_numpy(),
        )
        for kind, keys in chosen.items()
    }
    if found := payers.payers_among(entities, None):
        draft.set("payers", found, "The entities that stand for one payer. Each gets guards: see docs/guards.md.")


def holds_bins(profile: Profile) -> bool:
    named = profile.words & {"bin", "iin"} or profile.words >= {"first", "6"} or profile.words >= {"first", "six"}
    return bool(named) and profile.mostly(r"^\d{6,8}(\.0)?$")


def _choices(survey: Survey, kind: str, found: dict[str, list[Profile]]) -> Iterator[list[Profile]]:
    """The columns that could be this entity, the best first."""
    owners = found.get({"card": "customer", "terminal": "merchant"}.get(kind, ""), [])[:1]

    def preference(profile: Profile) -> tuple[bool, ...]:
        exact = profile.holds_whole_card_numbers or bool(profile.words & {"fingerprint", "unique"})
        return survey.filled_share(profile) < 0.5, not exact, not profile.holds_card_numbers, not profile.words & ID

    for profile in sorted(found[kind], key=preference):
        # Small numbers count each owner's cards or terminals, and mean nothing without the owner.
        is_index = profile.mostly(r"^\d$", 0.8) and profile.mostly(r"^\d\d?$", 1)
        yield [*owners, profile] if is_index else [profile]
    if kind == "card":
        for digits in survey.free(lambda p: p.holds_last_digits)[:1]:

            def filled(fits: Callable[[Profile], object], digits: Profile = digits) -> list[Profile]:
                return survey.free(lambda p: fits(p) and survey.filled_share(p) >= 0.95 * survey.filled_share(digits))

            # Four digits alone are shared by many cards.
            others = filled(holds_bins)[:1] + filled(lambda p: p.words & EXPIRY)[:2]
            if others := others or filled(lambda p: any(p is owner for owner in owners)):
                yield [*others, digits]


def _keys(survey: Survey, columns: list[Profile]) -> pl.Series:
    """Each row's value as history would see it, so that two spellings of an address are one."""
    cells = survey.whole(columns).select(pl.concat_str(pl.all(), separator="\0")).to_series()
    if not (columns[0].mostly(EMAIL_ADDRESS) or columns[0].mostly(IP_ADDRESS) or columns[0].holds_masked_card_numbers):
        return cells
    keys = {}
    for cell in cells.drop_nulls().unique():
        with suppress(ValueError):
            keys[cell] = values.key(cell)
    return cells.replace_strict(keys, default=None, return_dtype=pl.String)


def _unfit(kind: str, columns: list[Profile], keys: pl.Series, chosen: dict[str, pl.Series]) -> str | None:
    distinct = keys.drop_nulls().n_unique()
    is_plain = (
        len(columns) > 1 or columns[0].words & ID or columns[0].identifies_cards or columns[0].mostly(EMAIL_ADDRESS)
    )
    if distinct < (2 if kind in payers.KINDS and is_plain else _FEWEST_VALUES):
        return "has too few values for an entity"
    if keys.count() - distinct <= _LEAST_REPEATED_SHARE * keys.count():
        return "is different in almost every row, so it has no history"
    return next((f"mirrors the entity {name}" for name, other in chosen.items() if mirrors(keys, other)), None)


def mirrors(one: pl.Series, other: pl.Series) -> bool:
    """Whether `one` tells nothing more than `other`. The test is exact, as the few exceptions may be the frauds."""
    pairs = pl.DataFrame({"one": one, "other": other}).drop_nulls("one").unique()
    return not pairs["other"].has_nulls() and pairs["one"].n_unique() == pairs["other"].n_unique() == pairs.height
