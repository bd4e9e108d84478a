"""A process's states: every one that has changed since some checkpoint, in a few generations.

Changes go to the newest. When that is full, or a save is due, it is frozen, and another thread can then save it while
payments go on. The oldest is dropped once the saved states have passed it, whoever saved them.
"""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from fraudgate import logs
from fraudgate.arrays import Ints
from fraudgate.features.history.generation import Generation, States
from fraudgate.ledger.history.log import Log
from fraudgate.ledger.history.position import Stale
from fraudgate.ledger.history.saved import Checkpoint, SavedStates

GENERATIONS = 3
ROWS_BETWEEN_SAVES = 200_000
"""A process that starts has to count the rows since the last save."""
_STATES_CHECKED_AT_ONCE = 1_000_000
_REST_PER_SECOND_OF_WORK = 3
"""While payments are being decided, saving takes the processor in short turns, and a quarter of it in all."""


class _Frozen(NamedTuple):
    states: Generation
    end: Checkpoint


class Memory:
    """Only one thread at a time may use it."""

    def __init__(
        self, saved: SavedStates, log: Log, size_bytes: Callable[[], int], disconnect: Callable[[], None]
    ) -> None:
        self._saved, self._log, self._size_bytes, self._disconnect = saved, log, size_bytes, disconnect
        self.now = self._base = self._last_saved = saved.open()
        """States that have not changed between `_base` and `now` may be absent."""
        self.source = log.survey()[0]
        self.is_stale = False
        self._active: Generation | None = None
        self._frozen: list[_Frozen] = []
        self._saver: threading.Thread | None = None
        self._is_whole = not self.now.entities
        """True while memory has every state that there is, so that one which is absent need not be looked for."""
        self._is_paced, self._checked = False, self.now

    def saved_backlog(self) -> int:
        """About how many of the ledger's rows the saved states have not counted."""
        if (stored := self._saved.checkpoint()) is None:
            raise Stale
        return self._log.survey()[1] - stored.position.rows

    def states_of(self, keys: Ints) -> States:
        generations = [each.states for each in reversed(self._frozen)]
        found = States.among([self._active, *generations] if self._active else generations, keys)
        if self._is_whole:
            return found
        states, checkpoint = self._saved.complete(found)
        if checkpoint and checkpoint is not self._checked:
            if not (self._base.is_within(checkpoint) and checkpoint.is_within(self.now)):
                raise Stale
            self._checked = self._last_saved = checkpoint
        return states

    def load(self) -> None:
        """Check that no saved state is missing, and read them all if one generation can hold them."""
        if self._active or self._frozen or self._is_whole:
            return
        if self.now.census[0] > _STATES_CHECKED_AT_ONCE:
            self._in_background(self._saved.take_census)
            return
        self._saved.take_census()
        for keys in self._saved.parts():
            states = self.states_of(keys)
            self._active = self._active or Generation(self._size_bytes() // GENERATIONS, states)
            if not self._active.has_room_for(states):
                self._active = None  # Most of them would be saved again for nothing.
                return
            self._active.put(states)
        self._is_whole = True

    def make_room(self, states: States, *, is_live: bool) -> None:
        """Call this before `put`, which then cannot fail. It waits only if saving has fallen far behind."""
        started = max(self._last_saved.position.rows, self._frozen[-1].end.position.rows if self._frozen else 0)
        is_due = self.now.position.rows - started >= ROWS_BETWEEN_SAVES
        if self._active and (is_due or not self._active.has_room_for(states)):
            self.start_saving(is_paced=is_live)
        while not self._active and len(self._frozen) >= GENERATIONS:
            self._have_saved(self._frozen[0].end)
            self._base, self._frozen, self._is_whole = self._frozen[0].end, self._frozen[1:], False
        self._active = self._active or Generation(self._size_bytes() // GENERATIONS, states)

    def put(self, states: States, now: Checkpoint) -> None:
        assert self._active
        self._active.put(states)
        self.now = now

    def start_saving(self, *, is_paced: bool) -> None:
        self._freeze()
        self._is_paced = is_paced and not self._is_saving  # One that is still at the last generation must hurry.
        if not self._is_saving:
            self._in_background(self._save_until_done)

    @property
    def _is_saving(self) -> bool:
        return bool(self._saver and self._saver.is_alive())

    def save(self) -> None:
        """Save everything now, unless another process is saving."""
        self._freeze()
        self.wait()
        self._save(wait=False)

    def wait(self) -> None:
        """Until the saving in the background has ended."""
        self._is_paced = False
        if self._saver:
            self._saver.join()

    def _have_saved(self, end: Checkpoint) -> None:
        """The remedies are tried from the quickest. Usually another process has saved, and one read shows that."""

        def look() -> None:
            self._last_saved = self._saved.checkpoint() or self._last_saved

        for remedy in (look, self.wait, partial(self._save, wait=True)):
            if end.is_within(self._last_saved):
                return
            remedy()
        if not end.is_within(self._last_saved):
            raise Stale

    def _freeze(self) -> None:
        if self._active:
            self._frozen, self._active = [*self._frozen, _Frozen(self._active, self.now)], None

    def _in_background(self, job: Callable[[], None]) -> None:
        def run() -> None:
            try:
                job()
            except Stale:
                self.is_stale = True
            except Exception as error:  # Nothing is lost, and the next generation is saved with this one.
                logs.failure("upkeep_failed", "Saved history could not be written or checked.", error)
            finally:
                self._disconnect()

        self._saver = threading.Thread(target=run, name="saver", daemon=True)
        self._saver.start()

    def _save_until_done(self) -> None:
        newest = None
        while self._frozen and newest is not self._frozen[-1].end:
            newest = self._frozen[-1].end
            self._save(wait=False)

    def _save(self, *, wait: bool) -> None:
        base, worked = self._base, time.thread_time()

        def rest() -> None:
            nonlocal worked
            if self._is_paced:
                time.sleep(min((time.thread_time() - worked) * _REST_PER_SECOND_OF_WORK, 0.1))
            worked = time.thread_time()

        with self._saved.locked(wait=wait) as is_ours:
            if not is_ours:
                return
            stored = self._saved.checkpoint()
            if not (stored and base.is_within(stored) and self._log.survey()[0] == self.source):
                raise Stale
            unsaved = [each for each in reversed(self._frozen) if not each.end.is_within(stored)]
            if unsaved and stored.is_within(unsaved[0].end):
                self._saved.write([each.states for each in unsaved], stored, unsaved[0].end, rest)
                stored = unsaved[0].end
        self._last_saved = stored
