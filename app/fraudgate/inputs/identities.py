"""One spelling for an e-mail address, an IP address or a masked card number."""

import re
from socket import AF_INET, AF_INET6, inet_ntop, inet_pton

_MASK = "*Xx#\u2022\u25cf\u00b7"
_MASKED_CARD = re.compile(rf"(\d{{0,8}})([{_MASK}.]{{2,15}})(\d{{2,4}})")
_CARD_LENGTHS = range(12, 20)
_MAPPED_IPV4 = bytes(10) + b"\xff\xff"


def email(text: str) -> str | None:
    """In lower case. The standard lets a mail server tell the cases apart, but none in common use does."""
    name, _, domain = text.rpartition("@")
    return text.lower() if name and "." in domain and " " not in text else None


def ipv6(text: str) -> str | None:
    """In the short form, or as IPv4 if it only wraps such an address.

    >>> ipv6("2001:0DB8:0:0:0:0:0:0001"), ipv6("::ffff:c000:201"), ipv6("12:30:45")
    ('2001:db8::1', '192.0.2.1', None)
    """
    try:
        packed = inet_pton(AF_INET6, text.removeprefix("[").removesuffix("]"))
    except (OSError, ValueError):
        return None
    return inet_ntop(AF_INET, packed[12:]) if packed.startswith(_MAPPED_IPV4) else inet_ntop(AF_INET6, packed)


def masked_card(text: str) -> str | None:
    """With a star for each hidden digit, and no grouping.

    >>> masked_card("9341 74XX XXXX 6119"), masked_card("12x34")
    ('934174******6119', None)
    """
    found = _MASKED_CARD.fullmatch(text.replace(" ", "").replace("-", ""))
    if found is None:
        return None
    is_last_four = not found[1] and len(found[2]) >= 4 and len(found[3]) == 4
    if not is_last_four and len(found[0]) not in _CARD_LENGTHS:
        return None
    return found[1] + "*" * len(found[2]) + found[3]
