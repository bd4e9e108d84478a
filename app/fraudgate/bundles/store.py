"""A model store: immutable bundles, a pointer to the one that serves, and a record of every move.

bundles/<version>/    one bundle each
current               names the folder that the service answers from
challenger            names the folder that `learn` wrote last
log.jsonl             one line for each promotion and rollback
"""

import fcntl
import getpass
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self

import msgspec

from fraudgate.atomic import replacing
from fraudgate.bundles.bundle import MANIFEST, POINTER, Bundle, pointed_at
from fraudgate.errors import FraudgateError
from fraudgate.times import iso

CHALLENGER = "challenger"
_BUNDLES = "bundles"
_LOG = "log.jsonl"


class StoreError(FraudgateError):
    """A model store is missing or busy, or a move of its pointer was refused."""


class Overtaken(StoreError):
    """Someone else moved the pointer first."""


class Move(msgspec.Struct, frozen=True):
    time: str
    action: Literal["promote", "rollback"]
    before: str | None
    after: str
    user: str
    evidence: dict[str, float] | None = None
    """What the paired test found. None for a promotion that had no test."""


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def open(cls, path: Path | None, *, create: bool = False) -> Self:
        """With `create`, a new or empty folder is accepted too."""
        if path is not None and ((path / POINTER).is_file() or (create and _is_unused(path))):
            return cls(path)
        found = "No model store is named" if path is None else f"{path} is not a model store"
        raise StoreError(
            f"{found}. Start one in a new folder with `fraudgate promote BUNDLE --model STORE`, "
            "and name it with --model or FRAUDGATE_MODEL."
        )

    @property
    def current(self) -> Path | None:
        return pointed_at(self.path / POINTER)

    @property
    def challenger(self) -> Path | None:
        return pointed_at(self.path / CHALLENGER)

    def moves(self) -> list[Move]:
        log = self.path / _LOG
        try:
            moves = msgspec.json.Decoder(Move).decode_lines(log.read_bytes()) if log.exists() else []
        except msgspec.DecodeError as error:
            raise StoreError(f"{log} is damaged: {error}. Restore it, or move it away to start a new one.") from None
        # A move is written down before it is made, so a crash can leave a last line that never happened.
        return moves[:-1] if moves and moves[-1].before == self._current_version() else moves

    def propose(self, version: str, fill: Callable[[Path], None]) -> None:
        """Add a challenger, and drop the one that it replaces unless that has served."""
        with self._locked():
            replaced, folder = self.challenger, self._add(version, fill)
            self._point(CHALLENGER, version)
            served = {name for move in self.moves() for name in (move.before, move.after)}
            if replaced and replaced not in (folder, self.current) and replaced.name not in served:
                shutil.rmtree(self._folder(replaced.name), ignore_errors=True)

    def promote(self, bundle: Bundle, *, over: Path | None, evidence: dict[str, float] | None = None) -> Move:
        """`over` is the bundle that `bundle` was compared with, which must still be the current one."""
        with self._locked():
            if self.current != over:
                raise Overtaken(f"The current bundle of {self.path} changed during the test, so nothing was promoted.")
            if bundle.version == self._current_version():
                raise StoreError(f"Bundle {bundle.version} is already the current one.")
            self._add(bundle.version, bundle.write)
            return self._move("promote", bundle.version, evidence)

    def rollback(self, verify: Callable[[Bundle], object] = lambda bundle: None) -> Move:
        """Undo the latest promotion that still stands. `verify` raises if the earlier bundle cannot serve."""
        with self._locked():
            earlier: list[str | None] = []
            for move in self.moves():
                earlier = [*earlier, move.before] if move.action == "promote" else earlier[:-1]
            if not earlier or earlier[-1] is None:
                raise StoreError(f"{self.path} has no earlier bundle to go back to.")
            verify(Bundle.read(self._folder(earlier[-1])))
            return self._move("rollback", earlier[-1], None)

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Hold the learning lock. Two learners would learn the same labels and overwrite each other's results."""
        with (self.path / ".learning").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StoreError(f"Another `fraudgate learn` is at work on {self.path}. Stop it first.") from None
            yield

    @contextmanager
    def _locked(self) -> Iterator[None]:
        (self.path / _BUNDLES).mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for draft in (self.path / _BUNDLES).glob(f".{'[0-9a-f]' * 8}.*"):
                shutil.rmtree(draft, ignore_errors=True)  # What a process that was killed had half written.
            yield

    def _move(self, action: Literal["promote", "rollback"], version: str, evidence: dict[str, float] | None) -> Move:
        move = Move(iso(time.time()), action, self._current_version(), version, _user(), evidence)
        log, kept = self.path / _LOG, len(self.moves())
        # Earlier lines are copied as plain JSON, since a later release may have written keys that `Move` lacks.
        earlier = msgspec.json.Decoder().decode_lines(log.read_bytes())[:kept] if kept else []
        with replacing(log) as draft:
            draft.write_bytes(msgspec.json.Encoder().encode_lines([*earlier, move]))
        self._point(POINTER, version)
        return move

    def _add(self, version: str, fill: Callable[[Path], None]) -> Path:
        if not (folder := self._folder(version)).exists():
            with replacing(folder) as draft:
                fill(draft)
        # The service would refuse a damaged copy, and the pointer would then name a bundle that is not serving.
        Bundle.read(folder)
        return folder

    def _folder(self, version: str) -> Path:
        # A store that was laid out by hand may keep a bundle beside its pointer.
        return self.path / version if (self.path / version / MANIFEST).is_file() else self.path / _BUNDLES / version

    def _current_version(self) -> str | None:
        return current.name if (current := self.current) else None

    def _point(self, pointer: str, version: str) -> None:
        with replacing(self.path / pointer) as draft:
            draft.write_text(f"{self._folder(version).relative_to(self.path)}\n", encoding="utf-8")


def locate_challenger(path: Path) -> Path | None:
    """The challenger at `path`: the bundle itself or, for a model store, its challenger if it has one."""
    return Store(path).challenger if (path / POINTER).is_file() else path


def _is_unused(path: Path) -> bool:
    """Whether the folder is absent, empty, or holds only what a crashed first promotion left behind."""
    if not path.is_dir():
        return not path.exists()
    return all(each.name in (_BUNDLES, _LOG, "lost+found") or each.name.startswith(".") for each in path.iterdir())


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return str(os.getuid())
