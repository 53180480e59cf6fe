"""From a log's timestamps, or the lack of them, to the seconds of a Trace."""

from __future__ import annotations

import contextlib
import math
import re
from datetime import datetime, timezone
from typing import Sequence

import numpy as np
from numpy.typing import NDArray

from jetgauge.model.trace import Trace, Values, row_lengths, without_gaps
from jetgauge.support.errors import JetgaugeError
from jetgauge.traces.logs.cells import CellError, is_unknown

_CLOCK_SET_SECONDS = 365 * 86400  # a board with no battery starts in 1970, until it finds a time server

_SECONDS = re.compile(r":(?<=\d:\d\d:)(\d\d(?:[.,]\d+)?)(.*)\n")
_MINUTES_AND_SECONDS = re.compile(r"(\d\d):(\d\d[.,]\d+)")  # how Excel saves a time with a fraction
_DATES = "%Y %m %d ,%m %d %Y ,%d %m %Y ,%m %d %y ,%d %m %y ,%d %b %Y ,%d %b %y ,%b %d %Y ,%Y%m%d ,".split(",")  # noqa: SIM905
_FORMATS = [date + time for date in _DATES for time in ("%H:%M", "%I:%M %p", "%H:%M %z")]
_FORMATS += ["%a %b %d %H:%M %Y", "%a %b %d %H:%M %z %Y"]  # as `date` prints
_NO_TIME = "is not a time like the others. Write times as 2027-01-31 14:05:09, or in seconds."


class DateColumn:
    """Collects written times. Day and month are told apart at the end, when every date is known."""

    def __init__(self) -> None:
        self._readings: dict[str, list[float]] = {form: [] for form in _FORMATS}  # by each that fits so far
        self._minutes: dict[str, int] = {}
        self._parts: list[tuple[Values, Values]] = []

    def add(self, cells: Sequence[str]) -> None:
        # Three parts for each cell: what is before its seconds, they, and the rest.
        parts = _SECONDS.split("\n".join([*cells, ""]))
        if len(parts) != 3 * len(cells) + 1:
            parts = [part for cell in cells for part in _split(cell)]
        minutes = list(map(str.__add__, parts[::3], parts[2::3]))
        seconds = np.fromiter(map(float, " ".join(parts[1::3]).replace(",", ".").split()), np.float64)
        for minute in [each for each in dict.fromkeys(minutes) if each not in self._minutes]:
            self._minutes[minute] = len(self._minutes)
            for form, read in list(self._readings.items()):
                read.append(_minute(minute, form))
                if minute and math.isnan(read[-1]):
                    del self._readings[form]
            if not self._readings:
                raise CellError(cells[minutes.index(minute)], _NO_TIME)
        places = np.fromiter(map(self._minutes.__getitem__, minutes), np.float64, len(cells))
        self._parts.append((places, seconds))

    def stamps(self) -> Values:
        """Seconds since 1970 as if in UTC. Of day-first and month-first, the order with the shorter span."""
        readings = map(np.array, self._readings.values())
        minutes = min(readings, key=lambda read: np.fmax.reduce(read) - np.fmin.reduce(read))
        places, seconds = map(np.concatenate, zip(*self._parts))
        stamps: Values = minutes[places.astype(np.intp)] + seconds
        return stamps


def _split(cell: str) -> list[str]:
    if len(parts := _SECONDS.split(cell + "\n")) > 1:
        return parts[:3]
    if match := _MINUTES_AND_SECONDS.fullmatch(cell.strip()):
        return [f"0:{match[1]}", match[2], ""]
    return ["", "nan", ""] if is_unknown(cell) else [cell, "0", ""]


def _minute(text: str, form: str) -> float:
    match = re.fullmatch(r"(.*?)T?(\d?\d:\d\d)\s*(.*)", text.strip().upper())
    if match:
        words = [*re.findall(r"\w+", match[1]), match[2], match[3].replace("UTC", "Z")]
        with contextlib.suppress(ValueError):
            moment = datetime.strptime(" ".join(words).strip(), form)
            return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    return math.nan


def in_order(stamps: Values, notes: list[str]) -> NDArray[np.intp] | None:
    """The rows that have a time, with a spreadsheet's sorting undone. None if that changes nothing."""
    order = np.flatnonzero(np.isfinite(stamps))
    if 0 < len(order) < len(stamps):
        notes.append(f"Rows left out because they have no time: {len(stamps) - len(order)}.")
    # Sorting by a column of few values leaves few steps back, like logs that were appended. But the
    # times of those overlap or leave a gap, and so are uneven once sorted.
    spacings = np.diff(np.sort(stamps[order]))
    is_even = len(spacings) > 1 and spacings.max() < 1.5 * spacings.min()
    if (np.diff(stamps[order]) < 0).sum() > (0 if is_even else max(1, len(order) / 5)):
        notes.append("The rows were out of order, and were sorted by time.")
        return order[np.argsort(stamps[order], kind="stable")]
    return order if 0 < len(order) < len(stamps) else None


def empty_trace(
    stamps: Values, interval_seconds: float | None, notes: list[str], whole_seconds: bool
) -> Trace:
    """It has a row for each stamp. `whole_seconds` says that they were rounded down."""
    steps = np.diff(stamps)
    minutes_only = whole_seconds and not (stamps % 60).any() and (steps == 0).any()
    has_times = bool(np.isfinite(steps).all() and (steps > 0).any() and not minutes_only)
    if has_times and interval_seconds:
        notes.append("The log has its own times, so --interval was not used.")
    step = interval_seconds or 1.0
    counted = np.arange(0, len(stamps), dtype=np.float64)
    times = np.round(_elapsed(stamps, notes, whole_seconds) if has_times else counted * step, 6)
    is_timed = has_times or bool(interval_seconds)
    return Trace(times, row_lengths(times, step).round(6), {}, notes=notes, is_timed=is_timed)


def _elapsed(stamps: Values, notes: list[str], whole_seconds: bool) -> Values:
    steps = np.diff(stamps)
    usual = float(np.median(steps[steps > 0]))
    if usual < 0.0009:  # a millisecond, less what Unix times lose of it
        raise JetgaugeError("Its times, under 0.001 apart, are not seconds.", "Format them as times.")
    jumps = (steps < 0) | (steps > _CLOCK_SET_SECONDS)
    times = stamps - stamps[0]
    if jumps.any():
        notes.append(f"Places where the log's time was set or began again, and is counted on: {jumps.sum()}.")
        times = np.r_[0, np.cumsum(np.where(jumps, usual, steps))]
    if (steps == 0).any():
        times = _spread(times, usual)
    return _evened(times) if whole_seconds else times


def _spread(times: Values, resolution: float) -> Values:
    """Rows that share a stamp take equal parts of the time that it stands for."""
    firsts = np.flatnonzero(np.diff(times, prepend=-1))
    counts = np.diff(firsts, append=len(times))
    spans = np.minimum(np.diff(times[firsts], append=np.inf), resolution)
    slots = counts.copy()
    if len(counts) > 1:  # the log began partway through its first stamp, and ended partway through its last
        slots[[0, -1]] = counts[:2].max(), counts[-2:].max()
    ranks = np.arange(len(times), dtype=np.float64) - np.repeat(firsts, counts)
    ranks[: counts[0]] += slots[0] - counts[0]
    spread: Values = times + ranks * np.repeat(spans / slots, counts)
    return spread - float(spread[0])


def _evened(times: Values) -> Values:
    """Undo the rounding: a logger that takes 1.02 s a line skips a stamp now and then, but no sample.

    Rows are spaced evenly over each stretch in which that moves none of them by a second.
    """
    rows, steps = np.arange(len(times)), np.diff(times)
    gaps = np.flatnonzero(steps > 1.5 * without_gaps(steps) + 1)
    knots = np.unique(np.r_[0, gaps, gaps + 1, len(times) - 1])
    while True:
        even: Values = np.interp(rows, knots, times[knots])
        errors = np.abs(even - times)[:-1]
        worst = np.maximum.reduceat(errors, knots[:-1])
        if worst.max() < 1:
            return even
        bends = np.flatnonzero((errors >= 1) & (errors == np.repeat(worst, np.diff(knots))))
        middles = (knots[:-1] + knots[1:])[worst >= 1] // 2  # so that this ends soon, whatever the log
        knots = np.unique(np.r_[knots, bends, middles])
