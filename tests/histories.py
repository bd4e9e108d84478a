"""Made-up payments of cards at shops, and the kernel's features for them."""

import math

import numpy as np

from fraudgate.features.history import counting
from fraudgate.features.history.counting import Events
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.payments import Texts

HOUR, DAY = 3600, 86_400
START = 20_000 * DAY
RECIPE = Recipe(entities=(("card", ("card",)), ("shop", ("shop",))), label_delay=7 * DAY, has_amount=True)
NAMES = [feature.name for feature in RECIPE.features]


def payment(second, card="c", shop="s", amount=10.0, fraud=0, reported=math.nan):
    return card, shop, START + second, amount, 1, fraud, START + reported


def events(payments):
    cards, shops, *table = zip(*payments, strict=True)
    return Events(np.array(table, float).T.copy(), {"card": Texts.of(cards), "shop": Texts.of(shops)})


def named(matrix):
    return [dict(zip(NAMES, row.tolist(), strict=True)) for row in matrix]


def offline(payments):
    return named(counting.replay(RECIPE, events(payments)))


class Memory(dict):
    def apply(self, keys, change):
        self.update(zip(keys, change([self.get(key, b"") for key in keys])[0], strict=True))

    def live(self, payments, **options):
        return named(counting.advance(RECIPE, events(payments)._replace(**options), self.apply))
