"""States as they are saved: each with a checksum, and in about a third of the bytes.

A record has 8 bytes of checksum, which covers its key too, 8 for the state's size, and then the state's numbers. Each
takes one byte if it is a small whole number or repeats the number one or two places before, and nine otherwise.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from fraudgate.arrays import Floats, Ints
from fraudgate.features.history.compiling import borrowing, compiled
from fraudgate.features.history.generation import States, copy
from fraudgate.features.history.keys import index_for, mixed, place_of

Bytes = NDArray[np.uint8]
Words = NDArray[np.uint64]
_AS_LAST, _AS_BEFORE_LAST, _IN_FULL = 253, 254, 255


def pack(states: States) -> tuple[bytes, Ints]:
    """All the records, and where each ends."""
    packed, ends = _pack(states.keys.view(np.uint64), states.spans, states.values, states.values.view(np.uint64))
    return packed.tobytes(), ends


def with_unpacked(states: States, records: Mapping[int, bytes]) -> States | None:
    """`states` with those of the records added. None means that a record is damaged."""
    try:
        packed = np.frombuffer(b"".join(records.values()), np.uint8)
    except TypeError:
        return None
    values, is_sound = _unpack(packed, np.array(list(records), np.int64), *states)
    return States(states.keys, states.spans, values) if is_sound else None


@borrowing
def _checksum(key: np.uint64, words: Words) -> np.uint64:
    total = mixed(key)
    for word in words:
        total = (total << np.uint64(7) | total >> np.uint64(57)) + word
    return mixed(total)


@borrowing
def _write(word: np.uint64, packed: Bytes, at: int) -> int:
    for byte in range(8):
        packed[at + byte] = word >> np.uint64(8 * byte) & np.uint64(255)
    return at + 8


@borrowing
def _read(packed: Bytes, at: int) -> np.uint64:
    word = np.uint64(0)
    for byte in range(8):
        word |= np.uint64(packed[at + byte]) << np.uint64(8 * byte)
    return word


@compiled
def _pack(keys: Words, spans: Ints, values: Floats, words: Words) -> tuple[Bytes, Ints]:
    packed, ends, at = np.empty(9 * len(values) + 16 * len(keys), np.uint8), np.empty(len(keys), np.int64), 0
    for row in range(len(keys)):
        start, end = spans[row, 0], spans[row, 1]
        at = _write(np.uint64(end - start), packed, _write(_checksum(keys[row], words[start:end]), packed, at))
        for each in range(start, end):
            value, tag = values[each], _IN_FULL
            if words[each] == 0 or (0 < value < _AS_LAST and value == int(value)):
                tag = int(value)
            elif each > start and words[each] == words[each - 1]:
                tag = _AS_LAST
            elif each > start + 1 and words[each] == words[each - 2]:
                tag = _AS_BEFORE_LAST
            packed[at] = tag
            at = _write(words[each], packed, at + 1) if tag == _IN_FULL else at + 1
        ends[row] = at
    return packed[:at], ends


@compiled
def _unpack(packed: Bytes, found: Ints, keys: Ints, spans: Ints, before: Floats) -> tuple[Floats, bool]:
    values, used, at = np.empty(len(before) + len(packed)), len(before), 0
    copy(before, values)
    words, index = values.view(np.uint64), index_for(len(keys))
    for row in range(len(keys)):
        place = place_of(index, keys[row])
        index[place, 0], index[place, 1] = keys[row], row
    for key in found:
        if at + 16 > len(packed) or _read(packed, at + 8) > np.uint64(len(packed) - at - 16):
            return values, False
        checksum, size, start = _read(packed, at), int(np.int64(_read(packed, at + 8))), used
        at += 16
        for _ in range(size):
            tag = int(np.int64(packed[at])) if at < len(packed) else _IN_FULL
            if tag == _IN_FULL:
                if at + 9 > len(packed):
                    return values, False
                words[used] = _read(packed, at + 1)
                at += 8
            elif tag < _AS_LAST:
                values[used] = tag
            else:
                words[used] = words[max(used - 1 - (tag - _AS_LAST), 0)]
            at += 1
            used += 1
        if checksum != _checksum(np.uint64(key), words[start:used]):
            return values, False
        place = place_of(index, key)
        if index[place, 0] != key:
            return values, False
        row = index[place, 1]
        spans[row, 0], spans[row, 1] = start, used
    return values[:used], at == len(packed)
