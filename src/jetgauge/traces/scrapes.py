"""Raw samples of the exporter's metrics, whether Prometheus stored them or the recorder took them."""

from __future__ import annotations

from typing import Dict, Iterable, NamedTuple, Tuple

import numpy as np
from numpy.typing import NDArray

from jetgauge.model.quantities import CARD_INFO, Labels, Quantity
from jetgauge.model.trace import Mask, Values, row_spacing

BUSY, OBSERVED, SNAPSHOT = "gpu_busy_seconds_total", "gpu_observed_seconds_total", "gpu_utilization_ratio"
GPU_METRICS = (OBSERVED, SNAPSHOT, "gpu_frequency_hertz")  # a scrape with none of these did not see the GPU


class Series(NamedTuple):
    times: Values  # ascending seconds
    values: Values

    def between(self, start: float, end: float) -> Series:
        """The samples after `start` and up to `end`."""
        first, stop = np.searchsorted(self.times, [start, end], side="right")
        return Series(self.times[first:stop], self.values[first:stop])


Key = Tuple[str, Labels]  # a metric's short name, and the values of its own labels
Samples = Dict[Key, Series]


def concatenated(pieces: Iterable[Series]) -> Series:
    """One series from pieces that may overlap at their edges."""
    times, values = (np.concatenate(part) for part in zip(*pieces))
    if np.all(np.diff(times) > 0):
        return Series(times, values)
    times, firsts = np.unique(times, return_index=True)
    return Series(times, values[firsts])


class Scrapes:
    """The moments at which one GPU gave figures. Every series has a value, or NaN, for each of them."""

    def __init__(self, samples: Samples, gpu: str) -> None:
        self.gpu = gpu
        self.times = np.empty(0)
        own = [samples[key] for name in GPU_METRICS if (key := (name, (gpu,))) in samples]
        for times in sorted((each.times[np.isfinite(each.values)] for each in own), key=len, reverse=True):
            if not np.array_equal(times, self.times):
                self.times = np.union1d(self.times, times[~self._match(times)[1]])
        self._metrics: dict[str, dict[Labels, Values]] = {}
        for (name, labels), series in samples.items():
            values = np.where(np.isfinite(series.values), series.values, np.nan)
            if not np.array_equal(series.times, self.times):
                places, near = self._match(series.times)
                near &= np.isfinite(values)
                values, sparse = self.unknown(), values
                values[places[near]] = sparse[near]
            if np.isfinite(values).any():
                self._metrics.setdefault(name, {})[labels] = values

    @property
    def is_card(self) -> bool:
        """Release 0.1 exported no `gpu_card_info`, and only a card has a memory size."""
        return self.has(CARD_INFO, self.gpu) or self.has("gpu_memory_total_bytes", self.gpu)

    def unknown(self) -> Values:
        return np.full(len(self.times), np.nan)

    def each(self, name: str) -> dict[Labels, Values]:
        """Every series of a metric, by its labels' values."""
        return self._metrics.get(name, {})

    def has(self, name: str, *labels: str) -> bool:
        return labels in self.each(name)

    def get(self, name: str, *labels: str) -> Values:
        return self.each(name)[labels] if self.has(name, *labels) else self.unknown()

    def quantity(self, quantity: Quantity) -> Values:
        """As `Quantity.of` gives it for one Reading."""
        found = quantity.series(self.each, self.gpu, self.is_card)
        series = [values if less is None else values - less for values, less in found]
        if len(series) < 2:
            return series[0] if series else self.unknown()
        if quantity.combine in ("max", "min"):
            extreme: Values = (np.fmax if quantity.combine == "max" else np.fmin).reduce(series)
            return extreme
        counts = np.isfinite(series).sum(axis=0)
        total: Values = np.where(counts, np.nansum(series, axis=0), np.nan)
        return total / np.maximum(counts, 1) if quantity.combine == "avg" else total

    def _match(self, times: Values) -> tuple[NDArray[np.intp], Mask]:
        """The scrape nearest to each time, and whether it is that one. Some servers stamp series apart."""
        if not len(self.times):
            return np.zeros(len(times), np.intp), np.zeros(len(times), bool)
        places = np.searchsorted((self.times[1:] + self.times[:-1]) / 2, times)
        return places, np.abs(times - self.times[places]) <= 0.4 * (row_spacing(self.times) or 0)
