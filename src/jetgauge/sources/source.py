"""What the sampler asks of a source of figures."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from typing import Mapping

from jetgauge.model.reading import Reading
from jetgauge.support.errors import JetgaugeError

OVERLAPPING = 0.75  # of the time that a sample of the load covers: samples this far apart miss nothing
SLOW_SECONDS = 1.9  # between reads of what is costly: every other reading, at the usual pace
REDISCOVER_SECONDS = 6.0


class Energy(enum.Enum):
    """How much is spent on an NVIDIA card's energy counter, which costs more to read than all the rest."""

    IGNORED = enum.auto()
    COUNTED = enum.auto()
    TIMED = enum.auto()  # the moment of each step is known within 5 ms


class SourceError(JetgaugeError):
    """The source cannot deliver now. The message gives the cause and the fix."""


class SourceAbsentError(SourceError):
    """This machine has no such source. `auto` keeps quiet about it, and looks again later."""


class Every:
    """Tells when it is time again to look for files that have come or gone."""

    def __init__(self, seconds: float = REDISCOVER_SECONDS) -> None:
        self._seconds, self._last = seconds, float("-inf")

    def is_due(self, now: float) -> bool:
        if is_due := now - self._last >= self._seconds:
            self._last = now
        return is_due


class Source(ABC):
    """One way of reading a machine.

    The constructor does no work: connecting, and connecting again, belong in `read`. The sampler calls
    `read` from one thread and `read_load` from another. Either may block; the values then expire.
    """

    load_window_seconds: float | None = None  # the time that `read_load` covers, if the source has it

    @abstractmethod
    def read(self) -> Reading:
        """A new Reading of what is known now. Raise SourceError rather than repeat old values.

        The sampler adds the time, source health, peak load, busy and observed seconds, the energy of
        rails and board, and whatever follows from the module's specification.
        """

    def read_load(self) -> Mapping[str, float | None]:
        """Busy share by GPU: None where the read failed, and no entry where none was tried."""
        return {}

    def close(self) -> None:  # noqa: B027 - most sources hold something, but not all
        """Let go of files and connections. It is called from the thread that calls `read`."""
