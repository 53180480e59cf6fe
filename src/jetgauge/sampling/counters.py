"""Totals that build up between scrapes. Times are seconds on the monotonic clock."""

from __future__ import annotations

from collections import deque

from jetgauge.model.reading import GAUGE_SECONDS

MAX_AGE_SECONDS = 3.0  # an older value is unknown, and nothing is counted across a longer gap
PEAK_WINDOW_SECONDS = 15.0


class Integral:
    """The area under a sampled quantity that is never negative, and the time for which it was known."""

    def __init__(self) -> None:
        self.total = self._area = 0.0
        self.observed_seconds = 0.0
        self._value: float | None = None
        self._at = float("-inf")

    def add(self, value: float | None, now: float, lag_seconds: float = 0.0) -> None:
        """`lag_seconds` is the time constant of a sensor that smooths the quantity.

        Such a sensor has yet to show that time's worth of each change, so the total takes it in advance.
        """
        before, seconds = self.current(now), now - self._at
        if before is not None and value is not None and seconds > 0:
            self._area += (before + value) / 2 * seconds + lag_seconds * (value - before)
            self.total = max(self.total, self._area)  # noise must not make a counter go back
            self.observed_seconds += seconds
        self._value, self._at = value, max(now, self._at)

    def current(self, now: float) -> float | None:
        return self._value if now - self._at <= MAX_AGE_SECONDS else None


class LoadCounter(Integral):
    """One GPU's busy seconds. They carry on when another source takes over, so they never go back."""

    def __init__(self) -> None:
        super().__init__()
        self._rank = 0
        self._totals: deque[tuple[float, float]] = deque()  # observed and busy seconds, lately
        self._gauge = 0.0
        self._highs: deque[tuple[float, float]] = deque()  # time and ratio, each lower than the one before

    def offer(self, rank: int, ratio: float | None, now: float) -> None:
        """Count a sample, unless a better source, one of lower rank, is delivering."""
        if rank != self._rank and (ratio is None or (rank > self._rank and self.current(now) is not None)):
            return
        self._rank = rank
        if self.current(now) is None:
            self._totals.clear()
        self.add(ratio, now)
        if ratio is None:
            return
        totals, highs = self._totals, self._highs
        totals.append((self.observed_seconds, self.total))
        while len(totals) > 1 and self.observed_seconds - totals[1][0] >= GAUGE_SECONDS:
            totals.popleft()
        seconds = self.observed_seconds - totals[0][0]
        gauge = self._gauge = (self.total - totals[0][1]) / seconds if seconds else ratio
        if seconds >= GAUGE_SECONDS:
            while highs and highs[-1][1] <= gauge:
                highs.pop()
            highs.append((now, gauge))
        while highs and now - highs[0][0] > PEAK_WINDOW_SECONDS:
            highs.popleft()

    def recent_ratio(self, now: float) -> float | None:
        """The busy share over the last GAUGE_SECONDS, or over as much of them as was observed."""
        return None if self.current(now) is None else round(self._gauge, 4)

    @property
    def peak_ratio(self) -> float:
        """The highest of those shares lately."""
        return round(max(self._highs[0][1], self._gauge) if self._highs else self._gauge, 4)
