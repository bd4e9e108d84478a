"""A cursor against the plain set of the numbers that it has read."""

from hypothesis import given
from hypothesis import strategies as st

from fraudgate.ledger.history.position import Cursor

NUMBERS = range(1, 41)
reads = st.lists(st.sets(st.sampled_from(NUMBERS), min_size=1, max_size=6), max_size=8)


def unread(cursor):
    return {seq for first, last in cursor.unread(len(NUMBERS)) for seq in range(first, last + 1)} & set(NUMBERS)


def having_read(batches):
    cursor, read = Cursor(), set()
    for number, batch in enumerate(batches):
        if new := batch - read:
            cursor, read = cursor.with_own(list(new)) if number % 2 else cursor.after(sorted(new)), read | new
    return cursor, read


@given(reads, st.sampled_from(NUMBERS))
def test_a_cursor_asks_for_just_the_numbers_that_it_has_not_read(batches, final):
    cursor, read = having_read(batches)
    assert unread(cursor) == set(NUMBERS) - read
    assert unread(cursor.after([], last=final, final=final)) == {seq for seq in set(NUMBERS) - read if seq > final}


@given(reads, reads, st.booleans())
def test_one_cursor_is_within_another_if_its_rows_are(first, second, extends):
    (one, its_rows), (other, other_rows) = having_read(first), having_read(first * extends + second)
    assert one.is_within(other) == (its_rows <= other_rows)
