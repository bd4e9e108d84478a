"""Made-up payments of made-up cards and merchants, with several kinds of fraud.

| Pattern | What happens | What shows it |
| --- | --- | --- |
| `takeover` | A stolen card makes large payments at new merchants for a few hours | The card's own habits |
| `card_testing` | Many cards make tiny online payments at one merchant in an hour | Distinct cards at the merchant |
| `bad_merchant` | Most payments at one merchant are fraud for three weeks | Its reported frauds |
| `new_pattern` | From a chosen day, middling gift-card and gaming payments in the app | Nothing, until it is learnt |

Each payment has an outcome. The issuer refuses a few ordinary payments, and many of card testing's and takeovers'.
"""

from datetime import UTC
from pathlib import Path

import numpy as np
import polars as pl

from fraudgate.arrays import Floats, Ints
from fraudgate.errors import DataError
from fraudgate.inputs import values
from fraudgate.inputs.files.writer import writing
from fraudgate.times import DAY

SCHEMA = """\
label = "is_fraud"
id = "transaction_id"
time = "time"
timezone = "UTC"
amount = "amount"
label_delay = "3d"
outcome = "outcome"
categorical = ["category", "channel"]
ignore = ["pattern"]  # Gives the label away.

[entities]
card = "card"
merchant = "merchant"
"""
CATEGORIES = ("grocery", "restaurant", "fuel", "clothing", "pharmacy", "travel", "electronics", "gaming", "gift_cards")
_PRICE_LEVELS = np.array([0.9, 0.7, 1.1, 1.5, 0.5, 3.0, 2.5, 0.5, 0.9])
_CATEGORY_SHARES = np.array([0.24, 0.2, 0.12, 0.12, 0.08, 0.06, 0.07, 0.06, 0.05])
CHANNELS = ("in_store", "online", "app")
IN_STORE, ONLINE, APP = range(3)
_FAVOURITES = 10
_REFUSED_SHARES = {"card_testing": 0.6, "takeover": 0.3}
_USUAL_REFUSED_SHARE = 0.03
_OTHER_OUTCOME_SHARES = {"refunded": 0.015, "reversed": 0.005, "challenge_failed": 0.005}


class _World:
    def __init__(self, days: int, cards: int, merchants: int, seed: int) -> None:
        self.days, self.cards, self.merchants = days, cards, merchants
        self.random = random = np.random.default_rng(seed)
        self.category = random.choice(len(CATEGORIES), merchants, p=_CATEGORY_SHARES)
        self.category[:2] = [CATEGORIES.index("gaming"), CATEGORIES.index("gift_cards")]
        popularity = random.lognormal(0, 0.8, merchants)
        self.popularity = popularity / popularity.sum()
        self.usual_amount = random.lognormal(3.4, 0.5, cards)
        self.card_numbers = 9_000_000_000_000_000 + random.choice(10**15, cards, replace=False)

    def payments(
        self,
        pattern: str,
        seconds: Floats,
        cards: Ints,
        merchants: Ints,
        amounts: Floats,
        channels: Ints,
        abroad: float,
    ) -> pl.DataFrame:
        columns = {
            "second": seconds.astype(np.int64),
            "card": cards,
            "merchant": merchants,
            "amount": np.maximum(amounts, 0.01).round(2),
            "channel": channels,
            "abroad": self.random.random(len(cards)) < abroad,
        }
        return pl.DataFrame(columns).with_columns(pattern=pl.lit(pattern))

    def episodes(self, per_card_day: float, sizes: tuple[int, int], first_day: int = 0) -> tuple[Ints, Floats]:
        """For each payment of some bursts of fraud: which burst, and when that began."""
        count = self.random.poisson(per_card_day * self.cards * max(self.days - first_day, 0))
        episode = np.repeat(np.arange(count), self.random.integers(*sizes, count))
        return episode, (first_day + self.random.random(count) * (self.days - first_day))[episode] * DAY

    def ordinary(self) -> pl.DataFrame:
        random = self.random
        cards = np.repeat(np.arange(self.cards), random.poisson(random.gamma(4, 0.4, self.cards) * self.days))
        size = len(cards)
        favourites = random.choice(self.merchants, (self.cards, _FAVOURITES), p=self.popularity)
        merchants = np.where(
            random.random(size) < 0.85,
            favourites[cards, random.integers(_FAVOURITES, size=size)],
            random.choice(self.merchants, size, p=self.popularity),
        )
        seconds = random.integers(self.days, size=size) * DAY + random.normal(14 * 3600, 4 * 3600, size) % DAY
        amounts = self.usual_amount[cards] * _PRICE_LEVELS[self.category[merchants]] * random.lognormal(0, 0.5, size)
        remote = self.category[merchants] >= CATEGORIES.index("travel")
        draw = random.random(size)
        channels = np.where(draw < np.where(remote, 0.3, 0.85), IN_STORE, np.where(draw < 0.96, ONLINE, APP))
        return self.payments("", seconds, cards, merchants, amounts, channels, 0.04)

    def takeovers(self) -> pl.DataFrame:
        random = self.random
        episode, began = self.episodes(1.1e-3, (3, 9))
        size = len(episode)
        cards = random.integers(self.cards, size=size)[episode]
        amounts = self.usual_amount[cards] * random.lognormal(1.7, 0.5, size)
        merchants = random.integers(self.merchants, size=size)
        channels = random.choice([IN_STORE, ONLINE, ONLINE], size)
        seconds = began + random.exponential(7200, size)
        return self.payments("takeover", seconds, cards, merchants, amounts, channels, 0.4)

    def card_testing(self) -> pl.DataFrame:
        random = self.random
        episode, began = self.episodes(2e-4, (10, 30))
        size = len(episode)
        cards = random.integers(self.cards, size=size)
        merchants = random.integers(self.merchants, size=size)[episode]
        seconds, amounts = began + random.random(size) * 3000, random.lognormal(1, 0.8, size)
        return self.payments("card_testing", seconds, cards, merchants, amounts, np.full(size, ONLINE), 0.2)

    def with_bad_merchants(self, ordinary: pl.DataFrame) -> pl.DataFrame:
        random = self.random
        turns_bad = random.random(self.merchants) < 1.5e-4 * self.days
        since = np.where(turns_bad, random.random(self.merchants) * self.days * DAY, np.inf)
        age = ordinary["second"].to_numpy() - since[ordinary["merchant"].to_numpy()]
        bad = (age >= 0) & (age < 21 * DAY) & (random.random(len(age)) < 0.95)
        return ordinary.with_columns(pattern=pl.when(pl.Series(bad)).then(pl.lit("bad_merchant")).otherwise("pattern"))

    def new_pattern(self, first_day: int) -> pl.DataFrame:
        random = self.random
        episode, began = self.episodes(8e-3, (1, 3), first_day)
        size = len(episode)
        merchants = random.choice((self.category >= CATEGORIES.index("gaming")).nonzero()[0], size)
        cards = random.integers(self.cards, size=size)[episode]
        seconds = began + random.exponential(20_000, size)
        amounts = random.uniform(40, 60, size)
        return self.payments("new_pattern", seconds, cards, merchants, amounts, np.full(size, APP), 0.04)


def _with_outcomes(payments: pl.DataFrame, seed: int) -> pl.DataFrame:
    """These have a generator of their own, so that the other columns do not depend on them."""
    draw = pl.Series(np.random.default_rng([seed, 1]).random(payments.height))
    bound = pl.col("pattern").replace_strict(_REFUSED_SHARES, default=_USUAL_REFUSED_SHARE)
    choices = [pl.when(bound > draw).then(pl.lit("refused"))]
    for name, share in _OTHER_OUTCOME_SHARES.items():
        bound += share
        choices.append(pl.when(bound > draw).then(pl.lit(name)))
    return payments.with_columns(outcome=pl.coalesce(*choices, pl.lit("authorized")))


def simulate(
    *,
    days: int = 60,
    cards: int = 1000,
    merchants: int | None = None,
    start: str = "2025-01-01",
    new_pattern_day: int | None = None,
    seed: int = 0,
) -> pl.DataFrame:
    """Payments in time order. With one seed, `new_pattern_day` adds payments and changes no other but its id."""
    try:
        first_second = int(values.instant(start, zone=UTC))
    except ValueError:
        raise DataError("--start must be an ISO 8601 date, such as 2025-01-01.") from None
    world = _World(days, cards, merchants or max(cards // 3, 5), seed)
    parts = [world.with_bad_merchants(world.ordinary()), world.takeovers(), world.card_testing()]
    if new_pattern_day is not None:
        parts.append(world.new_pattern(new_pattern_day))
    made = _with_outcomes(pl.concat(parts), seed)
    made = made.filter(pl.col("second") < days * DAY).sort("second", maintain_order=True)
    return made.select(
        transaction_id=pl.format("t{}", pl.int_range(1, pl.len() + 1)),
        time=pl.from_epoch(pl.col("second") + first_second).dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        card=pl.Series(world.card_numbers).cast(pl.String).gather(made["card"]),
        merchant=pl.format("m{}", pl.col("merchant")),
        category=pl.Series(CATEGORIES).gather(world.category[made["merchant"].to_numpy()]),
        channel=pl.Series(CHANNELS).gather(made["channel"]),
        amount="amount",
        abroad="abroad",
        is_fraud=(pl.col("pattern") != "").cast(pl.Int8),
        pattern=pl.when(pl.col("pattern") != "").then("pattern"),
        outcome="outcome",
    )


def write(payments: pl.DataFrame, out: Path, schema: Path) -> None:
    if schema.exists() and schema.read_bytes() != SCHEMA.encode():
        raise DataError(f"{schema} exists and would be lost. Name another file with --schema.")
    with writing(out, payments.schema) as append:
        append(payments)
        schema.write_text(SCHEMA, encoding="utf-8")
