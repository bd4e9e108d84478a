"""How the history code is compiled by Numba."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def compiled(function: Function) -> Function:
    return cast(Function, numba.njit(cache=True, error_model="numpy")(function))


def borrowing(function: Function) -> Function:
    """For a function that makes and returns no array. It then skips reference counts, which cost more than its work."""
    return cast(Function, numba.njit(cache=True, error_model="numpy", _nrt=False)(function))
