"""Raw samples of the exporter's metrics, whether Prometheus stored them or the recorder took them."""

from __future__ import annotations

from typing import Dict, Iterable, NamedTuple, Tuple

import numpy as np
from numpy.typing import NDArray

from jetgauge.model.trace import Values, follows_gap, row_spacing


class Series(NamedTuple):
    times: Values  # ascending seconds
    values: Values

    def between(self, start: float, end: float) -> Series:
        """The samples after `start` and up to `end`."""
        first, stop = np.searchsorted(self.times, [start, end], side="right")
        return Series(self.times[first:stop], self.values[first:stop])


Key = Tuple[str, Tuple[str, ...]]  # a metric's short name, and the values of its own labels
Samples = Dict[Key, Series]


def joined(pieces: Iterable[Series]) -> Series:
    """One series from pieces that may overlap at their edges."""
    times, values = (np.concatenate(part) for part in zip(*pieces))
    if np.all(np.diff(times) > 0):
        return Series(times, values)
    times, firsts = np.unique(times, return_index=True)
    return Series(times, values[firsts])


class Scrapes:
    """Samples joined on their times: every series has a value, or NaN, for each scrape."""

    def __init__(self, samples: Samples, spacing: float | None = None) -> None:
        longest_first = sorted((series.times for series in samples.values()), key=len, reverse=True)
        self.times = longest_first[0] if longest_first else np.empty(0)
        self.spacing = spacing or row_spacing(self.times)
        for times in longest_first[1:]:
            if not np.array_equal(times, self.times):
                apart = np.abs(times - self.times[self._nearest(times)]) > (self.spacing or 0) / 2
                self.times = np.union1d(self.times, times[apart])
        self.follows_gap = follows_gap(self.times, self.spacing)
        self._metrics: dict[str, dict[tuple[str, ...], Values]] = {}
        for (name, labels), series in samples.items():
            values = np.where(np.isfinite(series.values), series.values, np.nan)
            if not np.array_equal(series.times, self.times):
                values, sparse = self.unknown(), values
                values[self._nearest(series.times)] = sparse
            self._metrics.setdefault(name, {})[labels] = values

    def unknown(self) -> Values:
        return np.full(len(self.times), np.nan)

    def each(self, name: str) -> dict[tuple[str, ...], Values]:
        """Every series of a metric, by its labels' values."""
        return self._metrics.get(name, {})

    def has(self, name: str, *labels: str) -> bool:
        return labels in self.each(name)

    def get(self, name: str, *labels: str) -> Values:
        return self.each(name)[labels] if self.has(name, *labels) else self.unknown()

    def _nearest(self, times: Values) -> NDArray[np.intp]:
        return np.searchsorted((self.times[1:] + self.times[:-1]) / 2, times)
