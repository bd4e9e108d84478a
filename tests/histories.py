"""Made-up payments of cards at shops, and the kernel's features for them."""

import math
import time

import numpy as np

from fraudgate.features.history import counting
from fraudgate.features.history.counting import Updates
from fraudgate.features.history.generation import States
from fraudgate.features.history.keys import keys_of
from fraudgate.features.history.packing import pack, with_unpacked
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.payments import Texts

HOUR, DAY = 3600, 86_400
START = 20_000 * DAY
RECIPE = Recipe(entities=(("card", ("card",)), ("shop", ("shop",))), label_delay=7 * DAY, has_amount=True)
NAMES = [feature.name for feature in RECIPE.features]


def payment(second, card="c", shop="s", amount=10.0, fraud=0, reported=math.nan, events=0):
    return card, shop, START + second, amount, 1, fraud, START + reported, events


def updates(payments, arrived=None):
    cards, shops, *table = zip(*payments, strict=True)
    table.append(np.broadcast_to(time.time() if arrived is None else arrived, len(cards)))
    return Updates(np.array(table, float).T.copy(), {"card": Texts.of(cards), "shop": Texts.of(shops)})


def named(matrix):
    return [dict(zip(NAMES, row.tolist(), strict=True)) for row in matrix]


def offline(payments):
    return named(counting.replay(RECIPE, updates(payments), len(NAMES)))


class Memory(dict):
    """Packed states by key, so that each goes through its saved form between any two calls."""

    def advance(self, given, clock=math.inf, describe=True):
        keys, slots = keys_of(RECIPE, {name: texts.cells() for name, texts in given.texts.items()})
        states = with_unpacked(States.among([], keys), {key: self[key] for key in keys.tolist() if key in self})
        features, states = counting.advance(RECIPE, given.table, slots, states, clock, describe=describe)
        packed, ends = pack(states)
        self.update((key, packed[start:end]) for key, start, end in zip(keys.tolist(), [0, *ends], ends, strict=False))
        return features

    def live(self, payments, arrived=None, **options):
        return named(self.advance(updates(payments, arrived), **options))
