"""The costs in force, and the cost rule: which action is cheapest at a given fraud probability."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from fraudgate.arrays import Floats, Ints
from fraudgate.decisions.actions import ACTIONS, BY_STRICTNESS, Prices, strictness
from fraudgate.errors import SettingsError

VARIABLES = {
    "false_negative": "C_FN",
    "false_positive": "C_FP",
    "false_negative_rate": "C_FN_RATE",
    "false_positive_rate": "C_FP_RATE",
    "review": "C_REVIEW",
    "challenge": "C_CHALLENGE",
    "challenge_stop_rate": "CHALLENGE_STOP_RATE",
    "challenge_abandon_rate": "CHALLENGE_ABANDON_RATE",
}
LARGEST_COST = 1e18
_FEW = 256
_ROUNDING = 1e-12
_OFF = np.array([np.inf, 0.0]).reshape(2, 1, 1)


@dataclass(frozen=True, kw_only=True)
class Costs:
    """What each mistake costs, in the unit of the amounts.

    Approving costs `p * C_FN`, declining `(1 - p) * C_FP` and a review `C_REVIEW`. A challenge costs its fee, and its
    shares of both mistakes. The cheapest wins, and a tie goes to the milder.

    >>> costs = Costs(false_negative=100, false_positive=10, review=2)
    >>> [float(each[0]) for each in costs.thresholds(np.zeros(1))]  # Decline, review and challenge above.
    [0.8, 0.02, nan]
    """

    false_negative: float = 10.0
    false_positive: float = 1.0
    false_negative_rate: float = 0.0
    false_positive_rate: float = 0.0
    review: float | None = None
    challenge: float | None = None
    challenge_stop_rate: float | None = None
    challenge_abandon_rate: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if value is None and field.default is None:
                continue
            may_be_zero = name.endswith(("_rate", "challenge"))
            largest = 1 if name.startswith("challenge_") else LARGEST_COST
            if not (0 < value <= largest or (may_be_zero and value == 0)):
                kind = "zero or a positive number" if may_be_zero else "a positive number"
                raise SettingsError(f"{VARIABLES[name]} ({name}) must be {kind}, at most {largest:g}.")
            object.__setattr__(self, name, float(value))
        if self.challenge is not None and None in (self.challenge_stop_rate, self.challenge_abandon_rate):
            raise SettingsError(
                "C_CHALLENGE needs CHALLENGE_STOP_RATE, the share of frauds that a challenge stops, and "
                "CHALLENGE_ABANDON_RATE, the share of good payers who give up. Set both, from 0 to 1."
            )

    @cached_property
    def depend_on_amount(self) -> bool:
        return bool(self.false_negative_rate or self.false_positive_rate)

    @property
    def review_can_win(self) -> bool:
        """Whether any amount has a review band."""
        return not np.isnan(self.thresholds(np.r_[0, np.geomspace(1e-2, 1e38, 400)])[1]).all()

    def as_variables(self) -> dict[str, float | None]:
        """Those of the challenge are left out while it is off."""
        names = [name for name in VARIABLES if self.challenge is not None or not name.startswith("challenge")]
        return {VARIABLES[name]: getattr(self, name) for name in names}

    def having(self, variables: Mapping[str, float | None]) -> "Costs":
        """A variable that is absent or None stays as it is, and a C_REVIEW of 0 turns reviews off."""
        given = {name: value for name, each in VARIABLES.items() if (value := variables.get(each)) is not None}
        review = given.pop("review", self.review)
        return replace(self, **given, review=review or None)

    @cached_property
    def as_column(self) -> Floats:
        """In the order of VARIABLES, with NaN for one that is unset."""
        return np.array([[getattr(self, name)] for name in VARIABLES], np.float64)

    def tariff(self, amounts: Floats) -> "Tariff":
        return Tariff(self.as_column, amounts) if self.depend_on_amount else self._flat_tariff

    @cached_property
    def _flat_tariff(self) -> "Tariff":
        """Cached, because for a small batch computing it would take as long as running the model."""
        return Tariff(self.as_column, np.zeros(1))

    def thresholds(self, amounts: Floats) -> tuple[Floats, Floats, Floats]:
        return self.tariff(amounts).thresholds(len(amounts))

    def incurred(self, actions: Ints, frauds: Floats, amounts: Floats) -> Floats:
        return self.tariff(amounts).incurred(actions, frauds)


class Tariff:
    """What each action would cost for each payment. An array of one value holds for all payments."""

    def __init__(self, variables: Floats, amounts: Floats) -> None:
        """`variables` is one `Costs.as_column`, or one for each payment. A missing amount adds 0."""
        self._variables, self._amounts = variables, amounts
        self._few_thresholds: Floats | None = None

    @cached_property
    def prices(self) -> Prices:
        missed, refused, missed_rate, refused_rate, *others = self._variables
        sizes = np.fmax(np.abs(self._amounts), 0.0)
        return Prices(missed + missed_rate * sizes, refused + refused_rate * sizes, *others)

    @cached_property
    def _lines(self) -> Floats:
        """Each action's cost for a legitimate payment, and how much more for a fraud. One that is off is infinite."""
        lines = np.empty((2, len(ACTIONS), len(self._amounts)))
        for row, action in enumerate(ACTIONS):
            lines[0, row], lines[1, row] = action.costs(self.prices)
        lines[1] -= lines[0]
        np.copyto(lines, _OFF, where=np.isnan(lines))
        return lines

    def take(self, columns: Ints) -> "Tariff":
        """Nothing is worked out again, so it is quick to give each payment its segment's tariff."""
        taken = Tariff(self._variables.take(columns, axis=1), self._amounts.take(columns))
        taken._lines, taken._thresholds = self._lines.take(columns, axis=2), self._thresholds.take(columns, axis=1)
        return taken

    def cheapest(self, probabilities: Floats) -> Ints:
        """The cost rule, which approves where there is no probability. Only `Policy` calls it."""
        lines = self._lines
        # Of equal costs, the first is the mildest.
        cheapest: Ints = BY_STRICTNESS[(lines[0] + lines[1] * probabilities).argmin(axis=0)]
        return cheapest

    def incurred(self, actions: Ints, frauds: Floats) -> Floats:
        """What each decision cost. `frauds` is 0 or 1, or a probability where the label is estimated.

        A rule can choose an action that has no price. That counts as free, and as stopping any fraud.
        """
        if_legitimate, more_if_fraud = self._lines[:, strictness(actions), np.arange(len(actions)) % len(self._amounts)]
        return np.asarray(np.nan_to_num(if_legitimate, posinf=0.0) + more_if_fraud * frauds)

    def thresholds(self, size: int) -> tuple[Floats, Floats, Floats]:
        """The probabilities above which each payment is declined, reviewed and challenged. NaN is never."""
        found = self._thresholds
        if len(self._amounts) != size and size > _FEW:
            found = np.repeat(found, size, axis=1)
        elif len(self._amounts) != size:
            if self._few_thresholds is None:
                self._few_thresholds = np.repeat(found, _FEW, axis=1)
                self._few_thresholds.flags.writeable = False
            found = self._few_thresholds[:, :size]
        return found[0], found[1], found[2]

    @cached_property
    def _thresholds(self) -> Floats:
        """Each action's cost is a line in the probability, and its band is where that line is the lowest."""
        missed, refused, review, fee, stop_rate, abandon_rate = self.prices
        plain = refused / (refused + missed)
        review_from, review_to = review / missed, 1 - review / refused
        decline_from, challenge_band = np.fmax(plain, review_to), plain * np.nan
        if not np.isnan(fee).all():
            base, slope = np.where(np.isnan(fee), np.nan, self._lines[:, 1])
            with np.errstate(all="ignore"):
                start = base / (stop_rate * missed + abandon_rate * refused)
                end = (refused - base) / ((1 - stop_rate) * missed + (1 - abandon_rate) * refused)
                meets_review = np.where(slope == 0, np.where(review < base, -np.inf, np.inf), (review - base) / slope)
            decline_from = np.fmax(decline_from, end)
            # A challenge comes before the reviews if it costs more for a fraud, and otherwise after them.
            before, after = (
                np.where(slope >= 0, meets_review + review * 0, np.nan),
                np.where(slope < 0, meets_review, np.nan),
            )
            review_from, review_to = np.fmax(review_from, before), np.fmin(review_to, after)
            start = np.fmax(start, after)
            challenge_band = np.where(start + _ROUNDING < np.fmin(end, before), start, np.nan)
        return np.array([decline_from, np.where(review_from < review_to, review_from, np.nan), challenge_band])
