"""Proposing the amount, and its currency and units."""

import iso4217

from fraudgate.inputs.files.amounts import currency_signs
from fraudgate_training.data.currencies import CODES, currencies_in, holds_currencies
from fraudgate_training.data.dates import holds_dates
from fraudgate_training.data.names import DISPUTE, FRAUD, ID, PAST, PAYMENT, vocabulary
from fraudgate_training.data.profiles import Profile, as_numbers
from fraudgate_training.data.proposal.draft import QUESTION, Draft, Value, either, quoted, toml
from fraudgate_training.data.proposal.survey import Survey, best

_RANKS = {
    **dict.fromkeys(vocabulary("amount amt betrag montant monto importe valor importo bedrag"), 4),
    **dict.fromkeys(vocabulary("total collected"), 3),
    **dict.fromkeys(vocabulary("gross"), 2),
    **dict.fromkeys(vocabulary("value price sum cost"), 1),
}
_OTHER_SUMS = (DISPUTE | FRAUD | PAST | ID) | vocabulary(
    "fee fees refund refunds refunded tax vat tip discount discounts balance limit shipping max min last items "
    "quantity qty orders transactions ratio std commission interchange cashback surcharge score days"
)
_LATER_SUMS = vocabulary("net captured capturable settlement settled converted payout received payable")
_MINOR = vocabulary("cents cent minor pence")
_NEUTRAL = PAYMENT | _MINOR | vocabulary("money authorized authorised requested data object units in")
_IN_MAJOR_UNITS = r"[.,]\d*[1-9]|[.,]00\b|\p{Sc}"
"""A lone ".0" is left out, as it is how many programs save a whole number."""
_SMALL_CHANGE = 300
_UNITS_QUESTION = "Every amount is whole: does 1050 mean 10.50 (true) or 1,050 (false)?"


def _rank(profile: Profile) -> float:
    words = profile.words
    if words & _OTHER_SUMS or holds_currencies(profile) or holds_dates(profile) or not profile.mostly(r"\d", 0.5):
        return 0
    has_signs = profile.looks == "number" and currency_signs(profile.sample).count() > 0
    rank = max((_RANKS.get(word, 0) for word in words), default=0) or 0.9 * has_signs
    if not rank or profile.mostly(r"^[01]$", 1):
        return 0
    others = words - _NEUTRAL - _RANKS.keys()
    rank += 0.2 * bool(words & PAYMENT) - min(len(others), 4) / 10
    return rank / 10 if words & _LATER_SUMS else rank


def propose_amount(survey: Survey, draft: Draft) -> None:
    sums = survey.free(lambda p: _rank(p) > 0) or survey.free(lambda p: _rank(p) > 0, in_lists=True)
    found = best(best(sums, lambda p: survey.filled_share(p) > 0.9), _rank)
    if not found:
        if priced := survey.free(_looks_like_prices, in_lists=True):
            draft.ask("amount", f"Is {either(priced[:5])} the amount? Name it, or remove this line.")
            _propose_currency(survey, draft, priced[0], [])
        else:
            draft.ask("amount", "Which column is the amount? Name it, or remove this line if there is none.")
        return
    amount = found[0]
    rivals = [other for other in found[1:] if not survey.rows[other.name].equals(survey.rows[amount.name])]
    survey.take(amount, *rivals)
    if rivals:
        draft.ask("amount", f"Which is the payment's amount: {either([amount, *rivals])}?")
    elif amount.looks != "number":
        draft.ask("amount", f"{toml(amount.name)} does not read as numbers. Correct its cells and name it here.")
    elif _has_siblings(survey, amount):
        question = f"Is {toml(amount.name)} the whole amount? Some lists have more elements. Name it, or derive a sum."
        draft.ask("amount", question)
    elif amount.words & _MINOR and not survey.free(holds_currencies, in_lists=True):
        draft.set(
            "amount", draft.derive(survey, "whole_amount", f"{quoted(amount)} / 100", "Costs are in whole units.")
        )
        draft.ignored[amount.name] = "gives the amount"
    else:
        draft.set("amount", amount.name)
    _propose_currency(survey, draft, amount, sums)


def _has_siblings(survey: Survey, amount: Profile) -> bool:
    """Whether it is in a list's first element, and some list has it in a second."""
    table = survey.table
    if (start := table.list_of(amount.name)) is None:
        return False
    second = f"{start}.1{amount.name.removeprefix(f'{start}.0')}"
    return second in table and any(chunk[second].count() for chunk in table.chunks([second]))


def _looks_like_prices(profile: Profile) -> bool:
    fits = profile.looks == "number" and not profile.words & _OTHER_SUMS
    return fits and profile.mostly(r"^\d+([.,]\d\d?)?$", 0.99) and profile.mostly(r"[.,]\d\d$", 0.3)


def _may_be_in_minor_units(survey: Survey, amount: Profile) -> bool:
    """Not if a cell has a fraction or a currency sign, or if most payments would then be of small change."""
    cells = survey.rows[amount.name]
    is_large = as_numbers(cells).abs() >= _SMALL_CHANGE
    return not cells.str.contains(_IN_MAJOR_UNITS).any() and is_large.sum() > is_large.count() / 4


def _propose_currency(survey: Survey, draft: Draft, amount: Profile, sums: list[Profile]) -> None:
    found = survey.free(holds_currencies, in_lists=True)
    if not found:
        if not amount.words & _MINOR and _may_be_in_minor_units(survey, amount):
            question = f"Which currency is it, such as EUR? {_UNITS_QUESTION}"
            draft.ask("currency", question, {"code": QUESTION, "minor_units": QUESTION})
        return
    column = best(found, lambda p: len(p.words & amount.words) - len(p.words - amount.words - PAYMENT) / 10)[0]
    codes = currencies_in(survey.cells(column))
    if any(word.upper() in {*codes, "USD", "EUR"} for word in amount.words):
        draft.set("trusted", [each.name for each in found], "The amount's name says that it is in one currency.")
        return
    survey.take(column)
    currency: dict[str, Value] = {"column": column.name}
    known = [code for code in codes if code in CODES]
    currency["code"] = known[0] if known else QUESTION
    questions = [] if known else ["Its cells are not ISO 4217's codes: convert them and propose again."]
    if amount.words & _MINOR:
        currency["minor_units"] = True
    elif _may_be_in_minor_units(survey, amount) and any(iso4217.Currency(code).exponent for code in known):
        currency["minor_units"] = QUESTION
        questions.append(_UNITS_QUESTION)
    # A code that ISO 4217 lacks, such as BTC, needs a rate too. Any other cell is not printed.
    others = [code for code in codes if code.isalpha() and len(code) <= 5 and code != currency["code"]]
    if known and others:
        currency["rates"] = dict.fromkeys(others, QUESTION)
        questions.append(f"What is one whole unit of each currency worth in {known[0]}?")
        for other in survey.free(lambda p: p.name in {each.name for each in sums}):
            survey.take(other)
            draft.ignored[other.name] = "is a sum of money that would not be converted"
    if questions:
        draft.ask("currency", " ".join(questions), currency)
    else:
        draft.set("currency", currency)
