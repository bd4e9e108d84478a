"""Finding the time zone that a file's cells or a column's name give."""

from functools import cache
from zoneinfo import available_timezones

from fraudgate.inputs.values import folded
from fraudgate_training.data.names import CUSTOMER, vocabulary
from fraudgate_training.data.profiles import Profile

_SPELLINGS = {
    "UTC": "utc gmt z",
    "America/Los_Angeles": "pst pdt pacific_time_(us_&_canada)",
    "America/Denver": "mst mdt mountain_time_(us_&_canada)",
    "America/Chicago": "cdt central_time_(us_&_canada)",
    "America/New_York": "est edt eastern_time_(us_&_canada)",
    "Europe/London": "bst london",
    "Europe/Berlin": "cet cest",
    "Europe/Athens": "eet eest",
    "Asia/Tokyo": "jst tokyo",
    "Australia/Sydney": "aest aedt sydney",
}
"""CST and IST are left out, since each is the name of several zones."""


@cache
def _zones() -> dict[str, str]:
    spelt = {spelling: zone for zone, spellings in _SPELLINGS.items() for spelling in spellings.split()}
    return {folded(zone): zone for zone in available_timezones() if "/" in zone} | spelt


def zone_named_by(texts: list[str]) -> str | None:
    """The zone, if the texts name exactly one.

    >>> zone_named_by(["PST", "PDT"]), zone_named_by(["CST", "CDT"]), zone_named_by(["CST"])
    ('America/Los_Angeles', 'America/Chicago', None)
    """
    zones = {_zones().get(folded(text)) for text in texts} - {None}
    # Beside its summer time, GMT is Britain's zone.
    zones -= {"UTC"} if "Europe/London" in zones else set()
    return zones.pop() if len(zones) == 1 else None


def holds_zones(profile: Profile) -> bool:
    """The zone of a customer's browser says nothing about how the file spells times."""
    if profile.words & (CUSTOMER | vocabulary("browser device ip billing shipping")) or not len(profile.sample):
        return False
    named = "tz" in profile.words or profile.words >= {"time", "zone"} or profile.words >= {"utc", "offset"}
    return named or (profile.words == {"zone"} and zone_named_by(profile.distinct.to_list()) is not None)
