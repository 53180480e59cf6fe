"""A time series of one GPU and the machine around it, in base units. NaN means unknown."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Optional

import msgspec
import numpy as np
from numpy.typing import NDArray

from jetgauge.model import quantities as q
from jetgauge.model.quantities import Quantity
from jetgauge.model.reading import SIMULATED_SUFFIX

Values = NDArray[np.float64]
Mask = NDArray[np.bool_]

_NEIGHBOURS = 8  # on either side of a step, which say what is usual there
_JITTER_SECONDS = 0.25  # by which a busy machine may delay any logger
_OUTAGE_FROM = 10.0  # times the usual step, and seconds


class Subject(msgspec.Struct, omit_defaults=True):
    """What was measured."""

    name: str = "unknown platform"
    simulated: bool = False
    module: Optional[str] = None  # a name from jetgauge.model.modules
    l4t: Optional[str] = None
    gpu: Optional[str] = None  # its index
    gpu_name: Optional[str] = None
    power_mode: Optional[str] = None
    clocks_pinned: Optional[bool] = None
    origin: Optional[str] = None  # which of a Prometheus's boards, for people to read
    logged_by: Optional[str] = None  # the tool that wrote a log, such as tegrastats or nvidia-smi
    family: Optional[str] = None  # for a Jetson's log that names no module: Orin, or else Jetson
    run_number: Optional[int] = None  # from 1, in a log that holds several runs
    host: Optional[str] = None  # of the board that ran a load
    serial: Optional[str] = None  # its module's. It goes into saved files, and never over HTTP

    @property
    def platform(self) -> str:
        return self.name + SIMULATED_SUFFIX * self.simulated

    @platform.setter
    def platform(self, text: str) -> None:
        """From a CSV, a plot or a metric, which mark a simulation in the name."""
        self.simulated = text.endswith(SIMULATED_SUFFIX)
        self.name = text[: len(text) - len(SIMULATED_SUFFIX) * self.simulated]


class Event(msgspec.Struct, omit_defaults=True):
    """Something that happened during a trace."""

    kind: str  # such as driver-error
    text: str  # a whole sentence
    seconds: Optional[float] = None  # from the first row
    name: Optional[str] = None  # of the cause, the fan, the process, the new power mode, or what restarted
    count: int = 1  # of the times that it happened, where one event stands for several
    lasted_seconds: Optional[float] = None  # of a gap, or of all the gaps that it stands for


@dataclass
class Trace:
    """Each row begins at its time and lasts for its length. Whatever lies between two rows is a gap."""

    times: Values  # ascending seconds from the first row
    lengths: Values
    series: dict[Quantity, Values]
    subject: Subject = field(default_factory=Subject)
    started_at: float | None = None  # Unix seconds of the first row
    extra: dict[str, Values] = field(default_factory=dict)  # users' own columns, by header
    notes: list[str] = field(default_factory=list)  # assumptions that the reader must be told of
    events: list[Event] = field(default_factory=list)
    is_timed: bool = True  # otherwise `times` only count the rows, and no time or energy is known

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, quantity: Quantity) -> Values:
        """The quantity's values; all unknown where the trace lacks it."""
        values = self.series.get(quantity)
        return np.full(len(self), np.nan) if values is None else values

    @property
    def ends(self) -> Values:
        return self.times + self.lengths

    @property
    def seconds(self) -> float:
        """Without the gaps."""
        return float(self.lengths.sum())

    @cached_property
    def step_seconds(self) -> float | None:
        """The usual length of a row."""
        return float(np.quantile(self.lengths, 0.5, method="higher")) if len(self) else None

    @cached_property
    def follows_gap(self) -> Mask:
        marks: Mask = self.times > np.r_[self.times[:1], self.ends[:-1]] + 2e-3
        return marks

    @property
    def gaps(self) -> list[tuple[float, float]]:
        """The start and length of each."""
        places = np.flatnonzero(self.follows_gap)
        starts = self.ends[places - 1]
        return list(zip(np.round(starts, 3).tolist(), np.round(self.times[places] - starts, 3).tolist()))

    @property
    def is_jetson(self) -> bool:
        return bool(self.subject.module or self.subject.family or np.isfinite(self[q.MEMORY_BANDWIDTH]).any())

    @property
    def is_card(self) -> bool:
        """Some logs show neither this nor a Jetson."""
        by_nvml = (self.subject.logged_by or "").startswith("nvidia-smi") or q.MEMORY_BUSY in self.series
        return by_nvml and not self.is_jetson

    def mean(self, values: Values | Mask, rows: Mask | None = None) -> float | None:
        """Over the time in which the values are known, in all rows or the marked ones."""
        return weighted_mean(values, self.lengths if rows is None else self.lengths * rows)

    def peak(self, quantity: Quantity) -> float | None:
        highest = float(np.fmax.reduce(self.series.get(quantity, ()), initial=-np.inf))
        return highest if highest > -np.inf else None

    def overlaps(self, start: float, end: float) -> Values:
        """The seconds of each row that lie between these times."""
        return np.clip(self.ends, start, max(start, end)) - np.clip(self.times, start, max(start, end))

    def cells(self, quantity: Quantity) -> Values:
        """The values as a CSV holds them."""
        return np.round(self[quantity] * quantity.unit.scale, quantity.decimals)

    def frequency_percent(self) -> Values:
        """The GPU clock as a percentage of the power mode's ceiling, as a CSV holds it."""
        ceiling = self[q.GPU_FREQUENCY_MAX]
        return np.round(100 * self[q.GPU_FREQUENCY] / np.where(ceiling > 0, ceiling, np.nan), 1)

    def round_as_written(self) -> Trace:
        """To the CSV's precision, so that a spreadsheet's figures are ours. In place, to spare memory."""
        for each in self.series:
            self.series[each] = self.cells(each) / each.unit.scale
        return self


def weighted_mean(values: Values | Mask, weights: Values) -> float | None:
    known = np.isfinite(values) & (weights > 0)
    return float(np.average(values[known], weights=weights[known])) if known.any() else None


def row_spacing(times: Values) -> float | None:
    """The usual time from one sample to the next, if there are two."""
    return float(np.quantile(np.diff(times), 0.5, method="lower")) if len(times) > 1 else None


def without_gaps(steps: Values) -> Values:
    """The times between samples, with the usual one in place of each that holds a gap.

    A step is judged by its neighbours. So neither jitter nor a change of rate is a gap.
    """
    shortest = steps.copy()
    for distance in range(1, _NEIGHBOURS // 2 + 1):
        np.minimum(shortest[distance:], steps[:-distance], out=shortest[distance:])
        np.minimum(shortest[:-distance], steps[distance:], out=shortest[:-distance])
    places = np.flatnonzero(steps > 1.5 * shortest + _JITTER_SECONDS)
    usual, long = _neighbourhood(steps, places)
    is_gap = steps[places] > np.minimum(1.5 * long, _OUTAGE_FROM * usual) + _JITTER_SECONDS
    shortest[:] = steps
    shortest[places[is_gap]] = usual[is_gap]
    return shortest


def row_lengths(times: Values, alone_seconds: float = 1.0) -> Values:
    """The time that each sample of a log stands for: up to the next, unless that is across a gap."""
    steps = without_gaps(np.diff(times))
    last = row_spacing(np.r_[0, np.cumsum(steps[-_NEIGHBOURS:])]) or alone_seconds
    return np.append(steps, last)[: len(times)]


def is_outage(lengths: Values) -> Mask:
    """Marks the rows that span so many lost samples that only counters can speak for them."""
    marks: Mask = (lengths > _OUTAGE_FROM) & (lengths > _OUTAGE_FROM * lengths.min(initial=np.inf))
    places = np.flatnonzero(marks)
    marks[places] = lengths[places] > _OUTAGE_FROM * _neighbourhood(lengths, places)[0]
    return marks


def _neighbourhood(steps: Values, places: NDArray[np.intp]) -> tuple[Values, Values]:
    """Around each place, the usual step on its slower side, and a step that is long but not rare."""
    if not len(places):
        return np.empty(0), np.empty(0)
    padded, reach = np.pad(steps, _NEIGHBOURS, mode="reflect"), np.arange(1, _NEIGHBOURS + 1)
    sides = np.sort([padded[places[:, None] + _NEIGHBOURS + sign * reach] for sign in (-1, 1)])
    return sides[:, :, (_NEIGHBOURS - 1) // 2].max(axis=0), np.sort(np.hstack(list(sides)))[
        :, -_NEIGHBOURS // 2
    ]


def accrued(moments: Values, begins: Values, ends: Values, gains: Values) -> Values:
    """The sum of the gains up to each moment, taking each as steady from its begin to its end."""
    knots = np.maximum.accumulate(np.column_stack([begins, ends]).ravel())
    sums: Values = np.interp(moments, knots, np.repeat(np.r_[0, np.cumsum(gains)], 2)[1:-1])
    return sums
