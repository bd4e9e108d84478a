"""Proposing the payment's time: its columns, their format and their zone."""

import re
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import polars as pl

from fraudgate_training.data import dates
from fraudgate_training.data.names import BIRTH, CARD, CUSTOMER, DISPUTE, EXPIRY, FRAUD, PAST, PAYMENT, TIME, vocabulary
from fraudgate_training.data.profiles import Profile, as_numbers
from fraudgate_training.data.proposal.draft import Draft, either, names_of, toml
from fraudgate_training.data.proposal.survey import Survey, best
from fraudgate_training.data.proposal.zones import holds_zones, zone_named_by

_SIGN_UP = vocabulary("signup sign signed registered registration reg joined join opened open enrolled onboarded")
_CREATED = vocabulary("created creation create since")
_OTHER_MOMENTS = (BIRTH | DISPUTE | EXPIRY | FRAUD | PAST) | vocabulary(
    "label reported refund refunded settled settlement payout disbursement deposit available arrival updated modified "
    "captured capture shipped shipping ship delivered delivery due last first login issued closed review reviewed "
    "exported loaded change changed"
)
_ABBREVIATION = re.compile(r" ([A-Z]{3,4})$")
_IANA = 'Give its IANA name, such as "Europe/Paris".'
_COUNTERS = vocabulary("time dt step timestamp ts")
_DURATIONS = vocabulary("on spent to taken duration elapsed diff delta response session")


@dataclass(frozen=True)
class Timing:
    """How the payment's time is spelt, which holds for the schema's other times too."""

    formats: list[str | None]
    zone: ZoneInfo

    def with_dates_alone(self) -> "Timing":
        """Expressions and `label_time` also read a date that is spelt as the first part of the payment's time is."""
        return Timing([*self.formats, *(each.partition(" ")[0] for each in self.formats if each)], self.zone)

    def reads(self, cells: pl.Series) -> bool:
        examples = dates.examples_of(cells)
        # A number that was read in another unit would be a wrong time and no error.
        if examples and examples[0].replace(".", "").isdigit():
            return bool(set(dates.formats_of(examples)) & set(self.formats))
        return any(dates.share_read(examples, each, self.zone) == 1 for each in self.formats)


def is_sign_up(profile: Profile) -> bool:
    words = profile.words
    if words & (_OTHER_MOMENTS - {"since"}):
        return False
    return bool(words & _SIGN_UP or (words & CUSTOMER and words & _CREATED and not words & PAYMENT))


def _may_be_the_payments(profile: Profile) -> bool:
    words = profile.words
    of_something_else = words & (CARD | {"device", "email"}) and words & _CREATED
    return not (words & _OTHER_MOMENTS or of_something_else or is_sign_up(profile))


def propose_time(survey: Survey, draft: Draft) -> Timing | None:
    """Returns None if the schema is to have no time."""
    dated = survey.free(dates.holds_dates)
    possible = [profile for profile in dated if _may_be_the_payments(profile) and survey.filled_share(profile) > 0.5]
    found = _likeliest(survey, best(possible, lambda p: survey.filled_share(p) > 0.99))
    parts = dates.date_parts(survey.free(_may_be_the_payments))
    if parts and not found:
        return _propose_parts(survey, draft, parts)
    if not found:
        return _propose_doubtful(survey, draft, dated)
    columns = found[:1]
    if not found[0].mostly(r":|^\d{9}|\d[T ]\d{4}|\d \d\d?\.\d\d", 0.5):
        columns += _clock_for(survey, found[0])
    if len(found) > 1:
        survey.take(*found)
        return _propose(survey, draft, columns, f"Which is the payment's time: {either(found)}? Ignore the other.")
    return _propose(survey, draft, columns)


def _likeliest(survey: Survey, found: list[Profile]) -> list[Profile]:
    found = best(found, lambda p: 2 * bool(p.words & PAYMENT) + bool(p.words & _CREATED or p.words <= TIME))
    if len(found) < 2:
        return found
    # A payment's time is seldom repeated, unlike a customer's, and a file is often in its order.
    most = max(survey.rows[profile.name].n_unique() for profile in found)
    found = [profile for profile in found if 2 * survey.rows[profile.name].n_unique() > most]
    found = best(found, lambda p: _is_in_order(survey.rows[p.name]))
    if len(found) > 1 and all(_is_in_order(survey.rows[profile.name]) for profile in found):
        # Columns that all rise together tell the same time, such as a date and its epoch seconds.
        return best(found, lambda p: p.looks == "text")[:1]
    return found


def _is_in_order(cells: pl.Series) -> bool:
    cells = cells.drop_nulls()
    return cells.is_sorted() or cells.is_sorted(descending=True)


def _clock_for(survey: Survey, date: Profile) -> list[Profile]:
    clocks = survey.free(
        lambda p: (
            _may_be_the_payments(p)
            and (p.mostly(rf"^{dates.CLOCK}( ?[A-Z]{{1,5}}| ?[+-][\d:]+)?$") or _is_a_clock_in_digits(p))
        )
    )
    return best(clocks, lambda p: len(p.words & date.words) - len(p.words - date.words) / 10)[:1]


def _is_a_clock_in_digits(profile: Profile) -> bool:
    return "time" in profile.words and profile.words <= TIME | PAYMENT | {"local"} and profile.mostly(r"^[\d.]{1,8}$")


def _propose_parts(survey: Survey, draft: Draft, parts: dict[str, Profile]) -> Timing:
    columns = list(parts.values())
    if clock := _clock_for(survey, columns[0]):
        return _propose(survey, draft, columns[:3] + clock)
    month = "%m" if parts["%m"].mostly(r"^\d") else "%b" if parts["%m"].mostly(r"^\w{3}$", 1) else "%B"
    return _propose(survey, draft, columns, formats=[" ".join(parts).replace("%m", month)])


def _propose_doubtful(survey: Survey, draft: Draft, dated: list[Profile]) -> Timing | None:
    """For a file in which no column is plainly the payment's time."""
    named = survey.free(
        lambda p: (
            p.words & (_COUNTERS | {"date", "datetime", "created"})
            and not p.words & _DURATIONS
            and _may_be_the_payments(p)
            and len(p.distinct) > 10
            and not p.mostly(rf"^{dates.CLOCK}$")
            and survey.filled_share(p) > 0.9
        )
    )
    named = named or survey.free(lambda p: dates.holds_epoch_times(p) and _is_in_order(survey.rows[p.name]))
    if all(name in survey.table for name in ("Time", "V1", "V28")) and not dated:
        for profile in survey.free(lambda p: p.words == {"time"}):
            survey.take(profile)
            draft.ignored[profile.name] = "counts from the ULB file's first row, which no live caller can know"
        return None
    for profile in named:
        numbers = as_numbers(profile.sample).drop_nulls().to_numpy()
        if profile.looks == "text" or (len(numbers) and numbers.max() - numbers.min() > 2 * 86_400):
            return _propose(survey, draft, [profile], formats=[] if profile.looks == "number" else None)
    if counters := [p for p in named if p.words == {"step"} or _is_in_order(as_numbers(survey.rows[p.name]))]:
        question = f"{either(counters)} counts time, but not as dates or seconds. Convert it and propose again"
    elif dated:
        question = f"Is {either(dated)} the payment's time? If so, name it here and not under `ignore`"
    else:
        return None
    draft.ask("time", f"{question}, or write [] to train without time and history.")
    return None


def _propose(
    survey: Survey, draft: Draft, columns: list[Profile], question: str = "", formats: list[str | None] | None = None
) -> Timing:
    survey.take(*columns)
    examples = _examples(survey, columns)
    named = [word for profile in columns for word in profile.words if len(word) > 2]
    abbreviations = [found[1] for cell in examples if (found := _ABBREVIATION.search(cell))]
    zone = zone_named_by(named) or zone_named_by(abbreviations)
    is_local = (
        not zone and dates.share_read(examples[:20], None, zone=None) == 0 and not dates.holds_epoch_times(columns[0])
    )
    zone_question = ""
    if abbreviations and not zone and not dates.formats_of(examples):
        examples = [_ABBREVIATION.sub("", cell) for cell in examples]
        zone_question = f"Which zone is {abbreviations[0]}? {_IANA}"
    for profile in survey.free(holds_zones)[:1] if is_local else ():
        zone = zone_named_by(survey.cells(profile).drop_nulls().unique().to_list())
        with_zone = _examples(survey, [*columns, profile])
        if formats is None and (zoned := dates.formats_of(with_zone, ZoneInfo(zone or "UTC"))):
            survey.take(profile)
            columns, examples, formats = [*columns, profile], with_zone, zoned
        elif not zone:
            zone_question = f"Which zone does {toml(profile.name)} mean? {_IANA}"
    if formats is None:
        formats = _settled_by_others(survey, dates.formats_of(examples, ZoneInfo(zone or "UTC")))
    if question:
        draft.ask("time", question)
    else:
        draft.set("time", names_of(columns))
    if len(formats) != 1:
        draft.ask("time_format", _format_question(columns, examples, formats))
    elif formats[0]:
        draft.set("time_format", formats[0])
    if zone_question:
        draft.ask("timezone", zone_question)
    else:
        note = "Assumed, as the times carry no offset. Correct it if need be." if is_local and not zone else ""
        draft.set("timezone", zone or "UTC", note or "It also sets the hour of day.")
    return Timing(formats, ZoneInfo(zone or "UTC"))


def _examples(survey: Survey, columns: list[Profile]) -> list[str]:
    return dates.examples_of(survey.whole(columns).select(pl.concat_str(pl.all(), separator=" ")).to_series())


def _settled_by_others(survey: Survey, formats: list[str | None]) -> list[str | None]:
    """One program wrote all of a file's dates, so another column may show which number is the day."""
    for other in survey.free(dates.holds_dates) if len(formats) > 1 else ():
        theirs = dates.formats_of(_examples(survey, [other]))
        if len(theirs) == 1 and theirs[0]:
            formats = [each for each in formats if each and each[:5] == theirs[0][:5]] or formats
    return formats


def _format_question(columns: list[Profile], examples: list[str], formats: list[str | None]) -> str:
    if formats:
        choices = " or ".join(toml(each) for each in formats if each)
        date = next(cell for cell in examples if dates.share_read([cell], formats[0])).split()[0]
        return f"Which number is the day in {toml(date)}? No cell settles it. Write {choices}."
    if columns[0].looks == "number" and len(columns) == 1:
        return (
            f'Does {toml(columns[0].name)} count seconds? Then write "%s". If it counts days or anything else, '
            "save it as ISO 8601 and propose again."
        )
    return (
        f"How is {toml(names_of(columns))} spelt? No one format reads its cells. Give a strptime format, "
        'such as "%d/%m/%Y %H:%M", or save them as ISO 8601 and propose again.'
    )
