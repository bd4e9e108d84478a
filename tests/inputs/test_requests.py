"""A transaction is checked at once or field by field, and both ways must agree."""

import json

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fraudgate.errors import InvalidTransaction
from fraudgate.inputs.requests import Validator
from fraudgate.inputs.schema import Field, Schema


def validator(prefix):
    fields = [
        Field(name=f"{prefix}shop", kind="category", required=False),
        Field(name=f"{prefix}amount", kind="number", signed=False),
        Field(name=f"{prefix}card", kind="entity"),
        Field(name=f"{prefix}risk", kind="number", required=False),
        Field(name=f"{prefix}online", kind="boolean", required=False),
    ]
    return Validator(Schema(label="fraud", fields=fields))


def stored(checker, transaction, hide=None):
    """As the ledger would keep it, or the problems."""
    try:
        _, inputs, _ = checker.read(transaction)
    except InvalidTransaction as error:
        return dict(error.problems)
    payments = checker.payments([inputs], [None]).hidden(hide)
    return msgspec.msgpack.decode(msgspec.msgpack.encode(checker.recorded([inputs], payments)[0]))


ANYTHING = st.one_of(
    st.floats(0, 1e6), st.floats(), st.integers(), st.none(), st.booleans(), st.text(max_size=3), st.just([1])
)


@settings(max_examples=300)
@given(st.fixed_dictionaries({}, optional=dict.fromkeys(["shop", "amount", "card", "risk", "online", "x"], ANYTHING)))
def test_names_with_quotes_and_backslashes_are_read_as_plain_ones_are(transaction):
    transaction = {"amount": 5, "card": "c"} | transaction
    awkward = stored(validator('"\\'), {f'"\\{name}': value for name, value in transaction.items()})
    assert awkward == {f'"\\{name}': value for name, value in stored(validator(""), transaction).items()}


def test_every_problem_is_named_at_once():
    assert stored(validator(""), {"amount": -1, "risk": "7", "online": "perhaps"}) == {
        "amount": "must not be negative: the training data had no negative amounts",
        "risk": "must be a number",
        "online": "must be true or false (or yes, no, 1, 0, fraud or legit)",
        "card": "is required",
    }


@pytest.mark.parametrize("amount", [5, 5.0, np.float32(5), np.int64(5)])
def test_an_entity_is_hidden_once_and_the_rest_is_kept_as_read(amount):
    hide = {"card": lambda card: f"hash of {card}"}
    kept = stored(validator(""), {"amount": amount, "card": 41, "shop": " Cafe ", "other": 1}, hide)
    assert json.dumps(kept, sort_keys=True) == (
        '{"amount": 5.0, "card": "hash of 41", "online": null, "risk": null, "shop": "cafe"}'
    )
