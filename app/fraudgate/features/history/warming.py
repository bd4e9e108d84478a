"""Having Numba compile the history code, or load it from its cache, before a request waits for it."""

from functools import cache

import numpy as np

from fraudgate.features.history import counting, kernel, keys, packing
from fraudgate.features.history.generation import Generation, States
from fraudgate.features.history.recipe import Recipe


@cache
def warm_up(recipe: Recipe) -> None:
    """It takes one payment's states the whole way round."""
    found, slots = keys.keys_of(recipe, dict.fromkeys(recipe.columns, ("x",)))
    empty = packing.with_unpacked(States.among([], found), {})
    assert empty
    states = counting.advance(recipe, np.ones((1, kernel.UPDATE_WIDTH)), slots, empty, 0.0, describe=True)[1]
    generation = Generation(0, states)
    generation.put(states)
    packing.pack(States.among([generation], found))
