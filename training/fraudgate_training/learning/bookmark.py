"""How far learning has got. It is kept in the challenger's folder, so one move of a pointer commits both."""

from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec
import numpy as np

from fraudgate.arrays import Flags
from fraudgate.bundles.store import StoreError
from fraudgate.jobs.window import Window
from fraudgate.ledger import Ledger
from fraudgate_training.detectors.scaling import Scaler

if TYPE_CHECKING:
    from fraudgate_training.detectors.dqn import Knowledge

_BOOKMARK, _KNOWLEDGE = "learning.json", "dqn.npz"


class Bookmark(msgspec.Struct, frozen=True):
    ledger: str
    """The fingerprint of the ledger's hash key. Sequence numbers mean nothing in another ledger."""
    features: list[str]
    payment: int = 0
    label: int = 0
    """`payment` and `label` are the newest sequence numbers that the ledger had."""
    until: float = 0.0
    """Later payments were left for the test."""
    since: float = 0.0
    """Earlier payments are from before anyone gave labels, so the lack of a report says nothing about them."""

    def read(self, folder: Path | None) -> Self:
        """The bookmark in a challenger's folder, if it is for the same ledger and features; otherwise this one."""
        if folder is None or not (folder / _BOOKMARK).is_file():
            return self
        try:
            found = msgspec.json.decode((folder / _BOOKMARK).read_bytes(), type=type(self))
        except msgspec.DecodeError:
            raise StoreError(f"{folder / _BOOKMARK} is damaged. Run `fraudgate learn --afresh`.") from None
        return found if (found.ledger, found.features) == (self.ledger, self.features) else self

    def write(self, folder: Path) -> None:
        (folder / _BOOKMARK).write_bytes(msgspec.json.encode(self) + b"\n")

    def unread(self, ledger: Ledger, window: Window) -> Flags:
        """Payments that have settled, been recorded or been given another label since this was made."""
        return (window.times > self.until) | (window.seqs > self.payment) | self.relabelled(ledger, window)

    def relabelled(self, ledger: Ledger, window: Window) -> Flags:
        oldest = int(window.seqs.min(initial=self.payment))
        return np.isin(window.seqs, ledger.labels.changed_since(self.label, oldest, self.payment))


def write_knowledge(folder: Path, knowledge: "Knowledge") -> None:
    """Save no payments: the ledger is the replay memory, so `prune` and `erase` have no copy to remove here."""
    np.savez(folder / _KNOWLEDGE, *knowledge.weights, allow_pickle=False, **vars(knowledge.scaler))


def read_knowledge(folder: Path) -> "Knowledge | None":
    from zipfile import BadZipFile

    from fraudgate_training.detectors.dqn import Knowledge

    if not (folder / _KNOWLEDGE).is_file():
        return None
    try:
        with (folder / _KNOWLEDGE).open("rb") as file:
            arrays = dict(np.load(file))
    except (ValueError, EOFError, BadZipFile):
        raise StoreError(f"{folder / _KNOWLEDGE} is damaged. Run `fraudgate learn --afresh`.") from None
    weights = [arrays.pop(name) for name in list(arrays) if name.startswith("arr_")]
    return Knowledge(Scaler(**arrays), weights)
