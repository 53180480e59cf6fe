"""A card's energy counter, and the moments at which it steps."""

from __future__ import annotations

import math
import time
from typing import Callable

from jetgauge.support.ticker import Ticker

_ENERGY_SECONDS = 0.4  # the energy counter takes 5 ms to read, ten times all the other calls together
_BEFORE_A_STEP_SECONDS, _FOR_A_STEP_SECONDS = 0.08, 0.015  # it steps every 0.1 s


class EnergyCounter:
    """The card's own count of joules. Unlike its power figure, a mean over a second, it does not lag."""

    def __init__(self, millijoules: Callable[[], int | None], *, timed: bool) -> None:
        self._millijoules = millijoules
        self._read_at = -math.inf
        self._step: tuple[float, float] | None = None  # the joules, and when they were reached
        self._read()
        self._ticker = Ticker("energy", self._watch) if timed and self._step else None
        if self._ticker:
            self._ticker.start()

    def latest(self) -> tuple[float | None, float | None]:
        """The joules, and their age in seconds."""
        if not self._ticker and time.monotonic() - self._read_at >= _ENERGY_SECONDS:
            self._read()
        step = self._step
        return (step[0], time.monotonic() - step[1]) if step else (None, None)

    def close(self) -> None:
        if self._ticker:
            self._ticker.stop()
            self._ticker.join(0.5)

    def _watch(self) -> float:
        return _BEFORE_A_STEP_SECONDS if self._read() else _FOR_A_STEP_SECONDS

    def _read(self) -> bool:
        """Whether it has stepped. The step came between two reads, and no more than one step ago."""
        earlier, self._read_at = self._read_at, time.monotonic()
        millijoules = self._millijoules()
        if not millijoules:
            self._step = None
        elif self._step and self._step[0] == millijoules / 1000:
            return False
        else:
            self._step = millijoules / 1000, self._read_at - min(self._read_at - earlier, 0.1) / 2
        return True
