"""The monitor's latest figures, and the shared memory through which every worker can read them."""

import mmap
import struct
import zlib

import msgspec

_HEADER = struct.Struct("<II")
_SHARED_BYTES = 1 << 22
"""Pages that are never written take no memory."""


class InputDrift(msgspec.Struct, frozen=True):
    feature: str
    psi: float
    from_history: bool
    """History features move as history builds up and frauds are reported, so they raise no alarm."""


class Drift(msgspec.Struct, frozen=True):
    """A sample of the last day's decisions, against the training data of the bundle that made them."""

    model_version: str
    payments: int
    score_psi: float
    anomaly_rate: float
    """The share with an anomaly score above 0.99. In training it was about 0.01."""
    inputs: list[InputDrift]
    """Sorted by PSI, largest first."""


class Outcomes(msgspec.Struct, frozen=True):
    """The cost rule's latest decisions that are old enough to have their labels, at the costs of their time."""

    payments: int
    frauds: float
    """An unreported decline counts at its probability."""
    expected_frauds: float
    cost: float
    expected_cost: float
    cost_of_a_miss: float = 1.0
    """The average cost of a missed fraud. Dividing by it turns a cost into a count, whose variance is known."""


class Shadow(msgspec.Struct, frozen=True):
    """Counts are since this shadow was loaded. Both costs are over the same `labelled` payments."""

    model: str = ""
    model_version: str = ""
    scored: int = 0
    skipped: int = 0
    stricter: int = 0
    milder: int = 0
    labelled: int = 0
    cost: float = 0.0
    live_cost: float = 0.0
    problem: str | None = None
    """Why the shadow is not scoring, or None while it is."""


class Figures(msgspec.Struct, frozen=True):
    """A part is None while there is too little to measure, or no shadow."""

    measured_at: float | None = None
    drift: Drift | None = None
    outcomes: Outcomes | None = None
    shadow: Shadow | None = None
    alarms: list[str] = []


class SharedFigures:
    """Create this before forking. One process writes, any process reads, and none ever waits for another."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _SHARED_BYTES)
        self._seen: tuple[int, int] = (0, 0)
        self._figures = Figures()

    def post(self, figures: Figures) -> None:
        content = msgspec.json.encode(figures)
        self._memory[: _HEADER.size + len(content)] = _HEADER.pack(len(content), zlib.crc32(content)) + content

    def latest(self) -> Figures:
        size, checksum = _HEADER.unpack_from(self._memory)
        if (size, checksum) != self._seen:
            content = self._memory[_HEADER.size : _HEADER.size + size]
            # If a write is under way or its writer died, the checksum fails and the earlier figures are kept.
            if zlib.crc32(content) == checksum:
                self._seen, self._figures = (size, checksum), msgspec.json.decode(content, type=Figures)
        return self._figures
