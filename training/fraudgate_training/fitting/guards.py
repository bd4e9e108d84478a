"""Writing a bundle's guards: rules for what a model cannot see. docs/guards.md describes them."""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fraudgate.arrays import Flags, Floats, Ints
from fraudgate.bundles.manifest import Guard, Manifest
from fraudgate.decisions.costs import Costs
from fraudgate.decisions.policy import Policy
from fraudgate.decisions.policy_file import PolicyFile
from fraudgate.decisions.rulebook import Rulebook
from fraudgate.features.history.recipe import Recipe
from fraudgate.inputs.payments import Hiders
from fraudgate_training.data.dataset import Dataset
from fraudgate_training.data.names import vocabulary
from fraudgate_training.data.payers import Owners, owners_in, payers_among, why_shared
from fraudgate_training.fitting import limits, placeholders

HELD_OUT_SHARE = 0.3
LARGE_AMOUNT = "large-amount"
_COUNT_FLOORS = {"count_10m": 10.0, "count_1h": 15.0, "count_6h": 20.0, "count_24h": 25.0}
_COUNTERPART_FLOORS = {"1h": 10.0, "24h": 15.0}
"""No limit is below these, since a small or quiet file does not show what an honest payer may do."""
_ROWS_AT_ONCE = 65_536
_SQL_WORDS = vocabulary("and or not in between like ilike is null true false case when then else end")


class Precedent(NamedTuple):
    """What learning knows besides the dataset."""

    serving: Manifest
    reported: Flags
    """The rows whose label someone gave."""
    hiders: Hiders
    """What the dataset's entities were hashed with."""


@dataclass(frozen=True)
class Guarding:
    payers: tuple[str, ...]
    guards: tuple[Guard, ...]
    limits: dict[str, float]
    held_out: int
    """The number of later legitimate payments on which guards from the earlier rows alone were measured."""
    stopped: dict[str, int]
    stopped_by_any: int
    notes: tuple[str, ...]


def fit_guards(dataset: Dataset, precedent: Precedent | None = None, *, has_model: bool = True) -> Guarding:
    legitimate, times = dataset.labels == 0, dataset.payments.times
    writer = _Writer(dataset, precedent, has_model=has_model)
    order = np.arange(len(dataset)) if times is None else np.argsort(times, kind="stable")
    earlier, later = np.split(order, [round((1 - HELD_OUT_SHARE) * len(order))])
    earlier, later = earlier[legitimate[earlier]], later[legitimate[later]]
    stopped, by_any = stopped_by(writer.guards(earlier), dataset, later, writer.hiders)
    guards = writer.guards(legitimate.nonzero()[0])
    return Guarding(writer.payers, guards, writer.limits, len(later), stopped, by_any, tuple(writer.notes))


def stopped_by(guards: Sequence[Guard], dataset: Dataset, rows: Ints, hiders: Hiders) -> tuple[dict[str, int], int]:
    """How many of the rows each guard matches, and how many any does."""
    policy = Policy(Costs(), Rulebook(dataset.schema, PolicyFile.of("", "The guards"), guards, hiders, None))
    stopped, by_any = dict.fromkeys((guard.name for guard in guards), 0), 0
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = dataset.take(rows[start : start + _ROWS_AT_ONCE])
        if ruling := policy.match(part.payments, np.zeros(len(part)), part.history, None):
            stopped = {name: count + len(ruling.matching(name)) for name, count in stopped.items()}
            by_any += len(ruling.rows)
    return stopped, by_any


class _Writer:
    def __init__(self, dataset: Dataset, precedent: Precedent | None, *, has_model: bool) -> None:
        self._has_model = has_model
        self._dataset, self._precedent, schema = dataset, precedent, dataset.schema
        self.hiders = precedent.hiders if precedent else {}
        self._positions = recipe.positions if (recipe := Recipe.of(schema)) else {}
        self._entities = owners_in(schema, dataset.payments)
        self._before = precedent.serving.guard_limits if precedent else {}
        self.limits: dict[str, float] = {}
        """Those of the guards that were written last."""
        self.notes: dict[str, None] = {}
        self.payers = self._find_payers()

    def _find_payers(self) -> tuple[str, ...]:
        if not self._entities:
            return ()
        named, legitimate = self._dataset.schema.payers, self._dataset.labels == 0
        entities = {name: each._replace(codes=each.codes[legitimate]) for name, each in self._entities.items()}
        times = self._times[legitimate]
        payers = tuple(dict.fromkeys(payers_among(entities, times) if named is None else named))
        source = "inferred; `payers` in the schema overrides that" if named is None else "as the schema says"
        self._note(f"Payers: {', '.join(payers) or 'none, so no entity has a guard'} ({source}).")
        for name, each in entities.items():
            if (name in payers or (named is None and each.kind)) and (why := why_shared(name, entities, times)):
                advice = "If people share it, remove it from `payers`." if name in payers else "It has no guard."
                self._note(f"{name} does not look like one payer: it {why}. {advice}")
        return payers

    def _note(self, text: str) -> None:
        self.notes[text] = None

    @property
    def _times(self) -> Floats:
        assert self._dataset.payments.times is not None
        return self._dataset.payments.times

    def _feature(self, name: str, rows: Ints) -> Floats:
        assert self._dataset.history is not None
        return np.asarray(np.nan_to_num(self._dataset.history[rows, self._positions[name]]), np.float64)

    def guards(self, rows: Ints) -> tuple[Guard, ...]:
        """With limits from these legitimate rows."""
        return (*(guard for payer in self.payers for guard in self._of_payer(payer, rows)), *self._of_amount(rows))

    def _of_payer(self, payer: str, rows: Ints) -> Iterator[Guard]:
        rows, unless_shared = self._own_rows(payer, rows)

        def guard(name: str, floors: dict[str, float], reason: str) -> Guard:
            found = {feature: self._velocity_limit(feature, payer, rows, floor) for feature, floor in floors.items()}
            tests = " or ".join(f"{_quoted(feature)} > {limit:.0f}" for feature, limit in found.items())
            when = f"({tests}){unless_shared}" if unless_shared else tests
            self.limits |= found
            return Guard(name=f"{_slug(payer)}-{name}", when=when, reason=reason)

        reported = f"{_quoted(f'{payer}_reported_frauds')} > {_quoted(f'{payer}_frauds_30d')}"
        if not self._has_model:
            # No model takes over after the label delay. A payer who is mostly fraud stays stopped, and a victim not.
            reported = f"({reported} or {_quoted(f'{payer}_fraud_rate_30d')} > 0.5)"
        yield Guard(
            name=f"{_slug(payer)}-reported-fraud",
            when=reported + unless_shared,
            reason=f"a payment of this {payer} was recently reported as fraud",
        )
        for other, owners in self._entities.items():
            floors = {f"{payer}_distinct_{other}_{window}": floor for window, floor in _COUNTERPART_FLOORS.items()}
            if (owners.kind or other in self.payers) and floors.keys() <= self._positions.keys():
                reason = f"this {payer} has been used with far more {other}(s) than a legitimate one is"
                yield guard(f"many-{_slug(other)}", floors, reason)
        floors = {f"{payer}_{feature}": floor for feature, floor in _COUNT_FLOORS.items()}
        yield guard("velocity", floors, f"this {payer} has made far more recent payments than a legitimate one does")

    def _own_rows(self, payer: str, rows: Ints) -> tuple[Ints, str]:
        """The rows in which the entity stands for one payer, and the tests that leave out any others."""
        owners, tests = self._entities[payer], ""
        rows = rows[owners.codes[rows] >= 0]
        if len(owners.columns) == 1:
            (column,) = owners.columns
            is_usual = placeholders.usual_rows(self._dataset.payments.texts[column], self.hiders.get(column))[rows]
            # The test takes time for each new value, and a card is hardly ever a placeholder.
            if owners.kind != "card" or is_usual.any():
                rows, tests = rows[~is_usual], f" and {_quoted(column)} not in {placeholders.USUAL_LIST}"
        others = [each.codes[rows] for each in self._others(owners)]
        if (crowded := placeholders.crowded_rows(owners.codes[rows], others, self._times[rows])).any():
            month, day, crowd = f"{payer}_count_30d", f"{payer}_count_24h", rows[crowded]
            earlier = self._feature(month, crowd) - self._feature(day, crowd)
            quietest = min(np.median(earlier[owners.codes[crowd] == code]) for code in np.unique(owners.codes[crowd]))
            # The value cannot be named, so it is known by having been busy before today.
            tests += f" and {_quoted(month)} - {_quoted(day)} < {max(quietest // 2, 1):.0f}"
            self._note(
                f"Some value of {payer} is shared by many payments, so its guards spare any {payer} that has been as "
                "busy for days. To guard those too, leave that value empty, or make it null under [derived]."
            )
        return rows[~crowded], tests

    def _others(self, owners: Owners) -> list[Owners]:
        return [each for each in self._entities.values() if each.kind and each is not owners]

    def _velocity_limit(self, feature: str, payer: str, rows: Ints, floor: float) -> float:
        def limit_from(rows: Ints) -> float:
            codes = self._entities[payer].codes[rows]
            return limits.velocity_limit(self._feature(feature, rows), codes, self._times[rows], floor)

        limit = self._no_tighter_on_less(feature, limit_from(rows))
        if self._precedent is None or feature not in self._before:
            return limit
        # Each attack is approved up to the limit, and its small payments are seldom reported. Taking those for
        # legitimate would raise the limit in every round.
        return min(limit, max(self._before[feature], limit_from(rows[self._precedent.reported[rows]])))

    def _no_tighter_on_less(self, name: str, limit: float) -> float:
        """A window that is smaller than the serving bundle's data has had less chance to show a legitimate peak.

        Limits that were set without labels may rest on frauds, and so are not kept.
        """
        serving = self._precedent.serving if self._precedent else None
        if serving and serving.gives_probabilities and len(self._dataset) < serving.training.rows:
            return max(limit, self._before.get(name, limit))
        return limit

    def _of_amount(self, rows: Ints) -> Iterator[Guard]:
        if not (field := self._dataset.schema.amount):
            return
        if limit := limits.amount_limit(self._dataset.payments.amounts[rows]) or self._before.get(field):
            self.limits[field] = limit = self._no_tighter_on_less(field, limit)
            reason = "the amount is far beyond any legitimate one in training"
            yield Guard(name=LARGE_AMOUNT, when=f"{_quoted(field)} > {limit:.15g}", reason=reason)


def _quoted(name: str) -> str:
    """
    >>> print(*map(_quoted, ["card_count_1h", "Amount (EUR)", "end"]))
    card_count_1h "Amount (EUR)" "end"
    """
    is_plain = re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and name.lower() not in _SQL_WORDS
    return name if is_plain else '"' + name.replace('"', '""') + '"'


def _slug(entity: str) -> str:
    """An entity's part of a guard's name. A name that had to be changed gains a checksum, to keep two apart."""
    if re.fullmatch(r"[A-Za-z]\w{0,27}", entity, re.ASCII):
        return entity
    return f"{'_'.join(re.findall('[A-Za-z]+', entity))[:20] or 'entity'}_{zlib.crc32(entity.encode()) % 65_536:04x}"
