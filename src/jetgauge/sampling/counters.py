"""Totals that build up between scrapes. Times are seconds on the monotonic clock."""

from __future__ import annotations

from collections import deque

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
        self._highs: deque[tuple[float, float]] = deque()  # time and ratio, each lower than the one before

    def offer(self, rank: int, ratio: float | None, now: float) -> None:
        """Count a sample, unless a better source, one of lower rank, is delivering."""
        if rank != self._rank and (ratio is None or (rank > self._rank and self.current(now) is not None)):
            return
        self._rank = rank
        self.add(ratio, now)
        if ratio is not None:
            while self._highs and self._highs[-1][1] <= ratio:
                self._highs.pop()
            self._highs.append((now, ratio))
            while now - self._highs[0][0] > PEAK_WINDOW_SECONDS:
                self._highs.popleft()

    @property
    def peak_ratio(self) -> float | None:
        return self._highs[0][1] if self._highs else None
