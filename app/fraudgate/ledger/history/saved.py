"""The saved states of one recipe. They are all written in one transaction, so they always stand at one checkpoint.

The recipe's row in the ledger has the hashes of the last two checkpoints. Saved states that it does not vouch for,
such as those beside a ledger that was restored from a backup, are discarded.
"""

import hashlib
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import pairwise
from math import inf
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np

from fraudgate import logs
from fraudgate.arrays import Ints
from fraudgate.features.history import kernel
from fraudgate.features.history.generation import ABSENT, Generation, States
from fraudgate.features.history.keys import NO_KEY, Cells, keys_with
from fraudgate.features.history.packing import pack, with_unpacked
from fraudgate.features.history.recipe import Recipe
from fraudgate.ledger.backends.base import Damaged, as_json
from fraudgate.ledger.history.position import Position, Stale
from fraudgate.ledger.tables import Part, Tables

if TYPE_CHECKING:
    from fraudgate.ledger.core import Ledger

_STATES_PER_WRITE = 256
_STATES_PER_READ = 2048
_KEY_MODULUS = 1_000_003
_CLOCK_PAYMENTS = 1000


class Clock(NamedTuple):
    """Time has surely passed the earliest of 1,000 payments in a row, unless every one is wrongly dated."""

    earlier: float = inf
    """The earliest time in the block of payments before this one."""
    current: float = inf
    payments: int = 0

    def after(self, earliest: float, payments: int) -> "Clock":
        if self.payments >= _CLOCK_PAYMENTS:
            return Clock(self.current, earliest, payments)
        return Clock(self.earlier, min(self.current, earliest), self.payments + payments)

    @property
    def passed(self) -> float:
        return min(self.earlier, self.current)


class Checkpoint(NamedTuple):
    """What some states have counted."""

    position: Position = Position()
    clock: Clock = Clock()
    entities: frozenset[int] = frozenset()
    """Those that have had a payment, by their place in the recipe."""
    census: tuple[int, int] = (0, 0)
    """How many states are saved, and a checksum of their keys. Without it, a lost row would pass for a new entity."""

    def at(self, position: Position) -> "Checkpoint":
        return Checkpoint(position, self.clock, self.entities)

    def is_within(self, other: "Checkpoint") -> bool:
        return self.position.is_within(other.position)


class SavedStates(Part):
    def __init__(self, ledger: "Ledger", tables: Tables, recipe: Recipe) -> None:
        super().__init__(ledger, tables)
        self._recipe, self.cache = recipe, tables.database.cache(recipe.fingerprint.hex())
        self._epoch: int | None = None
        self._damage: tuple[int | None, str] | None = None
        self._vouched_for: tuple[bytes, Checkpoint] | None = None

    def open(self) -> Checkpoint:
        """Where the saved states stand. If they cannot be trusted, they are discarded first."""
        self.cache.close()  # Another process may have put a new one in its place.
        if not self._damage and (found := self.checkpoint()):
            return found
        with self.locked(wait=True):
            (epoch, cause), self._damage = self._damage or (None, ""), None
            if not (cause and epoch == self._hashes()[0]) and (found := self.checkpoint()):
                return found
            if self._epoch is not None:
                message = f"Saved history is being rebuilt from the ledger. {cause or 'It is missing or outdated.'}"
                logs.warning("history_discarded", message)
            self.cache.discard()
            self._mark(Checkpoint(), epoch=_new_epoch())
            return Checkpoint()

    def checkpoint(self) -> Checkpoint | None:
        with self._noting_damage():
            hashes = self._hashes()[1]
            rows = self.cache.read([NO_KEY]) if hashes else []
        return _decoded(rows[0][1]) if rows and _hash(rows[0][1]) in hashes else None

    def complete(self, states: States) -> tuple[States, Checkpoint | None]:
        """`states` with the absent ones read, and where the saved states stood. That is None if none was read."""
        if not len(absent := states.keys[states.spans[:, 0] == ABSENT]):
            return states, None
        with self._noting_damage():
            found: dict[int, bytes] = dict(self.cache.read([NO_KEY, *absent.tolist()]))
            if (document := found.pop(NO_KEY, None)) is None:
                raise Stale
            if not self._vouched_for or self._vouched_for[0] != document:
                if _hash(document) not in self._hashes()[1]:
                    raise Stale
                self._vouched_for = document, _decoded(document)
            if (whole := with_unpacked(states, found)) is None:
                raise Damaged("A state does not match its checksum.")
        return whole, self._vouched_for[1]

    def take_census(self) -> None:
        """Raise Stale if states have gone missing. It reads every key, unless another process is at work on them."""
        with self.locked(wait=False) as is_ours, self._noting_damage():
            if is_ours and (found := self.checkpoint()) and self._census("TRUE").tolist() != list(found.census):
                raise Damaged("Some of its states are missing.")

    def _census(self, condition: str, *arguments: object) -> Ints:
        columns = f"COUNT(*), COALESCE(SUM(key % {_KEY_MODULUS}), 0)"
        sql = f"SELECT {columns} FROM {self.cache.table} WHERE key <> {NO_KEY} AND {condition}"
        return np.array([int(each) for each in self.cache.execute(sql, arguments)[0]])

    def parts(self) -> Iterator[Ints]:
        """All the keys, a few thousand at a time, for as long as the caller goes on."""
        after, sql = (
            -(2**63),
            f"SELECT key FROM {self.cache.table} WHERE key >= ? AND key <> {NO_KEY} ORDER BY key LIMIT ?",
        )
        with self._noting_damage():
            while rows := self.cache.execute(sql, [after, _STATES_PER_READ]):
                yield np.array(rows, np.int64).ravel()
                after = rows[-1][0] + 1

    def locked(self, *, wait: bool) -> AbstractContextManager[bool]:
        """The methods below need this."""
        return self.cache.locked(wait=wait)

    def write(
        self, generations: Sequence[Generation], before: Checkpoint, end: Checkpoint, rest: Callable[[], None]
    ) -> None:
        """Move from `before` to `end`. The generations are newest first, and `rest` is called between writes."""
        keys = np.sort(np.concatenate([each.keys() for each in generations]))
        keys = np.delete(keys, np.flatnonzero(keys[1:] == keys[:-1]))
        census = np.add(before.census, (len(keys), np.fmod(keys, _KEY_MODULUS).sum()))
        with self._noting_damage():
            for start in range(0, len(keys), _STATES_PER_WRITE):
                states = States.among(generations, keys[start : start + _STATES_PER_WRITE])
                census -= self._census(self.cache.among_keys, as_json(states.keys.tolist()))
                packed, ends = pack(states)
                starts, stops = states.spans.T
                times = np.append(states.values, 0.0)[np.where(stops > starts, starts + kernel.LATEST, -1)]
                records = [packed[first:last] for first, last in pairwise([0, *ends.tolist()])]
                self.cache.write(list(zip(states.keys.tolist(), times.tolist(), records, strict=True)))
                rest()
            self._mark(end._replace(census=tuple(census.tolist())), before)

    def forget(self, cells: Mapping[str, Cells]) -> None:
        """Delete the states that each column identifies in some payments. Call `begin_epoch` before unlocking."""
        keys = [key for column, its in cells.items() for key in keys_with(self._recipe, its, column)]
        self._delete(self.cache.among_keys, as_json(keys))
        self.cache.commit()

    def begin_epoch(self) -> None:
        """Make every process drop the states that it has in memory. Only the ledger is written."""
        sql = "UPDATE recipes SET epoch = ?, checkpoints = ? WHERE fingerprint = ?"
        self._sql.execute(sql, [_new_epoch(), " ".join(self._hashes()[1][:1]), self._recipe.fingerprint])

    def prune(self, before: float) -> None:
        self._delete("last_time < ?", before)

    def _delete(self, condition: str, argument: object) -> None:
        if (found := self.checkpoint()) is None:
            raise Stale
        with self._noting_damage():
            census = np.array(found.census) - self._census(condition, argument)
            self.cache.execute(f"DELETE FROM {self.cache.table} WHERE {condition}", [argument])
            self._mark(found._replace(census=tuple(census.tolist())), found)

    def _mark(self, checkpoint: Checkpoint, *earlier: Checkpoint, epoch: int | None = None) -> None:
        """The ledger is told first. Until the states are committed, it has to vouch for the `earlier` ones too."""
        documents, recipe = [_encoded(each) for each in (checkpoint, *earlier)], self._recipe
        self.cache.write([(NO_KEY, inf, documents[0])])
        row = (recipe.fingerprint, recipe.model_dump_json(), epoch or 0, " ".join(map(_hash, documents)))
        changes = "checkpoints = excluded.checkpoints" + (", epoch = excluded.epoch" if epoch else "")
        target = "recipes (fingerprint, document, epoch, checkpoints)"
        self._sql.insert(target, [row], f"ON CONFLICT (fingerprint) DO UPDATE SET {changes}")

    def _hashes(self) -> tuple[int | None, list[str]]:
        sql = "SELECT epoch, checkpoints FROM recipes WHERE fingerprint = ?"
        ((self._epoch, hashes),) = self._sql.execute(sql, [self._recipe.fingerprint]) or [(None, "")]
        return self._epoch, hashes.split()

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        """The next `open` mends it, unless a new epoch shows that another process has."""
        try:
            yield
        except Damaged as error:
            self._damage = (self._epoch, str(error))
            raise Stale from None


def _new_epoch() -> int:
    return 1 + secrets.randbits(62)


def _encoded(checkpoint: Checkpoint) -> bytes:
    return msgspec.msgpack.encode(checkpoint, order="deterministic")


def _decoded(document: bytes) -> Checkpoint:
    return msgspec.msgpack.decode(document, type=Checkpoint)


def _hash(document: object) -> str:
    return hashlib.sha256(document).hexdigest()[:32] if isinstance(document, bytes) else ""
