"""Recognising card numbers in text that should have none, such as an id or a category."""

import re
from collections.abc import Iterator
from typing import NamedTuple

FEWEST_DIGITS = 13

# A quick first test: with digits turned to zeros and punctuation dropped, a card number is 13 or more zeros.
_TO_ZEROS = (
    bytes.maketrans(b"123456789", b"000000000"),
    bytes(each for each in range(256) if not bytes([each]).isalnum()),
)
# A UUID or a hash is skipped, since its digits are random.
_GROUPS = re.compile(
    r"(?P<random>(?<![0-9a-f])(?:(?=[0-9]{0,12}[a-f])[0-9a-f]{32}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}))"
    r"|[0-9]+(?:[\s._/-]{1,3}[0-9]+)*",
    re.IGNORECASE,
)
_DIGITS = re.compile(r"[0-9]+")
# No card number starts with 1 or 20, as epoch times and dates do.
_ANY_ISSUER = re.compile(r"(?:2[1-9]|[3-9][0-9])[0-9]{11,17}")
_MAJOR_SCHEME = re.compile(r"3[47][0-9]{13}|3[068][0-9]{12}|(?:2[2-7]|35|5[0-8])[0-9]{14}|[46][0-9]{15}(?:[0-9]{3})?")
_DOUBLED = str.maketrans("0123456789", "0246813579")


class Found(NamedTuple):
    start: int
    end: int
    digits: str
    stands_alone: bool = True
    """False for the start or the end of a longer number."""

    @property
    def is_of_a_major_scheme(self) -> bool:
        return _MAJOR_SCHEME.fullmatch(self.digits) is not None


def passes_luhn(digits: str) -> bool:
    return sum(map(int, digits[::-2] + digits[-2::-2].translate(_DOUBLED))) % 10 == 0


def is_card_number(digits: str) -> bool:
    """About one in ten other numbers of 13 to 19 digits passes this test by chance."""
    return _ANY_ISSUER.fullmatch(digits) is not None and passes_luhn(digits)


def may_be_in(text: str) -> bool:
    return b"0000000000000" in text.encode(errors="replace").translate(*_TO_ZEROS)


def find(text: str) -> list[Found]:
    """Find possible card numbers, written whole or in groups, from left to right.

    >>> [found.digits for found in find("2025-4111 1111 1111 1111-01, 4111111111111112")]
    ['4111111111111111']
    """
    if not may_be_in(text):
        return []
    found: list[Found] = []
    for groups in _GROUPS.finditer(text):
        for each in () if groups["random"] else _among(list(_DIGITS.finditer(text, *groups.span()))):
            if found and each.start < found[-1].end:
                # Overlapping matches are merged into one span, which keeps the digits of the likelier match.
                last = found.pop()
                likelier = each if each.is_of_a_major_scheme and not last.is_of_a_major_scheme else last
                each = Found(min(last.start, each.start), max(last.end, each.end), *likelier[2:])
            found.append(each)
    return found


def _among(groups: list[re.Match[str]]) -> Iterator[Found]:
    for first, group in enumerate(groups):
        start, end, digits = *group.span(), group[0]
        if is_card_number(digits):
            yield Found(start, end, digits)
        if len(digits) > 16:
            # A card number with a time, a sequence number or padding joined to it.
            parts = [(start, start + 16), (start, start + 15), (end - 16, end), (end - 15, end)]
            ends = [Found(left, right, group.string[left:right], False) for left, right in parts]
            yield from (each for each in ends if each.is_of_a_major_scheme and passes_luhn(each.digits))
        elif len(digits) == 4:
            for following in groups[first + 1 : first + 5]:
                digits += following[0]
                if is_card_number(digits):
                    yield Found(start, following.end(), digits)
                if not 3 <= len(following[0]) <= 6:
                    break
