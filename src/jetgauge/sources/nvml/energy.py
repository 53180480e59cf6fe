"""A card's energy counter, and the moments at which it steps."""

from __future__ import annotations

import math
import time
from typing import Callable

from jetgauge.sources.source import Energy
from jetgauge.support.ticker import Ticker

_UNTIMED_SECONDS = 0.4  # between reads: one takes 3 to 5 ms, ten times all the other calls together
_STEP_SECONDS = 0.1  # an H100 keeps to this within a millisecond a minute
_RETRY_SECONDS, _MARGIN_SECONDS = 0.008, 0.004
_MOST_DOUBLINGS = 8


class EnergyCounter:
    """The card's own count of joules. Unlike its power figure, a mean over a second, it does not lag.

    If it is timed, a thread reads it just after each step is due. Each read that finds the step already there
    moves the next one earlier, by twice as much, until one comes too soon. That keeps the beat for little
    more than one read a step.
    """

    def __init__(self, millijoules: Callable[[], int | None], care: Energy) -> None:
        self._millijoules = (lambda: None) if care is Energy.IGNORED else millijoules
        self._read_at = -math.inf
        self._step: tuple[float, float] | None = None  # the joules, and when they were reached
        self._found_in_a_row = 0
        self._read(is_timed=False)
        self._ticker = Ticker("energy", self.watch) if care is Energy.TIMED and self._step else None
        if self._ticker:
            self._ticker.start()

    def latest(self) -> tuple[float | None, float | None]:
        """The joules, and their age in seconds."""
        if not self._ticker and time.monotonic() - self._read_at >= _UNTIMED_SECONDS:
            self._read(is_timed=False)
        step = self._step
        return (step[0], time.monotonic() - step[1]) if step else (None, None)

    def close(self) -> None:
        if self._ticker:
            self._ticker.stop()
            self._ticker.join(0.5)

    def watch(self) -> float:
        """Read it, and return the seconds until the next read."""
        has_stepped = self._read(is_timed=True)
        if not self._step:
            return _UNTIMED_SECONDS
        if not has_stepped:
            self._found_in_a_row = 0
            return _RETRY_SECONDS
        self._found_in_a_row = min(self._found_in_a_row + 1, _MOST_DOUBLINGS)
        lead = _MARGIN_SECONDS * 2.0 ** (self._found_in_a_row - 5)
        return max(self._step[1] + _STEP_SECONDS + _MARGIN_SECONDS - lead - self._read_at, 0)

    def _read(self, *, is_timed: bool) -> bool:
        """Whether it has stepped. The step came between two reads, and no more than one step ago."""
        earlier, now = self._read_at, time.monotonic()
        self._read_at, joules = now, (self._millijoules() or 0) / 1000
        if self._step and self._step[0] == joules:
            return False
        expected = now - _STEP_SECONDS / 2
        if self._step and is_timed:
            expected = self._step[1] + _STEP_SECONDS * max((now - self._step[1]) // _STEP_SECONDS, 1)
        self._step = (joules, min(max(expected, earlier), time.monotonic())) if joules else None
        return True
